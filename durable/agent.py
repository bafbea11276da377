"""A durable agent: a model, its tools and middleware, bound to one session."""

import asyncio
import copy
import logging
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar, overload

from durable import codec, compaction, opening
from durable.calls import read_result
from durable.context import Halt, RunContext
from durable.entries import (
    Compacted,
    Decision,
    Entry,
    Json,
    Message,
    Part,
    Pending,
    Reply,
    RunResumed,
    RunStarted,
    Setup,
    ToolResult,
    Turn,
    Withheld,
    message,
)
from durable.errors import DecisionConflict, SessionBusy, SessionExists, SessionNotFound, UsageError
from durable.events import Event
from durable.log import Log
from durable.loop import Loop
from durable.middleware import Middleware, hooks
from durable.models import resolve
from durable.models.base import Model
from durable.op import verb
from durable.output import Output
from durable.result import Result, State
from durable.run import Run, live_runs
from durable.session import Session
from durable.steps import Steps
from durable.stores import Store, open_store
from durable.tools import AnyTool, as_tool
from durable.tuning import Tuning
from durable.writer import CANCEL, Writer

T = TypeVar("T")
Input: TypeAlias = Part | Message | Sequence[Part | Message]
logger = logging.getLogger(__name__)
_MAX_ID_BYTES = 800


