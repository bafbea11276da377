"""The entries from before a session's last compaction, which stay in the store until someone asks for them."""

from collections.abc import Mapping
from typing import Protocol

from durable.calling.threads import wait_for
from durable.entries import Compacted, Custom, Decision, Entry, RunStarted, Setup, Step, Withheld

_PAGE = 512
LANDMARKS = (RunStarted, Custom, Decision, Step, Setup, Withheld, Compacted)
"""The types of entry that can be found without reading the others."""


def name_of(entry: Entry) -> str | None:
    """What tells an entry from others of its type."""
    match entry:
        case RunStarted():
            return entry.key
        case Custom() | Step():
            return entry.kind
        case Decision():
            return entry.call_id
    return None


class Source(Protocol):
    """Where a session's rows are. Both methods give them by id."""

    async def between(self, first: int, last: int) -> Mapping[int, bytes]: ...

    async def landmarks(self, kind: type[Entry], name: str | None, last: int) -> Mapping[int, bytes]: ...


class Past:
    """The entries from 1 to `size`. They never change, so all copies of a log share this, on any thread."""

    def __init__(self, source: Source, size: int, rows: Mapping[int, bytes]) -> None:
        self._source = source
        self.size = size
        self.rows: dict[int, bytes | Entry] = dict(rows)
        self._found: dict[tuple[type[Entry], str | None], list[int]] = {}

    def row(self, entry_id: int) -> bytes | Entry:
        """If it has not been fetched, this blocks while it and its neighbours are."""
        if entry_id not in self.rows:
            first = entry_id - (entry_id - 1) % _PAGE
            wait_for(self.fetch(first, first + _PAGE - 1))
        return self.rows[entry_id]

    def candidates(self, kind: type[Entry], name: str | None) -> list[int]:
        """The ids of the entries that may be of this type and name. If they have not been looked up, this blocks."""
        if (kind, name) not in self._found:
            wait_for(self.look_up(kind, name))
        return self._found[kind, name]

    async def fetch(self, first: int, last: int) -> None:
        missing = [entry_id for entry_id in range(first, min(last, self.size) + 1) if entry_id not in self.rows]
        if missing:
            self._keep(await self._source.between(missing[0], missing[-1]))

    async def look_up(self, kind: type[Entry], name: str | None) -> None:
        if (kind, name) in self._found:
            return
        if kind in LANDMARKS:
            rows = await self._source.landmarks(kind, name, self.size)
            self._keep(rows)
            self._found[kind, name] = sorted(rows)
        else:
            await self.fetch(1, self.size)
            self._found[kind, name] = list(range(1, self.size + 1))

    def _keep(self, rows: Mapping[int, bytes]) -> None:
        for entry_id, row in rows.items():
            self.rows.setdefault(entry_id, row)
