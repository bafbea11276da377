"""A session, and the verbs that need no model."""

import asyncio
import copy
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import replace
from typing import Self

from durable.calling.op import verb
from durable.calling.run import live_runs
from durable.content.input import Input, as_messages, digest_of
from durable.content.secrets import get_logger
from durable.content.surrogates import clean
from durable.entries import Decision, Entry, Turn, Withheld
from durable.errors import KeyConflict, Remedy, SessionBusy, SessionExists, SessionNotFound, UsageError
from durable.log import codec
from durable.log.fold import Log
from durable.log.tree import parse
from durable.middleware.hooks import Middleware, overriding
from durable.result import State
from durable.session import endings
from durable.session.family import subagent_id
from durable.session.replica import Replica
from durable.session.verdicts import Verdict
from durable.session.writer import CANCEL, Editor, Listener, Writer, steering_in, steering_keys
from durable.stores import SessionInfo, Store
from durable.tuning import Tuning

logger = get_logger(__name__)
_MAX_ID_BYTES = 800


class Observers(Listener):
    """Tells middleware of each entry that a session commits."""

    def __init__(self, session_id: str, middleware: Sequence[Middleware]) -> None:
        self._session_id = session_id
        self._observers = overriding(middleware, "observe")

    def committed(self, entry: Entry) -> None:
        for observe in self._observers:
            try:
                observe(self._session_id, entry)
            except Exception:
                logger.exception("an observer of session %r failed", self._session_id)


