"""A database's one thread, which commits the jobs that are waiting with a single fsync."""

import asyncio
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from durable.errors import SessionError, StoreError
from durable.stores.sql.rows import Transaction
from durable.stores.sql.store import Access
from durable.stores.sqlite import lifetime
from durable.stores.sqlite.connection import Work, is_busy, is_damaged, is_full
from durable.stores.sqlite.database import Database

T = TypeVar("T")
_TIDY_SECONDS = 1
_IDLE_SECONDS = 3
_EXIT_SECONDS = 5
_MOST_IN_A_COMMIT = 32  # No lease can be renewed during one, and in a busy process each job takes milliseconds.


@dataclass(slots=True)
class _Job:
    work: Work[Any]
    access: Access
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Worker:
    """The thread starts with the first job, tidies the database every second, and ends when there is nothing to do."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._start_afresh()
        lifetime.register(self)

    def _start_afresh(self) -> None:
        self._inbox: SimpleQueue[_Job | asyncio.Future[None]] = SimpleQueue()
        """Jobs, and the futures of those who wait for the database to be closed."""
        self._backlog: deque[_Job | asyncio.Future[None]] = deque()
        """What the thread has taken from the inbox, in the order in which it is to be done."""
        self._serving = False
        self._starting = threading.Lock()

    async def transact(self, work: Work[T], access: Access) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._starting:
            if not self._serving:
                threading.Thread(target=self._serve, name="durable-sqlite", daemon=True).start()
                self._serving = True
            self._inbox.put(_Job(work, access, future))
        return await future

    async def close(self) -> None:
        closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with self._starting:
            if not self._serving:  # The thread disconnects before it ends.
                return
            self._inbox.put(closed)
        await closed

    # Forks and exits

    def before_fork(self) -> None:
        self._database.lock.acquire()
        self._database.disconnect()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._start_afresh()
        self._database.lock.release()

    def at_exit(self) -> None:
        if self._database.lock.acquire(timeout=_EXIT_SECONDS):
            try:
                self._database.disconnect()
            finally:
                self._database.lock.release()

    # The thread

    def _serve(self) -> None:
        last_job = last_tidy = time.monotonic()
        while True:
            jobs, closers = self._collect()
            if jobs:
                self._do(jobs)
                last_job = time.monotonic()
            is_done = bool(closers)
            if not is_done and time.monotonic() - last_tidy >= _TIDY_SECONDS:
                with self._database.lock:
                    is_tidy = self._database.tidy()
                last_tidy = time.monotonic()
                is_done = is_tidy and last_tidy - last_job >= _IDLE_SECONDS
            del jobs  # Their results may be large, and the wait for the next ones long.
            if is_done and self._rest(closers):
                return

    def _collect(self) -> tuple[list[_Job], list[asyncio.Future[None]]]:
        backlog = self._backlog
        while not backlog or not self._inbox.empty():
            try:
                item = self._inbox.get(timeout=_TIDY_SECONDS)
            except Empty:
                return [], []
            if isinstance(item, _Job) and item.access is Access.RENEW:
                backlog.appendleft(item)
            else:
                backlog.append(item)
        waiting = [backlog.popleft() for _ in range(min(len(backlog), _MOST_IN_A_COMMIT))]
        jobs = [item for item in waiting if isinstance(item, _Job)]
        closers = [item for item in waiting if not isinstance(item, _Job)]
        return jobs, closers

    def _rest(self, closers: list[asyncio.Future[None]]) -> bool:
        """Disconnect, and say whether the thread may end."""
        with self._database.lock:
            self._database.disconnect()
        with self._starting:
            may_end = self._inbox.empty() and not self._backlog
            self._serving = not may_end
        for closed in closers:
            with suppress(RuntimeError):  # That loop has closed.
                closed.get_loop().call_soon_threadsafe(_settle, closed, None, None)
        return may_end

    def _do(self, jobs: list[_Job]) -> None:
        with self._database.lock:
            for erases, neighbours in groupby(jobs, lambda job: job.access in (Access.ERASE, Access.LAST_ERASE)):
                if erases:
                    for job in neighbours:
                        self._erase(job)
                else:
                    self._commit(list(neighbours))
            if any(job.access is Access.LAST_WRITE for job in jobs) and not lifetime.will_close_at_exit():
                self._database.prepare_for_exit()
        for loop in {job.future.get_loop() for job in jobs}:
            with suppress(RuntimeError):  # That loop has closed.
                loop.call_soon_threadsafe(_deliver, [job for job in jobs if job.future.get_loop() is loop])

    def _erase(self, job: _Job) -> None:
        try:
            job.result = self._database.erase(job.work, thoroughly=job.access is Access.LAST_ERASE)
        except Exception as error:
            job.error = self._explain(error)

    def _commit(self, jobs: list[_Job]) -> None:
        def run_all(db: Transaction) -> None:
            for job in jobs:
                job.error = None
                try:
                    job.result = job.work(db)
                except SessionError as error:
                    job.error = error

        try:
            self._database.transact(run_all, write=any(job.access is not Access.READ for job in jobs))
        except Exception as error:
            if len(jobs) > 1 and not is_busy(error):  # The others should not fail with the one that was at fault.
                for job in jobs:
                    self._commit([job])
            else:
                for job in jobs:
                    job.error = self._explain(error)

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, StoreError | SessionError):
            return error
        if is_busy(error):
            remedy = "find the program that has it locked, and let that finish or end it"
        elif is_full(error):
            remedy = "make room on its disk, or delete some sessions"
        elif is_damaged(error):
            remedy = "restore it from a backup"
        else:
            remedy = "check that it is a session store, writable, with disk to spare"
        explained = StoreError(f"{self._database.name}: {error}: {remedy}")
        explained.__cause__ = error
        return explained


def _deliver(jobs: list[_Job]) -> None:
    for job in jobs:
        _settle(job.future, job.result, job.error)


def _settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.done():  # Its waiter was cancelled.
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
