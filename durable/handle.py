"""The part of an agent that reads, decides on and reshapes its session."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Self

from durable import codec, opening
from durable.context import RunContext
from durable.entries import (
    Decision,
    Entry,
    Message,
    Pending,
    Reply,
    ToolResult,
    Turn,
    Withheld,
)
from durable.errors import DecisionConflict, SessionBusy, SessionExists, SessionNotFound, UsageError
from durable.events import Event
from durable.input import Input, as_messages
from durable.log import Log
from durable.middleware import Middleware, hooks
from durable.op import verb
from durable.result import State
from durable.run import live_runs
from durable.session import Session
from durable.stores import Store, Stored
from durable.tuning import Tuning
from durable.writer import CANCEL, Writer

logger = logging.getLogger(__name__)
_MAX_ID_BYTES = 800


class Handle:
    """The verbs that need no model: they read a session, or commit what a person decided."""

    def __init__(
        self,
        session_id: str,
        store: Store,
        tuning: Tuning = Tuning(),
        middleware: Sequence[Middleware] = (),
        caller: RunContext | None = None,
    ) -> None:
        self.store, self.tuning, self._observers = store, tuning, hooks(middleware, "observe")
        self._bind(session_id, caller)

    def _bind(self, session_id: str, caller: RunContext | None = None) -> None:
        self.session_id = check_id(session_id)
        self.caller = caller
        """The run that delegated to this agent, if it is a sub-agent."""
        self.cache: dict[object, Any] = {}
        self._session = Session(
            self.store, session_id, self.tuning.lease_seconds, caller.session_id if caller else None
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.session_id!r}>"

    # Interrupting

    @verb
    async def steer(self, input: Input) -> None:
        """Commit a message that reaches the model at its next step, in whichever process that is."""
        for item in as_messages(input):
            if item.injection == "ephemeral":
                raise UsageError("steering is stored, so it cannot be ephemeral")
            await self.store.post(self.session_id, codec.without(codec.api_keys(), codec.encode(item)))

    @verb
    async def cancel(self) -> None:
        """End the session's unfinished run as "cancelled", wherever it is running or waiting."""
        for run in list(live_runs):
            if run.agent.store is self.store and run.agent.session_id == self.session_id:
                run.check_unblocked()
                run.cancel()
        deadline = None
        while True:
            try:
                async with self._hold() as writer:
                    opening.abandon(writer, "the run was cancelled")
                    writer.take_mail()
                    await writer.commit(check_mail=True)
                    for child in await self.store.sessions(parent=self.session_id):
                        if child.status in ("paused", "interrupted"):
                            await Handle(child.id, self.store, self.tuning).cancel()
                    return
            except SessionBusy as busy:
                if deadline is None:
                    deadline = time.monotonic() + busy.retry_after + self.tuning.grace_seconds + 2
                    with suppress(SessionNotFound):  # Its holder has just left without writing anything.
                        await self.store.post(self.session_id, CANCEL)
                elif time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.05)

    # Deciding

    @verb
    async def approve(self, call_id: str, answer: str = "") -> None:
        """Allow a pending call, or answer its question. `resume` acts on it."""
        await self._decide(call_id, True, answer)

    @verb
    async def deny(self, call_id: str, reason: str = "") -> None:
        """Refuse a pending call. The model is told the reason at `resume`."""
        await self._decide(call_id, False, reason)

    async def _decide(self, call_id: str, approved: bool, text: str) -> None:
        if not isinstance(call_id, str):
            raise UsageError(f"a decision takes a pending call's call_id, not a {type(call_id).__name__}")

        def undecided(log: Log) -> Pending | None:
            if pending := next((item for item in log.pending if item.call_id == call_id), None):
                return pending
            earlier = [decision for decision in log.everywhere(Decision) if decision.pending.call_id == call_id]
            if not earlier:
                raise DecisionConflict(f"call {call_id!r} is not one of those that wait for a decision")
            last = earlier[-1]
            if last.approved != approved or (approved and last.pending.kind == "question" and last.text != text):
                raise DecisionConflict(f"call {call_id!r} was already {'approved' if last.approved else 'denied'}")
            return None

        try:
            async with self._hold() as writer:
                if pending := undecided(writer.log):
                    writer.add(Decision(pending, approved, text))
                    await writer.commit(release=True)
        except SessionBusy:
            if undecided(await self.log()):  # A repeat is a no-op even while the resumed run holds the session.
                raise

    # Reading

    @verb
    async def log(self) -> Log:
        """The session as committed now: `.view` is what the model reads, `.state(kind)` a host's own data."""
        stored = await self.store.read(self.session_id)
        return Log(stored.rows if stored else ())

    @verb
    async def state(self) -> State:
        """Where the session stands. One that has never run is "idle"."""
        if not (stored := await self.store.read(self.session_id)):
            return State("idle")
        log, info = Log(stored.rows), stored.info
        mail = (codec.decode(item.body) for item in stored.mail if item.body != CANCEL)
        queued = tuple(item for item in mail if isinstance(item, Message))
        snapshot, reason = log.setup.snapshot if log.setup else "", log.ended.reason if log.ended else ""
        return State(info.status, info.head, info.workdir, snapshot, log.pending, queued, reason)

    @verb
    async def transcript(self) -> list[Turn]:
        """The active conversation as a person would read it: whole, and without injected messages."""
        path = reversed(list((await self.log()).backwards()))
        return [e for e in path if isinstance(e, Reply | ToolResult) or (isinstance(e, Message) and not e.injection)]

    @verb
    async def entries(self, after: int = 0) -> list[Entry]:
        """Every stored entry with an id above `after`, on all branches, in commit order."""
        stored = await self.store.read(self.session_id, after)
        return [codec.decode(row) for row in stored.rows] if stored else []

    # Reshaping

    @verb
    async def branch(self, entry_id: int) -> None:
        """Continue from this entry: `resume` retries what came after it, and `run` replaces that."""
        async with self._hold() as writer:
            log = writer.log
            if not isinstance(entry_id, int) or not 0 <= entry_id <= log.head or not log.head:
                raise UsageError(f"session {self.session_id!r} has no entry {entry_id!r}: take an id from transcript()")
            opening.rewind(writer, entry_id)
            await writer.commit(release=True)

    @verb
    async def fork(self, new_id: str) -> Self:
        """Copy the session as committed now. The copy runs none of the original's leftover calls."""
        if not (stored := await self.store.read(self.session_id)):
            raise SessionNotFound(f"there is no session {self.session_id!r} to fork")
        twin = copy.copy(self)
        twin._bind(new_id)
        async with twin._hold() as writer:
            if writer.log.head:
                raise SessionExists(f"session {new_id!r} exists: choose another id, or delete it first")
            writer.adopt(stored.rows, stored.info.status)
            writer.workdir = stored.info.workdir
            opening.abandon(writer, "the session was forked", may_have_run=stored.info.status == "running")
            await writer.commit(release=True)
        return twin

    @verb
    async def withhold(self, entry_id: int, reason: str = "") -> None:
        """From now on, show the model a note in place of this entry. It stays in the log and the transcript."""
        async with self._hold() as writer:
            if not entry_id or not any(turn.id == entry_id for turn in writer.log.view):
                raise UsageError(f"entry {entry_id!r} is not in the model's view of session {self.session_id!r}")
            writer.add(Withheld(entry_id, reason))
            await writer.commit(release=True)

    @verb
    async def delete(self) -> None:
        """Erase the session and its sub-agents' sessions."""
        await self._session.delete()
        self.cache.clear()

    def remember(self, stored: Stored, log: Log) -> None:
        """Keep a log that was just read from the store, so that the next verb reads only what is new."""
        self._session.remember(stored, log)

    def _hold(self, emit: Callable[[Event], None] = lambda _: None) -> AbstractAsyncContextManager[Writer]:
        def announce(entry: Entry) -> None:
            emit(entry)
            for observe in self._observers:
                try:
                    observe(self.session_id, entry)
                except Exception:
                    logger.exception("an observer of session %r failed", self.session_id)

        return self._session.hold(announce)


def check_id(session_id: str) -> str:
    """The id, if it is one: any text will do, up to a length."""
    if not isinstance(session_id, str) or not 0 < len(session_id.encode(errors="surrogatepass")) <= _MAX_ID_BYTES:
        raise UsageError(f"a session id is a string of 1 to {_MAX_ID_BYTES} bytes, not {session_id!r:.60}")
    return session_id
