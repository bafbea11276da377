"""Waiting for workers. The store is all that a client shares with them, so it looks there again and again."""

import asyncio
from collections.abc import Awaitable, Callable

from durable import Handle, Log, SessionBusy, SessionNotFound, is_due
from harness.temporal.waits import has_work_now

_DELAYS = (0.02, 0.05, 0.05, 0.1, 0.1, 0.2, 0.2, 0.5)


class Backoff:
    """Sleeps that grow to half a second."""

    def __init__(self) -> None:
        self._sleeps = 0

    async def sleep(self) -> None:
        await asyncio.sleep(_DELAYS[min(self._sleeps, len(_DELAYS) - 1)])
        self._sleeps += 1

    def reset(self) -> None:
        self._sleeps = 0


class Watch:
    """A session's `log`, and whether it has work."""

    def __init__(self, session: Handle) -> None:
        self._session = session
        self.log = Log()
        self.has_work = False
        """Whether the session is running, or a worker is about to carry it on."""

    async def catch_up(self) -> None:
        has_come = await is_due(self._session)  # First, since a worker that takes a signal leaves the session running.
        try:
            info = await self._session.info()
        except SessionNotFound:
            if self.log.head:
                raise SessionNotFound(f"session {self._session.session_id!r} was deleted") from None
            return  # No worker has started it yet.
        if info.head != self.log.head:
            self.log = await self._session.log(lazy=True)
        is_at_work = info.status in ("running", "interrupted") or info.head != self.log.head
        self.has_work = is_at_work or has_come or has_work_now(self.log)


async def patiently(write: Callable[[], Awaitable[None]]) -> None:
    """A worker holds a session only while it works, so wait for that."""
    backoff = Backoff()
    while True:
        try:
            return await write()
        except SessionBusy:
            await backoff.sleep()
