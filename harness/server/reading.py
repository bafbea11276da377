"""Reading a session for a client. That takes several times the session's size, so its readers take turns."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from durable import Handle
from harness import Harness

_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


@asynccontextmanager
async def turn_to_read(h: Harness, session_id: str) -> AsyncIterator[Handle]:
    """A new handle each time, because a handle keeps the log that it has read. Never wait for a client in here."""
    lock = _locks.setdefault((asyncio.get_running_loop(), session_id), asyncio.Lock())
    async with lock:
        yield await h.session(session_id, missing_ok=True)
