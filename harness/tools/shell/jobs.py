"""Commands in the background. A session's log lists its jobs, and one that another process has is relayed."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import count
from typing import Annotated

from pydantic import Field

from durable import (
    Custom,
    Middleware,
    NextModel,
    NextRun,
    Reply,
    Request,
    Result,
    RunContext,
    ToolContext,
    ToolError,
    tool,
)
from harness.jobs import Job, Relay, stop_jobs
from harness.tools.shell.output import Output, exit_note, not_started, out_of_time, shown_live, with_note
from harness.tools.shell.sandbox import Confined
from harness.workdir import Command, Workspace

_KIND = "harness.job:{}"
_MOST_AT_ONCE = 16
_SECONDS_TO_FAIL_AT_ONCE = 1
_MOST_SECONDS_TO_WAIT = 600
_CHARS_OF_A_COMMAND = 100


class _Command(Job):
    def __init__(self, run: RunContext, workspace: Workspace, command: Command, output: Output) -> None:
        super().__init__(run)
        self.output = output
        self.is_sandboxed = isinstance(workspace, Confined)
        self._workspace: Workspace | None = workspace
        self._command = command

    def unread(self, *, take: bool) -> str:
        return self.output.take(leave=not take)

    def work(self) -> str:
        workspace, self._workspace = self._workspace, None  # It may hold its whole run in memory.
        assert workspace
        try:
            ended = workspace.run(self._command, self.output.add, lambda: bool(self.stopped_because))
        except ToolError as error:  # The link was lost, or the sandbox refused.
            return str(error)
        except (OSError, ValueError) as error:
            return not_started(error)
        finally:
            self.output.add(b"", is_last=True)
        if ended.code is not None:
            how = exit_note(ended.code)
        elif self.stopped_because:
            how = f"Stopped, because {self.stopped_because}."
        else:
            how = out_of_time(self._command.seconds)
        return f"{how} {ended.note}".rstrip()


@dataclass(frozen=True)
class _Record:
    """What the log says of a job."""

    number: int
    token: str
    command: str
    until: float
    is_known_to_be_over: bool = False
    started: float = 0
    relayed: int = 0
    """The last entry of its relay that the model has had."""
    outcome: str | None = None
    """How it ended, once the model has had all of its output."""

    def save(self, run: RunContext) -> None:
        run.add(Custom(_KIND.format(self.number), asdict(self)))

    def job(self, run: RunContext) -> _Command | None:
        job = Job.find(self.token, run.session_id)
        return job if isinstance(job, _Command) else None

    def relay(self, run: RunContext) -> Relay:
        return Job.relay_for(run, self.token)

    async def is_running(self, run: RunContext) -> bool:
        if job := self.job(run):
            return job.outcome is None
        return self.outcome is None and await self.relay(run).is_running()

    async def notice_of_end(self, run: RunContext) -> str:
        """For a job that is not running. The model is about to be told, so the end is recorded as known."""
        job = self.job(run)
        outcome = job.outcome if job else (await self.relay(run).news(self.relayed)).outcome
        replace(self, is_known_to_be_over=True).save(run)
        return f"{self._over(outcome)} Its output is in shell_job." if outcome else self._out_of_reach()

    async def news(self, run: RunContext) -> str:
        """The output that the model has not had, and how the job stands."""
        is_running = await self.is_running(run)  # First, so that no output comes after a report of the end.
        relayed = await self.relay(run).news(self.relayed)
        if job := self.job(run):
            outcome, latest = job.outcome, job.output.take()
        else:
            outcome, latest = relayed.outcome, relayed.last_output
        output = "\n".join(filter(None, (relayed.output, latest)))
        if self.outcome:
            outcome, output = self.outcome, ""
        is_over = outcome is not None or not is_running
        now = replace(self, is_known_to_be_over=is_over, relayed=relayed.head, outcome=outcome)
        if now != self:
            now.save(run)
        if outcome:
            return with_note(output, self._over(outcome))
        return with_note(output, self._out_of_reach() if is_over else self._running())

    @property
    def _name(self) -> str:
        return f"Job {self.number} (`{self.command}`)"

    @property
    def _seconds_left(self) -> int:
        return math.ceil(self.until - time.time())

    def _running(self) -> str:
        seconds = time.time() - self.started
        return f"{self._name} has run for {seconds:.0f} seconds, and is killed in {self._seconds_left} more."

    def _over(self, outcome: str) -> str:
        return f"{self._name} is over. {outcome}"

    def _out_of_reach(self) -> str:
        left = self._seconds_left
        end = f"It has ended, or will within {left} seconds." if left > 0 else "It has ended."
        return (
            f"{self._name} is out of reach, as happens after a crash and in a fork. {end} "
            "Its outcome is unknown, and it has not been started again."
        )


def _records(run: RunContext) -> Iterator[_Record]:
    for number in count(1):
        data = run.log.state(_KIND.format(number))
        if not data:
            return
        yield _Record(**data)


async def start_job(ctx: ToolContext, workspace: Workspace, command: Command, output: Output) -> str:
    """Start a job, and tell the model of it."""
    run = ctx.run
    if Jobs not in run.locals:
        raise ToolError("This agent cannot run a command in the background. Run it without `background`.")
    records = list(_records(run))
    if sum([await record.is_running(run) for record in records]) >= _MOST_AT_ONCE:
        raise ToolError(f"The command was not started, as {_MOST_AT_ONCE} jobs are running. Stop one with shell_job.")
    job = _Command(run, workspace, command, output)
    now = time.time()
    record = _Record(len(records) + 1, job.token, _in_short(command.argv[-1]), now + command.seconds, started=now)
    record.save(run)
    await run.commit()  # Committed first: a crash must not hide that this ran.
    job.start()
    await job.wait(_SECONDS_TO_FAIL_AT_ONCE)
    if job.outcome is not None:
        return await record.news(run)
    await job.share()
    if job.is_sandboxed:
        life = "It ends when you answer, or when a call waits for approval."
    elif run.caller:
        life = "It ends when you answer."
    else:
        life = "Your answer does not wait for it, its end does not wake you, and it ends if your host exits."
    note = f"Started job {record.number}, for up to {command.seconds:g} seconds. Follow it with shell_job. {life}"
    return with_note(output.take(), note)


@tool(idempotent=True, read_only=True)
async def shell_job(ctx: ToolContext, job: int, wait: Annotated[float, Field(ge=0)] = 0, stop: bool = False) -> str:
    """Get a background job's new output and status, after waiting up to `wait` seconds for its end, or stopping it."""
    records = list(_records(ctx.run))
    if not 1 <= job <= len(records):
        known = "; ".join(f"{record.number} (`{record.command}`)" for record in records[-_MOST_AT_ONCE:])
        raise ToolError(f"There is no job {job}. Your jobs: {known or 'none'}.")
    record = records[job - 1]
    if found := record.job(ctx.run):
        if stop:
            await stop_jobs(lambda other: other is found, "you asked")
        with shown_live(ctx, found.output):
            await found.wait(min(wait, _MOST_SECONDS_TO_WAIT))
    elif await record.is_running(ctx.run):
        relay = record.relay(ctx.run)
        if stop:
            await relay.stop("you asked")
        if not await relay.wait(min(wait, _MOST_SECONDS_TO_WAIT)):
            await relay.look()
    return await record.news(ctx.run)


