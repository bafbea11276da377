"""The `agent` tool, which runs an agent definition as a sub-agent."""

import asyncio
import json
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

from durable import AnyTool, Arguments, Message, RunContext, ToolContext, ToolError, tool
from harness.agent import Agent
from harness.builtin import stand_ins
from harness.builtin.names import spelling
from harness.index.candidates import Ranker
from harness.index.search import free_name, search_among
from harness.options import Overlay
from resolvers import AgentDef, UnknownName

SEARCH = "agent_search"
_WORDS_FOR_A_TASK = ("task", "prompt", "input", "query", "question", "request", "message")


@tool(name="agent", idempotent=True, parallel=True, read_only=True, delegates=True, preview=False)
async def _delegate(ctx: ToolContext, name: str, task: str) -> str:
    """Hand a task to one of the listed agents and get its answer. Several calls in one reply run in parallel.

    Args:
        name: The agent's name.
        task: All that it needs to know, as it sees nothing of this conversation.
    """
    parent = agent_of(ctx.run)
    try:
        role = parent.snapshot.subagents.find(name)
    except UnknownName as error:
        raise ToolError(str(error)) from None
    if not task.strip():
        raise ToolError("The task is empty. Say what the agent should do.")
    return await hand_over(ctx, task, role.key, stand_ins.overlay_for(name, role, parent.snapshot.tools))


async def hand_over(ctx: ToolContext, task: str | Sequence[Message], name: str, overlay: Overlay) -> str:
    """The answer of a sub-agent that has the caller's options under this overlay."""
    parent = agent_of(ctx.run)
    turn = ctx.run.locals.setdefault(delegate, asyncio.Semaphore(parent.options.max_subagents))
    async with turn:
        child = await parent.harness.open(ctx.subagent_id, create=True, caller=ctx.run, **overlay)
        result = await ctx.delegate(child, task, name=name)

    if result.status == "cancelled":
        raise ToolError("The agent was cancelled before it finished. It may have done part of the task.")
    if result.status == "limit":
        return f"{result.text}\n[The agent stopped early: {result.reason}.]"
    return result.text


def _claim(run: RunContext, called: str, arguments: Arguments) -> Arguments | None:
    """A call of an agent by its own name hands that agent whatever the call says."""
    name = spelling(called, agent_of(run).snapshot.subagents.values())
    if name is None:
        return None
    given = {key: value for key, value in arguments.items() if value is not None}
    if given.get("name") in (name, called):
        del given["name"]
    return {"name": name, "task": _task_in(given)}


def _task_in(given: Arguments) -> str:
    if not given:
        return ""
    if len(given) == 1:
        [(key, value)] = given.items()
        if key in _WORDS_FOR_A_TASK and isinstance(value, str):
            return value
    return json.dumps(given, ensure_ascii=False)


def search_tool(agents: Iterable[AgentDef], ranker: Ranker | None, taken: Container[str]) -> AnyTool:
    """For an agent that has more of them than its prompt describes."""
    search = search_among(agents, ranker, "No agent matches. Try other words, or do the task yourself.")
    return search.as_tool(free_name(SEARCH, taken), "Find agents for a task, among all of them, listed or not.")


def agent_of(run: RunContext) -> Agent:
    assert isinstance(run.agent, Agent)
    return run.agent


delegate = replace(_delegate, claim=_claim)
