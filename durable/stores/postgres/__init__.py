"""PostgreSQL, on a pool of connections that keep no state between transactions, so any pooler can sit in between."""

import asyncio
import os
import random
import time
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

try:
    import psycopg
except ImportError as error:
    raise ImportError(
        'a postgresql:// store needs psycopg: in a clone of pigo-harness, run pip install ".[postgres]"'
    ) from error

from durable.content.secrets import get_logger
from durable.errors import StoreError, UsageError
from durable.stores.postgres.connection import Connection, Silence
from durable.stores.postgres.pool import Pool
from durable.stores.postgres.url import describe, parse
from durable.stores.sql import migration, schema
from durable.stores.sql.rows import Transaction
from durable.stores.sql.store import Access, SQLStore

__all__ = ["PostgresStore"]

T = TypeVar("T")
logger = get_logger(__name__)
_LEAST_PATIENCE = 5
_WORDS = schema.Words(serial="BIGSERIAL PRIMARY KEY", text='TEXT COLLATE "C"', bytes="BYTEA", keyed="")
_CLASHES = (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected, psycopg.errors.SerializationFailure)
_ALREADY_CREATED = (psycopg.errors.UniqueViolation, psycopg.errors.DuplicateTable, psycopg.errors.DuplicateObject)
_FOR_A_MIGRATION = (
    "SET LOCAL lock_timeout = '3s'",  # Autovacuum gives way only to someone who has waited for a second.
    "SET LOCAL statement_timeout = 0",
    "SET LOCAL idle_in_transaction_session_timeout = '5min'",  # Long sessions take a while to parse.
)


