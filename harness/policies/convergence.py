"""Keeping a run on its way: no stuck call, no endless repeat, and no answer without the work."""

import asyncio
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from durable import (
    AnyTool,
    Call,
    Custom,
    Detached,
    Entry,
    Handle,
    Message,
    Middleware,
    NextModel,
    NextRun,
    NextTool,
    Reply,
    Request,
    Result,
    RunContext,
    ToolCall,
    ToolError,
    ToolResult,
    UsageError,
)
from harness import RESERVED_TOOLS, SearchTool
from harness.policies.diagnosis import Origin, unknown_names
from harness.policies.scope import binds, log_idle_names, names
from resolvers import Diagnostic

__all__ = ["MinToolCalls", "StopRepeats", "Timeouts"]

_REFUSAL = "harness.min_tool_calls"


class Timeouts(Middleware):
    """Seconds that a call may take: by tool name, else `default`, which does not apply to sub-agents.

    A resumable call has that long each time that it is entered, so its waits do not count.
    """

    def __init__(self, default: float | None = None, *, tools: Mapping[str, float | None] | None = None) -> None:
        self._default = default
        self._by_tool = dict(tools or {})
        self._origin = Origin.of_caller()
        for seconds in (default, *self._by_tool.values()):
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise UsageError(f"Timeouts takes positive seconds or None, not {seconds!r}; name tools in tools=")

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        return unknown_names("Timeouts(tools=)", self._by_tool, tools, self._origin)

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        log_idle_names(self, run)
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        default = None if call.tool.delegates else self._default
        seconds = self._by_tool.get(call.name, default)
        try:
            async with asyncio.timeout(seconds) as clock:
                return await next(call)
        except TimeoutError:
            if not clock.expired():
                raise
        fate = "was stopped part-way" if call.tool.is_async else "may still be running"
        raise ToolError(
            f"This call timed out after {seconds:g} seconds and {fate}. Its outcome is unknown: "
            "it may or may not have taken effect. Check before you repeat it."
        )


class StopRepeats(Middleware):
    """Explains when a call has given the same result `times` times with nothing new between; once more ends the run.

    Name tools that are meant to be polled in `ignore`.
    """

    def __init__(self, times: int = 3, *, ignore: Collection[str] = ()) -> None:
        if not isinstance(times, int) or times < 2:
            raise UsageError(f"StopRepeats takes a whole number from 2, not {times!r}")
        self._times = times
        self._ignore = names("ignore", ignore)
        self._origin = Origin.of_caller()

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        return unknown_names("StopRepeats(ignore=)", self._ignore, tools, self._origin)

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return await next(request)
        if self not in run.locals:
            run.locals[self] = _Repeats(self._ignore)
        repeats: _Repeats = run.locals[self]
        repeats.catch_up(run.entries)
        name, count = repeats.worst()
        fact = f"the same {name} call gave the same result {count} times"
        if count > self._times:
            request = run.last_answer(request, fact)
        elif count == self._times:
            request = run.tell(request, f"No progress: {fact}. Try another way, or answer. A repeat ends the run.")
        return await next(request)


class _Outcome(NamedTuple):
    """A call with its result."""

    tool: str
    fingerprint: int


