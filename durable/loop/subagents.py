"""Running a sub-agent under one of a run's calls."""

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from durable.content.input import Input
from durable.errors import SessionBusy, UsageError
from durable.events import SubagentEvent
from durable.log.fold import Log
from durable.middleware.context import Pause
from durable.result import Result
from durable.tools.definition import Call

if TYPE_CHECKING:
    from durable.agent import Agent
    from durable.loop.active import ActiveRun


class Subagents:
    """The sub-agents of one run. Each runs with its call's id as the key, so delegating twice delegates once."""

    def __init__(self, run: "ActiveRun") -> None:
        self._run = run
        self._unfinished: dict[str, Agent] = {}

    async def run(self, call: Call, agent: "Agent", task: Input, name: str) -> Result[None]:
        """The sub-agent's result. Raises `Pause` while it waits."""
        expected_id = self._run.agent.subagent(call.call_id).session_id
        if not call.tool.delegates or agent.caller is not self._run or agent.session_id != expected_id:
            raise UsageError(
                "to delegate, give the tool delegates=True, and make the agent with ctx.subagent_id and caller=ctx.run"
            )
        while True:
            try:
                result = await self._attempt(call, agent, task, name)
                break
            except SessionBusy as busy:  # Its last owner died with ours, and its lease ends a moment later.
                await asyncio.sleep(min(busy.retry_after, 1))
        if result.status == "paused":
            self._unfinished[call.call_id] = agent
            raise Pause(*result.pending)
        return result

    async def dismiss(self, call_id: str) -> None:
        """Cancel the call's sub-agent if it is unfinished. The call has its result, as after a timeout, without it."""
        if agent := self._unfinished.pop(call_id, None):
            await agent.cancel()

    async def _attempt(self, call: Call, agent: "Agent", task: Input, name: str) -> Result[None]:
        run = self._run
        self._unfinished.pop(call.call_id, None)
        earlier = await agent.log() if run.carries_on or run.log.has_waited(call.call_id) else Log()
        await self._pass_decisions_down(agent, earlier)
        run.halt.check()
        working = agent.resume() if earlier.started else agent.run(task, key=call.call_id, settings=run.settings)
        try:
            async for event in working:
                run.emit(SubagentEvent(name, agent.session_id, call.call_id, event))
        except asyncio.CancelledError:
            self._unfinished[call.call_id] = agent
            await working.suspend(finish_tools=False)
            raise
        return await working

    async def _pass_decisions_down(self, agent: "Agent", its_log: Log) -> None:
        """People decide at the root, and each run hands its sub-agent the decisions that are about it."""
        for pending in its_log.pending:
            if decision := self._run.log.decision(pending):
                async with agent.edit() as session:
                    if pending in session.log.pending:
                        session.add(replace(decision, pending=pending))
