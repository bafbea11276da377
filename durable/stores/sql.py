"""The `Store` protocol on a SQL database. Each method is one of `queries`, run as one transaction."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import TypeVar

from durable.entries import SessionStatus
from durable.stores import queries
from durable.stores.base import Commit, Lease, Mail, SessionInfo, Stored, thread_safe
from durable.stores.queries import Transaction

T = TypeVar("T")


class Access(Enum):
    """What a transaction does to the database."""

    READ = auto()
    WRITE = auto()
    LAST_WRITE = auto()
    """A write that ends a piece of work, so the process may exit straight after it."""
    ERASE = auto()


class SQLStore(ABC):
    """Everything that SQLite and PostgreSQL share. It belongs to no thread or event loop."""

    @abstractmethod
    async def _transact(self, work: Callable[[Transaction], T], access: Access, session_id: str | None = None) -> T:
        """Run `work` atomically. It is safe to repeat, and raises a `SessionError` only before any change."""

    @abstractmethod
    async def close(self) -> None: ...

    async def acquire(self, lease: Lease, after: int = 0, parent: str | None = None) -> Stored:
        return await self._transact(
            lambda db: queries.acquire(db, lease, after, parent), Access.WRITE, lease.session_id
        )

    async def append(self, lease: Lease, commit: Commit) -> Sequence[Mail]:
        access = Access.LAST_WRITE if commit.release else Access.WRITE
        return await self._transact(lambda db: queries.append(db, lease, commit), access, lease.session_id)

    async def release(self, lease: Lease) -> None:
        await self._transact(lambda db: queries.release(db, lease), Access.LAST_WRITE, lease.session_id)

    @thread_safe
    async def renew(self, leases: Sequence[Lease]) -> Mapping[str, Sequence[Mail]]:
        return await self._transact(lambda db: queries.renew(db, leases), Access.WRITE)

    async def read(self, session_id: str, after: int | None = 0) -> Stored | None:
        return await self._transact(lambda db: queries.read(db, session_id, after), Access.READ, session_id)

    async def post(self, session_id: str, body: bytes) -> None:
        token = secrets.token_hex(12)
        await self._transact(lambda db: queries.post(db, session_id, body, token), Access.LAST_WRITE, session_id)

    async def sessions(
        self,
        *,
        status: SessionStatus | None = None,
        prefix: str = "",
        parent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionInfo]:
        return await self._transact(lambda db: queries.sessions(db, status, prefix, parent, limit, offset), Access.READ)

    async def delete(self, lease: Lease) -> None:
        """A lease that was never acquired will do if nobody holds the session. On a full disk, acquiring one fails."""
        await self._transact(lambda db: queries.delete(db, lease), Access.ERASE, lease.session_id)

    async def save_blobs(self, blobs: Mapping[str, bytes]) -> None:
        await self._transact(lambda db: queries.save_blobs(db, blobs), Access.WRITE)

    async def load_blobs(self, digests: Sequence[str]) -> dict[str, bytes]:
        return await self._transact(lambda db: queries.load_blobs(db, digests), Access.READ)
