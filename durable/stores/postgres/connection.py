"""One connection: its transactions, and how long it waits for the server."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.pq import TransactionStatus

from durable.stores.sql.rows import Transaction

T = TypeVar("T")
# Whoever waits for a locked row takes up a connection, so it soon gives way, and tries again later.
_GIVE_WAY = "SET LOCAL lock_timeout = '100ms'"
# A writer that freezes in mid-commit must not keep its row locked against whoever takes over.
_END_IF_FROZEN = "SET LOCAL idle_in_transaction_session_timeout = '5s'"
# A tool runs once its start is acknowledged, so that must be on disk, whatever the server does for other programs.
_FLUSH = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_BEGIN_READ = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
_BEGIN_WRITE = ("BEGIN ISOLATION LEVEL READ COMMITTED", _GIVE_WAY, _END_IF_FROZEN, _FLUSH)


class Silence(psycopg.OperationalError):
    """The server keeps the connection open, but neither reads from it nor answers."""


class Connection(psycopg.Connection[Any]):
    patience: float
    """The seconds of silence after which a statement fails."""

    def transact(self, work: Callable[[Transaction], T], *, write: bool) -> T:
        transaction = _Script(self, _BEGIN_WRITE if write else _BEGIN_READ)
        try:
            result = work(transaction)
            transaction.commit()
        except Exception:
            if self.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):  # It is then not reusable, and the first error is the one to report.
                    self.rollback()
            raise
        return result

    @property
    def is_reusable(self) -> bool:
        return self.pgconn.transaction_status == TransactionStatus.IDLE

    def wait(self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        """psycopg does all its waiting here, with no limit. A frozen server enforces none of its own timeouts."""
        return super().wait(self._unless_silent(gen), *args, **kwargs)

    def _unless_silent(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg tells an exchange ten times a second whether the socket is ready."""
        last_ready = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                if ready:
                    last_ready = time.monotonic()
                elif time.monotonic() - last_ready > self.patience:
                    raise Silence(f"no answer for {self.patience:g} seconds")
                wanted = exchange.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result


class _Script:
    """A transaction whose statements travel with the next one that has rows, so a commit takes two round trips."""

    skip_locked = "FOR UPDATE OF sessions SKIP LOCKED"

    def __init__(self, connection: Connection, begin: Sequence[str]) -> None:
        self._cursor = psycopg.ClientCursor(connection)
        self._unsent = list(begin)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        self.execute(sql, *parameters)
        self._send()
        while self._cursor.nextset():  # The rows are those of the last statement.
            pass
        return self._cursor.fetchall()

    def execute(self, sql: str, *parameters: object) -> None:
        self._unsent.append(self._cursor.mogrify(_translate(sql), parameters))

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        for parameters in rows:
            self.execute(sql, *parameters)

    def lock(self, *tables: str) -> None:
        self.execute(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")

    def commit(self) -> None:
        self._unsent.append("COMMIT")
        self._send()

    def _send(self) -> None:
        script = ";".join(self._unsent)
        self._unsent = []
        self._cursor.execute(script)


@lru_cache(256)
def _translate(sql: str) -> str:
    """The shared SQL in psycopg's and PostgreSQL's words, with our prefix on each table and index."""
    sql = sql.replace("?", "%s").replace("now()", "date_part('epoch', clock_timestamp())")
    sql = sql.replace("group_concat", "string_agg")
    return re.sub(r"\b(sessions|entries|mail|blobs|labels|notes|uses|spending|billed|landmarks)", r"pigo_\1", sql)
