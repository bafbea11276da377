"""PostgreSQL, on a pool of connections that keep no state between transactions, so any pooler can sit in between."""

import asyncio
import os
import random
import re
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

from durable.errors import SessionError, StoreError, UsageError
from durable.stores.sql import FORMAT, SCHEMA, Connection, SQLStore, check_format

try:
    import psycopg
    from psycopg import errors
    from psycopg.conninfo import conninfo_to_dict
except ImportError as error:
    raise ImportError('a postgresql:// store needs psycopg: pip install "pigo-harness[postgres]"') from error

T = TypeVar("T")
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer that freezes in mid-commit must not keep its row locked against whoever takes over.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'"
# The last is what a former primary says after a fail-over.
_PASSING = (errors.DeadlockDetected, errors.SerializationFailure, errors.ReadOnlySqlTransaction)
# Without these, a server that vanishes is waited for until the kernel gives up, many minutes later.
_DEFAULTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}


class _Passing(StoreError):
    """Another connection may get through."""


class PostgresStore(SQLStore):
    """Sessions in tables named `pigo_*`, created on first use. A broken connection is retried for `retry_seconds`."""

    def __init__(self, url: str, *, pool_size: int = 10, retry_seconds: float = 20) -> None:
        if pool_size < 1:
            raise UsageError(f"pool_size must be 1 or more, not {pool_size}")
        self._settings = _parse(url)
        self._where = "PostgreSQL at {host}:{port}/{dbname}".format_map(
            {"host": "", "port": 5432, "dbname": ""} | self._settings
        )
        self._size, self._retry_seconds, self._prepared = pool_size, retry_seconds, False
        # By process: after a fork, the parent's pool must be neither used nor closed.
        self._pools: dict[int, _Pool] = {}

    async def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            await asyncio.to_thread(pool.close)

    async def _transact(self, work: Callable[[Connection], T], *, write: bool = True) -> T:
        deadline, delay = None, 0.02
        while True:
            pool = self._pools.get(pid := os.getpid()) or self._pools.setdefault(pid, _Pool(self._size))
            job = pool.threads.submit(self._attempt, pool.idle, work, write)
            done = asyncio.wrap_future(job)
            try:
                return await asyncio.shield(done)
            except asyncio.CancelledError:
                done.add_done_callback(lambda done: done.cancelled() or done.exception())
                if not job.cancel():  # The caller's next call, such as a release, must not overtake this one.
                    await asyncio.wait([done], timeout=5)
                raise
            except _Passing as error:
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() >= deadline:
                    raise StoreError(str(error)) from None
            await asyncio.sleep(delay * random.uniform(0.5, 1))
            delay = min(delay * 2, 1)

    def _attempt(self, idle: list[psycopg.Connection[Any]], work: Callable[[Connection], T], write: bool) -> T:
        connection = None
        try:
            with suppress(IndexError):
                connection = idle.pop()
            connection = connection or psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)
            if not self._prepared:
                self._prepare(connection)
            return _Transaction(connection, _WRITE if write else _READ).run(work)
        except psycopg.Error as error:
            # A server that never answered is more likely misnamed than restarting.
            passing = connection.broken or isinstance(error, _PASSING) if connection else self._prepared
            if connection:
                connection.close()
            if passing:  # The others are as old as this one.
                _close_all(idle)
            # The primary message alone: the rest can quote the statement, and so a session's text.
            reason = error.diag.message_primary or " ".join(str(error).split())
            message = f"{self._where}: {reason}: check the URL, and that the server is up, writable and has disk"
            raise (_Passing if passing else StoreError)(message) from None
        finally:
            if connection and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                idle.append(connection)
            elif connection:
                connection.close()

    def _prepare(self, connection: psycopg.Connection[Any]) -> None:
        try:
            found = _Transaction(connection, _WRITE).run(_create)
        except (errors.UniqueViolation, errors.DuplicateTable, errors.DuplicateObject):  # Another worker was first.
            connection.rollback()
            found = _Transaction(connection, _WRITE).run(_create)
        check_format(found, self._where)
        self._prepared = True


class _Pool:
    """A thread uses one connection at a time, so there are never more connections than threads."""

    def __init__(self, size: int) -> None:
        self.threads = ThreadPoolExecutor(size, "durable-postgres")
        self.idle: list[psycopg.Connection[Any]] = []
        idle, pid = self.idle, os.getpid()
        weakref.finalize(self, lambda: _close_all(idle) if pid == os.getpid() else None)

    def close(self) -> None:
        self.threads.shutdown()
        _close_all(self.idle)


class _Transaction:
    """Statements that return nothing travel with the next that does, so a commit takes two round trips."""

    def __init__(self, connection: psycopg.Connection[Any], begin: str) -> None:
        self._cursor, self._unsent = psycopg.ClientCursor(connection), [begin]

    def run(self, work: Callable[[Connection], T]) -> T:
        try:
            result = work(self)
        except SessionError:
            self._cursor.execute("ROLLBACK")
            raise
        self._cursor.execute(";".join([*self._unsent, "COMMIT"]))
        return result

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]:
        self._unsent.append(self._cursor.mogrify(_translate(sql), parameters))
        if not sql.startswith(("SELECT", "WITH")) and "RETURNING" not in sql:
            return ()
        script, self._unsent = ";".join(self._unsent), []
        self._cursor.execute(script)
        while self._cursor.nextset():
            pass
        return self._cursor.fetchall()

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> None:
        for values in parameters:
            self.execute(sql, values)


@lru_cache(256)
def _translate(sql: str) -> str:
    sql = sql.replace("?", "%s").replace("now()", "date_part('epoch', clock_timestamp())")
    return re.sub(r"\b(?=sessions|entries|mail|blobs)", "pigo_", sql)


def _create(db: Connection) -> int:
    """The stored format, after creating the tables if need be. Of two that try at once, one waits and then fails."""
    [(exists,)] = db.execute("SELECT to_regclass('pigo_format') IS NOT NULL")
    if not exists:
        db.execute("CREATE TABLE pigo_format(version INTEGER PRIMARY KEY)")
        db.execute("INSERT INTO pigo_format VALUES(?)", (FORMAT,))
        for statement in SCHEMA:
            db.execute(statement.format(serial="BIGSERIAL PRIMARY KEY", text='TEXT COLLATE "C"', bytes="BYTEA"))
    [(version,)] = db.execute("SELECT max(version) FROM pigo_format")
    return int(version)


def _close_all(idle: list[psycopg.Connection[Any]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()


def _parse(url: str) -> dict[str, Any]:
    with suppress(psycopg.Error, UnicodeError):  # These quote the URL.
        given = conninfo_to_dict(url)
        # A bare "@" or "/" in a password spills the rest of it into the parts that errors name.
        spilled = "@" in f"{given.get('host')}{given.get('dbname')}" or re.search(r"[^\d,]", str(given.get("port", "")))
        if not spilled:
            return _DEFAULTS | {"fallback_application_name": "pigo-harness"} | given | {"client_encoding": "utf8"}
    raise UsageError(
        "the store's URL is not postgresql://user:password@host:port/database?option=value: "
        "check its options, and percent-encode any @, / or % in the password"
    )
