"""The one writer of a session: it stages entries, commits them, and only then announces them."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar, cast

from durable.content.surrogates import clean
from durable.entries import (
    Branched,
    Entry,
    Message,
    RunEnded,
    RunResumed,
    RunStarted,
    SessionStatus,
    Setup,
    Signalled,
    ToolResult,
)
from durable.errors import LeaseLost
from durable.log import codec
from durable.log.fold import GrowingLog
from durable.log.waiting import steering_can_go_in
from durable.session.mail import CANCEL, is_signal, signals_in
from durable.stores import Commit, Lease, Mail, Store, Stored
from durable.stores.facts import with_facts

E = TypeVar("E", bound=Entry)


class Listener:
    """What a writer reports to whoever is using it. By default nobody listens."""

    def committed(self, entry: Entry) -> None:
        """An entry is on disk."""

    def cancel_requested(self) -> None:
        """Someone has asked, by mail, for the run to be cancelled."""

    def lease_lost(self) -> None:
        """Another writer has taken the session over, or it was deleted."""


class Writer:
    """Entries join the log at once, and reach the store together at the next `commit`."""

    def __init__(self, store: Store, lease: Lease, stored: Stored, log: GrowingLog, listener: Listener) -> None:
        self.store = store
        self.lease = lease
        self.info = stored.info
        self.log = log
        self.listener = listener
        self.committed = stored.info.head
        """The id of the newest entry on disk."""
        self.released = False
        self._closed = False
        self.mail = [item for item in stored.mail if not is_signal(item)]
        """The steering and cancel requests that have arrived and have not been taken yet."""
        self._last_seen = stored.mail[-1].number if stored.mail else 0
        self._rows: list[bytes] = []
        self._status: SessionStatus | None = None
        self._workdir: str | None = None
        self._unconfirmed: Commit | None = None
        self._lock = asyncio.Lock()
        for signal in signals_in(stored.mail):
            self._take_signal(signal)

    def add(self, entry: E) -> E:
        """Give the entry its place in the tree, and return it as a later process will read it."""
        if self._closed:  # The log has gone to its next user, who would take the entry for a stored one.
            raise LeaseLost(f"the run of session {self.info.id!r} is over, so nothing more can be added to it")
        head = self.log.head
        if isinstance(entry, Message) and entry.injection == "ephemeral":
            entry = clean(replace(entry, id=0, parent=head))
            self.log.add(entry)
            return entry
        if self.log.detached and isinstance(entry, ToolResult):
            entry = cast(E, self._marked_if_late(entry))
        parent = entry.parent if isinstance(entry, Branched) else head
        row, entry = codec.for_storing(replace(entry, id=head + 1, parent=parent, at=round(time.time(), 3)))
        self._rows.append(row)
        self.log.add(entry)
        match entry:
            case RunStarted() | RunResumed():
                self._status = "running"
            case RunEnded():
                self._status = entry.status
            case Branched():
                self._status = "idle"
        return entry

    def _marked_if_late(self, result: ToolResult) -> ToolResult:
        detached = self.log.detached.get(result.call_id)
        if detached is None or result.call_id in self.log.open_calls:
            return result
        return replace(result, late=detached.id)

    def add_setup(self, setup: Setup) -> None:
        """Record the build that runs the session from here on, unless it is the one that ran it last."""
        if self.log.setup is None or replace(self.log.setup, id=0, parent=0, at=0.0) != setup:
            self.add(setup)
            self._workdir = setup.workdir  # The entry's own copy has lost any bytes of the path that are not UTF-8.

    def adopt(self, original: Stored) -> None:
        """Stage another session's rows as they are."""
        self._rows += original.rows
        self._status = original.info.status
        self._workdir = original.info.workdir
        self.log.load(original.rows)

    @property
    def has_staged(self) -> bool:
        return bool(self._rows)

    async def commit(self, *, release: bool = False, check_mail: bool = False) -> None:
        """Put everything staged on disk."""
        async with self._lock:
            if self._unconfirmed:  # It was interrupted, so it may or may not be stored. The store ignores a repeat.
                await self._send(self._unconfirmed)
            if self.released or not (self._rows or release or check_mail):
                return
            taken = self.mail[0].number - 1 if self.mail else self._last_seen  # Mail leaves only from its start.
            seen = taken if steering_can_go_in(self.log) else self._last_seen
            commit = Commit(self.committed, self._rows, self._status, self._workdir, taken, release, seen=seen)
            self._rows = []
            self._status = self._workdir = None
            await self._send(with_facts(commit, self.log))

    def close(self) -> None:
        """Drop from the log whatever was never stored, and accept no more."""
        self._closed = True
        self.log.settle(self.committed)

    async def _send(self, commit: Commit) -> None:
        self._unconfirmed = commit
        mail = await self.store.append(self.lease, commit)
        self._unconfirmed = None
        self.released = commit.release
        self.committed += len(commit.rows)
        for entry_id in range(commit.head + 1, self.committed + 1):
            self.listener.committed(self.log[entry_id])
        self.receive(mail)

    def receive(self, mail: Sequence[Mail]) -> None:
        """Note mail that has not been seen before. A signal goes straight into the log."""
        for item in mail:
            if item.number <= self._last_seen:
                continue
            self._last_seen = item.number
            if is_signal(item):
                self._take_signal(cast(Signalled, codec.decode(item.body)))
                continue
            self.mail.append(item)
            if item.body == CANCEL:
                self.listener.cancel_requested()

    def _take_signal(self, signal: Signalled) -> None:
        """Put a signal in the log. One that comes after the last commit stays in the mail, to make the session due."""
        is_wanted = signal.call_id in self.log.unanswered and not self.log.signal(signal.to, signal.name)
        if is_wanted and not self.released:
            self.add(signal)

    def take_mail(self, mail: Sequence[Mail]) -> None:
        """Have the next commit remove this much from the start of the mail."""
        if mail:
            self.mail = [item for item in self.mail if item.number > mail[-1].number]

    async def drop_cancel_requests(self) -> None:
        """They have been obeyed. Mail leaves only from its start, so steering among it is posted again."""
        mail = list(self.mail)
        if any(item.body == CANCEL for item in mail):
            for item in mail:
                if item.body != CANCEL:
                    await self.store.post(self.info.id, item.body)
            self.take_mail(mail)
