"""The threads and connections of one store in one process."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from durable.stores.postgres.connection import Connection

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[[], Any], Future[Any]]


class Pool:
    """Jobs wait in lanes. A lane's jobs run one at a time and in order, and the lanes take turns.

    A thread uses one connection at a time, so there are never more connections than threads.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._lanes: dict[Hashable, deque[_Job]] = {}
        self._ready: deque[Hashable] = deque()
        """The lanes that wait for a thread."""
        self._turns: SimpleQueue[bool] = SimpleQueue()
        """True for each of those. False ends the thread that takes it."""
        self._threads = 0
        self._idle: list[Connection] = []
        self._closed = False
        self._lock = threading.RLock()  # The garbage collector may call `close` in a thread that holds it.

    def submit(self, lane: Hashable, work: Callable[[], T], *, first: bool = False) -> Future[T]:
        """With `first`, a new lane goes ahead of those that are waiting."""
        outcome: Future[T] = Future()
        with self._lock:
            if lane not in self._lanes:
                if self._threads <= len(self._lanes) and self._threads < self._size:
                    threading.Thread(target=self._serve, name="durable-postgres", daemon=True).start()
                    self._threads += 1
                self._lanes[lane] = deque()
                self._ready.insert(0 if first else len(self._ready), lane)
                self._turns.put(True)
            self._lanes[lane].append((work, outcome))
        return outcome

    def close(self) -> None:
        """This waits for nothing. Jobs that were submitted still run, and then close their connections."""
        with self._lock:
            self._closed = True
            self._end_threads_if_done()
        self.close_idle()

    # Connections

    def take_idle(self) -> Connection | None:
        with self._lock:
            return self._idle.pop() if self._idle else None

    def give_back(self, connection: Connection) -> None:
        with self._lock:
            if connection.is_reusable and not self._closed:
                self._idle.append(connection)
                return
        connection.close()

    def close_idle(self) -> None:
        while connection := self.take_idle():
            connection.close()

    # Threads

    def _serve(self) -> None:
        while self._turns.get():
            self._take_turn()

    def _take_turn(self) -> None:
        with self._lock:
            lane = self._ready.popleft()
            work, outcome = self._lanes[lane].popleft()
        if not outcome.set_running_or_notify_cancel():
            self._end_turn(lane)
            return
        # The turn ends before the caller hears, so that its next job needs no second thread.
        try:
            result = work()
        except Exception as error:
            self._end_turn(lane)
            outcome.set_exception(error)
        else:
            self._end_turn(lane)
            outcome.set_result(result)

    def _end_turn(self, lane: Hashable) -> None:
        with self._lock:
            if self._lanes[lane]:
                self._ready.append(lane)
                self._turns.put(True)
            else:
                del self._lanes[lane]
                self._end_threads_if_done()

    def _end_threads_if_done(self) -> None:
        if self._closed and not self._lanes:
            for _ in range(self._threads):
                self._turns.put(False)
            self._threads = 0
