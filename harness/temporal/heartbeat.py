"""Showing Temporal that an activity is alive, and outlasting a wrong verdict that it is not."""

import asyncio
import time
from collections.abc import Coroutine
from typing import TypeVar

from temporalio import activity

T = TypeVar("T")


class _Heart:
    """It beats on the event loop, so a tool that blocks the loop silences it."""

    def __init__(self) -> None:
        timeout = activity.info().heartbeat_timeout
        assert timeout
        self._timeout = timeout.total_seconds()
        self._last_beat = time.monotonic()
        self._has_skipped = False

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(self._timeout / 10)
            self._has_skipped = self._was_silent()
            self._last_beat = time.monotonic()
            activity.heartbeat()

    def was_taken_for_dead(self) -> bool:
        """Whether that is why the activity was cancelled. Temporal's server only says that it knows no such one."""
        why = activity.cancellation_details()
        return why is not None and (why.timed_out or (why.not_found and self._was_silent()))

    def _was_silent(self) -> bool:
        return self._has_skipped or time.monotonic() - self._last_beat > self._timeout / 2


async def with_heartbeat(work: Coroutine[None, None, T]) -> T:
    """Do an activity's work. If Temporal takes this worker for dead, the work goes on until the worker stops.

    The lease decides who runs a session, and the next attempt waits for it. Stopping would only cut tools short.
    """
    heart = _Heart()
    beating = asyncio.create_task(heart.beat())
    working = asyncio.create_task(work)
    try:
        await asyncio.wait([working])
    except asyncio.CancelledError:
        beating.cancel()
        if heart.was_taken_for_dead():
            await _until_shutdown(working)
    finally:
        beating.cancel()
        working.cancel()
    return await working


async def _until_shutdown(working: asyncio.Task[T]) -> None:
    shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
    try:
        await asyncio.wait([working, shutdown], return_when=asyncio.FIRST_COMPLETED)
    finally:
        shutdown.cancel()
