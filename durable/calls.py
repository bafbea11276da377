"""Running the calls of one step, each at most once."""

import asyncio
import contextvars
import inspect
import logging
import reprlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic_core import to_json

from durable import view
from durable.context import Halted, Pause, RunContext
from durable.entries import CallPaused, CallStarted, File, ToolCall, ToolResult
from durable.errors import AccessDenied, LeaseLost, ModelUnavailable, StoreError, Suspended, ToolError
from durable.log import Log
from durable.middleware import chain, hooks
from durable.tools import Call, ToolContext, tool
from durable.writer import Writer

logger = logging.getLogger(__name__)
UNKNOWN = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)


class _NotYet(BaseException):
    """The call may run, but an earlier one is waiting for a person."""


class Calls:
    """Calls run in the model's order; neighbours whose tools are `parallel` run together."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._wrappers = hooks(run.middleware, "wrap_tool")
        self._call = chain(self._wrappers, run, self._execute)
        self._blocked = False

    async def answer_all(self) -> None:
        """Answer the log's open calls, except those that must wait for a person."""
        run, self._blocked = self._run, False
        if self._wrappers:  # Otherwise nothing acts before the first call starts, and the reply shares that commit.
            await run.commit()
        calls = [call for asked in list(run.log.open_calls.values()) if (call := self._prepare(asked))]
        for _, group in groupby(calls, lambda call: call.tool.parallel or call.call_id):
            first, *others = group
            if others:  # Every one is awaited, so that one failure costs no sibling its result.
                outcomes = await asyncio.gather(*map(self._answer, (first, *others)), return_exceptions=True)
                for outcome in outcomes:
                    if isinstance(outcome, BaseException):
                        raise outcome
            else:
                await self._answer(first)
            # Later calls still meet the policies, so that a person is asked everything at once.
            self._blocked |= any(call.call_id in run.log.paused for call in (first, *others))

    def _prepare(self, asked: ToolCall) -> Call | None:
        run = self._run
        started = asked.call_id in run.log.running
        try:
            if asked.error:
                raise ToolError(asked.error)
            if not (target := run.agent.tools.get(asked.name)):
                raise ToolError(
                    f"There is no tool {asked.name!r}. The tools are: {', '.join(run.agent.tools) or 'none'}."
                )
            call = Call(asked.call_id, target, asked.arguments)
            if target.route:
                call = Call(asked.call_id, *target.route(run, call.values))
            _ = call.values
            if not started or call.tool.idempotent:
                return call
            problem = UNKNOWN
        except Exception as error:
            problem = UNKNOWN if started else _explain(error)
        run.add(ToolResult((problem,), asked.call_id, asked.name, is_error=True))
        return None

    async def _answer(self, call: Call) -> None:
        run = self._run
        run.halt.check()
        try:
            result = await self._call(call)
        except ToolError as error:
            result = ToolResult((str(error),), call.call_id, call.name, is_error=True)
        except Pause as pause:
            if run.log.paused.get(call.call_id) != pause.pending:
                run.add(CallPaused(call.call_id, pause.pending))
            return await run.commit()
        except _NotYet:
            return None
        limit = run.agent.tuning.result_chars
        clip = limit if not result.pin and len(result.text) > limit and call.tool is not read_result else None
        if (result.call_id, result.name, result.clip) != (call.call_id, call.name, clip):
            result = replace(result, call_id=call.call_id, name=call.name, clip=clip)
        run.add(result)
        return await run.commit()

    async def _execute(self, call: Call) -> ToolResult:
        run, target, values = self._run, call.tool, call.values
        # A person's no stands even if whatever asked would now let the call through.
        denied = (made.pending for made in run.log.decisions if not made.approved and made.pending.kind == "approval")
        for pending in denied:
            if pending.call_id == call.call_id:
                run.ask(call, pending.reason)
        if target.approval and not call.approved:
            run.ask(call, f"{call.name} needs approval")
        if self._blocked:
            raise _NotYet
        if target.context:
            values = values | {target.context: ToolContext(run, call)}
        run.halt.check()
        first_try = not _under_way(run.log, call.call_id)
        run.add(CallStarted(call.call_id, call.name))
        await run.commit()  # Committed first: a crash must not hide that this ran.
        if run.halt.reason == "cancelled" and first_try:
            raise ToolError("This call was not run: the run was cancelled.")

        def grace() -> float:
            return 0 if target.is_async and run.halt.reason != "suspended" else run.agent.tuning.grace_seconds

        try:
            async with run.halt.interruptible(grace):
                value = target.function(**values) if target.is_async else await _in_thread(target.function, values)
                return _as_result(call, await value if inspect.isawaitable(value) else value)
        except (StoreError, LeaseLost):  # A sub-agent's store is ours too: the call stays open for `resume`.
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, ModelUnavailable | AccessDenied) and target.idempotent:
                raise  # A sub-agent's provider is down: the run fails as it would for ours, and `resume` goes on.
            if isinstance(error, Suspended) and run.halt.reason:
                raise Halted from None
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            if not isinstance(error, ToolError):
                logger.warning("tool %s failed in session %r", call.name, run.session_id, exc_info=True)
            return ToolResult((_explain(error),), call.call_id, call.name, is_error=True)


def close_calls(writer: Writer, why: str, *, may_have_run: bool = False) -> None:
    """Answer the open calls without running them."""
    log = writer.log
    for call in list(log.open_calls.values()):
        text = UNKNOWN if may_have_run or _under_way(log, call.call_id) else f"This call was not run: {why}."
        writer.add(ToolResult((text,), call.call_id, call.name, is_error=True))


@tool(name=view.READ_RESULT, idempotent=True, parallel=True, read_only=True)
async def read_result(ctx: ToolContext, result: int, offset: int) -> str:
    """Do not call this unless a result was cut short and its last line says to. It gives the rest of that text."""
    log = ctx.run.log
    entry = log[result] if 0 < result <= log.head and result not in log.withheld else None
    if not isinstance(entry, ToolResult) or entry.clip is None or offset < 0:
        raise ToolError(f"No clipped result has the number {result} and the offset {offset}.")
    return view.page(entry, offset, entry.clip)


def _under_way(log: Log, call_id: str) -> bool:
    """Started, or paused on behalf of a sub-agent that has already been at work."""
    return call_id in log.running or any(pending.call_id != call_id for pending in log.paused.get(call_id, ()))


def _explain(error: BaseException) -> str:
    return str(error) if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"


def _as_result(call: Call, value: Any) -> ToolResult:
    match value:
        case ToolResult():
            return value
        case str() | File():
            parts = [value]
        case None:
            parts = []
        case list() | tuple() if any(isinstance(item, File) for item in value):
            parts = [item if isinstance(item, str | File) else _as_json(item) for item in value]
        case _:
            parts = [_as_json(value)]
    return ToolResult(tuple(parts), call.call_id, call.name)


def _as_json(value: Any) -> str:
    try:
        return to_json(value, fallback=str).decode()
    except Exception:  # The tool has done its work, so this must not look like its failure.
        try:
            return str(value)
        except Exception:
            return reprlib.repr(value)


def _in_thread(function: Callable[..., Any], values: dict[str, Any]) -> asyncio.Future[Any]:
    """A thread of its own, so that a stuck tool starves no pool and does not hold the process open."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(function(**values))
        except StopIteration as error:  # An asyncio future cannot carry this one.
            outcome.set_exception(ToolError(_explain(error)))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), name="durable-tool", daemon=True).start()
    return asyncio.wrap_future(outcome)
