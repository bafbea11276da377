"""The sessions that one caller may reach."""

from collections.abc import Sequence
from dataclasses import dataclass

from durable import Handle, Middleware, SessionInfo, SessionNotFound, UsageError, in_thread
from harness import Agent, Folder, Harness, Overlay
from harness.policies.concealing import ForEndUser
from harness.server import workdirs
from harness.server.access import ALL_SESSIONS, Access
from harness.server.errors import BadRequest, NotFound

_MAX_THREAD_BYTES = 500


@dataclass(frozen=True)
class Caller:
    """Whoever has passed the host's auth. They name a session by its thread."""

    h: Harness
    access: Access

    async def find(self, thread: str) -> SessionInfo:
        if not 0 < len(thread.encode()) <= _MAX_THREAD_BYTES:
            raise BadRequest(f"name a session, in 1 to {_MAX_THREAD_BYTES} bytes, with ?thread= or threadId")
        info = await self._info(self.access.prefix + thread)
        if info is None:
            raise NotFound(f"there is no thread {thread!r}")
        return info

    async def find_subagent(self, thread: str, session_id: str) -> SessionInfo:
        """A sub-agent's session at any depth below the thread's."""
        root = await self.find(thread)
        found = await self._info(session_id)
        ancestor = found
        while ancestor and ancestor.id != root.id and ancestor.parent:
            ancestor = await self._info(ancestor.parent)
        is_below = ancestor is not None and ancestor.id == root.id
        # A child that has never run is not a sub-agent. It may be input that no middleware has seen yet.
        if found is None or not is_below or not found.workdir:
            raise NotFound(f"thread {thread!r} has no sub-agent {session_id!r}")
        return found

    async def find_own(self, thread: str) -> SessionInfo:
        """A session that can be acted on."""
        info = await self.find(thread)
        if info.parent is not None:
            raise BadRequest(f"{thread!r} is a sub-agent's session: act on the one that delegated to it")
        return info

    async def session(self, thread: str) -> Handle:
        """The session, to decide on or cancel. The caller's own middleware observes that."""
        info = await self.find_own(thread)
        return await self.h.overlaid(**self.access.options).session(info.id, missing_ok=True)

    async def agent(self, thread: str, middleware: Sequence[Middleware] = ()) -> Agent:
        """An agent that may run the thread, which need not exist yet."""
        try:
            recorded = (await self.find_own(thread)).workdir
        except NotFound:
            recorded = ""
        workdir, options = await in_thread(self._place, recorded)
        options["middleware"] = [*options.get("middleware", ()), *middleware]
        if not self.access.inspect:
            options["middleware"] = [*options["middleware"], ForEndUser()]
        # A session must already be in a workdir that the host names, and moves to a tenant's own folder.
        move = not self.access.workdir
        agent = await self.h.open(self.access.prefix + thread, workdir=workdir, create=True, move=move, **options)
        await agent.check()
        return agent

    def _place(self, recorded: str) -> tuple[Folder, Overlay]:
        """The workdir and the options of a build. With no workdir, a session runs where it ran before."""
        access = self.access
        options = access.options.copy()
        if access.tenant is ALL_SESSIONS:
            return (None if recorded else access.workdir), options
        if access.workdir:
            return access.workdir, options
        if not workdirs.was_left_to_default(self.h, recorded):
            return None, options
        folder = workdirs.own_folder(self.h, access.tenant)
        return folder, workdirs.with_shared_sources(self.h, options, folder)

    async def _info(self, session_id: str) -> SessionInfo | None:
        try:
            session = await self.h.session(session_id, missing_ok=True)
            return await session.info()
        except (SessionNotFound, UsageError):  # The second is for an id that no session can have.
            return None
