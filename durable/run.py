"""The handle to a run: await it, wait for it, iterate over its events, or cancel it."""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from durable.context import Halt, HaltReason
from durable.errors import UsageError
from durable.events import Event
from durable.op import Op, background_loop, blocked_loop
from durable.result import Result

if TYPE_CHECKING:
    from durable.agent import Agent

T = TypeVar("T")
logger = logging.getLogger(__name__)
live_runs: "set[Run[Any]]" = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=live_runs.clear)


class Run(Op[Result[T]]):
    """Starts when first awaited or iterated, in a task of its own: a reader that leaves does not stop it."""

    def __init__(self, agent: "Agent", work: Callable[[Halt, Callable[[Event], None]], Awaitable[Result[T]]]) -> None:
        super().__init__(_unused())
        self._joins: dict[object, Coroutine[Any, Any, Result[T]]] = {}
        self.agent, self._work = agent, work
        self._halt = Halt()
        self._task: asyncio.Task[None] | None = None
        self._outcome: Future[Result[T]] = Future()
        self._outcome.set_running_or_notify_cancel()
        self._readers: tuple[Callable[[Event | None], object], ...] = ()
        self._lock = threading.Lock()

    def cancel(self) -> None:
        """End the run as "cancelled". Safe from any thread."""
        self._request("cancelled")

    async def suspend(self) -> None:
        """Stop, and leave the run to be resumed. A tool in progress gets a few seconds to finish."""
        self.check_unblocked()
        self._request("suspended")
        if self._task:
            await self._settled()

    def __await__(self) -> Generator[Any, None, Result[T]]:
        self.close()
        return self._join().__await__()

    def send(self, value: Any, /) -> Any:
        return self._joining().send(value)

    def throw(self, *error: Any) -> Any:
        if asyncio.current_task() not in self._joins:  # A task that was cancelled before its first step.
            self.cancel()
        return self._joining().throw(*error)

    def wait(self) -> Result[T]:
        self.check_unblocked(asyncio._get_running_loop())
        return super().wait()

    async def __aiter__(self) -> AsyncIterator[Event]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        here = self._task is None or self._task.get_loop() is loop
        reader = events.put_nowait if here else lambda event: loop.call_soon_threadsafe(events.put_nowait, event)
        self._subscribe(reader)
        try:
            self._start()
            while (event := await events.get()) is not None:
                yield event
        finally:
            self._unsubscribe(reader)
        self._outcome.result()

    def __iter__(self) -> Iterator[Event]:
        self.check_unblocked(asyncio._get_running_loop())
        events: SimpleQueue[Event | None] = SimpleQueue()
        loop, reader = background_loop(), events.put
        self._subscribe(reader)
        try:
            loop.call_soon_threadsafe(self._start)
            while (event := events.get()) is not None:
                yield event
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(self.cancel)
            with suppress(TimeoutError):
                self._outcome.exception(self.agent.tuning.grace_seconds + 5)
            raise
        finally:
            self._unsubscribe(reader)
        self._outcome.result()

    async def _join(self) -> Result[T]:
        self._start()
        try:
            await self._settled()
        except asyncio.CancelledError:
            self.cancel()
            await self._settled(self.agent.tuning.grace_seconds + 5)
            raise
        return self._outcome.result()

    async def _settled(self, timeout: float | None = None) -> None:
        assert self._task
        if not self._outcome.done():
            here = self._task.get_loop() is asyncio.get_running_loop()
            done: asyncio.Future[Any] = self._task if here else asyncio.wrap_future(self._outcome)
            done.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([done], timeout=timeout)

    def _start(self) -> None:
        with self._lock:
            if self._task is None:
                live_runs.add(self)
                self._task = asyncio.create_task(self._main())
                self._task.add_done_callback(self._finished)

    async def _main(self) -> None:
        try:
            self._outcome.set_result(await self._work(self._halt, self._emit))
        except Exception as error:
            logger.info("run of session %r failed: %s", self.agent.session_id, error)
            self._outcome.set_exception(error)

    def _finished(self, task: asyncio.Task[None]) -> None:
        if not self._outcome.done():
            self._outcome.set_exception(asyncio.CancelledError() if task.cancelled() else task.exception())
        live_runs.discard(self)
        with self._lock:
            self._emit(None)

    def _request(self, reason: HaltReason) -> None:
        if self._task is None or self._task.get_loop() is asyncio._get_running_loop():
            self._halt.request(reason)
        elif not self._outcome.done():
            self._task.get_loop().call_soon_threadsafe(self._halt.request, reason)

    def _emit(self, event: Event | None) -> None:
        for reader in self._readers:
            reader(event)

    def _subscribe(self, reader: Callable[[Event | None], object]) -> None:
        self.close()
        with self._lock:
            self._readers += (reader,)
            if self._outcome.done():
                reader(None)

    def _unsubscribe(self, reader: object) -> None:
        self._readers = tuple(other for other in self._readers if other is not reader)

    def _joining(self) -> Coroutine[Any, Any, Result[T]]:
        """Any number of tasks may wrap one run, and each steps a coroutine of its own."""
        if (task := asyncio.current_task()) not in self._joins:
            self.close()
            self._joins[task] = self._join()
        return self._joins[task]

    def check_unblocked(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        """Waiting for this run would never end if its own loop, or the one that `.wait()` holds, stands still."""
        if self._task and not self._outcome.done() and self._task.get_loop() is (loop or blocked_loop.get()):
            raise UsageError("a run is going on the event loop that blocking here would stop: use await or async for")

    def __repr__(self) -> str:
        state = "over" if self._outcome.done() else "going" if self._task else "not started: await it or call .wait()"
        return f"<Run of {self.agent.session_id!r}, {state}>"


async def _unused() -> Any:
    """Never run. Unless the run is used, which closes this, Python warns that it was never awaited."""


_unused.__qualname__ = "Agent.run"
