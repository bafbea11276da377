"""Running the calls of one step, each at most once."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace

from durable.calling.halt import Grace, Halted, grace_for_every_reason
from durable.content.files import text_and_files
from durable.content.secrets import get_logger
from durable.entries import CallPaused, CallStarted, ToolCall, ToolResult
from durable.errors import AccessDenied, LeaseLost, ModelUnavailable, StoreError, Suspended, ToolError
from durable.log.outcomes import OUTCOME_UNKNOWN, declined, progress_so_far
from durable.loop.active import ActiveRun
from durable.loop.resolving import resolve
from durable.middleware.context import Pause
from durable.middleware.hooks import chain, overriding
from durable.tools import results
from durable.tools.definition import Call, ToolContext
from durable.tools.invocation import Invocation

logger = get_logger(__name__)


class _NotYet(BaseException):
    """The call may run, but an earlier one is waiting for a person."""


class Calls:
    """Calls run in the model's order; neighbours whose tools are `parallel` run together."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._wrappers = overriding(run.middleware, "wrap_tool")
        self._through_middleware = chain(self._wrappers, run, self._execute)
        self._earlier_call_waits = False
        self._entered: set[str] = set()  # The calls whose tools have been entered in this round.

    async def answer_all(self) -> None:
        """Answer the log's open calls, except those that must wait for a person."""
        run = self._run
        self._earlier_call_waits = False
        self._entered.clear()
        if self._wrappers:  # Otherwise nothing acts before the first call starts, and the reply shares that commit.
            await run.commit()
        for batch in _batches(self._runnable_calls()):
            await self._answer_together(batch)
            # Later calls still meet the policies, so that a person is asked everything at once.
            if any(call.call_id in run.log.paused for call in batch):
                self._earlier_call_waits = True

    def _runnable_calls(self) -> list[Call]:
        """The open calls that may run. The others are answered here."""
        run = self._run
        runnable = []
        for asked in list(run.log.open_calls.values()):
            try:
                if run.log.is_running(asked.call_id):
                    runnable.append(self._resolve_again(asked))
                else:
                    runnable.append(resolve(run, asked))
            except Exception as error:
                result = self._with_edits(asked.call_id, results.from_error(error))
                run.add(replace(result, call_id=asked.call_id, name=asked.name))
        return runnable

    def _resolve_again(self, asked: ToolCall) -> Call:
        """A call that was cut off. It runs again only if it still means the tool that started, and that is safe."""
        run = self._run
        started = {entry.call_id: entry.name for entry in run.entries if isinstance(entry, CallStarted)}
        with suppress(Exception):
            call = resolve(run, asked)
            if call.tool.idempotent and call.name == started[asked.call_id]:
                return call
        raise ToolError(OUTCOME_UNKNOWN)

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
        if result.is_error and call.call_id not in self._entered:
            result = self._with_progress(call, result)
        result = self._with_edits(call.call_id, result)
        run.add(replace(result, call_id=call.call_id, name=call.name, clip=self._clip(call, result)))
        await run.commit()

    def _with_progress(self, call: Call, refusal: ToolResult) -> ToolResult:
        """Middleware that refuses a resumed call may not know that the call had started before."""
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

    def _clip(self, call: Call, result: ToolResult) -> int | None:
        """How many characters of the result the model is shown, if not all."""
        most = self._run.agent.tuning.result_chars
        if result.pin or call.tool is results.read_result:
            return None
        text, _ = text_and_files(result)
        return most if len(text) > most else None

    async def _execute(self, call: Call) -> ToolResult:
        """What the middleware wraps."""
        run = self._run
        values = call.values
        self._check_approval(call)
        if self._earlier_call_waits:
            raise _NotYet
        run.halt.check()
        is_first_try = not run.log.may_have_acted(call.call_id)
        limit = run.account.time_limit()
        if is_first_try and limit and limit.left() <= 0:
            raise ToolError(run.refusal(call.call_id, f"{limit.reason}."))
        run.add(CallStarted(call.call_id, call.name))
        await run.commit()  # Committed first: a crash must not hide that this ran.
        if is_first_try and run.stopping:  # The request to stop came during that commit.
            run.add(CallPaused(call.call_id, ()))  # It takes the start back, so that a resume can still run the call.
            raise Halted
        if call.tool.context:
            values = {**values, call.tool.context: ToolContext(run, call)}
        self._entered.add(call.call_id)
        result = await self._invoke(call, Invocation(call.tool, values))
        return replace(result, call_id=call.call_id, name=call.name)

    def _check_approval(self, call: Call) -> None:
        run = self._run
        # A person's no stands even if whatever asked would now let the call through.
        for decision in run.log.decisions(call.call_id):
            if not decision.approved and decision.pending.kind == "approval":
                raise ToolError(declined(run.log, decision))
        if call.tool.approval and not call.approved:
            run.ask(call, f"{call.name} needs approval")

    async def _invoke(self, call: Call, invocation: Invocation) -> ToolResult:
        run = self._run
        try:
            async with run.halt.interruptible(self._grace(call)):
                return await self._result_in_time(call, invocation)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, Suspended) and run.stopping:  # Its sub-agent was set aside along with this run.
                raise Halted from None
            if _leaves_call_open(call, error):
                raise
            if not isinstance(error, ToolError):
                logger.warning("tool %s failed in session %r", call.name, run.session_id, exc_info=True)
            return invocation.failure(error)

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


def _batches(calls: list[Call]) -> list[list[Call]]:
    """The calls in order, with neighbours that may run together in one batch."""
    batches: list[list[Call]] = []
    for call in calls:
        if batches and call.tool.parallel and batches[-1][-1].tool.parallel:
            batches[-1].append(call)
        else:
            batches.append([call])
    return batches


def _leaves_call_open(call: Call, error: BaseException) -> bool:
    """Whether the error is the run's and not the tool's, so that `resume` finds the call as it was."""
    if isinstance(error, asyncio.CancelledError):
        task = asyncio.current_task()
        return task is not None and task.cancelling() > 0
    if isinstance(error, ModelUnavailable | AccessDenied):  # A sub-agent's provider is down, as ours might have been.
        return call.tool.delegates
    return isinstance(error, StoreError | LeaseLost)  # A sub-agent's store is ours too.
