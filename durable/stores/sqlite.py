"""SQLite, on one thread that commits everything that is waiting with a single fsync."""

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from durable.errors import SessionError, StoreError
from durable.stores.base import Lease
from durable.stores.sql import FORMAT, SCHEMA, Connection, SQLStore, check_format

T = TypeVar("T")
_APPLICATION_ID = int.from_bytes(b"pigo")
_BUSY_SECONDS = 30
_IDLE_SECONDS = 60


@dataclass(slots=True)
class _Job:
    work: Callable[[Any], Any]
    write: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class SQLiteStore(SQLStore):
    """Sessions in one file, which is created on first use and readable by its owner alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._db: sqlite3.Connection | None = None
        self._reset()
        _stores.add(self)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._serving = False
        self._starting = threading.Lock()
        self._using = threading.Lock()

    async def delete(self, lease: Lease) -> None:
        await super().delete(lease)
        await asyncio.to_thread(self._scrub)

    async def close(self) -> None:
        if self._serving:
            self._jobs.put(None)
        await asyncio.to_thread(self._rest)

    async def _transact(self, work: Callable[[Connection], T], *, write: bool = True) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._starting:
            self._jobs.put(_Job(work, write, future))
            if not self._serving:
                threading.Thread(target=self._serve, name="durable-sqlite", daemon=True).start()
                self._serving = True
        return await future

    def _serve(self) -> None:
        while True:
            try:
                waiting = [self._jobs.get(timeout=_IDLE_SECONDS)]
            except Empty:
                waiting = [None]
            waiting += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if jobs := [job for job in waiting if job]:
                with self._using:
                    self._commit(jobs)
                for loop in {job.future.get_loop() for job in jobs}:
                    with suppress(RuntimeError):  # That loop has closed.
                        loop.call_soon_threadsafe(_deliver, [job for job in jobs if job.future.get_loop() is loop])
            if len(jobs) < len(waiting):
                self._rest()
                with self._starting:
                    self._serving = not self._jobs.empty()
                    if not self._serving:
                        return

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            db = self._db = self._db or self._connect()
            with db:
                db.execute("BEGIN IMMEDIATE" if any(job.write for job in jobs) else "BEGIN")
                for job in jobs:
                    try:
                        job.result = job.work(db)
                    except SessionError as error:
                        job.error = error
        except Exception as error:
            # Unless the file itself is in trouble, one job was at fault, and the others should not fail with it.
            if len(jobs) > 1 and self._db and not isinstance(error, sqlite3.OperationalError):
                for job in jobs:
                    job.error = None
                    self._commit([job])
                return
            for job in jobs:
                job.error = error if isinstance(error, StoreError) else self._explain(error)

    def _explain(self, error: Exception) -> StoreError:
        explained = StoreError(f"{self.path}: {error}: check that it is a session store, writable, with disk to spare")
        explained.__cause__ = error
        return explained

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Exclusive: closing any descriptor of a file in use would drop SQLite's locks on it.
        with _creating, suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))
        return self._prepare(str(self.path))

    def _prepare(self, target: str) -> sqlite3.Connection:
        db = sqlite3.connect(target, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            db.create_function("now", 0, time.time)
            db.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON")
            # Small pages waste less room around each entry; the log is still folded in only every 8 MB.
            db.executescript("PRAGMA page_size=2048; PRAGMA wal_autocheckpoint=4000")
            is_new = self._is_new(db)
            _use_wal(db)
            if is_new:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    if self._is_new(db):
                        for statement in SCHEMA:
                            db.execute(statement.format(serial="INTEGER PRIMARY KEY", text="TEXT", bytes="BLOB"))
                        db.execute(f"PRAGMA application_id={_APPLICATION_ID}")
                        db.execute(f"PRAGMA user_version={FORMAT}")
        except BaseException:
            db.close()
            raise
        return db

    def _is_new(self, db: sqlite3.Connection) -> bool:
        sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = db.execute(sql).fetchone()
        if application != _APPLICATION_ID and (application or tables):
            raise StoreError(f"{self.path} is another program's database: give the sessions a file of their own")
        check_format(version, str(self.path))
        return not tables

    def _scrub(self) -> None:
        """Deleted text lingers in the write-ahead log until that is emptied."""
        with self._using:
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def _rest(self) -> None:
        with self._using:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


class MemoryStore(SQLiteStore):
    """Sessions that last as long as this object."""

    def __init__(self) -> None:
        super().__init__(":memory:")

    def _connect(self) -> sqlite3.Connection:
        db = self._prepare(":memory:")
        weakref.finalize(self, db.close).atexit = False
        return db

    def _disconnect(self) -> None:
        """The connection is the data."""


def _use_wal(db: sqlite3.Connection) -> None:
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode=WAL").fetchall()
            return
        except sqlite3.OperationalError as error:  # This pragma fails at once where others would wait.
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)


def _deliver(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)


# A connection that crosses fork() believes that it holds locks which stayed with the parent, so none may be open.
_stores: weakref.WeakSet[SQLiteStore] = weakref.WeakSet()
_creating = threading.Lock()
_forking = threading.local()


def _before_fork() -> None:
    _forking.stores = sorted(_stores, key=id)
    for store in _forking.stores:
        store._using.acquire()
        store._disconnect()


def _after_fork(*, child: bool) -> None:
    while _forking.stores:
        store = _forking.stores.pop()
        store._reset() if child else store._using.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(child=False),
        after_in_child=lambda: _after_fork(child=True),
    )
