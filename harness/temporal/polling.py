"""Waiting for workers. The store is all that a client shares with them, so it looks there again and again."""

import asyncio
from collections.abc import Awaitable, Callable

from durable import Handle, Log, SessionBusy, SessionNotFound, SessionStatus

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
    """A session's `status`, and a `log` that is at least as new as that."""

    def __init__(self, session: Handle) -> None:
        self._session = session
        self.status: SessionStatus = "idle"
        self.log = Log()

    async def catch_up(self) -> None:
        try:
            info = await self._session.info()
        except SessionNotFound:
            if self.log.head:
                raise SessionNotFound(f"session {self._session.session_id!r} was deleted") from None
            return  # No worker has started it yet.
        self.status = info.status
        if info.head != self.log.head:
            self.log = await self._session.log()


async def patiently(write: Callable[[], Awaitable[None]]) -> None:
    """A worker holds a session only while it works, so wait for that."""
    backoff = Backoff()
    while True:
        try:
            return await write()
        except SessionBusy:
            await backoff.sleep()
