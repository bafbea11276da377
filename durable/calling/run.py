"""A run as its caller has it: something to await, wait for, iterate over, or stop."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from durable.calling.halt import Halt, Reason
from durable.calling.op import CTRL_C, EXITING, Op, background_loop, blocked_loop, running_loop
from durable.content.secrets import get_logger
from durable.entries import Entry, Reply, RunEnded
from durable.errors import Remedy, Suspended, UsageError
from durable.events import Emit, Event, Retrying, TextDelta
from durable.result import Result

if TYPE_CHECKING:
    from durable.agent import Agent

T = TypeVar("T")
_Reader: TypeAlias = Callable[[Event | None], object]
"""Takes each event, and then None."""
logger = get_logger(__name__)
_SECONDS_TO_COMMIT = 5
_live: "set[Run[Any]]" = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_live.clear)


def live_runs() -> "list[Run[Any]]":
    """The runs that are going in this process, those of sub-agents included."""
    return list(_live)


class Run(Op[Result[T]]):
    """Starts when first awaited or iterated, in a task of its own: a reader that leaves does not stop it."""

    def __init__(self, agent: "Agent", work: Callable[[Halt, Emit], Awaitable[Result[T]]]) -> None:
        super().__init__(_never_awaited())
        self.agent = agent
        self._work = work
        self._halt = Halt()
        self._task: asyncio.Task[None] | None = None
        self._outcome: Future[Result[T]] = Future()
        self._outcome.set_running_or_notify_cancel()
        self._joins: dict[object, Coroutine[Any, Any, Result[T]]] = {}
        self._readers: tuple[_Reader, ...] = ()
        self._lock = threading.Lock()
        self._newest_entry = 0
        self._draft: list[str] = []

    def draft(self, after: int) -> str | None:
        """What has been written of the next reply, or None unless `after` is the run's newest entry."""
        return "".join(self._draft) if after == self._newest_entry else None

    def __repr__(self) -> str:
        if self._task is None:
            return f"<Run of {self.agent.session_id!r}, not started: await it or call .wait()>"
        return f"<Run of {self.agent.session_id!r}, {'over' if self._outcome.done() else 'going'}>"

    # Stopping

    def cancel(self) -> None:
        """End the run as "cancelled", which is final. Safe from any thread."""
        self._refuse_deadlock(blocked_loop.get())
        self._request("cancelled")

    async def suspend(self, *, finish_tools: bool = True) -> None:
        """Stop, and leave the run to be resumed. With `finish_tools`, a tool in progress gets a few seconds more."""
        self._refuse_deadlock(blocked_loop.get())
        self._request("suspended" if finish_tools else "interrupted")
        await self._settled()

    def _request(self, reason: Reason) -> None:
        if self._task is None or self._task.get_loop() is running_loop():
            self._halt.request(reason)
        elif not self._outcome.done():
            self._task.get_loop().call_soon_threadsafe(self._halt.request, reason)

    @property
    def _seconds_to_stop(self) -> float:
        return self.agent.tuning.grace_seconds + _SECONDS_TO_COMMIT

    # Awaiting

    def __await__(self) -> Generator[Any, None, Result[T]]:
        self.close()
        return self._join().__await__()

    def send(self, value: Any, /) -> Any:
        return self._join_of_this_task().send(value)

    def throw(self, *error: Any) -> Any:
        if asyncio.current_task() not in self._joins:  # The task was cancelled before its first step.
            self._request(_reason_for(error[0]))
        return self._join_of_this_task().throw(*error)

    def wait(self) -> Result[T]:
        self._refuse_deadlock(running_loop())
        return super().wait()

    async def _join(self) -> Result[T]:
        self._start()
        try:
            await self._settled()
        except asyncio.CancelledError as error:
            self._request(_reason_for(error))
            await self._settled(self._seconds_to_stop)
            raise
        return self._outcome.result()

    def _join_of_this_task(self) -> Coroutine[Any, Any, Result[T]]:
        """Any number of tasks may wrap one run, and each steps a coroutine of its own."""
        task = asyncio.current_task()
        if task not in self._joins:
            self.close()
            self._joins[task] = self._join()
        return self._joins[task]

    async def _settled(self, timeout: float | None = None) -> None:
        if self._task is None or self._outcome.done():
            return
        done: asyncio.Future[Any] = self._task
        if self._task.get_loop() is not asyncio.get_running_loop():
            done = asyncio.wrap_future(self._outcome)
        done.add_done_callback(_mark_error_as_seen)
        await asyncio.wait([done], timeout=timeout)

    def _refuse_deadlock(self, standing_still: asyncio.AbstractEventLoop | None) -> None:
        if self._task and not self._outcome.done() and self._task.get_loop() is standing_still:
            raise UsageError("a run is going on the event loop that blocking here would stop: use await or async for")

    # Iterating

    async def __aiter__(self) -> AsyncIterator[Event]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def from_another_loop(event: Event | None) -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        runs_here = self._task is None or self._task.get_loop() is loop
        with self._subscribed(events.put_nowait if runs_here else from_another_loop):
            self._start()
            while (event := await events.get()) is not None:
                yield event
        self._outcome.result()

    def __iter__(self) -> Iterator[Event]:
        self._refuse_deadlock(running_loop())
        events: SimpleQueue[Event | None] = SimpleQueue()
        loop = background_loop()
        with self._subscribed(events.put):
            try:
                loop.call_soon_threadsafe(self._start)
                while (event := events.get()) is not None:
                    yield event
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(self._request, "cancelled")
                with suppress(TimeoutError):
                    self._outcome.exception(self._seconds_to_stop)
                raise
        self._outcome.result()

    @contextmanager
    def _subscribed(self, reader: _Reader) -> Iterator[None]:
        self.close()
        with self._lock:
            self._readers += (reader,)
            if self._outcome.done():
                reader(None)
        try:
            yield
        finally:
            self._readers = tuple(other for other in self._readers if other is not reader)

    def _emit(self, event: Event | None) -> None:
        if isinstance(event, TextDelta):
            self._draft.append(event.text)
        elif isinstance(event, (Reply, Retrying, RunEnded)):
            self._draft = []
        if isinstance(event, Entry):
            self._newest_entry = event.id
        for reader in self._readers:
            reader(event)

    # The task

    def _start(self) -> None:
        with self._lock:
            if self._task is None:
                _live.add(self)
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
            if task.cancelled():
                problem = f"the event loop ended during a run of session {self.agent.session_id!r}"
                self._outcome.set_exception(Suspended(problem, remedy=Remedy.RESUME))
            else:
                self._outcome.set_exception(task.exception())
        _live.discard(self)
        with self._lock:
            self._emit(None)


def _reason_for(error: object) -> Reason:
    """How a run stops when the task that awaits it is cancelled. Only a person's Ctrl-C means to end it for good."""
    if isinstance(error, asyncio.CancelledError) and CTRL_C in error.args:
        return "cancelled"
    if isinstance(error, asyncio.CancelledError) and EXITING in error.args:
        return "suspended"
    return "interrupted"


def _mark_error_as_seen(future: asyncio.Future[Any]) -> None:
    """Otherwise asyncio logs an error that the run's own waiters are given anyway."""
    if not future.cancelled():
        future.exception()


async def _never_awaited() -> Any:
    """Using a run closes this coroutine, so Python warns of exactly those runs that were never used."""


_never_awaited.__qualname__ = "Agent.run"  # The name in that warning.
