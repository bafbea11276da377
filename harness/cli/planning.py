"""Plan mode. A session that has never been in it is told nothing of modes."""

from durable import (
    Call,
    Custom,
    Handle,
    Log,
    Middleware,
    NextRun,
    NextTool,
    Pending,
    Result,
    RunContext,
    ToolResult,
    verb,
)
from harness.policies.permissions import READ_ONLY, Permissions

PLAN = "plan"
WORK = "work"
_MODE = "mode"
_MODES = Permissions(modes={WORK: [], PLAN: [READ_ONLY]})
TOOLS = _MODES.tools
"""With these, the model puts its plan to the user."""


class PlanMode(Middleware):
    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if mode_of(run.root.log):
            return await _MODES.wrap_run(run, next)
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if mode_of(run.root.log):
            return await _MODES.wrap_tool(run, call, next)
        return await next(call)


def mode_of(log: Log) -> str:
    return str(log.state(_MODE) or "")


@verb
async def enter(session: Handle, mode: str) -> None:
    """In the log at once, and not as a setting of the next run, so that it also binds a run that is resumed."""
    if mode_of(await session.log(lazy=True)) != mode:
        async with session.edit() as editor:
            editor.add(Custom(_MODE, mode))


def would_end(pending: Pending) -> bool:
    return pending.name == "switch_mode" and pending.arguments.get("mode") != PLAN
