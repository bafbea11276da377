"""SDK clients and their connections, which work only on the event loop and in the process that opened them."""

import asyncio
import gc
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from durable.errors import UsageError

if TYPE_CHECKING:
    from ssl import SSLContext

# A connection pool scans all its connections twice a request, so many small pools beat one large one.
LANE_WIDTH = 4


@dataclass(eq=False)
class Lane:
    """An HTTP client, which the models of one endpoint share, and each model's SDK client on top of it."""

    http: Any
    close: Callable[[], Awaitable[None]]
    width: float = LANE_WIDTH
    clients: WeakKeyDictionary[object, Any] = field(default_factory=WeakKeyDictionary)
    busy: int = 0
    retired: bool = False


class _Pool:
    """The lanes of one event loop."""

    def __init__(self) -> None:
        self.lanes: dict[Hashable, list[Lane]] = {}
        self.keeper = self._keep()

    async def _keep(self) -> AsyncGenerator[None]:
        # A loop closes its suspended generators as it shuts down: asyncio's only hook for that moment.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _pools.pop(loop, None)
            for key in list(self.lanes):
                await self.retire(key)

    async def retire(self, key: Hashable) -> None:
        lanes = self.lanes.pop(key, [])
        for lane in lanes:
            lane.retired = True
        for lane in [lane for lane in lanes if not lane.busy]:
            await lane.close()


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_inherited: list[object] = []
_homes: WeakKeyDictionary[object, tuple[int, ref[asyncio.AbstractEventLoop]]] = WeakKeyDictionary()


def _after_fork() -> None:
    # Kept alive, because collecting them would close sockets that the parent still polls.
    _inherited.append(_pools.copy())
    _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@asynccontextmanager
async def borrow(key: Hashable, open_lane: Callable[[], Lane]) -> AsyncIterator[Lane]:
    """A lane of the running loop with room for one more request."""
    loop = asyncio.get_running_loop()
    if not (pool := _pools.get(loop)):
        for other in list(_pools):
            if other.is_closed():
                _pools.pop(other, None)
        pool = _pools[loop] = _Pool()
        await anext(pool.keeper)
    lanes = pool.lanes.setdefault(key, [])
    if not (lane := next((lane for lane in lanes if lane.busy < lane.width), None)):
        lanes.append(lane := open_lane())
    lane.busy += 1
    try:
        yield lane
    finally:
        lane.busy -= 1
        if lane.retired and not lane.busy:
            await lane.close()


async def release(key: Hashable) -> None:
    """Close these lanes on every loop; one that is in use closes when its requests end."""
    for loop, pool in list(_pools.items()):
        if loop is asyncio.get_running_loop():
            await pool.retire(key)
        elif key in pool.lanes and loop.is_running():
            # Not awaited: that loop's thread may be blocked waiting for this one.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(_retire_soon, pool, key)


def _retire_soon(pool: _Pool, key: Hashable) -> None:
    asyncio.ensure_future(pool.retire(key))  # noqa: RUF006


def claim(client: object) -> None:
    """Tie a host's client to the running loop. On another, its pooled connections fail or send a request twice."""
    here = os.getpid(), ref(asyncio.get_running_loop())
    if _homes.setdefault(client, here) != here:
        raise UsageError(
            "this SDK client was first used on another event loop or in another process, and works only there: "
            f"pass a function that makes one, as in client=lambda: {type(client).__name__}(...)"
        )


@cache
def sdk(name: str) -> Any:
    """Import an SDK. It defines thousands of classes, so one garbage collection at the end is cheaper than many."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if collecting:
            gc.enable()
            gc.collect()


@cache
def tls(verifying: bool) -> "SSLContext":
    """The process's TLS settings. Loading the trust store is slow, so plain HTTP gets one that trusts nobody."""
    import ssl

    import httpx2

    return httpx2.create_ssl_context() if verifying else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
