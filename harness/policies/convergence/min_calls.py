"""Refusing an answer that rests on too few calls."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from durable import (
    AnyTool,
    Custom,
    Detached,
    Entry,
    Handle,
    Middleware,
    RunContext,
    ToolResult,
    UsageError,
)
from harness import RESERVED_TOOLS, SearchTool
from harness.policies.diagnosis import Origin, unknown_names
from harness.policies.scope import binds, names
from resolvers import Diagnostic

_REFUSAL = "harness.min_tool_calls"


class MinToolCalls(Middleware):
    """Refuses an answer until `count` calls (of `tools`, if named) have succeeded in the run or its sub-agents.

    It binds the agent that a person started, or else the named `roles`. After `retries` refusals the run is a "limit".
    """

    def __init__(
        self, count: int = 1, *, tools: Collection[str] = (), roles: Collection[str] = (), retries: int = 2
    ) -> None:
        if not isinstance(count, int) or count < 1:
            raise UsageError(f"MinToolCalls takes a whole number from 1, not {count!r}")
        if not isinstance(retries, int) or retries < 0:
            raise UsageError(f"MinToolCalls(retries=) takes a whole number from 0, not {retries!r}")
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
        """How many calls count among these entries. Sub-agents' logs are read only until there are enough."""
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
