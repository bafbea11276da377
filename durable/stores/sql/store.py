"""The `Store` and `Directory` protocols on a SQL database. Each method is one transaction."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import Enum, auto
from typing import TypeVar

from durable.entries import Entry, Json, SessionStatus
from durable.stores.base import Commit, Lease, Mail, Recent, SessionInfo, Stored, thread_safe
from durable.stores.directory import Bill, Filter, Waiting
from durable.stores.sql import erasure, landmarks, ledger, listing, notes, sessions, snapshots
from durable.stores.sql.rows import Transaction

T = TypeVar("T")
_READERS = ("read", "acquire")


class Access(Enum):
    """What a transaction does to the database."""

    READ = auto()
    WRITE = auto()
    RENEW = auto()
    """A write that goes ahead of those that are waiting, so that a backlog costs no lease."""
    LAST_WRITE = auto()
    """A write that ends a piece of work, so the process may exit straight after it."""
    ERASE = auto()
    LAST_ERASE = auto()
    """The end of an erasure, after which no scrap of any deleted row may remain in the database's files."""


class SQLStore(ABC):
    """Everything that SQLite and PostgreSQL share. It belongs to no thread or event loop."""

    @abstractmethod
    async def _transact(self, work: Callable[[Transaction], T], access: Access, session_id: str | None = None) -> T:
        """Run `work` atomically. It is safe to repeat, and raises a `SessionError` only before any change."""

    @abstractmethod
    async def close(self) -> None: ...

    async def acquire(self, lease: Lease, after: int = 0, parent: str | None = None) -> Stored:
        return await self._transact(
            lambda db: sessions.acquire(db, lease, after, parent), Access.WRITE, lease.session_id
        )

    async def append(self, lease: Lease, commit: Commit) -> Sequence[Mail]:
        access = Access.LAST_WRITE if commit.release else Access.WRITE
        return await self._transact(lambda db: sessions.append(db, lease, commit), access, lease.session_id)

    async def release(self, lease: Lease) -> None:
        await self._transact(lambda db: sessions.release(db, lease), Access.LAST_WRITE, lease.session_id)

    @thread_safe
    async def renew(self, leases: Sequence[Lease]) -> Mapping[str, Sequence[Mail]]:
        return await self._transact(lambda db: sessions.renew(db, leases), Access.RENEW)

    async def read(self, session_id: str, after: int | None = 0) -> Stored | None:
        return await self._transact(lambda db: sessions.read(db, session_id, after), Access.READ, session_id)

    async def post(self, session_id: str, body: bytes) -> None:
        token = secrets.token_hex(12)
        await self._transact(lambda db: sessions.post(db, session_id, body, token), Access.LAST_WRITE, session_id)

    async def sessions(
        self,
        *,
        status: SessionStatus | None = None,
        prefix: str = "",
        parent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionInfo]:
        return await self.find(Filter(status=status, prefix=prefix, parent=parent), limit, offset)

    async def delete(self, lease: Lease) -> None:
        """A lease that was never acquired will do if nobody holds the session. On a full disk, acquiring one fails."""
        await self._transact(lambda db: erasure.delete(db, lease), Access.ERASE, lease.session_id)

    async def save_blobs(self, blobs: Mapping[str, bytes]) -> None:
        await self._transact(lambda db: snapshots.save(db, blobs), Access.WRITE)

    async def load_blobs(self, digests: Sequence[str]) -> dict[str, bytes]:
        return await self._transact(lambda db: snapshots.load(db, digests), Access.READ)

    # Reading from the last compaction

    @property
    def reads_in_parts(self) -> bool:
        """False if a subclass changes how rows are read, as to decrypt them: the methods below would skip that."""
        return all(getattr(getattr(self, name), "__func__", None) is getattr(SQLStore, name) for name in _READERS)

    async def read_recent(self, session_id: str) -> Recent | None:
        return await self._transact(lambda db: sessions.read_recent(db, session_id), Access.READ, session_id)

    async def acquire_recent(self, lease: Lease, parent: str | None) -> Recent:
        return await self._transact(
            lambda db: sessions.acquire_recent(db, lease, parent), Access.WRITE, lease.session_id
        )

    async def between(self, session: SessionInfo, first: int, last: int) -> Mapping[int, bytes]:
        return await self._transact(
            lambda db: landmarks.between(db, sessions.number_of(db, session), first, last), Access.READ, session.id
        )

    async def landmarks(
        self, session: SessionInfo, kind: type[Entry], name: str | None, last: int
    ) -> Mapping[int, bytes]:
        return await self._transact(
            lambda db: landmarks.find(db, sessions.number_of(db, session), kind, name, last), Access.READ, session.id
        )

    # Directory

    async def find(self, filter: Filter, limit: int | None = None, offset: int = 0) -> list[SessionInfo]:
        return await self._transact(lambda db: listing.find(db, filter, limit, offset), Access.READ)

    async def pending(self, filter: Filter, limit: int | None = None, offset: int = 0) -> list[Waiting]:
        return await self._transact(lambda db: listing.pending(db, filter, limit, offset), Access.READ)

    async def due(self) -> list[SessionInfo]:
        return await self._transact(listing.due, Access.READ)

    async def postpone(self, session_id: str, head: int, seconds: float) -> None:
        await self._transact(lambda db: sessions.postpone(db, session_id, head, seconds), Access.WRITE, session_id)

    async def usage(self, by: str | None, since: float | None, before: float | None) -> dict[Json, Bill]:
        return await self._transact(lambda db: ledger.usage(db, by, since, before), Access.READ)

    async def erase(self, filter: Filter, keep: Collection[str]) -> list[str]:
        erased = await self._transact(lambda db: erasure.erase(db, filter, keep), Access.ERASE)
        if not erased:
            await self._transact(lambda db: erasure.erase_traces(db, filter, keep), Access.LAST_ERASE)
        return erased

    async def rename(self, session_id: str, title: str) -> None:
        await self._transact(lambda db: notes.rename(db, session_id, title), Access.LAST_WRITE, session_id)

    async def annotate(self, session_id: str, by_entry: Mapping[int, Json]) -> None:
        await self._transact(lambda db: notes.annotate(db, session_id, by_entry), Access.LAST_WRITE, session_id)

    async def notes(self, session_id: str) -> dict[int, Json]:
        return await self._transact(lambda db: notes.read(db, session_id), Access.READ, session_id)
