"""Keeping a run on its way: no stuck call, no endless repeat, and no answer without the work."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from durable import (
    Call,
    Custom,
    Entry,
    Handle,
    Message,
    Middleware,
    NextModel,
    NextTool,
    Reply,
    Request,
    RunContext,
    ToolCall,
    ToolError,
    ToolResult,
    UsageError,
)
from harness import RESERVED_TOOLS
from harness.policies.scope import binds, names

__all__ = ["MinToolCalls", "StopRepeats", "Timeouts"]


class Timeouts(Middleware):
    """Seconds that a call may take: by tool name, else `default`, which does not apply to sub-agents."""

    def __init__(self, default: float | None = None, *, tools: Mapping[str, float | None] | None = None) -> None:
        self._default = default
        self._tools = dict(tools or {})
        for seconds in (default, *self._tools.values()):
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise UsageError(f"Timeouts takes positive seconds or None, not {seconds!r}; name tools in tools=")

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        seconds = self._tools.get(call.name, None if call.tool.delegates else self._default)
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
        self._times, self._ignore = times, names("ignore", ignore)

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose == "step":
            repeats: _Repeats = run.locals.setdefault(self, _Repeats())
            name, count = repeats.worst(run.entries, self._ignore)
            fact = f"the same {name} call gave the same result {count} times"
            if count > self._times:
                request = run.last_answer(request, fact)
            elif count == self._times:
                request = run.tell(request, f"No progress: {fact}. Try another way, or answer. A repeat ends the run.")
        return await next(request)


@dataclass
class _Repeats:
    read: int = 0
    asked: dict[str, ToolCall] = field(default_factory=dict)
    known: set[tuple[str, int]] = field(default_factory=set)
    step: set[tuple[str, int]] = field(default_factory=set)
    counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    def worst(self, entries: Sequence[Entry], ignore: Collection[str]) -> tuple[str, int]:
        """The tool most repeated since anything new was learned. Twins within one reply count once."""
        for entry in entries[self.read :]:
            if isinstance(entry, Reply):
                self._close_step()
                self.asked = {call.call_id: call for call in entry.calls}
            elif isinstance(entry, ToolResult) and entry.name not in ignore and entry.call_id in self.asked:
                arguments = repr(sorted(self.asked[entry.call_id].arguments.items()))
                self.step.add((entry.name, hash((arguments, entry.content))))
            elif isinstance(entry, Message) and not entry.injection:
                self._close_step()
                self.counts.clear()
        self.read = len(entries)
        self._close_step()
        return next(((name, count) for (name, _), count in self.counts.most_common(1)), ("", 0))

    def _close_step(self) -> None:
        if not self.step <= self.known:
            self.counts.clear()
        self.counts.update(self.step)
        self.known |= self.step
        self.step = set()


class MinToolCalls(Middleware):
    """Refuses an answer until `count` calls (of `tools`, if named) have succeeded in the run or its sub-agents.

    It binds the agent that a person started, or else the named `roles`. After `retries` refusals the run is a "limit".
    """

    def __init__(
        self, count: int = 1, *, tools: Collection[str] = (), roles: Collection[str] = (), retries: int = 2
    ) -> None:
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"MinToolCalls takes a whole number from 1, not {count!r}")
        self._count, self._retries = count, retries
        self._tools, self._roles = names("tools", tools), names("roles", roles)

    async def veto_stop(self, run: RunContext) -> str | None:
        if not binds(run, self._roles) or (made := await self._made(run, run.agent, run.entries)) >= self._count:
            return None
        need = f"{self._count} successful {' or '.join(self._tools) or 'tool'} call{'s' * (self._count > 1)}"
        refusal = ("harness.min_tool_calls", need)
        if sum(isinstance(e, Custom) and (e.kind, e.data) == refusal for e in run.entries) >= self._retries:
            run.stop(f"the answer was refused: it needs {need}, and had {made}")
            return None
        run.add(Custom(*refusal))
        usable = ", ".join(name for name in run.agent.tools if name != "read_result")
        return f"Your answer is not accepted: it must rest on at least {need}, and has {made}. Your tools: {usable}."

    async def _made(self, run: RunContext, session: Handle, entries: Iterable[Entry]) -> int:
        results = [entry for entry in entries if isinstance(entry, ToolResult) and not entry.is_error]
        made = sum(self._counts(run, result.name) for result in results)
        for result in results:
            if result.name == "agent" and made < self._count:
                child = session.subagent(result.call_id)
                made += await self._made(run, child, (await child.log()).current_run())
        return made

    def _counts(self, run: RunContext, name: str) -> bool:
        if self._tools:
            return name in self._tools
        bookkeeping = [tool.name for item in run.agent.middleware for tool in item.tools]
        return name not in (*RESERVED_TOOLS, *bookkeeping)
