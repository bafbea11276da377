"""A session, and the verbs that need no model."""

import asyncio
import copy
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Self

from durable.calling.op import verb
from durable.calling.run import live_runs
from durable.calling.threads import in_thread
from durable.content.foreign import as_turns
from durable.content.input import Input, as_messages, check_key
from durable.content.meta import as_meta, as_stored, check_owner
from durable.entries import Custom, Entry, Forked, Json, Setup, Turn, Withheld
from durable.errors import SessionBusy, SessionExists, SessionNotFound, UsageError
from durable.log.fold import Log
from durable.log.tree import Tree, parse
from durable.middleware.hooks import Middleware
from durable.result import State
from durable.session import endings
from durable.session.deciding import Answer
from durable.session.editor import Editor, check_entry
from durable.session.family import subagent_id
from durable.session.forgetting import announce_deleted
from durable.session.importing import add_history
from durable.session.mail import CANCEL, STEERED, steering_in, steering_keys, steering_to_post
from durable.session.observers import Observers
from durable.session.replica import Replica
from durable.session.writer import Listener, Writer
from durable.stores import Directory, SessionInfo, Store, Stored, directory_of
from durable.stores.facts import snapshots_in
from durable.tools.definition import AnyTool
from durable.tuning import Tuning

_MAX_ID_BYTES = 800
_MAX_TITLE = 1000
_MAX_NOTE = 100_000


