"""The one writer of a session: it stages entries, commits them, and only then announces them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from durable import codec
from durable.entries import Branched, Entry, Message, RunEnded, RunResumed, RunStarted
from durable.log import Log
from durable.stores import Commit, Lease, Mail, SessionStatus, Store, Stored

E = TypeVar("E", bound=Entry)
CANCEL = b'{"type":"cancel"}'


class Writer:
    """Entries join the log at once and reach the store together, at the next `commit`."""

    def __init__(self, store: Store, lease: Lease, stored: Stored, log: Log, announce: Callable[[Entry], None]) -> None:
        self.store, self.lease, self.info, self.log = store, lease, stored.info, log
        self.committed = stored.info.head
        self.released = False
        self.workdir: str | None = None
        self.on_cancel: Callable[[], None] = lambda: None
        self.on_lost: Callable[[], None] = lambda: None
        self.mail = list(stored.mail)
        self._taken = 0
        self._announce = announce
        self._staged: list[bytes] = []
        self._status: SessionStatus | None = None
        self._sending: Commit | None = None
        self._lock = asyncio.Lock()
        self._keys = codec.api_keys()

    def add(self, entry: E) -> E:
        """Give the entry its place in the tree, and return it as a later process will read it."""
        head = self.log.head
        if isinstance(entry, Message) and entry.injection == "ephemeral":
            entry = codec.clean(replace(entry, id=0, parent=head))
            self.log.add(entry)
            return entry
        parent = entry.parent if isinstance(entry, Branched) else head
        row = codec.encode(replace(entry, id=head + 1, parent=parent, at=round(time.time(), 3)))
        row = codec.without(self._keys, row)
        entry = codec.read_back(entry, row)
        self._staged.append(row)
        self.log.add(entry)
        match entry:
            case RunStarted() | RunResumed():
                self._status = "running"
            case RunEnded():
                self._status = entry.status
            case Branched():
                self._status = "idle"
        return entry

    def adopt(self, rows: Sequence[bytes], status: SessionStatus) -> None:
        """Stage another session's rows as they are."""
        self._staged += rows
        self._status = status
        self.log.load(rows)

    async def commit(self, *, release: bool = False, check_mail: bool = False) -> None:
        """Put everything staged on disk."""
        async with self._lock:
            if self._sending:  # Interrupted, so perhaps stored and perhaps not: the store ignores a repeat.
                await self._send(self._sending)
            if (self._staged or release or check_mail) and not self.released:
                rows, status, workdir = self._staged, self._status, self.workdir
                self._staged, self._status, self.workdir = [], None, None
                await self._send(Commit(self.committed, rows, status, workdir, self._taken, release))

    async def _send(self, commit: Commit) -> None:
        self._sending = commit
        mail = await self.store.append(self.lease, commit)
        self._sending, self.released = None, commit.release
        self.committed += len(commit.rows)
        for entry_id in range(commit.head + 1, self.committed + 1):
            self._announce(self.log[entry_id])
        self.receive(mail)

    def receive(self, mail: Sequence[Mail]) -> None:
        """Note mail that has not been seen before."""
        for item in mail:
            if item.number > (self.mail[-1].number if self.mail else self._taken):
                self.mail.append(item)
                if item.body == CANCEL:
                    self.on_cancel()

    def take_mail(self, add: Callable[[Entry], object] | None = None) -> bool:
        """Stage the messages in the mail, which leaves the store in the same commit."""
        mail, self.mail = self.mail, []
        for item in mail:
            self._taken = item.number
            if item.body != CANCEL:
                (add or self.add)(codec.decode(item.body))
        return bool(mail)
