"""A session's tree of entries, and all that follows from its active path."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

from durable import codec, view
from durable.entries import (
    Branched,
    CallPaused,
    CallStarted,
    Compacted,
    Content,
    Custom,
    Decision,
    Entry,
    Json,
    LimitReached,
    Message,
    Pending,
    PrefixChanged,
    Reply,
    RunEnded,
    RunResumed,
    RunStarted,
    Setup,
    ToolCall,
    ToolResult,
    Turn,
    Withheld,
)

E = TypeVar("E", bound=Entry)


class Log:
    """Rows are parsed when first needed. The active path leads from the newest entry back to the root."""

    def __init__(self, rows: Iterable[bytes] = ()) -> None:
        self._rows: list[bytes | Entry] = list(rows)
        self._ephemeral: list[Message] = []
        self._replay()

    # The tree

    @property
    def head(self) -> int:
        """The id of the newest entry."""
        return len(self._rows)

    def __getitem__(self, entry_id: int) -> Entry:
        row = self._rows[entry_id - 1]
        if isinstance(row, bytes):
            row = self._rows[entry_id - 1] = codec.decode(row)
        return row

    def backwards(self, leaf: int | None = None) -> Iterator[Entry]:
        """The active path, or the path to `leaf`, newest first."""
        at = self.head if leaf is None else leaf
        while at:
            entry = self[at]
            yield entry
            at = entry.parent

    def everywhere(self, kind: type[E]) -> Iterator[E]:
        """Every entry of a type, on any branch, oldest first."""
        opening = codec.opening(kind)
        for at, row in enumerate(self._rows, 1):
            if isinstance(entry := self[at] if isinstance(row, bytes) and row.startswith(opening) else row, kind):
                yield entry

    def current_run(self) -> list[Entry]:
        """The active path from the start of the latest run."""
        entries = []
        for entry in self.backwards():
            entries.append(entry)
            if isinstance(entry, RunStarted):
                return entries[::-1]
        return []

    # What the active path says

    def state(self, kind: str) -> Json:
        """The data of the latest `Custom` entry of a kind, or None. Do not change it in place."""
        return entry.data if (entry := self.states.get(kind)) else None

    @property
    def unfinished(self) -> bool:
        """Whether the latest run can be carried on."""
        return self.started is not None and (self.ended is None or self.ended.status in ("paused", "failed"))

    @property
    def pending(self) -> tuple[Pending, ...]:
        """What still waits for a person."""
        return tuple(item for paused in self.paused.values() for item in paused if not self.decision(item))

    def decision(self, pending: Pending) -> Decision | None:
        """The verdict on this very call and arguments; for a question, on this very question."""
        for decision in self.decisions:
            reason = pending.reason if pending.kind == "approval" else decision.pending.reason
            if replace(decision.pending, reason=reason, session_id=pending.session_id) == pending:
                return decision
        return None

    # Growing and shrinking

    def load(self, rows: Iterable[bytes]) -> None:
        """Catch up with entries that another writer committed."""
        before = self.head
        self._rows += rows
        if self.head > before:
            self._replay()

    def add(self, entry: Entry) -> None:
        """Take in an entry that already has its id and parent; an ephemeral one has no id."""
        if isinstance(entry, Message) and not entry.id:
            self._ephemeral.append(entry)
        else:
            self._rows.append(entry)
        if isinstance(entry, Branched | Compacted | Withheld):
            self._replay()
        else:
            self._apply(entry)

    def settle(self, head: int) -> None:
        """Forget what was never stored: entries past `head`, and ephemeral ones."""
        if self._ephemeral or self.head > head:
            del self._rows[head:]
            self._ephemeral.clear()
            self._replay()

    def _replay(self) -> None:
        trail = self._trail()
        self.trail: list[Entry] = []  # The active path, less what compaction folded away.
        self.view: list[Turn] = []  # What the model reads.
        self.tokens = 0  # The view's size: as last reported, plus an estimate for what came since.
        self.awaits_model = False
        self.pins: dict[str, Content] = {}
        self.states: dict[str, Custom] = {}
        self.withheld = {entry.entry_id: entry for entry in trail if isinstance(entry, Withheld)}
        self.setup: Setup | None = None
        self.started: RunStarted | None = None
        self.limit: LimitReached | None = None
        self.ended: RunEnded | None = None
        self.mark = 0  # Reasoning from before this entry is not replayed.
        self.prefix = ""  # The fingerprint of the last request since the mark.
        self.open_calls: dict[str, ToolCall] = {}
        self.running: set[str] = set()
        self.paused: dict[str, tuple[Pending, ...]] = {}
        self.decisions: list[Decision] = []
        self._held: list[Message] = []
        for entry in trail:
            self._apply(entry)

    def _trail(self) -> list[Entry]:
        trail: list[Entry] = []
        for entry in self.backwards():
            if isinstance(entry, Compacted):
                trail += reversed([*map(self.__getitem__, entry.keep), entry, *map(self.__getitem__, entry.tail)])
                break
            trail.append(entry)
        trail.reverse()
        for message in self._ephemeral:
            later = (at for at, e in enumerate(trail) if e.id > message.parent and not isinstance(e, Compacted))
            trail.insert(next(later, len(trail)), message)
        return trail

    def _apply(self, entry: Entry) -> None:
        self.trail.append(entry)
        match entry:
            case Reply():
                self._show(entry)
                self.open_calls = {call.call_id: call for call in entry.calls}
                self.decisions = []
                self.awaits_model = entry.stop == "pause"
                if entry.id > self.mark:
                    self.prefix = entry.prefix or self.prefix
                    self.tokens = entry.usage.total_tokens if entry.usage.input_tokens else self.tokens
            case CallStarted():
                self.running.add(entry.call_id)
                self.paused.pop(entry.call_id, None)
            case ToolResult() if self.open_calls.pop(entry.call_id, None):
                self.running.discard(entry.call_id)
                self.paused.pop(entry.call_id, None)
                self._show(entry)
            case Message() if self.open_calls:  # Nothing may come between a call and its result.
                self._held.append(entry)
            case Message():
                self._show(entry)
            case ToolResult():  # Pinned, and kept without its call.
                self._show(Message(entry.content, "meta", id=entry.id))
            case Custom():
                self.states[entry.kind] = entry
            case CallPaused():
                self.running.discard(entry.call_id)
                self.paused[entry.call_id] = entry.pending
            case Decision():
                self.decisions.append(entry)
            case Setup():
                self.setup = entry
            case RunStarted():
                self.started, self.limit, self.ended = entry, None, None
                self.pins = {pin: pinned for pin, pinned in self.pins.items() if not pin.startswith("run:")}
            case RunResumed():
                self.ended = None
            case LimitReached():
                self.limit = entry
            case RunEnded():
                self.ended = entry
            case PrefixChanged() | Withheld() | Compacted():
                self.mark, self.prefix = max(self.mark, entry.id), ""
                if isinstance(entry, Compacted):
                    self._show(view.summary(entry))
        if isinstance(entry, Content) and entry.pin:
            self.pins[entry.pin] = entry
        while self._held and not self.open_calls:
            self._show(self._held.pop(0))

    def _show(self, turn: Turn) -> None:
        turn = view.shown(turn, self.withheld.get(turn.id))
        self.view.append(turn)
        self.tokens += view.tokens(turn)
        self.awaits_model = True
