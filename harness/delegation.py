"""The `agent` tool. A sub-agent is a session whose id follows from the call, so delegating twice delegates once."""

import asyncio
import hashlib
from dataclasses import replace

from durable import (
    Entry,
    Middleware,
    Pause,
    Reply,
    Result,
    RunContext,
    SessionBusy,
    Spent,
    SubagentEvent,
    ToolContext,
    ToolError,
    tool,
)
from harness.agent import Agent
from harness.compiler import compile_snapshot
from resolvers import Catalog, UnknownName


@tool(name="agent", idempotent=True, parallel=True, read_only=True)
async def delegate(ctx: ToolContext, name: str, task: str) -> str:
    """Hand a task to one of the listed agents and get its answer. Several calls in one reply run in parallel.

    Args:
        name: The agent's name.
        task: All that it needs to know, as it sees nothing of this conversation.
    """
    run, parent = ctx.run, ctx.run.agent
    assert isinstance(parent, Agent)
    try:
        role = Catalog(parent.snapshot.env.agents.values()).find(name)
    except UnknownName as error:
        raise ToolError(str(error)) from None
    if not task.strip():
        raise ToolError("The task is empty. Say what the agent should do.")
    if above := parent.snapshot.env.role:  # What an agent may not do, it may not have done for it.
        role = role.model_copy(update={"disallowed_tools": (*role.disallowed_tools, *above.disallowed_tools)})
    relay = _Relay(run)
    options = replace(parent.options, role=role.key, model=parent.model, middleware=(relay, *parent.options.middleware))
    snapshot = compile_snapshot(options, run.workdir, parent.snapshot, role, depth=len(relay.runs))
    child = Agent(parent.harness, child_id(run.session_id, ctx.call_id), options, snapshot, caller=run)
    async with run.locals.setdefault(delegate, asyncio.Semaphore(options.max_subagents)):
        relay.catch_up(child.session_id, await child.entries())
        result = await _work(ctx, child, role.key, task)
    if result.status == "paused":
        raise Pause(*result.pending)
    if result.status == "cancelled":
        raise ToolError("The agent was cancelled before it finished. It may have done part of the task.")
    return (
        result.text if result.status == "completed" else f"{result.text}\n[The agent stopped early: {result.reason}.]"
    )


def child_id(session_id: str, call_id: str) -> str:
    """The session of the sub-agent that answers this call."""
    return "agent-" + hashlib.sha256(f"{session_id} {call_id}".encode(errors="surrogatepass")).hexdigest()[:24]


async def _work(ctx: ToolContext, child: Agent, name: str, task: str) -> Result[None]:
    run = ctx.run
    while True:
        try:
            waiting = (await child.log()).pending if run.log.decisions else ()
            for decision in filter(None, map(run.log.decision, waiting)):  # They were made at the root.
                await (child.approve if decision.approved else child.deny)(decision.pending.call_id, decision.text)
            run.halt.check()
            working = child.run(task, key=ctx.call_id, settings=run.settings)
            try:
                async for event in working:
                    run.emit(SubagentEvent(name, child.session_id, ctx.call_id, event))
            except asyncio.CancelledError:
                if run.halt.reason in ("suspended", "lost"):
                    await working.suspend()
                else:
                    working.cancel()
                    await asyncio.gather(working, return_exceptions=True)
                raise
            return await working
        except SessionBusy as busy:  # Its last owner died with ours, and its lease ends a moment later.
            await asyncio.sleep(min(busy.retry_after, 1))


class _Relay(Middleware):
    """Charges what a sub-agent spends to every run above it, as it happens, so that one budget covers the tree."""

    name = ""

    def __init__(self, run: RunContext) -> None:
        self.runs = [run]
        while caller := self.runs[-1].agent.caller:
            self.runs.append(caller)

    def observe(self, session_id: str, entry: Entry) -> None:
        if (spent := _spent(session_id, entry)) and not getattr(entry, "source", ""):
            for run in self.runs:
                run.add(spent)

    def catch_up(self, session_id: str, entries: list[Entry]) -> None:
        """A crash may have come between the child's commit and ours."""
        for run in self.runs if entries else ():
            known = {entry.source for entry in run.entries if isinstance(entry, Spent)}
            for entry in entries:
                if (spent := _spent(session_id, entry)) and spent.source not in known:
                    run.add(spent)


def _spent(session_id: str, entry: Entry) -> Spent | None:
    source = f"{session_id}:{entry.id}"
    if isinstance(entry, Reply):
        return Spent(entry.model, entry.usage, source, steps=1, calls=len(entry.calls))
    return replace(entry, source=entry.source or source) if isinstance(entry, Spent) else None
