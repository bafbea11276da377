"""What the checks share."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from durable.stores.base import Commit, Lease, Store, Stored

Check: TypeAlias = Callable[[Store], Awaitable[None]]
BRIEF = 0.2


def fresh_name() -> str:
    return f"conformance-{secrets.token_hex(6)}"


def new_lease(name: str = "", seconds: float = 60) -> Lease:
    return Lease(name or fresh_name(), secrets.token_hex(12), "unknown 0 0", seconds)


async def acquired(store: Store, name: str = "", seconds: float = 60, parent: str | None = None) -> Lease:
    lease = new_lease(name, seconds)
    await store.acquire(lease, 0, parent)
    return lease


async def started(store: Store, row: bytes, *, name: str = "", seconds: float = 60, parent: str | None = None) -> Lease:
    lease = await acquired(store, name, seconds, parent)
    await store.append(lease, Commit(0, [row], "running"))
    return lease


async def stored_of(store: Store, lease: Lease, after: int | None = 0) -> Stored:
    stored = await store.read(lease.session_id, after)
    if stored is None:
        raise AssertionError("a session with entries was read as None")
    return stored


async def rows_of(store: Store, lease: Lease) -> list[bytes]:
    stored = await stored_of(store, lease)
    return list(stored.rows)


async def ids_in(store: Store, **filters: Any) -> list[str]:
    return [info.id for info in await store.sessions(**filters)]


def same(found: object, expected: object) -> None:
    if found != expected:  # Not `assert`, which -O would turn into a pass.
        raise AssertionError(f"expected {expected!r:.300}, found {found!r:.300}")


async def raises(expected: type[Exception], call: Awaitable[object]) -> None:
    try:
        await call
    except expected:
        return
    raise AssertionError(f"expected {expected.__name__}, but the call succeeded")