def _in_short(command: str) -> str:
    line = " ".join(command.split())
    return line if len(line) <= _CHARS_OF_A_COMMAND else f"{line[: _CHARS_OF_A_COMMAND - 1]}…"


class Jobs(Middleware):
    """Ends the jobs that nobody could follow any more, and tells the model of each end. A build adds it by itself."""

    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        run.locals[Jobs] = True
        listed = {record.token for record in _records(run)}

        def is_forgotten(job: Job) -> bool:
            return job.session_id == run.session_id and _is_under(job, run) and job.token not in listed

        await stop_jobs(is_forgotten, "the conversation was rewound")
        earlier = await Relay.unfinished(run.agent.store, run.root.session_id, run.agent.tuning)
        known = {record.relay(run).id for record in _records(run)}
        forgotten = [relay for relay in earlier if _is_own(relay, run) and relay.id not in known]
        await asyncio.gather(*(relay.stop("the conversation was rewound") for relay in forgotten))
        try:
            result = await next()
        except Exception:
            await _leave(run, earlier, is_paused=False)
            raise
        except BaseException as error:  # Steering also passes through here, and ends nothing.
            if run.stopping or isinstance(error, asyncio.CancelledError):
                await _stop_all(run)
            raise
        await _leave(run, earlier, is_paused=result.status == "paused")
        return result

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose == "step" and request.tool_choice != "none":
            for record in _records(run):
                if not record.is_known_to_be_over and not await record.is_running(run):
                    request = run.tell(request, await record.notice_of_end(run))
        return await next(request)


async def _leave(run: RunContext, earlier: list[Relay], *, is_paused: bool) -> None:
    """What a sandboxed job plants is set aside only at its end, which must come before a person or a build looks.

    Only jobs that were there `earlier` than the run can be in another process.
    """
    if run.stopping:
        await _stop_all(run)
        return

    def is_sandboxed(job: Job) -> bool:
        return isinstance(job, _Command) and job.is_sandboxed and _is_under(job, run)

    def is_a_subagents(job: Job) -> bool:
        return _is_under(job, run) and (run.caller is not None or job.session_id != run.session_id)

    await stop_jobs(is_sandboxed, "a sandboxed job ends when the run ends or pauses")
    if not is_paused and not run.log.detached:
        because = "a sub-agent's job ends with its work"
        await stop_jobs(is_a_subagents, because)
        own = [relay for relay in earlier if _is_own(relay, run)]
        of_subagents = own if run.caller else [relay for relay in earlier if relay not in own]
        await asyncio.gather(*(relay.stop(because) for relay in of_subagents))


async def _stop_all(run: RunContext) -> None:
    listed = {record.token for record in _records(run)}  # Another harness, with its own store, may have started some.

    def is_ours(job: Job) -> bool:
        return _is_under(job, run) or (job.session_id == run.session_id and job.token in listed)

    await stop_jobs(is_ours, "the run was cancelled or interrupted")


def _is_own(relay: Relay, run: RunContext) -> bool:
    return relay.id.startswith(Relay.id_for(run.session_id))


def _is_under(job: Job, run: RunContext) -> bool:
    return job.is_under(run.agent.store, run.session_id)
