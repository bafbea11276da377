"""Running the calls of one step, each at most once."""

import asyncio
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from durable.calling.halt import Grace, Halted, grace_for_every_reason
from durable.content.files import text_and_files
from durable.content.secrets import get_logger
from durable.entries import CallPaused, CallStarted, RunStarted, ToolResult
from durable.errors import AccessDenied, LeaseLost, ModelUnavailable, StoreError, Suspended, ToolError
from durable.log.outcomes import OUTCOME_UNKNOWN, declined, progress_so_far, steps_so_far
from durable.log.waiting import can_go_on, outlasts_input
from durable.loop.active import ActiveRun
from durable.loop.journal import Journal
from durable.loop.resolving import resolve_where_it_stands
from durable.middleware.context import Pause
from durable.middleware.hooks import chain, overriding
from durable.tools import results
from durable.tools.definition import Call, ToolContext
from durable.tools.invocation import Invocation
from durable.tools.rereading import read_result

logger = get_logger(__name__)
_DEATHS_OF_A_SUSPECT = 2


class _NotYet(BaseException):
    """The call may run, but an earlier one is waiting."""


class Calls:
    """Calls run in the model's order; neighbours whose tools are `parallel` run together."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._wrappers = overriding(run.middleware, "wrap_tool")
        self._through_middleware = chain(self._wrappers, run, self._execute)
        self._earlier: list[Call] = []  # The calls of this round's earlier batches that have no result.
        self._entered: set[str] = set()  # The calls whose tools have been entered in this round.

    def due_among(self, call_ids: Iterable[str]) -> list[str]:
        """Those of these calls that have waited for a signal or a time, and can go on."""
        log, root = self._run.log, self._run.root.log
        return [call_id for call_id in call_ids if log.has_waited(call_id) and can_go_on(log, call_id, root)]

    async def answer(self, call_ids: Iterable[str]) -> None:
        """Answer these calls, except those that must wait."""
        run = self._run
        self._earlier.clear()
        self._entered.clear()
        if self._wrappers:  # Otherwise nothing acts before the first call starts, and the reply shares that commit.
            await run.commit()
        for batch in self._batches(self._runnable_calls(call_ids)):
            with self._settings_of(batch[0]):
                await self._answer_together([call for call in batch if not self._is_still_waiting(call)])
            # Later calls still meet the policies, so that a person is asked everything at once.
            self._earlier += [call for call in batch if call.call_id in run.log.open_calls]

    @contextmanager
    def _settings_of(self, call: Call) -> Iterator[None]:
        """A call in the background keeps the settings of its own run, which may say whose data it is bound to."""
        run = self._run
        current = run.settings
        if earlier := self._earlier_run_of(call):
            run.settings = earlier.settings
        try:
            yield
        finally:
            run.settings = current

    def _earlier_run_of(self, call: Call) -> RunStarted | None:
        """The run that made a call, if that call is in the background."""
        log = self._run.log
        detached = log.detached.get(call.call_id)
        if detached is None:
            return None
        return next(entry for entry in log.backwards(detached.id) if isinstance(entry, RunStarted))

    def _is_still_waiting(self, call: Call) -> bool:
        log = self._run.log
        if not log.has_waited(call.call_id) or self.due_among([call.call_id]):
            return False
        return not any(item.needs_person for item in log.paused[call.call_id])

    def _is_held_back(self, call: Call) -> bool:
        """Whether an earlier call that is waiting keeps this one from starting. Resumable calls wait side by side."""
        log = self._run.log
        if not self._earlier or log.has_waited(call.call_id):
            return False
        return not call.tool.resumable or not all(outlasts_input(log, other.call_id) for other in self._earlier)

    def _runnable_calls(self, call_ids: Iterable[str]) -> list[Call]:
        """The calls that are valid and may run. Each of the others is answered here, with an error."""
        run = self._run
        calls = run.log.unanswered
        runnable = []
        for asked in [calls[call_id] for call_id in call_ids]:
            try:
                runnable.append(resolve_where_it_stands(run, asked))
            except Exception as error:
                result = self._with_edits(asked.call_id, results.from_error(error))
                run.add(replace(result, call_id=asked.call_id, name=asked.name))
        return runnable

    def _batches(self, calls: list[Call]) -> list[list[Call]]:
        """The calls in order, with neighbours that may run together in one batch."""
        batches: list[list[Call]] = []
        for call in calls:
            if batches and self._may_run_together(batches[-1][-1], call):
                batches[-1].append(call)
            else:
                batches.append([call])
        return batches

    def _may_run_together(self, one: Call, other: Call) -> bool:
        are_parallel = self._may_have_company(one) and self._may_have_company(other)
        return are_parallel and self._earlier_run_of(one) == self._earlier_run_of(other)

    def _may_have_company(self, call: Call) -> bool:
        """Calls that have died together go one at a time, so that only the one that kills the process is given up."""
        return call.tool.parallel and (call.tool.delegates or self._run.log.deaths(call.call_id) < _DEATHS_OF_A_SUSPECT)

    async def _answer_together(self, calls: list[Call]) -> None:
        if len(calls) == 1:
            await self._answer(calls[0])
            return
        # Every one is awaited, so that one failure costs no sibling its result.
        for outcome in await asyncio.gather(*map(self._answer, calls), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _answer(self, call: Call) -> None:
        run = self._run
        run.halt.check()
        try:
            result = await self._through_middleware(call)
        except ToolError as error:
            result = results.from_error(error)
        except Pause as pause:
            if run.log.paused.get(call.call_id) != pause.pending:
                run.add(CallPaused(call.call_id, pause.pending))
            await run.commit()
            return
        except _NotYet:
            return
        await run.subagents.dismiss(call.call_id)
        if result.is_error:
            result = self._with_progress(call, result)
        result = self._with_edits(call.call_id, result)
        run.add(self._shortened(call, replace(result, call_id=call.call_id, name=call.name, clip=None, preview=None)))
        await run.commit()

    def _with_progress(self, call: Call, refusal: ToolResult) -> ToolResult:
        """Add to an error how far the call had come, so that the model does not repeat what was done."""
        if call.call_id in self._entered:
            steps = steps_so_far(self._run.log, call.call_id)
            return refusal if steps in refusal.text else replace(refusal, content=(*refusal.content, steps))
        progress = progress_so_far(self._run.log, call.call_id)
        if refusal.text.startswith(progress):
            return refusal
        return replace(refusal, content=(f"{progress} Carrying it on was refused.", *refusal.content))

    def _with_edits(self, call_id: str, result: ToolResult) -> ToolResult:
        """The call stays in the log as the model made it, so its result has to say what was changed."""
        changes = self._run.log.edits(call_id)
        if not changes:
            return result
        note = f"[The user changed these arguments of the call: {json.dumps(changes, ensure_ascii=False)}]"
        return replace(result, content=(note, *result.content))

    def _shortened(self, call: Call, result: ToolResult) -> ToolResult:
        """The result, marked with how much of it the model is shown, if not all."""
        agent = self._run.agent
        most = agent.tuning.result_chars
        if result.pin or call.tool is read_result:
            return result
        length = len(text_and_files(result)[0])
        if length > agent.tuning.preview_above and call.tool.preview and read_result.name in agent.tools:
            return replace(result, preview=min(agent.tuning.preview_chars, most))
        return replace(result, clip=most) if length > most else result

    async def _execute(self, call: Call) -> ToolResult:
        """What the middleware wraps."""
        run = self._run
        values = call.values
        self._check_approval(call)
        if self._is_held_back(call):
            raise _NotYet
        run.halt.check()
        is_first_try = not run.log.may_have_acted(call.call_id) and not run.log.has_waited(call.call_id)
        limit = run.account.time_limit()
        if is_first_try and limit and limit.left() <= 0:
            raise ToolError(run.refusal(call.call_id, f"{limit.reason}."))
        run.add(CallStarted(call.call_id, call.name))
        await run.commit()  # Committed first: a crash must not hide that this ran.
        if is_first_try and run.stopping:  # The request to stop came during that commit.
            run.add(CallPaused(call.call_id, ()))  # It takes the start back, so that a resume can still run the call.
            raise Halted
        journal = Journal(run, call) if call.tool.resumable else None
        if call.tool.context:
            values = {**values, call.tool.context: ToolContext(run, call, journal)}
        self._entered.add(call.call_id)
        result = await self._invoke(call, Invocation(call.tool, values), journal)
        return replace(result, call_id=call.call_id, name=call.name)

    def _check_approval(self, call: Call) -> None:
        run = self._run
        # A person's no stands even if whatever asked would now let the call through.
        for decision in run.log.decisions(call.call_id):
            if not decision.approved and decision.pending.kind == "approval":
                raise ToolError(declined(run.log, decision))
        if call.tool.approval and not call.approved:
            run.ask(call, f"{call.name} needs approval")

    async def _invoke(self, call: Call, invocation: Invocation, journal: Journal | None) -> ToolResult:
        run = self._run
        try:
            async with run.halt.interruptible(self._grace(call)), journal or nullcontext():
                return await self._result_in_time(call, invocation)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, Suspended) and run.stopping:  # Its sub-agent was set aside along with this run.
                raise Halted from None
            if _leaves_call_open(call, error):
                raise
            if not isinstance(error, ToolError):
                logger.warning("tool %s failed in session %r", call.name, run.session_id, exc_info=True)
            return invocation.failure(error)
        finally:
            run.notes.finish(call.call_id)

    def _grace(self, call: Call) -> Grace:
        seconds = self._run.agent.tuning.grace_seconds
        if call.tool.is_async:
            return {"suspended": seconds}
        return grace_for_every_reason(seconds)  # A thread cannot be interrupted, so its result is worth waiting for.

    async def _result_in_time(self, call: Call, invocation: Invocation) -> ToolResult:
        limit = self._run.account.time_limit()
        if limit is None or call.tool.delegates:  # A sub-agent meets the limit itself, and then gives its answer.
            return await invocation.result()
        try:
            async with asyncio.timeout(limit.left()) as clock:
                return await invocation.result()
        except TimeoutError:
            if not clock.expired():
                raise
        raise ToolError(f"{OUTCOME_UNKNOWN} It was ended because {limit.reason}.")


def _leaves_call_open(call: Call, error: BaseException) -> bool:
    """Whether the error is the run's and not the tool's, so that `resume` finds the call as it was."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0
    if isinstance(error, ModelUnavailable | AccessDenied):  # A sub-agent's provider is down, as ours might have been.
        return call.tool.delegates
    return isinstance(error, StoreError | LeaseLost)  # A sub-agent's store is ours too.
