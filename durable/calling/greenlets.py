"""Sharing a thread with gevent, whose monkey-patching makes every `threading.Thread` a greenlet of that one thread."""

import asyncio
import queue
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from durable.errors import UsageError

_QUEUE_AT_IMPORT = queue.SimpleQueue


def check_patching() -> None:
    """Raise if real and patched threads, queues and selectors would be mixed, for then a wait never ends."""
    patched = [_is_patched(module) for module in ("threading", "queue", "selectors")]
    if not any(patched) or (all(patched) and queue.SimpleQueue is _QUEUE_AT_IMPORT):
        return
    raise UsageError(
        "gevent has patched only part of the standard library, or did so after this library was imported, so waiting "
        "would hang: call gevent.monkey.patch_all(), with no part switched off, before any other import"
    )


def keep_loop_to_this_greenlet() -> None:
    """Hide this greenlet's event loop from the others. Without gevent, this does nothing.

    Asyncio knows one running loop for each real thread. So every greenlet would take itself for async code, in which
    `.wait()`, `asyncio.run` and Django's ORM all refuse to work.
    """
    if not _is_patched("threading"):
        return
    import greenlet  # type: ignore[import-untyped]

    swapper = greenlet.gettrace()
    if not isinstance(swapper, _LoopSwapper):
        swapper = _LoopSwapper(earlier_trace=swapper)
        greenlet.settrace(swapper)
    swapper.adopt(greenlet.getcurrent())


class _LoopSwapper:
    """Sets the running loop at each switch to or from one of our greenlets."""

    def __init__(self, earlier_trace: Callable[[str, tuple[Any, Any]], None] | None) -> None:
        self._earlier_trace = earlier_trace
        self._ours: WeakKeyDictionary[Any, asyncio.AbstractEventLoop | None] = WeakKeyDictionary()
        self._hosts: asyncio.AbstractEventLoop | None = None  # If some other greenlet is running one.

    def adopt(self, current: Any) -> None:
        self._ours[current] = None
        self._hosts = asyncio._get_running_loop()
        asyncio._set_running_loop(None)

    def __call__(self, event: str, pair: tuple[Any, Any]) -> None:
        origin, target = pair
        if origin in self._ours:
            self._ours[origin] = asyncio._get_running_loop()
            asyncio._set_running_loop(self._hosts)
        if target in self._ours:
            self._hosts = asyncio._get_running_loop()
            asyncio._set_running_loop(self._ours[target])
        if self._earlier_trace:
            self._earlier_trace(event, pair)


def _is_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))
