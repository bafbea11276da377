"""What loading a skill does beyond reading, shown to the host's policies as the call that it amounts to."""

from functools import partial

from durable import Call, NextTool, RunContext, ToolResult


async def through_middleware(run: RunContext, call: Call, carry_out: NextTool) -> ToolResult:
    """The call has the id of the one that loads the skill, so a question about it pauses that one."""
    next = carry_out
    for middleware in reversed(run.agent.middleware):
        next = partial(middleware.wrap_tool, run, next=next)
    return await next(call)
