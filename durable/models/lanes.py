"""Pools of HTTP connections, called lanes, which work only on the event loop and in the process that opened them."""

import asyncio
import math
import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Hashable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from durable.models import descriptors


@dataclass(eq=False)
class Lane:
    """A client that owns connections. Models share it, each through an SDK client of its own in `clients`."""

    shared: Any
    close: Callable[[], Awaitable[None]]
    width: float = math.inf
    """How many requests it takes at once."""
    clients: WeakKeyDictionary[object, Any] = field(default_factory=WeakKeyDictionary)
    busy: int = 0
    retired: bool = False


class _LoopLanes:
    """The lanes of one event loop."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, list[Lane]] = {}
        self.places = asyncio.Semaphore(descriptors.most_requests())
        self.busy = 0
        self.keeper = self._keep()
        self._retiring: set[asyncio.Task[None]] = set()

    async def _keep(self) -> AsyncGenerator[None]:
        # A loop closes its suspended generators as it shuts down: asyncio's only hook for that moment.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _by_loop.pop(loop, None)
            for key in list(self.by_key):
                await self.retire(key)

    def with_room(self, key: Hashable, open_lane: Callable[[], Lane]) -> Lane:
        for lane in self.by_key.get(key, ()):
            if lane.busy < lane.width:
                return lane
        lane = open_lane()
        self.by_key.setdefault(key, []).append(lane)
        return lane

    async def retire(self, key: Hashable) -> None:
        lanes = self.by_key.pop(key, [])
        for lane in lanes:
            lane.retired = True
        idle = [lane for lane in lanes if not lane.busy]
        for lane in idle:
            await lane.close()

    def start_retiring(self, key: Hashable) -> None:
        task = asyncio.create_task(self.retire(key))
        self._retiring.add(task)
        task.add_done_callback(self._retiring.discard)


_by_loop: dict[asyncio.AbstractEventLoop, _LoopLanes] = {}
_inherited: list[object] = []


def _after_fork() -> None:
    # Kept alive, because collecting them would close sockets that the parent still polls.
    _inherited.append(_by_loop.copy())
    _by_loop.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@asynccontextmanager
async def borrow(key: Hashable, open_lane: Callable[[], Lane]) -> AsyncIterator[Lane]:
    """A lane of the running loop with room for one more request. This waits if the process is short of descriptors."""
    lanes = await _of_running_loop()
    async with lanes.places:
        descriptors.make_room_for(lanes.busy + 1)
        lane = lanes.with_room(key, open_lane)
        lanes.busy += 1
        lane.busy += 1
        try:
            yield lane
        finally:
            lanes.busy -= 1
            lane.busy -= 1
            if lane.retired and not lane.busy:
                await lane.close()


async def release(key: Hashable) -> None:
    """Close these lanes on every loop; one that is in use closes when its requests end."""
    here = _by_loop.get(asyncio.get_running_loop())
    if here:
        await here.retire(key)
    release_soon(key)  # Another loop cannot be waited for: its thread may be blocked waiting for this one.


def release_soon(key: Hashable) -> None:
    """Have each loop close these lanes when it next runs. This may be called from any thread."""
    for loop, lanes in list(_by_loop.items()):
        if key in lanes.by_key:
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(lanes.start_retiring, key)


async def _of_running_loop() -> _LoopLanes:
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for other in list(_by_loop):
            if other.is_closed():
                _by_loop.pop(other, None)
        _by_loop[loop] = _LoopLanes()
        await anext(_by_loop[loop].keeper)
    return _by_loop[loop]
