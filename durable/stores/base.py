"""What the runtime asks of a store. Entries are opaque bytes that come back exactly as they went in."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol, TypeVar, runtime_checkable

from durable.entries import Json, Pending, SessionStatus, Usage
from durable.log.tree import damaged

Method = TypeVar("Method", bound=Callable[..., object])
_thread_safe: set[object] = set()
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')


@dataclass(frozen=True, slots=True)
class SessionInfo:
    """A session as listed. It is "interrupted" when it was running and its writer is gone.

    `origin` is the session that it was forked from. `deaths` counts the writers that have died since it made progress.
    `wakes` is when it can next go on without a person. That is about a century away if only a signal can wake it.
    """

    id: str
    status: SessionStatus
    workdir: str
    head: int
    created: float
    updated: float
    parent: str | None = None
    _: KW_ONLY
    meta: dict[str, Json] = field(default_factory=dict, hash=False)
    title: str = ""
    origin: str | None = None
    deaths: int = field(default=0, compare=False)
    wakes: float | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Lease:
    """One writer's claim to a session, good for `seconds` from each renewal.

    `snapshots` are the blobs that its entries may name. A store that deletes unused blobs keeps these from now on.
    """

    session_id: str
    token: str
    owner: str
    seconds: float
    snapshots: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Mail:
    """Something left for a session's writer by someone who does not hold the lease."""

    number: int
    body: bytes


@dataclass(frozen=True, slots=True)
class Stored:
    """A session, the entries that were asked for, and its unread mail."""

    info: SessionInfo
    rows: Sequence[bytes]
    mail: Sequence[Mail]

    def check_whole(self, after: int) -> None:
        """Raise `StoreError` unless there is a row for each entry from `after` to the session's head."""
        expected = len(range(max(after, 0), self.info.head))
        if len(self.rows) != expected:
            raise damaged(f"session {self.info.id!r} has {len(self.rows)} entries where {expected} were stored")


@dataclass(frozen=True, slots=True)
class Recent:
    """A session whose rows in `stored` follow entry `after`. `kept` has the earlier ones that the model reads."""

    stored: Stored
    after: int = 0
    kept: Mapping[int, bytes] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Charge:
    """What one entry spent. `cost` is the list price in US dollars, if that is known.

    A copied session can have charges from `before_meta`, which are nobody's although their commit has meta.
    """

    entry_id: int
    at: float
    usage: Usage
    cost: float | None
    before_meta: bool = False


@dataclass(frozen=True, slots=True)
class Commit:
    """One atomic write: `rows` go after entry `head`, and mail up to number `taken` is dropped.

    `times` replaces when the session was created and updated, for one that is copied from another store.

    The rest repeats what the rows say, for a store that is a `Directory`. `pending` replaces what waits for a person.
    With it, `wake` replaces the seconds after which the session can go on. A session that has such a time can go on
    at once if it has mail past number `seen`. `progress` sets its `deaths` back to none.
    """

    head: int
    rows: Sequence[bytes] = ()
    status: SessionStatus | None = None
    workdir: str | None = None
    taken: int = 0
    release: bool = False
    times: tuple[float, float] | None = None
    _: KW_ONLY
    meta: Mapping[str, Json] | None = None
    origin: str | None = None
    charges: Sequence[Charge] = ()
    pending: Sequence[Pending] | None = None
    wake: float | None = None
    seen: int = 0
    progress: bool = False


@runtime_checkable
class Store(Protocol):
    """Where sessions live. A write is on disk when it returns; a fault raises `StoreError`."""

    async def acquire(self, lease: Lease, after: int = 0, parent: str | None = None) -> Stored:
        """Take the lease, creating the session if need be, and read on from entry `after`. Raises `SessionBusy`."""

    async def append(self, lease: Lease, commit: Commit) -> Sequence[Mail]:
        """Write if lease and head match, else raise `LeaseLost`; return unread mail. A repeat changes nothing."""

    async def release(self, lease: Lease) -> None:
        """Give the lease up, if it is still held. A session with no entries is forgotten."""

    async def renew(self, leases: Sequence[Lease]) -> Mapping[str, Sequence[Mail]]:
        """Extend leases. Maps the token of each that is still held to its session's unread mail."""

    async def read(self, session_id: str, after: int | None = 0) -> Stored | None:
        """The session and its entries past `after` (none if that is None), or None if it has no entries."""

    async def post(self, session_id: str, body: bytes) -> None:
        """Leave mail for the session's writer. Raises `SessionNotFound`."""

    async def sessions(
        self,
        *,
        status: SessionStatus | None = None,
        prefix: str = "",
        parent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionInfo]:
        """The sessions that have this parent, the last to start or end a run first."""

    async def delete(self, lease: Lease) -> None:
        """Erase the held session and those that descend from it."""

    async def save_blobs(self, blobs: Mapping[str, bytes]) -> None:
        """Keep each under its content hash, unless it is there already."""

    async def load_blobs(self, digests: Sequence[str]) -> dict[str, bytes]:
        """Those of these blobs that exist."""

    async def close(self) -> None:
        """Let go of connections and threads. A later call opens new ones."""


def digests_in(blob: bytes) -> set[str]:
    """The blobs that a blob names."""
    return {digest.decode() for digest in _DIGEST.findall(blob)}


def thread_safe(renew: Method) -> Method:
    """Mark a store's `renew` as safe to await on another thread's event loop, so that a blocked loop costs no lease."""
    _thread_safe.add(renew)
    return renew


def renews_on_any_thread(store: Store) -> bool:
    """The mark is on the method, so a subclass that overrides it makes no such promise by accident."""
    return inspect.ismethod(store.renew) and store.renew.__func__ in _thread_safe
