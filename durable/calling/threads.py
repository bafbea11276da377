"""Threads for blocking work.

No executor will do. One that has a size can be filled by one session's slow tools, and all of them keep the process
alive for as long as a tool is stuck.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Inbox: TypeAlias = SimpleQueue[tuple[Callable[[], Any], Future[Any]]]
_MOST_IDLE = 64
# The thread that finished last is used first, so that what a library keeps for each thread, such as Django's database
# connection, exists only as often as calls really overlap.
_idle: list[_Inbox] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Like `asyncio.to_thread`, but it never waits for a free thread, and never holds the process open."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()
    work = partial(contextvars.copy_context().run, function, *args, **kwargs)
    _free_thread().put((work, outcome))
    return await asyncio.wrap_future(outcome)


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """Block for a coroutine that needs no particular event loop, even on a thread that is running one."""
    outcome: Future[T] = Future()
    _free_thread().put((partial(asyncio.run, work), outcome))
    return outcome.result()


def _free_thread() -> _Inbox:
    try:
        return _idle.pop()
    except IndexError:
        inbox: _Inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="durable-worker", daemon=True).start()
        return inbox


def _serve(inbox: _Inbox) -> None:
    while _do_next(inbox):
        pass


def _do_next(inbox: _Inbox) -> bool:
    """Do one job, and say whether the thread should wait for another."""
    work, outcome = inbox.get()
    try:
        deliver = partial(outcome.set_result, work())
    except StopIteration as error:  # An asyncio future cannot carry this one.
        deliver = partial(outcome.set_exception, RuntimeError(repr(error)))
    except BaseException as error:
        deliver = partial(outcome.set_exception, error)
    stays = len(_idle) < _MOST_IDLE
    if stays:  # Before the caller hears, so that its next job finds this thread free.
        _idle.append(inbox)
    deliver()
    return stays
