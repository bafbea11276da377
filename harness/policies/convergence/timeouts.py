"""Ending a call that takes too long."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence

from durable import (
    AnyTool,
    Call,
    Middleware,
    NextRun,
    NextTool,
    Result,
    RunContext,
    ToolError,
    ToolResult,
    UsageError,
)
from harness.policies.diagnosis import Origin, unknown_names
from harness.policies.scope import log_idle_names
from resolvers import Diagnostic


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
