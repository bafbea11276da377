"""One async implementation that ordinary code can wait for too."""

import asyncio
import contextvars
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from durable.calling import greenlets
from durable.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")
# Why `.wait()` cancels its task. A run inside that task reads the message to choose how it stops.
CTRL_C = "Ctrl-C was pressed"
EXITING = "the waiting thread is leaving"
_WIND_DOWN_SECONDS = 10
_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_inherited: list[object] = []
blocked_loop = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("blocked_loop", default=None)
"""The loop that stands still until this work is done, because `.wait()` was called from inside it."""


class Op(Coroutine[Any, Any, T]):
    """A coroutine that can also be finished with `.wait()`."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, T]:
        return self._coroutine.__await__()

    def send(self, value: Any, /) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def wait(self) -> T:
        """Block until done, from any thread. Ctrl-C cancels the work, lets it commit, and is raised again."""
        try:
            loop = background_loop()
        except UsageError:
            self.close()
            raise
        started: Future[asyncio.Task[T]] = Future()
        finished: Future[asyncio.Task[T]] = Future()

        def start() -> None:
            task = loop.create_task(self)
            task.add_done_callback(finished.set_result)
            started.set_result(task)

        def stop(why: str) -> None:
            if started.done():
                started.result().cancel(why)

        try:
            context = contextvars.copy_context()
            context.run(blocked_loop.set, running_loop())
            loop.call_soon_threadsafe(start, context=context)
            task = finished.result()
        except BaseException as error:  # Raised in this thread by a signal's handler.
            loop.call_soon_threadsafe(stop, CTRL_C if isinstance(error, KeyboardInterrupt) else EXITING)
            with suppress(TimeoutError):
                finished.result(_WIND_DOWN_SECONDS)
            raise
        return task.result()


def verb(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Op[T]]:
    """Make an async function return an `Op`."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Op[T]:
        return Op(function(*args, **kwargs))

    return wrapper


def running_loop() -> asyncio.AbstractEventLoop | None:
    """The event loop that this thread is running, if any."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def background_loop() -> asyncio.AbstractEventLoop:
    """The process's one loop for work that ordinary code blocks on."""
    global _loop
    greenlets.check_patching()
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(_loop,), name="durable-loop", daemon=True).start()
    if running_loop() is _loop:
        raise UsageError("blocking here would stop the loop that does the work: in an async tool or hook, use await")
    return _loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    greenlets.keep_loop_to_this_greenlet()
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # From one task, whose waiter gets it. Others need the loop.
            loop.run_forever()


def _forget_loop() -> None:
    global _lock, _loop
    _inherited.append(_loop)  # Collecting it would close a selector that the parent still uses.
    _lock = threading.Lock()
    _loop = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)