class Handle:
    """A session, which need not exist yet. Its verbs read it, reshape it, or commit what a person decided.

    `middleware` observes what the verbs commit. If this object creates the session, it does so as a child of `parent`.
    An approval's changed arguments are checked at once if their tool is among `tools`.
    """

    def __init__(
        self,
        session_id: str,
        store: Store,
        tuning: Tuning = Tuning(),
        middleware: Sequence[Middleware] = (),
        parent: str | None = None,
        tools: Mapping[str, AnyTool] | None = None,
    ) -> None:
        self.tools = tools or {}
        self._claimed: Mapping[str, Json] = {}
        """The meta that this object was made for. Every verb refuses a session that has other meta."""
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
            raise SessionNotFound.of(self.session_id)
        check_owner(self.session_id, stored.info.meta, self._claimed)
        return stored.info

    @verb
    async def log(self, *, lazy: bool = False) -> Log:
        """The session as committed now: `.view` is what the model reads, `.state(kind)` a host's own data.

        A `lazy` log is read from the last compaction, and blocks to fetch any older entry that it is asked for.
        """
        found = await self._read(lazy=lazy)
        return found[1] if found else Log()

    @verb
    async def state(self) -> State:
        """Where the session stands. One that has never run is "idle"."""
        found = await self._read(lazy=True)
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
    async def transcript(self, *, before: int | None = None, limit: int | None = None) -> list[Turn]:
        """The active conversation as a person would read it, without injected messages.

        With `limit`, its last so many turns. For the page ahead of that, pass the id of its first turn as `before`.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise UsageError(f"limit is a whole number, not {limit!r}")
        log = await self.log(lazy=limit is not None)
        if before is None:
            return await in_thread(log.transcript, limit=limit)
        check_entry(self.session_id, before, log.head, lowest=1)
        return await in_thread(lambda: log.transcript(log[before].parent, limit))

    @verb
    async def entries(self, after: int = 0) -> list[Entry]:
        """Every stored entry with an id above `after`, on all branches, in commit order."""
        await self._check_claim()
        stored = await self.store.read(self.session_id, after)
        if stored is None:
            return []
        stored.check_whole(after)
        return [parse(row, entry_id) for entry_id, row in enumerate(stored.rows, max(after, 0) + 1)]

    def subagent(self, call_id: str) -> "Handle":
        """The session of the sub-agent that answers this call, if the call has started one."""
        return self._child(subagent_id(self.session_id, call_id))

    # Labelling

    @verb
    async def assign(self, meta: Mapping[str, Json]) -> None:
        """Say whose session this is, and create it if need be. Raises `WrongOwner` if it has other meta."""
        given = as_meta(meta)
        log = await self.log(lazy=True)
        if self._setup_with_owner(log, given) == log.setup:
            return
        async with self._edit() as writer:
            self._record_owner(writer, given)

    def _record_owner(self, writer: Writer, given: dict[str, Json]) -> None:
        recorded = writer.log.setup
        setup = self._setup_with_owner(writer.log, given)
        if recorded is None or not recorded.workdir:
            writer.add_setup(replace(setup, id=0, parent=0, at=0.0))
        elif setup != recorded:
            writer.add(setup)

    def _setup_with_owner(self, log: Log, given: dict[str, Json]) -> Setup:
        """The setup to record once the session has this meta. A session that has none yet takes this object's."""
        check_owner(self.session_id, log.meta, given)
        meta = log.meta or given
        ours = self._setup_before_any_run()
        if log.setup is None or (ours.workdir and not log.setup.workdir):
            return replace(ours, meta=meta)
        if meta == log.meta:
            return log.setup
        return replace(log.setup, meta=meta, build=self._build_after(log.setup))

    def _setup_before_any_run(self) -> Setup:
        return Setup(workdir="")

    def _build_after(self, recorded: Setup) -> dict[str, Json]:
        return recorded.build

    @verb
    async def rename(self, title: str) -> None:
        """Set the title under which the session is listed. This works while it runs."""
        if not isinstance(title, str) or len(title) > _MAX_TITLE:
            raise UsageError(f"a title is text of at most {_MAX_TITLE:,} characters, not {title!r:.60}")
        await self._check_claim()
        await directory_of(self.store).rename(self.session_id, as_stored(title, "the title"))

    @verb
    async def annotate(self, entry_id: int, note: Json) -> None:
        """Keep some JSON about an entry, such as a rating, or with None remove it. This works while it runs."""
        note = as_stored(note, "the note")
        if len(str(note)) > _MAX_NOTE:
            raise UsageError(f"a note takes at most {_MAX_NOTE:,} characters")
        check_entry(self.session_id, entry_id, (await self.info()).head, lowest=1)
        await directory_of(self.store).annotate(self.session_id, {entry_id: note})

    @verb
    async def notes(self) -> dict[int, Json]:
        """What `annotate` has kept, by the id of its entry."""
        await self._check_claim()
        return await directory_of(self.store).notes(self.session_id)

    # Interrupting

    @verb
    async def steer(self, input: Input, *, key: str | None = None) -> None:
        """Commit a message that reaches the model at its next step, in any process.

        A repeat with the same `key` does nothing. A known key with other input raises `KeyConflict`.
        """
        messages = as_messages(input)
        if any(message.injection == "ephemeral" for message in messages):
            raise UsageError("steering is stored, so it cannot be ephemeral")
        if key is not None:
            check_key(key)
        await self._check_claim()
        known_keys = set() if key is None else await self._steering_keys()
        for body in steering_to_post(messages, key, known_keys):
            await self.store.post(self.session_id, body)

    async def _steering_keys(self) -> set[str]:
        """The keys of all the session's steering, whether or not a run has read it."""
        found = await self._replica.read(lazy=True)
        if found is None:
            return set()
        stored, log = found
        await log.recall(Custom, STEERED)
        waiting = {message.key for message in steering_in(stored.mail, log) if message.key}
        return steering_keys(log) | waiting

    @verb
    async def cancel(self) -> None:
        """End the session's unfinished run as "cancelled", wherever it is running or waiting."""
        await self._check_claim()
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
    async def approve(
        self,
        call_id: str,
        answer: str = "",
        *,
        arguments: Mapping[str, Json] | None = None,
        by: str = "",
        asked: str | None = None,
    ) -> None:
        """Allow a pending call, or answer its question. `resume` acts on it.

        `arguments` replace those of the same names, and the rules then judge the call again. `by` is who decided.
        A call may ask again. Pass the `reason` that the person saw as `asked`, and a late repeat cannot answer that.
        """
        if not isinstance(arguments, Mapping | None):
            raise UsageError(f"arguments= takes a dict of those to change, not {arguments!r:.60}")
        await self._decide(Answer(call_id, True, answer, asked, by, as_stored(dict(arguments or {}), "arguments=")))

    @verb
    async def deny(self, call_id: str, reason: str = "", *, by: str = "", asked: str | None = None) -> None:
        """Refuse a pending call. The model is told the reason at `resume`. `by` and `asked` are as for `approve`."""
        await self._decide(Answer(call_id, False, reason, asked, by, arguments={}))

    async def _decide(self, answer: Answer) -> None:
        if not isinstance(answer.call_id, str):
            raise UsageError(f"a decision takes a pending call's call_id, not a {type(answer.call_id).__name__}")
        if not isinstance(answer.by, str):
            raise UsageError(f"by= takes text that says who decided, not {answer.by!r:.60}")
        if not isinstance(answer.text, str):
            raise UsageError(f"an answer or a reason is text, not {answer.text!r:.60}: edit a call with arguments=")
        try:
            async with self._edit() as writer:
                if decision := answer.decision(writer.log, self.tools):
                    writer.add(decision)
        except SessionBusy:
            # A repeat is a no-op even while the resumed run holds the session.
            if answer.decision(await self.log(lazy=True), self.tools):
                raise

    # Reshaping

    @asynccontextmanager
    async def edit(self) -> AsyncIterator[Editor]:
        """Hold the session, to add entries outside a run. They are committed together when the block ends."""
        async with self._edit() as writer:
            yield Editor(writer)

    @verb
    async def import_history(self, messages: Iterable[object]) -> list[str]:
        """Start a session that has had no run from OpenAI's or Anthropic's messages, as dicts or SDK objects.

        Returns a note on each thing that could not be kept as it was.
        """
        turns, notes = as_turns(messages)
        async with self._edit() as writer:
            self._record_owner(writer, self._setup_before_any_run().meta)
            add_history(writer, turns, notes)
        return notes

    @verb
    async def branch(self, entry_id: int) -> None:
        """Continue from this entry: `resume` retries what came after it, and `run` replaces that."""
        async with self.edit() as session:
            branch = await session.prepare_branch(entry_id)
            await branch()

    @verb
    async def fork(self, new_id: str) -> Self:
        """Copy the session as committed now. The copy runs none of the original's leftover calls."""
        await self._check_claim()
        original = await self.store.read(self.session_id)
        if original is None:
            raise SessionNotFound.of(self.session_id)
        original.check_whole(0)
        twin = copy.copy(self)
        twin._point_at(new_id, parent=None)
        async with twin._edit(snapshots_in(Tree(original.rows))) as writer:
            if writer.log.head:
                raise SessionExists(f"session {new_id!r} exists: choose another id, or delete it first")
            writer.adopt(original)
            list(writer.log)  # Parses every branch, so that no damage is copied in silence.
            writer.add(Forked(self.session_id))
            await endings.abandon(writer, "the session was forked", may_have_run=original.info.status == "running")
        if isinstance(self.store, Directory):
            await self._copy_title_and_notes(self.store, original.info, new_id)
        return twin

    async def _copy_title_and_notes(self, directory: Directory, original: SessionInfo, new_id: str) -> None:
        if original.title:
            await directory.rename(new_id, original.title)
        notes = await directory.notes(original.id)
        if copied := {entry_id: note for entry_id, note in notes.items() if entry_id <= original.head}:
            await directory.annotate(new_id, copied)

    @verb
    async def withhold(self, entry_id: int, reason: str = "") -> None:
        """From now on, show the model a note in place of this entry. It stays in the log and the transcript."""
        async with self._edit() as writer:
            if not entry_id or not any(turn.id == entry_id for turn in writer.log.view):
                raise UsageError(f"entry {entry_id!r} is not in the model's view of session {self.session_id!r}")
            writer.add(Withheld(entry_id, reason))

    @verb
    async def delete(self) -> None:
        """Erase the session, its sub-agents' sessions, and the snapshots that nothing else uses."""
        await self._check_claim()
        await self._replica.delete()
        announce_deleted(self.store, [self.session_id])
        self._point_at(self.session_id, self._parent)

    def _point_at(self, session_id: str, parent: str | None) -> None:
        """Become a handle on this session, knowing nothing of it yet. A subclass drops what it knows here too."""
        if not isinstance(session_id, str) or not 0 < len(session_id.encode(errors="surrogatepass")) <= _MAX_ID_BYTES:
            raise UsageError(f"a session id is a string of 1 to {_MAX_ID_BYTES} bytes, not {session_id!r:.60}")
        self.session_id = session_id
        self._parent = parent
        self._replica = Replica(self.store, session_id, self.tuning.lease_seconds)

    async def _read(self, *, lazy: bool) -> tuple[Stored, Log] | None:
        found = await self._replica.read(lazy=lazy)
        if found:
            check_owner(self.session_id, found[1].meta, self._claimed)
        return found

    async def _check_claim(self) -> None:
        """Check the owner, for a verb that does not read the log."""
        if self._claimed and (stored := await self.store.read(self.session_id, None)):
            check_owner(self.session_id, stored.info.meta, self._claimed)

    @asynccontextmanager
    async def _hold(self, listener: Listener | None = None, snapshots: tuple[str, ...] = ()) -> AsyncIterator[Writer]:
        """Every verb that writes to the log comes through here, so here its owner is checked."""
        listener = listener or Observers(self.session_id, self.middleware)
        async with self._replica.hold(listener, self._parent, snapshots) as writer:
            check_owner(self.session_id, writer.log.meta, self._claimed)
            yield writer

    @asynccontextmanager
    async def _edit(self, snapshots: tuple[str, ...] = ()) -> AsyncIterator[Writer]:
        async with self._hold(snapshots=snapshots) as writer:
            yield writer
            if writer.has_staged:
                await writer.commit(release=True)

    def _child(self, session_id: str) -> "Handle":
        child = Handle(session_id, self.store, self.tuning, self.middleware, parent=self.session_id)
        child._claimed = self._claimed
        return child
