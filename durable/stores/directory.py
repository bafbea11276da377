"""What a store can answer about many sessions at once. Ours all can. Running a session needs none of it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from durable.entries import Json, Pending, SessionStatus, Usage
from durable.errors import UsageError
from durable.stores.base import SessionInfo, Store


@dataclass(frozen=True, kw_only=True)
class Filter:
    """The sessions that have this parent and all of `where` in their meta, and were last updated `before` a time.

    `where` is for top-level sessions, and matches none that has a parent.
    """

    status: SessionStatus | None = None
    prefix: str = ""
    parent: str | None = None
    where: Mapping[str, Json] = field(default_factory=dict)
    before: float | None = None


@dataclass(frozen=True, slots=True)
class Waiting(Pending):
    """A call in the inbox. It is decided in `session`, whose id is its `session_id`, even if a sub-agent made it."""

    session: SessionInfo = field(kw_only=True)


@dataclass(frozen=True, slots=True)
class Bill(Usage):
    """Tokens, and their list price in US dollars. That leaves out `unpriced_tokens`, whose model has no known price."""

    cost: float = 0.0
    unpriced_tokens: int = 0


@runtime_checkable
class Directory(Protocol):
    """A store's further methods. They answer from what each `Commit` says beside its rows."""

    async def find(self, filter: Filter, limit: int | None = None, offset: int = 0) -> list[SessionInfo]:
        """The sessions that match, the last to start or end a run first."""

    async def pending(self, filter: Filter, limit: int | None = None, offset: int = 0) -> list[Waiting]:
        """What waits for a person in those sessions. `limit` and `offset` count sessions that have such a call."""

    async def due(self) -> list[SessionInfo]:
        """The top-level sessions that nobody holds, and that are interrupted or past their time to wake.

        Mail that is posted to a session brings its time to wake, if it has one, forward to now.
        """

    async def postpone(self, session_id: str, head: int, seconds: float) -> None:
        """Make a session due after this time, if its newest entry is still `head`."""

    async def usage(self, by: str | None, since: float | None, before: float | None) -> dict[Json, Bill]:
        """What was spent, for each value of a key of meta. Spending that has no such value is under None."""

    async def erase(self, filter: Filter, keep: Collection[str]) -> list[str]:
        """Erase some matching sessions that nobody holds, and give their ids. Repeat it until it gives none.

        Spending forgets each value of their meta that nobody else has had, except under the keys in `keep`.
        A filter that has nothing but such keys forgets its own values too.
        """

    async def rename(self, session_id: str, title: str) -> None:
        """Raises `SessionNotFound`."""

    async def annotate(self, session_id: str, by_entry: Mapping[int, Json]) -> None:
        """Replace the notes on these entries. None removes one. Raises `SessionNotFound`."""

    async def notes(self, session_id: str) -> dict[int, Json]:
        """The session's notes, by the id of their entry."""


def directory_of(store: Store) -> Directory:
    """Raises `UsageError` if this is a host's own store, and has only what running a session needs."""
    if not isinstance(store, Directory):
        raise UsageError(f"this needs the methods of durable.stores.Directory, which {type(store).__name__} lacks")
    return store
