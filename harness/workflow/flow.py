"""Running the stages of a workflow."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from durable import (
    Agent,
    Json,
    Log,
    Middleware,
    NextRun,
    Result,
    RunContext,
    RunEnded,
    RunResumed,
    RunStarted,
    Usage,
    UsageError,
    text,
    verb,
)
from harness.gates import Gate, Gates
from harness.workdir import Places
from harness.workflow.stages import GateFunctions, Stage, read

_MARK = "workflow"  # The setting that says which workflow, stage and task a run is for.
_STAGE_PIN = "workflow:stage"
_TASK_PIN = "workflow:task"


@dataclass(frozen=True)
class WorkflowResult(Result[None]):
    """The result of `stage`, the last one reached. "completed" means that all are; `usage` covers them all."""

    stage: str = ""


@dataclass
class _Attempt:
    """One run of a stage. `ended` is how it stopped, unless it has been resumed since."""

    stage: str
    started: RunStarted
    ended: RunEnded | None = None


class Workflow(Gates):
    """Reads a workflow file, whose gates are named in `gates`. Give it to an agent as middleware, then `run` it."""

    def __init__(self, path: str | os.PathLike[str], *, gates: GateFunctions | None = None) -> None:
        super().__init__()
        outline = read(path, gates or {})
        self.title = outline.name
        self.brief = outline.brief
        self.stages = outline.stages
        self._path = os.path.abspath(os.path.expanduser(path))

    def projection(self, stage: str) -> str:
        """What the agent is told of a stage."""
        current = self._named(stage)
        outline = " > ".join(f"[{item.id}]" if item is current else item.id for item in self.stages)
        paragraphs = [f"Workflow {self.title}: {outline}"]
        if self.brief:
            paragraphs.append(self.brief)
        paragraphs.append(f"Do only the stage {current.id}.\n{current.brief}")
        if current.rules:
            rules = "\n".join(f"- {rule}" for rule in current.rules)
            paragraphs.append(f"It is done when these checks pass:\n{rules}")
        if current.limits.amounts:
            amounts = ", ".join(f"{name} {amount:,.10g}" for name, amount in current.limits.amounts.items())
            paragraphs.append(f"Its limits: {amounts}.")
        return "\n\n".join(paragraphs)

    def progress(self, log: Log) -> dict[str, str]:
        """Each stage's status in `await agent.log()`: "waiting", "unfinished", or how its latest run ended."""
        statuses = {stage.id: "waiting" for stage in self.stages}
        for attempt in _deciding(self._attempts(log)):
            if attempt.stage in statuses:
                statuses[attempt.stage] = attempt.ended.status if attempt.ended else "unfinished"
        return statuses

    @verb
    async def run(self, agent: Agent, task: str = "", *, settings: Mapping[str, Json] | None = None) -> WorkflowResult:
        """Work through the unfinished stages, until one does not complete. Call it again to carry on or to retry.

        The session remembers `task` and `settings`, so later calls can leave them out.
        """
        if settings and _MARK in settings:
            raise UsageError(f"the setting {_MARK!r} is reserved for the workflow's own progress: rename yours")
        if self not in agent.middleware and _WITNESS not in agent.middleware:
            agent.middleware = (*agent.middleware, _WITNESS)
        log = await agent.log()
        attempts = self._attempts(log)
        settings = dict(settings or {})
        if attempts:
            remembered = attempts[-1].started.settings
            if task and task != remembered[_MARK]["task"]:
                problem = f"session {agent.session_id!r} runs this workflow on another task"
                raise UsageError(f"{problem}: use a new session id")
            task = remembered[_MARK]["task"]
            settings = remembered | settings

        for stage in self.stages:
            result = await self._run_stage(agent, log, stage, task, settings)
            log = await agent.log()
            if result.status != "completed":
                break
        # An ending has the usage of its whole run, with that of its earlier resumes and of its sub-agents.
        endings = [attempt.ended for attempt in self._attempts(log) if attempt.ended]
        usage = sum((ended.usage for ended in endings), Usage())
        costs = [ended.cost for ended in endings if ended.cost is not None]
        cost = sum(costs) if len(costs) == len(endings) else None
        return WorkflowResult(
            result.status,
            result.text,
            usage,
            result.pending,
            result.reason,
            stage=stage.id,
            unchecked=result.unchecked,
            cost=cost,
        )

    async def _run_stage(
        self, agent: Agent, log: Log, stage: Stage, task: str, settings: Mapping[str, Json]
    ) -> Result[None]:
        attempts = self._attempts(log)
        earlier = [attempt for attempt in _deciding(attempts) if attempt.stage == stage.id]
        if earlier:
            latest = earlier[-1]
            if latest.ended and latest.ended.status == "completed":
                return Result("completed", latest.ended.text)
            if latest.started == log.started and log.unfinished:
                return await agent.resume()
            input = [text(f"Try again to finish the stage {stage.id}.")]
        else:
            input = [text(f"Start the stage {stage.id}.")]
        if task and not attempts:
            input.insert(0, text(task, pin=_TASK_PIN))
        mark = {"name": self.title, "stage": stage.id, "task": task}
        # The key makes two callers that read the same log agree on one run.
        return await agent.run(input, key=f"{_MARK}:{stage.id}:{log.head}", settings={**settings, _MARK: mark})

    def gates(self, run: RunContext) -> Sequence[Gate]:
        stage = self._stage_of(run)
        return stage.gates if stage else ()

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        Places.of(run).protect(self._path)
        stage = self._stage_of(run)
        if stage:
            run.locals[Workflow] = self
            run.limit(stage.limits)
            # On a resume too: the file may have changed, and the agent must read the rules that the gates hold.
            projection = self.projection(stage.id)
            told = run.log.pins.get(_STAGE_PIN)
            if told is None or told.text != projection:
                run.add(text(projection, injection="meta", pin=_STAGE_PIN))
        return await super().wrap_run(run, next)

    def _stage_of(self, run: RunContext) -> Stage | None:
        stage_id = self._stage_id(_own_mark(run))
        return self._named(stage_id) if stage_id else None

    def _stage_id(self, mark: Json) -> str:
        if isinstance(mark, dict) and mark.get("name") == self.title:
            return str(mark["stage"])
        return ""

    def _named(self, stage_id: str) -> Stage:
        for stage in self.stages:
            if stage.id == stage_id:
                return stage
        known = ", ".join(stage.id for stage in self.stages)
        raise UsageError(f"workflow {self.title} has no stage {stage_id!r}: it has {known}")

    def _attempts(self, log: Log) -> list[_Attempt]:
        """This workflow's runs on the active path, oldest first."""
        runs: list[_Attempt] = []
        for entry in reversed(list(log.backwards())):
            if isinstance(entry, RunStarted):
                runs.append(_Attempt(self._stage_id(entry.settings.get(_MARK)), entry))
            elif isinstance(entry, RunResumed):
                runs[-1].ended = None
            elif isinstance(entry, RunEnded):
                runs[-1].ended = entry
        return [attempt for attempt in runs if attempt.stage]


def _deciding(attempts: Sequence[_Attempt]) -> Iterator[_Attempt]:
    """A late result wakes a run that has the last one's stage. That does not reopen a stage which has completed."""
    completed = set()
    for attempt in attempts:
        if attempt.stage not in completed:
            yield attempt
        if attempt.ended and attempt.ended.status == "completed":
            completed.add(attempt.stage)


class _Witness(Middleware):
    """Stops a stage before it begins unless its workflow has been entered, which a wrapper may or may not do.

    Without its workflow, a stage would have no gates and no limits, and would count as completed.
    """

    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if _own_mark(run) and Workflow not in run.locals:
            raise UsageError("the agent does not have this workflow: build it with middleware=[workflow]")
        return await next()


_WITNESS = _Witness()


def _own_mark(run: RunContext) -> Json:
    """A sub-agent inherits its caller's settings, but the stage is still the caller's, whose limits cover it."""
    mark = run.settings.get(_MARK)
    if run.caller and run.caller.settings.get(_MARK) == mark:
        return None
    return mark
