"""The factory."""

import asyncio
from dataclasses import dataclass, replace
from typing import Self, Unpack, get_args

from durable import (
    Fallback,
    Handle,
    RunContext,
    SessionInfo,
    SessionStatus,
    Store,
    UsageError,
    in_thread,
    live_runs,
    open_store,
    verb,
)
from harness.agent import Agent
from harness.build.plan import Plan
from harness.options import Folder, Options, Overlay
from harness.snapshot import Snapshot

_STATUSES = tuple(status for group in get_args(SessionStatus) for status in get_args(group))


@dataclass(frozen=True, eq=False, repr=False)
class Harness:
    """Compiles sources into agents. It is immutable: share one between threads, loops and tenants."""

    options: Options
    _derived_from: tuple["Harness", ...] = ()

    @classmethod
    def new(cls, *, store: str | Store | None = None, workdir: Folder = None, **options: Unpack[Overlay]) -> Self:
        """List sources lowest first: a later one wins a name. Nothing is read or connected yet."""
        return cls(Options(open_store(store), workdir).overlaid(options))

    def overlaid(self, *, store: str | Store | None = None, **overlay: Unpack[Overlay]) -> Self:
        """Another harness, with these options laid over this one's, and on another store if one is named."""
        options = self.options.overlaid(overlay)
        if store is not None:
            options = replace(options, store=open_store(store))
        return replace(self, options=options, _derived_from=(*self._derived_from, self))

    @property
    def store(self) -> Store:
        return self.options.store

    def snapshot(self, workdir: Folder = None, **overlay: Unpack[Overlay]) -> Snapshot:
        """Compile the sources as they are now, with no session, network or API key."""
        return Plan.fresh(self.options, workdir, overlay).compile()

    def agent(self, session_id: str, workdir: Folder = None, **overlay: Unpack[Overlay]) -> Agent:
        """An agent for a new or existing session, from these keywords alone: this never reads the store."""
        plan = Plan.fresh(self.options, workdir, overlay)
        return plan.assemble(self, self._handle(session_id), may_move=bool(workdir))

    @verb
    async def open(
        self,
        session_id: str,
        *,
        workdir: Folder = None,
        create: bool = False,
        move: bool = True,
        recorded: bool = False,
        caller: RunContext | None = None,
        **overlay: Unpack[Overlay],
    ) -> Agent:
        """An agent that carries a session on: in its workdir, and with what its own build had laid over this harness.

        With `create`, a session that does not exist is started. A named `workdir` moves the session there, or without
        `move`, is where it must already be. `recorded` uses the snapshot that it last ran with. With `caller`, this is
        a sub-agent of that run, and has its sources, options and workdir.
        """
        session = self._handle(session_id)
        if caller:
            plan = Plan.below(caller, workdir, overlay)
        else:
            plan = await Plan.for_session(session, self.options, workdir, overlay, create=create, recorded=recorded)
        return await in_thread(plan.assemble, self, session, may_move=move and bool(workdir))

    @verb
    async def session(self, session_id: str, *, missing_ok: bool = False) -> Handle:
        """A session to read, decide on or reshape. This compiles nothing, and needs no model."""
        session = self._handle(session_id)
        if not missing_ok:
            await session.info()
        return session

    @verb
    async def sessions(
        self, *, status: SessionStatus | None = None, prefix: str = "", limit: int | None = None, offset: int = 0
    ) -> list[SessionInfo]:
        """The store's sessions, most recently run first, without those of sub-agents."""
        if status not in (None, *_STATUSES):
            raise UsageError(f"status is one of {', '.join(_STATUSES)}, not {status!r}")
        if offset < 0 or (limit or 0) < 0:
            raise UsageError("limit and offset cannot be negative")
        return await self.store.sessions(status=status, prefix=prefix, limit=limit, offset=offset)

    @verb
    async def close(self) -> None:
        """Set runs in progress aside, to be resumed later, and let go of connections."""
        ours = [run for run in live_runs() if isinstance(run.agent, Agent) and self._includes(run.agent.harness)]
        await asyncio.gather(*(run.suspend() for run in ours))
        options = self.options
        fallbacks = [model for item in options.middleware if isinstance(item, Fallback) for model in item.models]
        for model in (options.model, *options.models.values(), *options.named_models.values(), *fallbacks):
            if model:
                await model.close()
        await self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close().wait()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _includes(self, other: "Harness") -> bool:
        """Whether `other` is this harness, or was made from it with `overlaid`."""
        return other is self or self in other._derived_from  # noqa: SLF001

    def _handle(self, session_id: str) -> Handle:
        return Handle(session_id, self.store, self.options.tuning, self.options.middleware)
