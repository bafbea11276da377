"""The replies that this process's requests are waiting for, as far as they are written. None of this is stored."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from durable import Entry, Event, Reply, Retrying, RunEnded, Store, TextDelta


@dataclass
class _Draft:
    """`head` is the newest entry that the run has announced."""

    head: int = 0
    parts: list[str] = field(default_factory=list)

    def take_in(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self.parts.append(event.text)
        elif isinstance(event, Reply | Retrying | RunEnded):
            self.parts = []
        if isinstance(event, Entry):
            self.head = event.id


_drafts: dict[tuple[int, str], _Draft] = {}


async def kept(store: Store, session_id: str, events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """A run's events. While they are being read, `find` knows its draft."""
    key = (id(store), session_id)
    draft = _drafts[key] = _Draft()
    try:
        async for event in events:
            draft.take_in(event)
            yield event
    finally:
        if _drafts.get(key) is draft:  # The session's next run may have begun.
            del _drafts[key]


def find(store: Store, session_id: str, after: int) -> Reply | None:
    """The reply that is being written here to follow this entry."""
    draft = _drafts.get((id(store), session_id))
    if draft is None or draft.head != after:
        return None
    return Reply("".join(draft.parts))
