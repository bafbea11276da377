"""What a caller can ask for. Each public method answers the route of its name."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from ag_ui import core as ag
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from durable import Decision, Handle, SessionBusy, SessionInfo, SessionNotFound, SessionStatus, UsageError, in_thread
from harness import Agent, Harness, viewer
from harness.server import agui, inputs
from harness.server.access import ALL_SESSIONS, Access
from harness.server.streams import Feed

M = TypeVar("M", bound=BaseModel)
_MAX_THREAD_BYTES = 500


class Query(BaseModel):
    """The query parameters of all routes."""

    thread: str = ""
    agent: str = ""
    after: int | None = Field(None, ge=0, lt=2**31)
    status: SessionStatus | None = None
    prefix: str = ""
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


@dataclass(frozen=True)
class Routes:
    """One request that has passed the host's auth."""

    h: Harness
    request: Request
    access: Access
    query: Query
    stopping: Callable[[], bool]

    async def run(self) -> Response:
        body = await self._body(ag.RunAgentInput)
        thread, verdicts = body.thread_id, [inputs.verdict(answer) for answer in body.resume or ()]
        if not body.run_id:
            raise inputs.BadRequest("runId is empty: give each run an id of its own")
        agent = await self._agent(thread)
        log = await agent.log()
        messages, known = inputs.new_messages(body, log), log.find_run(body.run_id)
        for verdict in verdicts:
            await self._decide(agent, verdict)
        fresh = bool(messages) and not known and not verdicts
        if messages and verdicts:
            await agent.steer(messages)
        feed = self._feed(agent, thread, body.run_id)
        try:
            if fresh:
                run = agent.run(messages, key=body.run_id, settings=self.access.settings)
                stream = await feed.start(run, len(messages), None)
            elif not log.started:
                raise inputs.BadRequest("there is nothing to run: end `messages` with a message from the user")
            elif known and not verdicts and known.id != log.started.id:
                stream = None
            else:
                stream = await feed.start(agent.resume(), 0, None if verdicts and not messages else log.head)
        except SessionBusy:
            if fresh:
                raise
            stream = None
        return stream or feed.follow(self._after(log.head))

    async def events(self) -> Response:
        session, _ = await self._find(self.query.thread)
        log = await session.log()
        run_id = (log.started and log.started.key) or f"run-{log.started.id if log.started else 0}"
        return self._feed(session, self.query.thread, run_id).follow(self._after(log.head))

    async def steer(self) -> Response:
        text = (await self._body(inputs.Steering)).text
        await (await self._own(self.query.thread)).steer(text)
        return await self._status()

    async def cancel(self) -> Response:
        await (await self._own(self.query.thread)).cancel()
        return await self._status()

    async def decide(self) -> Response:
        verdict = await self._body(inputs.Verdict)
        await self._decide(await self._own(self.query.thread), verdict)
        return await self._status()

    async def sessions(self) -> Response:
        query, prefix = self.query, self.access.prefix + self.query.prefix
        found = await self.h.sessions(status=query.status, prefix=prefix, limit=query.limit, offset=query.offset)
        rights = {"readOnly": self.access.read_only, "approve": self.access.approve}
        return _json({"sessions": list(map(self._summary, found)), **rights})

    async def session(self) -> Response:
        session, info = await self._find(self.query.thread)
        log = await session.log()
        messages = await in_thread(lambda: agui.transcript(log.transcript(), self.access.inspect))
        return _json(self._summary(info) | {"messages": messages, "interrupts": agui.interrupts(log.pending)})

    async def entries(self) -> Response:
        session, _ = await self._find(self.query.thread)
        if self.query.agent:
            session = await self._descendant(session, self.query.agent)
        return _json(await viewer.read(session, self.query.after or 0, inspect=self.access.inspect))

    async def _descendant(self, root: Handle, session_id: str) -> Handle:
        ancestor: str | None = session_id
        with suppress(SessionNotFound, UsageError):
            while ancestor is not None and ancestor != root.session_id:
                session = await self.h.session(ancestor, missing_ok=True)
                ancestor = (await session.info()).parent
        if ancestor != root.session_id:
            raise SessionNotFound(f"thread {self.query.thread!r} has no sub-agent {session_id!r}")
        return await self.h.session(session_id, missing_ok=True)

    async def _find(self, thread: str) -> tuple[Handle, SessionInfo]:
        if not 0 < len(thread.encode()) <= _MAX_THREAD_BYTES:
            raise inputs.BadRequest(f"name a session, in 1 to {_MAX_THREAD_BYTES} bytes, with ?thread= or threadId")
        session = await self.h.overlaid(**self.access.options).session(self.access.prefix + thread, missing_ok=True)
        try:
            return session, await session.info()
        except SessionNotFound:
            raise SessionNotFound(f"there is no thread {thread!r}") from None

    async def _own(self, thread: str) -> Handle:
        session, info = await self._find(thread)
        if info.parent is not None:
            raise inputs.BadRequest(f"{thread!r} is a sub-agent's session: act on the one that delegated to it")
        return session

    async def _decide(self, session: Handle, verdict: inputs.Verdict) -> None:
        if verdict.approved and not self.access.approve:
            log = await session.log()
            asked = (*log.pending, *(decision.pending for decision in log.everywhere(Decision)))
            if next((item.kind for item in asked if item.call_id == verdict.call_id), None) != "question":
                raise inputs.Forbidden("this caller may not approve calls: that takes Access(approve=True)")
        await (session.approve if verdict.approved else session.deny)(verdict.call_id, verdict.text)

    async def _agent(self, thread: str) -> Agent:
        """A tenant's session must be in the tenant's workdir. A caller who has all sessions finds each where it ran."""
        access = self.access
        workdir = access.workdir
        with suppress(SessionNotFound):
            await self._own(thread)
            if access.tenant is ALL_SESSIONS:
                workdir = None
        agent = await self.h.open(access.prefix + thread, workdir=workdir, create=True, move=False, **access.options)
        await agent.check()
        return agent

    async def _body(self, kind: type[M]) -> M:
        return kind.model_validate_json(await self.request.body())

    async def _status(self) -> Response:
        _, info = await self._find(self.query.thread)
        return _json(self._summary(info))

    def _after(self, head: int) -> int:
        return head if self.query.after is None else min(self.query.after, head)

    def _feed(self, session: Handle, thread: str, run_id: str) -> Feed:
        return Feed(session, thread, run_id, self.access.inspect, self.stopping)

    def _summary(self, info: SessionInfo) -> dict[str, object]:
        thread = info.id.removeprefix(self.access.prefix)
        return {"thread": thread, "status": info.status, "head": info.head, "updated": info.updated}


def _json(value: object) -> Response:
    return Response(to_json(value, by_alias=True), media_type="application/json")