class Handle:
    """A session, which need not exist yet. Its verbs read it, reshape it, or commit what a person decided.

    `middleware` observes what the verbs commit. If this object creates the session, it does so as a child of `parent`.
    """

    def __init__(
        self,
        session_id: str,
        store: Store,
        tuning: Tuning = Tuning(),
        middleware: Sequence[Middleware] = (),
        parent: str | None = None,
    ) -> None:
        self.store = store
        self.tuning = tuning
        self.middleware = tuple(middleware)
        self._point_at(session_id, parent)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.session_id!r}>"

    # Reading

    @verb
    async def info(self) -> SessionInfo:
        """The session as `sessions` lists it. This reads no entries. Raises `SessionNotFound`."""
        stored = await self.store.read(self.session_id, None)
        if stored is None:
            raise self._not_found()
        return stored.info

    @verb
    async def log(self) -> Log:
        """The session as committed now: `.view` is what the model reads, `.state(kind)` a host's own data."""
        found = await self._replica.read()
        return found[1] if found else Log()

    @verb
    async def state(self) -> State:
        """Where the session stands. One that has never run is "idle"."""
        found = await self._replica.read()
        if found is None:
            return State("idle")
        stored, log = found
        return State(
            status=stored.info.status,
            leaf=stored.info.head,
            workdir=stored.info.workdir,
            snapshot=log.setup.snapshot if log.setup else "",
            pending=log.pending,
            queued=tuple(steering_in(stored.mail, log)),
            reason=log.ended.reason if log.ended else "",
        )

    @verb
    async def transcript(self) -> list[Turn]:
        """The active conversation as a person would read it: whole, and without injected messages."""
        return (await self.log()).transcript()

    @verb
    async def entries(self, after: int = 0) -> list[Entry]:
        """Every stored entry with an id above `after`, on all branches, in commit order."""
        stored = await self.store.read(self.session_id, after)
        if stored is None:
            return []
        stored.check_whole(after)
        return [parse(row, entry_id) for entry_id, row in enumerate(stored.rows, max(after, 0) + 1)]

    def subagent(self, call_id: str) -> "Handle":
        """The session of the sub-agent that answers this call, if the call has started one."""
        return self._child(subagent_id(self.session_id, call_id))

    # Interrupting

    @verb
    async def steer(self, input: Input, *, key: str | None = None) -> None:
        """Commit a message that reaches the model at its next step, in any process.

        A repeat with the same `key` does nothing. A known key with other input raises `KeyConflict`.
        """
        messages = as_messages(input)
        if any(message.injection == "ephemeral" for message in messages):
            raise UsageError("steering is stored, so it cannot be ephemeral")
        if not isinstance(key, str | None):
            raise UsageError(f"key is a string, not {key!r}")
        if key is None:
            name = secrets.token_hex(8)
            seen = set()
        else:
            name = f"{clean(key)}:{digest_of(messages)}"
            seen = await self._steering_under(clean(key))
        if any(not earlier.startswith(name) for earlier in seen):
            raise KeyConflict(f"the key {key!r} was used for other steering: give each message a key of its own")
        for number, message in enumerate(messages):
            row, message = codec.for_storing(replace(message, key=f"{name}:{number}"))
            if message.key not in seen:
                await self.store.post(self.session_id, row)

    async def _steering_under(self, key: str) -> set[str]:
        """The stored keys, each `KEY:DIGEST:NUMBER`, of the steering that came with this key, read or not."""
        found = await self._replica.read()
        if found is None:
            return set()
        stored, log = found
        waiting = {message.key for message in steering_in(stored.mail, log) if message.key}
        return {item for item in steering_keys(log) | waiting if item.rsplit(":", 2)[0] == key}

    @verb
    async def cancel(self) -> None:
        """End the session's unfinished run as "cancelled", wherever it is running or waiting."""
        for run in live_runs():
            if run.agent.store is self.store and run.agent.session_id == self.session_id:
                run.cancel()
        try:
            return await self._cancel_unless_held()
        except SessionBusy as busy:
            deadline = time.monotonic() + busy.retry_after + self.tuning.grace_seconds + 2
        with suppress(SessionNotFound):  # Its holder has just left without writing anything.
            await self.store.post(self.session_id, CANCEL)
        while True:
            await asyncio.sleep(0.05)
            try:
                return await self._cancel_unless_held()
            except SessionBusy:
                if time.monotonic() > deadline:
                    raise

    async def _cancel_unless_held(self) -> None:
        async with self._hold() as writer:
            await endings.abandon(writer, "the run was cancelled")
            await writer.drop_cancel_requests()
            await writer.commit(check_mail=True)
            for child in await self.store.sessions(parent=self.session_id):
                if child.status in ("paused", "interrupted"):
                    await self._child(child.id).cancel()

    # Deciding

    @verb
    async def approve(self, call_id: str, answer: str = "", *, asked: str | None = None) -> None:
        """Allow a pending call, or answer its question. `resume` acts on it.

        A call may ask again. Pass the `reason` that the person saw as `asked`, and a late repeat cannot answer that.
        """
        await self._decide(Verdict(call_id, True, answer, asked))

    @verb
    async def deny(self, call_id: str, reason: str = "", *, asked: str | None = None) -> None:
        """Refuse a pending call. The model is told the reason at `resume`. `asked` is as for `approve`."""
        await self._decide(Verdict(call_id, False, reason, asked))

    async def _decide(self, verdict: Verdict) -> None:
        if not isinstance(verdict.call_id, str):
            raise UsageError(f"a decision takes a pending call's call_id, not a {type(verdict.call_id).__name__}")
        try:
            async with self._edit() as writer:
                if pending := verdict.undecided(writer.log):
                    writer.add(Decision(pending, verdict.approved, verdict.text))
        except SessionBusy:
            if verdict.undecided(await self.log()):  # A repeat is a no-op even while the resumed run holds the session.
                raise

    # Reshaping

    def edit(self) -> AbstractAsyncContextManager[Editor]:
        """Hold the session, to add entries outside a run. They are committed together when the block ends."""
        return self._edit()

    @verb
    async def branch(self, entry_id: int) -> None:
        """Continue from this entry: `resume` retries what came after it, and `run` replaces that."""
        async with self._edit() as writer:
            head = writer.log.head
            if not head or not isinstance(entry_id, int) or not 0 <= entry_id <= head:
                raise UsageError(f"session {self.session_id!r} has no entry {entry_id!r}: take an id from transcript()")
            await endings.rewind(writer, entry_id)

    @verb
    async def fork(self, new_id: str) -> Self:
        """Copy the session as committed now. The copy runs none of the original's leftover calls."""
        original = await self.store.read(self.session_id)
        if original is None:
            raise self._not_found()
        original.check_whole(0)
        twin = copy.copy(self)
        twin._point_at(new_id, parent=None)
        async with twin._edit() as writer:
            if writer.log.head:
                raise SessionExists(f"session {new_id!r} exists: choose another id, or delete it first")
            writer.adopt(original)
            list(writer.log)  # Parses every branch, so that no damage is copied in silence.
            await endings.abandon(writer, "the session was forked", may_have_run=original.info.status == "running")
        return twin

    @verb
    async def withhold(self, entry_id: int, reason: str = "") -> None:
        """From now on, show the model a note in place of this entry. It stays in the log and the transcript."""
        async with self._edit() as writer:
            if not entry_id or not any(turn.id == entry_id for turn in writer.log.view):
                raise UsageError(f"entry {entry_id!r} is not in the model's view of session {self.session_id!r}")
            writer.add(Withheld(entry_id, reason))

    @verb
    async def delete(self) -> None:
        """Erase the session and its sub-agents' sessions."""
        await self._replica.delete()
        self._point_at(self.session_id, self._parent)

    def _point_at(self, session_id: str, parent: str | None) -> None:
        """Become a handle on this session, knowing nothing of it yet. A subclass drops what it knows here too."""
        if not isinstance(session_id, str) or not 0 < len(session_id.encode(errors="surrogatepass")) <= _MAX_ID_BYTES:
            raise UsageError(f"a session id is a string of 1 to {_MAX_ID_BYTES} bytes, not {session_id!r:.60}")
        self.session_id = session_id
        self._parent = parent
        self._replica = Replica(self.store, session_id, self.tuning.lease_seconds)

    def _hold(self, listener: Listener | None = None) -> AbstractAsyncContextManager[Writer]:
        return self._replica.hold(listener or Observers(self.session_id, self.middleware), self._parent)

    @asynccontextmanager
    async def _edit(self) -> AsyncIterator[Writer]:
        async with self._hold() as writer:
            yield writer
            if writer.has_staged:
                await writer.commit(release=True)

    def _child(self, session_id: str) -> "Handle":
        return Handle(session_id, self.store, self.tuning, self.middleware, parent=self.session_id)

    def _not_found(self) -> SessionNotFound:
        return SessionNotFound(f"there is no session {self.session_id!r}", remedy=Remedy.LIST_SESSIONS)
