"""What is decided between taking a session and running it: which run this is, and whether this agent may run it."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from durable.entries import Message, RunResumed, RunStarted, Setup
from durable.errors import BuildChanged, Remedy, SessionNotFound, UsageError, WorkdirChanged
from durable.log.fold import Log
from durable.log.waiting import can_go_on
from durable.loop.active import ActiveRun, RunListener
from durable.loop.drive import Loop
from durable.middleware.hooks import Middleware
from durable.middleware.output import Output
from durable.result import Result
from durable.session import endings
from durable.session.importing import awaits_first_answer
from durable.session.mail import CANCEL
from durable.session.writer import Writer
from durable.stores import SessionInfo

if TYPE_CHECKING:
    from durable.agent import Agent


@dataclass(frozen=True)
class Launch:
    """One call of `run` or `resume`, which holds the session. `setup` describes the agent and this `middleware`."""

    agent: "Agent"
    writer: Writer
    listener: RunListener
    middleware: Sequence[Middleware]
    setup: Setup

    async def run(self, started: RunStarted, input: Sequence[Message]) -> Result[None]:
        if started.key is not None:
            await self.writer.log.recall(RunStarted, started.key)
        earlier = None if started.key is None else self.writer.log.find_run(started.key, input)
        if earlier is None:
            return await self._start(started, input)
        return await self._carry_on(earlier, allow_changes=False)

    async def resume(self, allow_changes: bool) -> Result[None]:
        latest = self.writer.log.started
        if awaits_first_answer(self.writer.log):
            return await self._start(RunStarted(), ())
        if latest is None:
            raise SessionNotFound(f"session {self.agent.session_id!r} has no run to resume", remedy=Remedy.START_RUN)
        if self.writer.log.detached and not self.writer.log.unfinished:
            return await self._wake(latest, allow_changes)
        return await self._carry_on(latest, allow_changes)

    async def _wake(self, latest: RunStarted, allow_changes: bool) -> Result[None]:
        """The last run is over, so a call in the background that can go on gets a run of its own."""
        log = self.writer.log
        if not any(can_go_on(log, call_id, log) for call_id in log.detached):
            await self.writer.commit(release=True)  # Whatever made the session due has been looked at.
            return log.result(latest)
        self._check_may_carry_on(allow_changes)
        return await self._drive(RunStarted(settings=latest.settings))

    async def _start(self, started: RunStarted, input: Sequence[Message]) -> Result[None]:
        check_may_run(self.agent, self.writer.info)
        check_is_whole(self.agent, self.writer.log)
        await endings.supersede(self.writer)
        return await self._drive(started, input)

    async def _carry_on(self, earlier: RunStarted, allow_changes: bool) -> Result[None]:
        log = self.writer.log
        if earlier != log.started or not log.unfinished:
            return log.result(earlier)
        self._check_may_carry_on(allow_changes)
        if any(mail.body == CANCEL for mail in self.writer.mail):
            self.listener.cancel_requested()
        return await self._drive(RunResumed())

    def _check_may_carry_on(self, allow_changes: bool) -> None:
        check_may_run(self.agent, self.writer.info)
        if not allow_changes:
            check_may_resume(self.agent, self.writer.log, self.setup)

    async def _drive(self, first: RunStarted | RunResumed, input: Sequence[Message] = ()) -> Result[None]:
        run = ActiveRun(self.agent, self.writer, self.listener, self.middleware, first, input)
        self.writer.add_setup(replace(self.setup, meta=self.writer.log.meta or self.setup.meta))
        with run.caller.halt.followed_by(run.halt) if run.caller else nullcontext():
            return await Loop(run).finish()


def check_may_resume(agent: "Agent", log: Log, setup: Setup) -> None:
    """Raise `BuildChanged` if the agent, which `setup` describes, lacks a tool or middleware that the run had."""
    if log.setup is None:
        return
    check_is_whole(agent, log)
    middleware = [name for name in log.setup.middleware if name not in setup.middleware]
    if not log.unfinished:  # The type of an answer was for that run alone.
        middleware = [name for name in middleware if name != Output.__name__]
    missing = [f"tool {name}" for name in log.setup.tools if agent.lacks_tool(name)]
    missing += [f"middleware {name}" for name in middleware]
    if not missing:
        return
    problem = f"the unfinished run of session {agent.session_id!r} had {', '.join(missing)}, which this build lacks"
    if Output.__name__ in middleware:
        problem += " (pass output= again)"
    raise BuildChanged(problem, remedy=Remedy.ALLOW_CHANGES)


def check_is_whole(agent: "Agent", log: Log) -> None:
    """Raise `BuildChanged` if the agent lacks credentials or policy that the session was built with."""
    if log.setup and (missing := agent.lacks(log.setup)):
        raise BuildChanged.of(agent.session_id, missing)


def check_may_run(agent: "Agent", session: SessionInfo) -> None:
    """Raise if the agent has the wrong workdir for this session, or if only the session's caller may run it."""
    if session.parent and not agent.caller:
        raise UsageError(
            f"this sub-agent's session runs only within {session.parent!r}: resume that one, or fork this one"
        )
    if not agent.workdir.is_dir():
        raise WorkdirChanged(
            f"the workdir {agent.workdir} of session {session.id!r} is gone", remedy=Remedy.REPLACE_WORKDIR
        )
    if session.workdir and not agent.may_move and os.path.realpath(session.workdir) != os.path.realpath(agent.workdir):
        raise WorkdirChanged(
            f"session {session.id!r} last ran in {session.workdir}, not in {agent.workdir}", remedy=Remedy.NAME_WORKDIR
        )
