"""The `agent` tool, which runs an agent definition as a sub-agent."""

import asyncio

from durable import ToolContext, ToolError, tool
from harness.agent import Agent
from resolvers import Catalog, UnknownName


@tool(name="agent", idempotent=True, parallel=True, read_only=True, delegates=True)
async def delegate(ctx: ToolContext, name: str, task: str) -> str:
    """Hand a task to one of the listed agents and get its answer. Several calls in one reply run in parallel.

    Args:
        name: The agent's name.
        task: All that it needs to know, as it sees nothing of this conversation.
    """
    parent = ctx.run.agent
    assert isinstance(parent, Agent)
    try:
        role = Catalog(parent.snapshot.env.agents.values()).find(name)
    except UnknownName as error:
        raise ToolError(str(error)) from None
    if not task.strip():
        raise ToolError("The task is empty. Say what the agent should do.")

    turn = ctx.run.locals.setdefault(delegate, asyncio.Semaphore(parent.options.max_subagents))
    async with turn:
        child = await parent.harness.open(ctx.subagent_id, create=True, caller=ctx.run, role=role.key)
        result = await ctx.delegate(child, task, name=role.key)

    if result.status == "cancelled":
        raise ToolError("The agent was cancelled before it finished. It may have done part of the task.")
    if result.status == "limit":
        return f"{result.text}\n[The agent stopped early: {result.reason}.]"
    return result.text
