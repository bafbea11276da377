"""Sharing a thread with gevent, whose monkey-patching makes every `threading.Thread` a greenlet of that one thread."""

import asyncio
import queue
import sys
from typing import Any

from durable.errors import UsageError

_QUEUE_AT_IMPORT = queue.SimpleQueue


def threads_are_greenlets() -> bool:
    return _is_patched("threading")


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
    """Hide this greenlet's event loop from the others.

    Asyncio knows one running loop for each real thread. So every greenlet would take itself for async code, in which
    `.wait()`, `asyncio.run` and Django's ORM all refuse to work.
    """
    import greenlet  # type: ignore[import-untyped]

    ours = greenlet.getcurrent()
    hidden: asyncio.AbstractEventLoop | None = None
    theirs = asyncio._get_running_loop()  # The host's own, if some other greenlet is running one.
    asyncio._set_running_loop(None)

    def on_switch(event: str, pair: tuple[Any, Any]) -> None:
        nonlocal hidden, theirs
        origin, target = pair
        if origin is ours:
            hidden = asyncio._get_running_loop()
            asyncio._set_running_loop(theirs)
        elif target is ours:
            theirs = asyncio._get_running_loop()
            asyncio._set_running_loop(hidden)
        if earlier_trace:
            earlier_trace(event, pair)

    earlier_trace = greenlet.settrace(on_switch)


def _is_patched(module: str) -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched(module))
