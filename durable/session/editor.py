"""Writing to a session outside a run."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from durable.entries import Entry
from durable.errors import UsageError
from durable.log.fold import Log
from durable.session import endings
from durable.session.writer import Writer
from durable.stores import SessionInfo

E = TypeVar("E", bound=Entry)


class Editor:
    """A session that is held for writing, as `Handle.edit` gives it."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    @property
    def info(self) -> SessionInfo:
        """The session as it was when the hold began."""
        return self._writer.info

    @property
    def log(self) -> Log:
        """The session's log, with the entries that were added so far."""
        return self._writer.log

    def add(self, entry: E) -> E:
        """Put an entry in the log, and return it with its id."""
        return self._writer.add(entry)

    async def commit(self) -> None:
        """Store the entries that were added so far, without waiting for the block to end."""
        await self._writer.commit()

    async def prepare_branch(self, entry_id: int) -> Callable[[], Awaitable[None]]:
        """Check that the session can branch to this entry, and return the function that makes it do so."""
        check_entry(self.info.id, entry_id, self.log.head, lowest=0)
        await self.log.recall_from(1)
        return partial(endings.rewind, self._writer, entry_id)


def check_entry(session_id: str, entry_id: int, head: int, *, lowest: int) -> None:
    if not head or not isinstance(entry_id, int) or not lowest <= entry_id <= head:
        raise UsageError(f"session {session_id!r} has no entry {entry_id!r}: take an id from transcript()")