class Agent:
    """Making one touches neither store nor network. Any number of them, anywhere, may name the same session."""

    def __init__(
        self,
        session_id: str,
        workdir: str | os.PathLike[str] | None = None,
        *,
        model: str | Model,
        store: str | Store | None = None,
        system: str = "",
        tools: Iterable[Callable[..., Any]] = (),
        middleware: Iterable[Middleware] = (),
        deps: Any = None,
        max_steps: int = 100,
        tuning: Tuning = Tuning(),
        caller: RunContext | None = None,
    ) -> None:
        self.workdir, self.workdir_named = Path(os.path.abspath(os.path.expanduser(workdir or "."))), bool(workdir)
        self.model, self.store, self.system = resolve(model), open_store(store), codec.clean(system)
        self.middleware = tuple(middleware)
        self.tools = toolbox(tools, self.middleware)
        self.deps, self.max_steps, self.tuning = deps, max_steps, tuning
        self._observers = hooks(self.middleware, "observe")
        self._bind(session_id, caller)

    def _bind(self, session_id: str, caller: RunContext | None = None) -> None:
        if not isinstance(session_id, str) or not 0 < len(session_id.encode(errors="surrogatepass")) <= _MAX_ID_BYTES:
            raise UsageError(f"a session id is a string of 1 to {_MAX_ID_BYTES} bytes, not {session_id!r:.60}")
        self.session_id = session_id
        self.caller = caller
        """The run that delegated to this agent, if it is a sub-agent."""
        self.cache: dict[object, Any] = {}
        self._session = Session(
            self.store, session_id, self.tuning.lease_seconds, caller.session_id if caller else None
        )

    # Running

    @overload
    def run(self, input: Input, *, key: str | None = None, settings: Mapping[str, Json] | None = None) -> Run[None]: ...
    @overload
    def run(
        self, input: Input, *, output: type[T], key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[T]: ...
    def run(
        self, input: Input, *, output: Any = None, key: str | None = None, settings: Mapping[str, Json] | None = None
    ) -> Run[Any]:
        """Send input and work until the model has answered. A `key` seen before carries that run on instead."""
        started = RunStarted(key, dict(settings or {}))
        return self._run(codec.read_back(started, codec.encode(started)), _messages(input), output, allow_changes=False)

    @overload
    def resume(self, *, allow_changes: bool = False) -> Run[None]: ...
    @overload
    def resume(self, *, output: type[T], allow_changes: bool = False) -> Run[T]: ...
    def resume(self, *, output: Any = None, allow_changes: bool = False) -> Run[Any]:
        """Carry the latest run on from where it stopped, or return its result if it is over."""
        return self._run(None, [], output, allow_changes)

    def _run(self, new: RunStarted | None, input: list[Message], output: Any, allow_changes: bool) -> Run[Any]:
        typed = Output(output) if output is not None else None
        middleware = (typed, *self.middleware) if typed else self.middleware

        async def work(halt: Halt, emit: Callable[[Event], None]) -> Result[Any]:
            async with self._hold(emit) as writer:
                writer.on_cancel, writer.on_lost = lambda: halt.request("cancelled"), lambda: halt.request("lost")
                log, setup = writer.log, self._setup(middleware)
                known = log.started if new is None else new.key is not None and opening.find_run(log, new.key)
                if known and (known is not log.started or not log.unfinished):
                    return opening.result_of(log, known)
                opening.check_workdir(self, writer.info.workdir)
                if known:
                    if not allow_changes:
                        opening.check_build(self.session_id, log.setup, setup)
                    if any(mail.body == CANCEL for mail in writer.mail):
                        halt.request("cancelled")
                    run = RunContext(self, writer, halt, emit, middleware, None, known.settings)
                elif new:
                    opening.abandon(writer, "new input arrived first")
                    writer.take_mail()
                    run = RunContext(self, writer, halt, emit, middleware, input, new.settings)
                else:
                    raise SessionNotFound(f"session {self.session_id!r} has no run to resume: start one with run()")
                if not log.setup or replace(log.setup, id=0, parent=0, at=0.0) != setup:
                    writer.add(setup)
                    writer.workdir = setup.workdir
                return await Loop(run, writer, RunResumed() if known or not new else new).finish()

        async def typed_work(halt: Halt, emit: Callable[[Event], None]) -> Result[Any]:
            result = await work(halt, emit)
            return typed.finish(result) if typed else result

        return Run(self, typed_work)

    def _setup(self, middleware: Sequence[Middleware]) -> Setup:
        return Setup(str(self.workdir), "", tuple(self.tools), tuple(item.name for item in middleware if item.name))

    @verb
    async def steer(self, input: Input) -> None:
        """Commit a message that reaches the model at its next step, in whichever process that is."""
        for item in _messages(input):
            if item.injection == "ephemeral":
                raise UsageError("steering is stored, so it cannot be ephemeral")
            await self.store.post(self.session_id, codec.without(codec.api_keys(), codec.encode(item)))

    @verb
    async def cancel(self) -> None:
        """End the session's unfinished run as "cancelled", wherever it is running or waiting."""
        for run in list(live_runs):
            if run.agent.store is self.store and run.agent.session_id == self.session_id:
                run.cancel()
        deadline = None
        while True:
            try:
                async with self._hold() as writer:
                    opening.abandon(writer, "the run was cancelled")
                    writer.take_mail()
                    return await writer.commit(check_mail=True)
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
        def undecided(log: Log) -> Pending | None:
            if pending := next((item for item in log.pending if item.call_id == call_id), None):
                return pending
            earlier = [decision for decision in log.everywhere(Decision) if decision.pending.call_id == call_id]
            if not earlier:
                raise DecisionConflict(f"call {call_id!r} is not waiting for a decision: see state().pending")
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
    async def compact(self) -> Compacted:
        """Summarise the older history now. Raises `CompactionFailed` if there is nothing to gain."""
        async with self._hold() as writer:
            settings = writer.log.started.settings if writer.log.started else {}
            run = RunContext(self, writer, Halt(), lambda _: None, self.middleware, None, settings)
            entry = await compaction.compact(run, Steps(run).call)
            await writer.commit(release=True)
            return entry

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
        async with self._hold() as writer:
            await self.store.delete(writer.lease)
            writer.committed, writer.released = 0, True
        self.cache.clear()

    def _hold(self, emit: Callable[[Event], None] = lambda _: None) -> AbstractAsyncContextManager[Writer]:
        def announce(entry: Entry) -> None:
            emit(entry)
            for observe in self._observers:
                try:
                    observe(self.session_id, entry)
                except Exception:
                    logger.exception("an observer of session %r failed", self.session_id)

        return self._session.hold(announce)


def toolbox(tools: Iterable[Callable[..., Any]], middleware: Sequence[Middleware] = ()) -> dict[str, AnyTool]:
    """Tools by name, with the middleware's own. A later one replaces an earlier."""
    if wrong := [item for item in middleware if not isinstance(item, Middleware)]:
        raise UsageError(f"middleware must be instances of a Middleware subclass, not {wrong[0]!r}")
    box = {item.name: item for item in (*map(as_tool, tools), *(tool for item in middleware for tool in item.tools))}
    return box | {read_result.name: read_result} if box else box


def _messages(input: Input) -> list[Message]:
    """Neighbouring text and files make one message."""
    messages: list[Message] = []
    parts: list[Any] = []
    for item in (*(input if isinstance(input, list | tuple) else [input]), None):
        if parts and (item is None or isinstance(item, Message)):
            messages.append(message(*parts))
            parts = []
        if isinstance(item, Message):
            messages.append(item)
        elif item is not None:
            parts.append(item)
    if not any(not isinstance(part, str) or part.strip() for item in messages for part in item.content):
        raise UsageError("the input is empty: say something, or call resume() to carry on without new input")
    return messages
