"""Waiting for workers. The store is all that a client shares with them, so it looks there again and again."""

import asyncio
from collections.abc import Awaitable, Callable

from durable import Handle, Log, SessionBusy, SessionNotFound, signals_in
from harness.temporal.waits import can_go_on, is_paused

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
        stored = await self._session.store.read(self._session.session_id, None)
        if stored is None:
            if self.log.head:
                raise SessionNotFound(f"session {self._session.session_id!r} was deleted")
            return  # No worker has started it yet.
        if stored.info.head != self.log.head:
            self.log = await self._session.log()
        news = stored.mail if is_paused(self.log) else signals_in(stored.mail)  # Steering wakes no finished session.
        is_at_work = stored.info.status in ("running", "interrupted") or stored.info.head != self.log.head
        self.has_work = is_at_work or can_go_on(self.log, bool(news))


async def patiently(write: Callable[[], Awaitable[None]]) -> None:
    """A worker holds a session only while it works, so wait for that."""
    backoff = Backoff()
    while True:
        try:
            return await write()
        except SessionBusy:
            await backoff.sleep()
