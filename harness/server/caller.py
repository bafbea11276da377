"""The sessions that one caller may reach."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from durable import (
    Handle,
    Json,
    Middleware,
    SessionBusy,
    SessionInfo,
    SessionNotFound,
    UsageError,
    WrongOwner,
    in_thread,
)
from durable.stores import Directory
from harness import Agent, Folder, Harness, Overlay
from harness.policies.concealing import ForEndUser
from harness.server import workdirs
from harness.server.access import ALL_SESSIONS, Access
from harness.server.errors import BadRequest, NoSuchThread, NotFound
from harness.workdir import UnlessRemote

_MAX_THREAD_BYTES = 500


@dataclass(frozen=True)
class Caller:
    """Whoever has passed the host's auth. They name a session by its thread."""

    h: Harness
    access: Access

    async def find(self, thread: str) -> SessionInfo:
        info = await self.find_if_any(thread)
        if info is None:
            raise NoSuchThread(thread)
        return info

    async def find_if_any(self, thread: str) -> SessionInfo | None:
        """None if the caller could start this thread. Another's raises `NoSuchThread`."""
        if not 0 < len(thread.encode()) <= _MAX_THREAD_BYTES:
            raise BadRequest(f"name a session, in 1 to {_MAX_THREAD_BYTES} bytes, with ?thread= or threadId")
        info = await self._info(self.access.prefix + thread)
        if info and not self.access.reaches(info.meta):
            raise NoSuchThread(thread)
        return info

    async def find_subagent(self, thread: str, session_id: str) -> SessionInfo:
        """A sub-agent's session at any depth below the thread's. A fork has those of any thread of the caller's."""
        root = await self.find(thread)
        found = await self._info(session_id)
        ancestor = found
        while ancestor and ancestor.id != root.id and ancestor.parent:
            ancestor = await self._info(ancestor.parent)
        is_below = ancestor is not None and ancestor.id == root.id
        if root.origin and ancestor and ancestor is not found:
            is_below = is_below or (ancestor.id.startswith(self.access.prefix) and self.access.reaches(ancestor.meta))
        # A child that has never run is not a sub-agent. It may be input that no middleware has seen yet.
        if found is None or not is_below or not found.workdir:
            raise NotFound(f"thread {thread!r} has no sub-agent {session_id!r}")
        return found

    async def find_own(self, thread: str) -> SessionInfo:
        """A session that can be acted on."""
        info = await self.find(thread)
        _check_is_top_level(thread, info)
        return info

    async def session(self, thread: str) -> Handle:
        """The session, to decide on, label or cancel. The caller's own middleware observes that."""
        info = await self.find_own(thread)
        return await self.h.overlaid(**self.access.options).session(info.id, missing_ok=True)

    def would_claim(self, info: SessionInfo) -> bool:
        """Whether the thread has no meta yet, and would take this caller's."""
        return not info.meta and bool(self.access.meta_of_new_threads)

    async def claim(self, thread: str) -> None:
        """Make the thread fit for a supervisor to run, as `agent` does for this caller's own runs."""
        info = await self.find_own(thread)
        meta = self._meta_to_run_with(info)
        if meta != info.meta:
            with suppress(SessionBusy):  # Whoever runs it now has built it.
                await (await self.session(thread)).assign(meta)

    async def session_with_tools(self, thread: str) -> Handle:
        """The session, able to check an edited call. That takes a build, since `configure` may give the tool."""
        info = await self.find_own(thread)
        agent = await self.h.open(info.id, **self.access.options)
        for_subagents = {tool.name: tool for tool in agent.options.tools}
        return Handle(info.id, agent.store, agent.tuning, agent.middleware, tools={**for_subagents, **agent.tools})

    async def agent(self, thread: str, middleware: Sequence[Middleware] = ()) -> Agent:
        """An agent that may run the thread, which need not exist yet."""
        info = await self.find_if_any(thread)
        if info:
            _check_is_top_level(thread, info)
        meta = self._meta_to_run_with(info)
        workdir, options = await in_thread(self._place, info.workdir if info else "")
        options["middleware"] = [*options.get("middleware", ()), *middleware]
        if not self.access.inspect:
            options["middleware"] = [*options["middleware"], ForEndUser()]
        try:
            agent = await self.h.open(
                self.access.prefix + thread,
                workdir=workdir,
                create=True,
                meta=meta,
                allow_changes=self.access.allow_changes,
                move=not self.access.workdir,  # A session must already be in a workdir that the host names.
                **options,
            )
            await agent.check()
        except WrongOwner:  # Someone else has just created it.
            raise NoSuchThread(thread) from None
        return agent

    def _meta_to_run_with(self, info: SessionInfo | None) -> dict[str, Json]:
        own = self.access.meta_of_new_threads
        if info is None or not info.meta:
            return own
        is_another_tenants = "tenant" in own and info.meta.get("tenant", own["tenant"]) != own["tenant"]
        if is_another_tenants and self.h.options.configure:  # A fork keeps its meta, whatever prefix it is given.
            raise WrongOwner(f"session {info.id!r} has another tenant in its meta, so it would run as that tenant")
        return info.meta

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
        options.setdefault("sources_in", self.h.options.sources_in or UnlessRemote(workdirs.shared_folder(self.h)))
        return workdirs.own_folder(self.h, access.tenant), options

    async def _info(self, session_id: str) -> SessionInfo | None:
        try:
            session = await self.h.session(session_id, missing_ok=True)
            info = await session.info()
        except (SessionNotFound, UsageError):  # The second is for an id that no session can have.
            return None
        if isinstance(self.h.store, Directory):
            return info
        return replace(info, meta=(await session.log()).meta)  # Any other store has it only in the log.


def _check_is_top_level(thread: str, info: SessionInfo) -> None:
    if info.parent is not None:
        raise BadRequest(f"{thread!r} is a sub-agent's session: act on the one that delegated to it")
