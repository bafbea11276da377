"""The factory."""

import asyncio
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import TYPE_CHECKING, Self, TypeAlias, Unpack, get_args

from durable import (
    Bill,
    Delivery,
    Fallback,
    Json,
    RunContext,
    SessionBusy,
    SessionInfo,
    SessionStatus,
    Store,
    UsageError,
    Waiting,
    as_meta,
    erase,
    in_thread,
    live_runs,
    open_store,
    signal,
    verb,
)
from durable.stores import Filter, directory_of
from harness.agent import Agent, Session
from harness.build import configuring
from harness.build.fetching import fetch_sources
from harness.build.plan import Plan
from harness.jobs import stop_jobs
from harness.options import Configure, Folder, Options, Overlay, SessionRef
from harness.skill_copies import removed_with_their_skills
from harness.snapshot import Snapshot
from harness.workdir.checkpoints.sessions import SessionFiles

if TYPE_CHECKING:
    from harness.supervision import Supervisor

Meta: TypeAlias = Mapping[str, Json] | None
Time: TypeAlias = datetime | date | float | None
_STATUSES = tuple(status for group in get_args(SessionStatus) for status in get_args(group))


@dataclass(frozen=True, eq=False, repr=False)
class Harness:
    """Compiles sources into agents. It is immutable: share one between threads, loops and tenants."""

    options: Options
    _derived_from: tuple["Harness", ...] = ()

    @classmethod
    def new(
        cls,
        *,
        store: str | Store | None = None,
        workdir: Folder = None,
        configure: Configure | None = None,
        **options: Unpack[Overlay],
    ) -> Self:
        """List sources lowest first: a later one wins a name. Nothing is read or connected yet.

        `configure` is called for every build of a session, and returns that session's own options.
        """
        if configure is not None and not callable(configure):
            raise UsageError("configure= takes a function of the session, which returns a dict of options")
        return cls(Options(open_store(store), workdir, configure).overlaid(options))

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
        """Compile the sources as they are now, with no session or API key."""
        return Plan.for_reading(self.options, workdir, overlay).compile()

    @verb
    async def fetched(self, workdir: Folder = None) -> Self:
        """A harness on which the plain calls work: it has what each async resolver yields now, in place of that."""
        plan = Plan.for_reading(self.options, workdir, {})
        return replace(self.overlaid(), options=await fetch_sources(plan.options, plan.workdir, plan.remote))

    @verb
    async def configured(self, meta: Meta = None, workdir: Folder = None, *, session_id: str = "preview") -> Self:
        """As `fetched`, with what `configure` gives for this meta laid over, and no hook.

        It is for looking at one tenant's build, as `snapshot` does. Run sessions on the harness that has the hook.
        """
        session = SessionRef(session_id, _checked(meta), Plan.for_reading(self.options, workdir, {}).workdir)
        h = self.overlaid(**await configuring.awaited(self.options, session))
        return await replace(h, options=replace(h.options, configure=None)).fetched(workdir)

    def agent(self, session_id: str, workdir: Folder = None, *, meta: Meta = None, **overlay: Unpack[Overlay]) -> Agent:
        """An agent for a new or existing session, from these keywords alone: this never reads the store."""
        session = self._handle(session_id)
        plan = Plan.fresh(session_id, self.options, workdir, _checked(meta), overlay)
        return plan.assemble(self, session, may_move=bool(workdir))

    @verb
    async def open(
        self,
        session_id: str,
        *,
        workdir: Folder = None,
        create: bool = False,
        meta: Meta = None,
        allow_changes: bool = False,
        move: bool = True,
        recorded: bool = False,
        caller: RunContext | None = None,
        **overlay: Unpack[Overlay],
    ) -> Agent:
        """An agent that carries a session on: in its workdir, and with what its own build had laid over this harness.

        With `create`, a session that does not exist is started. A named `workdir` moves the session there, or without
        `move`, is where it must already be. `recorded` uses the snapshot that it last ran with. With `caller`, this is
        a sub-agent of that run, and has its sources, options and workdir.

        A session that has no meta is stored with `meta` now, and one that has other meta raises `WrongOwner`. With
        `allow_changes`, the agent runs even without the code and credentials that the session was built with.
        """
        session = self._handle(session_id)
        given = _checked(meta)
        if caller:
            plan = Plan.below(caller, workdir, overlay)
        else:
            plan = await Plan.for_session(
                session, self.options, workdir, given, overlay, create=create, recorded=recorded
            )
            plan = replace(plan, options=await fetch_sources(plan.options, plan.workdir, plan.remote))
        if allow_changes:
            plan = replace(plan, recipe=replace(plan.recipe, is_checked=False))
        agent = await in_thread(plan.assemble, self, session, may_move=move and bool(workdir))
        if given and not caller:
            with suppress(SessionBusy):  # The agent's own run checks the meta, and stores it.
                await agent.assign(given)
        return agent

    @verb
    async def session(self, session_id: str, *, missing_ok: bool = False) -> Session:
        """A session to read, decide on or reshape. This compiles nothing, and needs no model."""
        session = self._handle(session_id)
        if not missing_ok:
            await session.info()
        return session

    @verb
    async def sessions(
        self,
        *,
        status: SessionStatus | None = None,
        prefix: str = "",
        where: Meta = None,
        before: Time = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionInfo]:
        """The store's sessions, most recently run first, without those of sub-agents.

        `where` picks those that have all of it in their meta, and `before` those that last ran before that time.
        """
        if status not in (None, *_STATUSES):
            raise UsageError(f"status is one of {', '.join(_STATUSES)}, not {status!r}")
        _check_page(limit, offset)
        if where is None and before is None:
            return await self.store.sessions(status=status, prefix=prefix, limit=limit, offset=offset)
        chosen = Filter(status=status, prefix=prefix, where=_checked(where, "where"), before=_seconds(before, "before"))
        return await directory_of(self.store).find(chosen, limit, offset)

    @verb
    async def pending(
        self, *, prefix: str = "", where: Meta = None, limit: int | None = None, offset: int = 0
    ) -> list[Waiting]:
        """The calls that wait for a person, newest first. `limit` and `offset` count the sessions that they are in."""
        _check_page(limit, offset)
        chosen = Filter(prefix=prefix, where=_checked(where, "where"))
        return await directory_of(self.store).pending(chosen, limit, offset)

    @verb
    async def usage(self, *, by: str | None = None, since: Time = None, before: Time = None) -> dict[Json, Bill]:
        """What was spent, for each value of the key `by` in sessions' meta. All other spending is under None.

        Both times are rounded down to a quarter of an hour.
        """
        if not isinstance(by, str | None):
            raise UsageError(f'by= takes one key of meta, such as "tenant", not {by!r:.60}')
        return await directory_of(self.store).usage(by, _seconds(since, "since"), _seconds(before, "before"))

    @verb
    async def erase(self, *, where: Meta = None, before: Time = None, keep: Collection[str] = ("tenant",)) -> list[str]:
        """Erase the sessions that `sessions` would list, and all that names their owners. Returns their ids.

        The bill keeps their values of the meta keys in `keep`, so that erasing a user leaves the tenant's total.
        If `where` has only such keys, as when a whole tenant is erased, the bill forgets those values too.
        """
        chosen = Filter(where=_checked(where, "where"), before=_seconds(before, "before"))
        if not chosen.where and chosen.before is None:
            raise UsageError("say what to erase, with where= or before=")
        if isinstance(keep, str) or not isinstance(keep, Collection):
            raise UsageError(f'keep= takes a list of keys, such as ["tenant"] or [], not {keep!r:.60}')
        files = self._files
        doomed = await directory_of(self.store).find(chosen) if files.may_have_any() else []
        with_files = [self._handle(info.id) for info in doomed if files.may_have_any(info)]
        async with removed_with_their_skills(self.store), files.removed_with(with_files):
            return await erase(self.store, chosen, keep)

    @verb
    async def signal(self, address: str, data: Json = None) -> Delivery:
        """Store a signal for the call that gave out this address. `supervise` or `resume` then carries the call on.

        Only the first is "accepted", and a later one is a "repeat". One that nothing can wait for any more is "over".
        An address that no call in the store has raises `SessionNotFound`.
        """
        return await signal(self.store, address, data)

    def supervise(self, *, max_runs: int = 20) -> "Supervisor":
        """For `async with` or `with`: during the block, carry on every session that can go on, `max_runs` at a time."""
        from harness.supervision import Supervisor

        return Supervisor(self, max_runs)

    @verb
    async def close(self) -> None:
        """Set runs in progress aside, to be resumed later, and let go of connections."""
        ours = [run for run in live_runs() if isinstance(run.agent, Agent) and self._includes(run.agent.harness)]
        await asyncio.gather(*(run.suspend() for run in ours))
        await stop_jobs(lambda job: job.harness is not None and self._includes(job.harness), "the host shut down")
        options = self.options
        fallbacks = [model for item in options.middleware if isinstance(item, Fallback) for model in item.models]
        for model in (options.model, *options.models.values(), *options.named_models.values(), *fallbacks):
            if model:
                await model.close()
        for pool in options.pools.values():
            await pool.close()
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

    def _handle(self, session_id: str) -> Session:
        return Session._of(session_id, self.options, self._files)  # noqa: SLF001

    @property
    def _files(self) -> SessionFiles:
        return SessionFiles(self.options, configuring.awaited)


def _checked(meta: Meta, name: str = "meta") -> dict[str, Json]:
    return {} if meta is None else as_meta(meta, name)


def _seconds(time: Time, name: str) -> float | None:
    """As in Python, a date or a time with no zone is local."""
    if isinstance(time, datetime):
        return time.timestamp()
    if isinstance(time, date):
        return datetime(time.year, time.month, time.day).timestamp()
    if time is None or (isinstance(time, int | float) and math.isfinite(time)):
        return time
    raise UsageError(f"{name}= takes a datetime, a date or seconds since 1970, not {time!r:.60}")


def _check_page(limit: int | None, offset: int) -> None:
    if offset < 0 or (limit or 0) < 0:
        raise UsageError("limit and offset cannot be negative")
