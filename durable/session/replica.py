"""One object's copy of a session's log, which it brings up to date to read and to write."""

import asyncio
import secrets
import sys
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from durable.calling.threads import in_thread
from durable.content.secrets import get_logger
from durable.entries import Branched, Entry
from durable.errors import SessionBusy, StoreError
from durable.log import codec
from durable.log.fold import GrowingLog, Log
from durable.log.past import Past
from durable.session.heartbeat import kept_alive
from durable.session.writer import Listener, Writer
from durable.stores import Lease, SessionInfo, Store, Stored, owner
from durable.stores.base import Recent
from durable.stores.sql.store import SQLStore

logger = get_logger(__name__)
_PAST_THE_END = 2**31 - 1
_SECONDS_FOR_A_FAILING_STORE = 2
_MANY_ROWS = 2000  # More take long enough to parse that other sessions on the event loop would notice.
_BRANCH = codec.row_start(Branched)


@dataclass(frozen=True)
class _Source:
    """Where a log finds the entries that it skipped."""

    store: SQLStore
    session: SessionInfo

    async def between(self, first: int, last: int) -> Mapping[int, bytes]:
        return await self.store.between(self.session, first, last)

    async def landmarks(self, kind: type[Entry], name: str | None, last: int) -> Mapping[int, bytes]:
        return await self.store.landmarks(self.session, kind, name, last)


@dataclass
class _Known:
    """A log, and when its session was created, which tells that session from a later one with the same id."""

    log: GrowingLog = field(default_factory=GrowingLog)
    created: float = 0.0
    is_whole: bool = True

    def is_of_a_deleted_session(self, now: SessionInfo) -> bool:
        return self.log.head > 0 and (now.created != self.created or now.head < self.log.head)

    def start_at(self, recent: Recent, store: SQLStore) -> Stored:
        if recent.after:
            self.log.skip(Past(_Source(store, recent.stored.info), recent.after, recent.kept))
            self.created = recent.stored.info.created
            self.is_whole = False
        return recent.stored

    async def catch_up(self, stored: Stored) -> None:
        stored.check_whole(self.log.head)
        self.created = stored.info.created
        may_need_the_past = not self.is_whole and any(row.startswith(_BRANCH) for row in stored.rows)
        if may_need_the_past or len(stored.rows) > _MANY_ROWS:
            await in_thread(self.log.load, stored.rows)
        else:
            self.log.load(stored.rows)


async def read_once(store: Store, session_id: str) -> tuple[Stored, Log] | None:
    """A session and its log, for a reader that will not come back to it."""
    return await Replica(store, session_id, lease_seconds=0).read(lazy=True)


class Replica:
    """Remembers what it has read or written, so that each later use fetches only the entries that are new."""

    def __init__(self, store: Store, session_id: str, lease_seconds: float) -> None:
        self._store = store
        self.session_id = session_id
        self._lease_seconds = lease_seconds
        # It holds at most one log. A user takes that off and puts it back, so a second never sees staged entries.
        self._shelf: deque[_Known] = deque(maxlen=1)

    def take_over(self, other: "Replica") -> None:
        """Start from what another replica of this session has read."""
        self._shelf.append(other._take())

    async def read(self, *, lazy: bool) -> tuple[Stored, Log] | None:
        """The session and its log as committed now, or None if there is no such session."""
        known = self._take()
        if not lazy and not known.is_whole:
            known = _Known()
        stored = await self._read_on(known, lazy)
        if stored and known.is_of_a_deleted_session(stored.info):
            known = _Known()
            stored = await self._read_on(known, lazy)
        if stored is None:
            return None
        await known.catch_up(stored)
        log = known.log.copy()
        self._shelf.append(known)
        return stored, log

    @asynccontextmanager
    async def hold(self, listener: Listener, parent: str | None, snapshots: tuple[str, ...]) -> AsyncIterator[Writer]:
        """Be the session's one writer, caught up with whatever others wrote. A new session gets this `parent`."""
        lease = self._new_lease(snapshots)
        with kept_alive(self._store, lease) as claim:
            try:
                stored, known = await self._acquire(lease, parent)
            except SessionBusy:
                raise
            except BaseException as error:  # The lease may have been granted all the same.
                await self._release(lease, after=error)
                raise
            writer = Writer(self._store, lease, stored, known.log, listener)
            claim.writer = writer
            try:
                yield writer
            finally:
                claim.writer = None
                writer.close()
                self._shelf.append(known)
                if not writer.released:
                    await self._release(lease, after=sys.exception())

    async def delete(self) -> None:
        """Erase the session without reading it, so that a damaged one can go too."""
        lease = self._new_lease()
        self._shelf.clear()
        try:
            await self._acquire_to_delete(lease)
            await self._store.delete(lease)
        except BaseException as error:
            await self._release(lease, after=error)
            raise

    async def _acquire_to_delete(self, lease: Lease) -> None:
        try:
            await self._store.acquire(lease, _PAST_THE_END)
        except StoreError:
            if not isinstance(self._store, SQLStore):  # Ours can delete on a disk that is too full to take a lease.
                raise

    async def _acquire(self, lease: Lease, parent: str | None) -> tuple[Stored, _Known]:
        known = self._take()
        try:
            stored = await self._acquire_on(known, lease, parent)
        except SessionBusy:
            self._shelf.append(known)
            raise
        if known.is_of_a_deleted_session(stored.info):
            known = _Known()
            stored = await self._acquire_on(known, lease, parent)
        await known.catch_up(stored)
        if known.log.started and known.log.unfinished:  # Carrying a run on, or ending it, adds up all that it spent.
            await known.log.recall_from(known.log.started.id)
        return stored, known

    async def _read_on(self, known: _Known, lazy: bool) -> Stored | None:
        if lazy and (store := self._store_to_skip_in(known)):
            recent = await store.read_recent(self.session_id)
            return known.start_at(recent, store) if recent else None
        return await self._store.read(self.session_id, known.log.head)

    async def _acquire_on(self, known: _Known, lease: Lease, parent: str | None) -> Stored:
        if store := self._store_to_skip_in(known):
            return known.start_at(await store.acquire_recent(lease, parent), store)
        return await self._store.acquire(lease, known.log.head, parent)

    def _store_to_skip_in(self, known: _Known) -> SQLStore | None:
        """The store, if nothing has been read yet and it can start at the last compaction."""
        if known.log.head == 0 and isinstance(self._store, SQLStore) and self._store.reads_in_parts:
            return self._store
        return None

    def _take(self) -> _Known:
        try:
            return self._shelf.pop()
        except IndexError:
            return _Known()

    def _new_lease(self, snapshots: tuple[str, ...] = ()) -> Lease:
        return Lease(self.session_id, secrets.token_hex(12), owner.me(), self._lease_seconds, snapshots)

    async def _release(self, lease: Lease, *, after: BaseException | None) -> None:
        """`after` is the error that ended the work. A store that has just failed is not waited for a second time."""
        seconds = _SECONDS_FOR_A_FAILING_STORE if isinstance(after, StoreError) else None
        try:
            async with asyncio.timeout(seconds):
                await self._store.release(lease)
        except (StoreError, TimeoutError) as error:
            owner.abandoned.add(lease.token)
            reason = str(error) or "the store does not answer"
            logger.warning("could not release session %r, whose lease will expire: %s", self.session_id, reason)