class _Passing(StoreError):
    """A fault that another attempt may get past. Attempts stop `seconds` after the first such fault."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


class _BeingUpgraded(Exception):
    """Another worker is creating or migrating the tables."""


class _Outage(NamedTuple):
    """A time when the server failed to answer."""

    noticed: float
    message: str
    seconds: float


class PostgresStore(SQLStore):
    """Sessions in tables named `pigo_*`, created on first use. A fault that may pass is given `retry_seconds`."""

    def __init__(self, url: str, *, pool_size: int = 10, retry_seconds: float = 20) -> None:
        if pool_size < 1:
            raise UsageError(f"pool_size must be 1 or more, not {pool_size}")
        self._pool_size = pool_size
        self._retry_seconds = retry_seconds
        self._patience = max(retry_seconds, _LEAST_PATIENCE)
        """How long to wait for a silent server or a locked row. A healthy server needs some time too."""
        self._settings = parse(url, connect_seconds=min(self._patience, 10))
        self._where = describe(self._settings)
        self._prepared = False
        self._last_outage: _Outage | None = None
        self._pools: dict[int, Pool] = {}
        """By process: after a fork, the parent's pool must be neither used nor closed."""
        weakref.finalize(self, _close_own, self._pools)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._where}>"

    async def close(self) -> None:
        _close_own(self._pools)

    async def _transact(self, work: Callable[[Transaction], T], access: Access, session_id: str | None = None) -> T:
        first_fault = None
        delay = 0.02
        began = time.monotonic()
        while True:
            try:
                return await self._queue(work, access, session_id)
            except _BeingUpgraded:
                if time.monotonic() >= began + migration.PATIENCE:
                    raise StoreError(f"{self._where} is still being upgraded by another process: try again") from None
            except _Passing as fault:
                if first_fault is None:
                    first_fault = time.monotonic()
                if time.monotonic() >= first_fault + fault.seconds:
                    raise StoreError(str(fault)) from None
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, 1)

    def _queue(self, work: Callable[[Transaction], T], access: Access, session_id: str | None) -> asyncio.Future[T]:
        pid = os.getpid()
        pool = self._pools.get(pid) or self._pools.setdefault(pid, Pool(self._pool_size))
        write = access is not Access.READ
        # A session's writes go one at a time, and so do its reads. So it can take only two of the connections, and the
        # release that follows a cancelled write cannot overtake that write.
        lane = object() if session_id is None else (session_id, write)
        queued = time.monotonic()
        outcome = pool.submit(lane, lambda: self._attempt(pool, work, write, queued), first=access is Access.RENEW)
        return asyncio.wrap_future(outcome)

    def _attempt(self, pool: Pool, work: Callable[[Transaction], T], write: bool, queued: float) -> T:
        outage = self._last_outage
        if outage and outage.noticed > queued:  # Otherwise each job in a long queue would wait for the server in turn.
            own_seconds = self._retry_seconds - (time.monotonic() - queued) if self._prepared else 0
            raise _Passing(outage.message, max(outage.seconds, own_seconds))  # The server may be back by now.
        connection = pool.take_idle() or self._connect(pool)
        try:
            if not self._prepared:
                self._prepare(connection)
            return connection.transact(work, write=write)
        except psycopg.Error as error:
            raise self._fault(error, pool, connection) from None
        finally:
            pool.give_back(connection)

    def _connect(self, pool: Pool) -> Connection:
        began = time.monotonic()
        try:
            connection = Connection.connect(**self._settings, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            # A server that never answered is more likely misnamed than restarting.
            seconds = self._retry_seconds if self._prepared else 0
            waited = time.monotonic() - began
            raise self._note_outage(error, pool, seconds - waited) from None
        connection.patience = self._patience
        return connection

    def _fault(self, error: psycopg.Error, pool: Pool, connection: Connection) -> StoreError:
        if isinstance(error, _CLASHES):
            remedy = "end the transaction that keeps its rows locked"
            return _Passing(f"{self._where}: {_reason(error)}: {remedy}", self._patience)
        if isinstance(error, Silence):  # The server has had its time, but what was queued behind this has not.
            self._note_outage(error, pool, self._retry_seconds)
            return StoreError(self._explain(error))
        is_a_former_primary = isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
        if connection.broken or is_a_former_primary:
            connection.close()
            return self._note_outage(error, pool, self._retry_seconds)
        return StoreError(self._explain(error))

    def _note_outage(self, error: psycopg.Error, pool: Pool, seconds: float) -> _Passing:
        pool.close_idle()  # They lead to the same server.
        message = self._explain(error)
        self._last_outage = _Outage(time.monotonic(), message, seconds)
        return _Passing(message, seconds)

    def _explain(self, error: psycopg.Error) -> str:
        return f"{self._where}: {_reason(error)}: check the URL, and that the server is up, writable and has disk"

    def _prepare(self, connection: Connection) -> None:
        try:
            found = connection.transact(lambda db: self._bring_up_to_date(db, connection), write=True)
        except psycopg.errors.InsufficientPrivilege as error:
            raise StoreError(
                f"{self._where}: {_reason(error)}: to create or upgrade the tables, connect once as their owner, "
                "and then grant this role the use of all of them"
            ) from None
        finally:
            connection.patience = self._patience
        schema.check_format(found, self._where)
        self._prepared = True

    def _bring_up_to_date(self, db: Transaction, connection: Connection) -> int:
        """The stored format, after creating or migrating the tables if need be."""
        found = _stored_format(db)
        if found >= schema.FORMAT:
            return found
        _become_the_upgrader(db, found)
        if found:
            logger.info("%s is being upgraded to format %d", self._where, schema.FORMAT)
            connection.patience = migration.PATIENCE
            for setting in _FOR_A_MIGRATION:
                db.execute(setting)
        migration.bring_up_to_date(db, found, _WORDS)
        if found:
            db.execute("ANALYZE sessions, uses")  # The planner knows nothing yet of what is new.
        return schema.FORMAT


def _reason(error: psycopg.Error) -> str:
    """The primary message alone: the rest can quote the statement, and so a session's text."""
    return error.diag.message_primary or " ".join(str(error).split())


def _stored_format(db: Transaction) -> int:
    """The format's version, or 0 if there are no tables."""
    [(exists,)] = db.query("SELECT to_regclass('pigo_format') IS NOT NULL")
    if not exists:
        return 0
    [(found,)] = db.query("SELECT coalesce(max(version), 0) FROM pigo_format")
    return int(found)


def _become_the_upgrader(db: Transaction, found: int) -> None:
    """Of several workers that try this at once, all but one get `_BeingUpgraded`."""
    try:
        if not found:
            db.execute("CREATE TABLE IF NOT EXISTS pigo_format(version INTEGER PRIMARY KEY)")
        db.query("INSERT INTO pigo_format VALUES(?) RETURNING version", schema.FORMAT)
    except (*_ALREADY_CREATED, psycopg.errors.LockNotAvailable):
        raise _BeingUpgraded from None


def _close_own(pools: dict[int, Pool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()
