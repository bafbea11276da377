"""A session's entries as a tree. A row is fetched and parsed when it is first needed."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeVar

from durable.content.input import Input, as_messages, digest_of
from durable.entries import Branched, Compacted, Entry, Message, Reply, RunEnded, RunStarted, ToolResult, Turn
from durable.errors import KeyConflict, StoreError
from durable.log import codec
from durable.log.past import Past, name_of

E = TypeVar("E", bound=Entry)
_ROW_STARTS = {kind: codec.row_start(kind) for kind in codec.TYPES}


def damaged(what: str) -> StoreError:
    """The error for a session that is no longer as it was stored."""
    return StoreError(f"{what}, so a row is missing or damaged: restore the store from a backup, or delete the session")


def parse(row: bytes, entry_id: int) -> Entry:
    """The entry that is stored under this id. Raises `StoreError` if the row holds no entry that could stand there."""
    entry = codec.decode(row)
    # A link that leads forward would loop, and one that leads too far back would hide part of the conversation.
    has_sound_links = entry.parent == entry_id - 1
    if type(entry) is Branched:
        has_sound_links = 0 <= entry.parent < entry_id
    elif type(entry) is Compacted and has_sound_links:
        has_sound_links = all(0 < kept < entry_id for kept in (*entry.keep, *entry.tail))
    if entry.id != entry_id or not has_sound_links:
        raise damaged(f"the session's entry {entry_id} is out of place")
    return entry


class Tree:
    """Entries by id, from 1 to `head`. The active path leads from the newest entry through each parent."""

    def __init__(self, rows: Iterable[bytes | Entry] = ()) -> None:
        self._past: Past | None = None
        self._skipped = 0
        """How many entries are in the past, ahead of `_rows`."""
        self._rows = list(rows)

    @property
    def head(self) -> int:
        """The id of the newest entry, or 0 if there is none."""
        return self._skipped + len(self._rows)

    def __getitem__(self, entry_id: int) -> Entry:
        row = self._row(entry_id)
        if isinstance(row, Entry):
            return row
        entry = parse(row, entry_id)
        if self._past and entry_id <= self._skipped:
            self._past.rows[entry_id] = entry
        else:
            self._rows[entry_id - self._skipped - 1] = entry
        return entry

    def _row(self, entry_id: int) -> bytes | Entry:
        position = entry_id - self._skipped - 1
        if 0 <= position < len(self._rows):
            return self._rows[position]
        if self._past and 1 <= entry_id <= self._skipped:
            return self._past.row(entry_id)
        raise IndexError(f"there is no entry {entry_id}: ids run from 1 to {self.head}")

    def __iter__(self) -> Iterator[Entry]:
        return self.after(0)

    def after(self, entry_id: int) -> Iterator[Entry]:
        """The entries with a higher id, on any branch, oldest first."""
        for later in range(entry_id + 1, self.head + 1):
            yield self[later]

    def everywhere(self, kind: type[E], name: str | None = None) -> Iterator[E]:
        """Every entry of a type, on any branch, oldest first.

        `name` picks a `RunStarted` by its key, a `Custom` or a `Step` by its kind, and a `Decision` by its call's id.
        """
        others = tuple(start for other, start in _ROW_STARTS.items() if other is not kind)
        earlier = self._past.candidates(kind, name) if self._past else ()
        rows = chain(
            ((entry_id, self._row(entry_id)) for entry_id in earlier), enumerate(self._rows, self._skipped + 1)
        )
        for entry_id, row in rows:
            # A row of no known type may have been of this one, so it is parsed too, and found to be damaged.
            if isinstance(row, bytes) and not row.startswith(others):
                row = self[entry_id]
            if isinstance(row, kind) and (name is None or name_of(row) == name):
                yield row

    async def recall(self, kind: type[Entry], name: str | None = None) -> None:
        """Fetch what `everywhere` needs for these arguments, so that it does not block."""
        if self._past:
            await self._past.look_up(kind, name)

    async def recall_from(self, entry_id: int) -> None:
        """Fetch the entries from this one on, so that reading them does not block."""
        if self._past:
            await self._past.fetch(max(entry_id, 1), self._skipped)

    def backwards(self, leaf: int | None = None) -> Iterator[Entry]:
        """The active path, or the path to `leaf`, newest first."""
        entry_id = self.head if leaf is None else leaf
        while entry_id:
            entry = self[entry_id]
            yield entry
            entry_id = entry.parent

    def transcript(self, leaf: int | None = None, limit: int | None = None) -> list[Turn]:
        """The conversation on that path as a person reads it, without injected messages: all, or its last turns."""
        turns: list[Turn] = []
        for entry in self.backwards(leaf):
            if len(turns) == limit:
                break
            if isinstance(entry, Reply | ToolResult) or (isinstance(entry, Message) and not entry.injection):
                turns.append(entry)
        return turns[::-1]

    def current_run(self) -> list[Entry]:
        """The active path from the start of the latest run, oldest first."""
        entries = []
        for entry in self.backwards():
            entries.append(entry)
            if isinstance(entry, RunStarted):
                return entries[::-1]
        return []

    def find_run(self, key: str, input: Input | None = None) -> RunStarted | None:
        """The run with this key, on any branch. Raises `KeyConflict` if `input` is given and that run had other."""
        for started in self.everywhere(RunStarted, key):
            if input is not None and started.digest and started.digest != digest_of(as_messages(input)):
                raise KeyConflict(f"the key {key!r} was used for other input: give each request a key of its own")
            return started
        return None

    def _first_ending(self, started: RunStarted) -> RunEnded | None:
        """How a run had ended by the time that another run or branch began."""
        ended = None
        for entry in self.after(started.id):
            if isinstance(entry, RunStarted | Branched):
                break
            if isinstance(entry, RunEnded):
                ended = entry
        return ended