class _Repeats:
    """How often each outcome has come since anything new was learned. Twins within one reply count once."""

    def __init__(self, ignore: Collection[str]) -> None:
        self._ignore = ignore
        self._entries_read = 0
        self._calls: dict[str, ToolCall] = {}
        self._this_step: set[_Outcome] = set()
        self._ever_seen: set[_Outcome] = set()
        self._counts: Counter[_Outcome] = Counter()

    def catch_up(self, entries: Sequence[Entry]) -> None:
        for entry in entries[self._entries_read :]:
            if isinstance(entry, Reply):
                self._close_step()
                self._calls = {call.call_id: call for call in entry.calls}
            elif isinstance(entry, ToolResult) and not entry.late:
                self._note(entry)
            elif isinstance(entry, ToolResult) or (isinstance(entry, Message) and not entry.injection):  # News.
                self._close_step()
                self._counts.clear()
        self._entries_read = len(entries)
        self._close_step()

    def worst(self) -> tuple[str, int]:
        """The tool of the most repeated outcome, and its count."""
        if not self._counts:
            return "", 0
        [(outcome, count)] = self._counts.most_common(1)
        return outcome.tool, count

    def _note(self, result: ToolResult) -> None:
        call = self._calls.get(result.call_id)
        if call is not None and result.name not in self._ignore:
            arguments = json.dumps(call.arguments, sort_keys=True)
            self._this_step.add(_Outcome(result.name, hash((arguments, result.content))))

    def _close_step(self) -> None:
        if not self._this_step <= self._ever_seen:
            self._counts.clear()
        self._counts.update(self._this_step)
        self._ever_seen |= self._this_step
        self._this_step = set()


class MinToolCalls(Middleware):
    """Refuses an answer until `count` calls (of `tools`, if named) have succeeded in the run or its sub-agents.

    It binds the agent that a person started, or else the named `roles`. After `retries` refusals the run is a "limit".
    """

    def __init__(
        self, count: int = 1, *, tools: Collection[str] = (), roles: Collection[str] = (), retries: int = 2
    ) -> None:
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"MinToolCalls takes a whole number from 1, not {count!r}")
        self._count = count
        self._retries = retries
        self._tools = names("tools", tools)
        self._roles = names("roles", roles)
        self._origin = Origin.of_caller()

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        return unknown_names("MinToolCalls(tools=)", self._tools, tools, self._origin)

    async def veto_stop(self, run: RunContext) -> str | None:
        if not binds(run, self._roles):
            return None
        made = await self._calls_made(run, run.agent, run.entries)
        if made >= self._count:
            return None
        need = self._need()
        if _refusals(run.entries, need) >= self._retries:
            run.stop(f"the answer was refused: it needs {need}, and had {made}")
            return None
        run.add(Custom(_REFUSAL, need))
        usable = ", ".join(
            name for name, tool in run.agent.tools.items() if name != "read_result" and not tool.deferred
        )
        return f"Your answer is not accepted: it must rest on at least {need}, and has {made}. Your tools: {usable}."

    def _need(self) -> str:
        which = " or ".join(self._tools) or "tool"
        calls = "call" if self._count == 1 else "calls"
        return f"{self._count} successful {which} {calls}"

    async def _calls_made(self, run: RunContext, session: Handle, entries: Sequence[Entry]) -> int:
        """Those that count among a session's entries and its sub-agents', which are read only while too few do."""
        results = _successes(entries)
        made = len(self._counted(run, results))
        delegating = {"agent", *(name for name, tool in run.agent.tools.items() if tool.delegates)}
        for result in results:
            if result.name in delegating and made < self._count:
                child = session.subagent(result.call_id)
                its_log = await child.log()
                made += await self._calls_made(run, child, its_log.current_run())
        return made

    def _counted(self, run: RunContext, results: Iterable[ToolResult]) -> list[ToolResult]:
        if self._tools:
            return [result for result in results if result.name in self._tools]
        bookkeeping = {*RESERVED_TOOLS, *(tool.name for item in run.agent.middleware for tool in item.tools)}
        bookkeeping.update(name for name, tool in run.agent.tools.items() if isinstance(tool, SearchTool))
        return [result for result in results if result.name not in bookkeeping]


def _successes(entries: Sequence[Entry]) -> list[ToolResult]:
    """The first result of a call that went on in the background says only that it is still running."""
    detached = {entry.call_id for entry in entries if isinstance(entry, Detached)}
    results = [entry for entry in entries if isinstance(entry, ToolResult) and not entry.is_error]
    return [result for result in results if result.late or result.call_id not in detached]


def _refusals(entries: Iterable[Entry], need: str) -> int:
    return sum(1 for entry in entries if isinstance(entry, Custom) and entry.kind == _REFUSAL and entry.data == need)
