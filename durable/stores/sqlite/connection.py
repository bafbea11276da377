"""A connection that lets no cursor out.

A cursor keeps its connection open past `close()`, and whichever thread drops it then enters SQLite, where a fork
does not wait for it.
"""

import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self, TypeAlias, TypeVar

from durable.errors import StoreError
from durable.stores.sql import migration, schema
from durable.stores.sql.rows import Transaction

T = TypeVar("T")
Work: TypeAlias = Callable[[Transaction], T]
BUSY_SECONDS = 30
_APPLICATION_ID = int.from_bytes(b"pigo")
_WORDS = schema.Words(serial="INTEGER PRIMARY KEY", text="TEXT", bytes="BLOB", keyed=" WITHOUT ROWID")
_OLDEST_SQLITE = (3, 35)  # The first with RETURNING.


class Connection:
    """A `Transaction`, and the means to begin one."""

    skip_locked = ""  # There is one writer at a time, so no row is ever locked.

    def __init__(self, uri: str, busy_seconds: float = BUSY_SECONDS) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs 3.35 or later: "
                "use a Python with a newer SQLite, or a postgresql:// store"
            )
        self._db = sqlite3.connect(uri, uri=True, timeout=busy_seconds, isolation_level=None, check_same_thread=False)
        # So marked, it is called once a statement. Otherwise a slow listing would see later rows' leases as lapsed.
        self._db.create_function("now", 0, time.time, deterministic=True)

    def query(self, sql: str, *parameters: object) -> list[Any]:
        return self._db.execute(sql, parameters).fetchall()

    def execute(self, sql: str, *parameters: object) -> None:
        self.query(sql, *parameters)

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(sql, rows)

    def lock(self, *tables: str) -> None:
        """A writer has the whole database to itself."""

    def pragma(self, name: str) -> int:
        """The value of a setting that is a number."""
        [(value,)] = self.query(f"PRAGMA {name}")
        return int(value)

    def transact(self, work: Work[T], *, write: bool) -> T:
        with self._db:
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            return work(self)

    def stored_format(self, name: str) -> int:
        """The format's version, or 0 if the database is empty. Raises `StoreError` if we cannot read what it holds."""
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        [(application, version, tables)] = self.query(sql)
        if application != _APPLICATION_ID and (application or tables):
            raise StoreError(f"{name} is another program's database: give the sessions a file of their own")
        schema.check_format(version, name)
        return version if tables else 0

    def bring_up_to_date(self, name: str) -> None:
        """Create the tables, or migrate those of an earlier format, unless another process has just done so."""

        def change(db: Transaction) -> None:
            migration.bring_up_to_date(db, self.stored_format(name), _WORDS)
            db.execute(f"PRAGMA application_id={_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version={schema.FORMAT}")

        self.transact(change, write=True)

    def revert_to(self, found: int) -> None:
        """Undo a migration, in a database that has had nothing but deletions since."""
        for statement in (*schema.reverting(found), f"PRAGMA user_version={found}"):
            self.execute(statement)

    def close(self) -> None:
        self._db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def is_busy(error: BaseException) -> bool:
    return _code_of(error) & 0xFF == sqlite3.SQLITE_BUSY


def is_full(error: BaseException) -> bool:
    return _code_of(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_SHMOPEN)


def is_damaged(error: BaseException) -> bool:
    return _code_of(error) & 0xFF == sqlite3.SQLITE_CORRUPT


def is_no_database(error: BaseException) -> bool:
    return _code_of(error) == sqlite3.SQLITE_NOTADB


def _code_of(error: BaseException) -> int:
    """SQLite's extended result code. An error that came from anywhere else has none."""
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_OK)


def patiently(attempt: Callable[[], T], seconds: float = BUSY_SECONDS) -> T:
    """Repeat something that fails at once while the file is locked, where a statement would wait."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except (sqlite3.OperationalError, BlockingIOError) as error:
            is_locked = is_busy(error) or isinstance(error, BlockingIOError)
            if not is_locked or time.monotonic() >= deadline:
                raise
        time.sleep(0.005)
