"""All that follows from a session's active path, folded from its entries one by one."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Self, TypeVar

from durable.content.size import tokens_as_sent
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
from durable.log import view
from durable.log.tree import Tree
from durable.result import Result

T = TypeVar("T")


class Log(Tree):
    """A session's entries, and what they say: the model's view, the latest run, its open calls and a host's state."""

    view: list[Turn]
    """What the model reads."""
    trail: list[Entry]
    """The active path, oldest first, without what compaction has folded away."""
    tokens: int
    """The size of the next request: as the provider last reported it, plus an estimate for what came since."""
    awaits_model: bool
    """Whether the view ends with something that the model has not answered."""
    pins: dict[str, Content]
    """The latest message or result with each pin."""
    set_aside: dict[str, int]
    """The pins that compaction has taken out of the view to make room, with the ids of their entries."""
    states: dict[str, Custom]
    """The latest `Custom` entry of each kind."""
    withheld: dict[int, Withheld]
    """By the id of the entry that the model is not shown."""
    setup: Setup | None
    """The build that last ran the session."""
    started: RunStarted | None
    """The start of the latest run."""
    limit: LimitReached | None
    """The limit that the latest run has met."""
    ended: RunEnded | None
    """How the latest run stopped, unless it has been resumed since."""
    open_calls: dict[str, ToolCall]
    """The calls of the latest reply that have no result yet, by call id."""
    paused: dict[str, tuple[Pending, ...]]
    """What each paused call has asked, by call id."""
    replay_after: int
    """The id of the entry that last changed the prefix. Reasoning from before it is not replayed."""
    fingerprint: str
    """That of the last request since the prefix changed."""

    def __init__(self, rows: Iterable[bytes | Entry] = ()) -> None:
        super().__init__(rows)
        self._ephemeral: list[Message] = []
        self._replay()

    def state(self, kind: str) -> Json:
        """The data of the latest `Custom` entry of a kind, or None. Do not change it in place."""
        entry = self.states.get(kind)
        return entry.data if entry else None

    @property
    def meta(self) -> dict[str, Json]:
        """Whose session this is."""
        return dict(self.setup.meta) if self.setup else {}

    @property
    def unfinished(self) -> bool:
        """Whether the latest run can be carried on."""
        if self.started is None:
            return False
        return self.ended is None or self.ended.status in ("paused", "failed")

    def result(self, started: RunStarted) -> Result[None]:
        """The result of a run that is over or paused."""
        is_latest = started == self.started
        ended = self.ended if is_latest and self.ended else self._first_ending(started)
        if ended is None or ended.status == "failed":
            return Result("cancelled")
        pending = self.pending if is_latest else ()
        return Result(
            ended.status, ended.text, ended.usage, pending, ended.reason, unchecked=ended.unchecked, cost=ended.cost
        )

    @property
    def pending(self) -> tuple[Pending, ...]:
        """What still waits for a person."""
        return tuple(item for paused in self.paused.values() for item in paused if not self.decision(item))

    def decisions(self, call_id: str) -> list[Decision]:
        """What people have decided about a call of the latest reply, or about a call of its sub-agents."""
        return self._decisions.get(call_id, [])

    def decision(self, pending: Pending) -> Decision | None:
        """The verdict on this very question, about this very call and arguments."""
        for decision in self.decisions(pending.call_id):
            if replace(decision.pending, session_id=pending.session_id) == pending:
                return decision
        return None

    def edits(self, call_id: str) -> dict[str, Json]:
        """The arguments of an open call that people have changed in approving it."""
        return {name: value for decision in self.decisions(call_id) for name, value in decision.arguments.items()}

    def is_running(self, call_id: str) -> bool:
        """Whether an open call was recorded as started, and has not paused since."""
        return call_id in self._running

    def may_have_acted(self, call_id: str) -> bool:
        """Whether an open call is running, was once cut off, or is paused for a sub-agent that has been at work."""
        if self.is_running(call_id) or call_id in self._cut_off:
            return True
        return any(item.call_id != call_id for item in self.paused.get(call_id, ()))

    def has_asked(self, call_id: str) -> bool:
        """Whether an open call's tool had started, and then paused to ask a person."""
        return call_id in self._asked_from_inside

    def _replay(self) -> None:
        trail = self._find_trail()
        self.view = []
        self.trail = []
        self.tokens = 0
        self.awaits_model = False
        self.pins = {}
        self.set_aside = {}
        self.states = {}
        self.withheld = {entry.entry_id: entry for entry in trail if isinstance(entry, Withheld)}
        self.setup = self.started = self.limit = self.ended = None
        self.open_calls = {}
        self.paused = {}
        self.replay_after = 0
        self.fingerprint = ""
        self._running: set[str] = set()
        self._cut_off: set[str] = set()
        self._asked_from_inside: set[str] = set()
        self._decisions: dict[str, list[Decision]] = {}
        self._held_back: list[Message] = []
        for entry in trail:
            self._apply(entry)

    def _find_trail(self) -> list[Entry]:
        trail: list[Entry] = []
        for entry in self.backwards():
            if isinstance(entry, Compacted):
                kept = [self[entry_id] for entry_id in entry.keep]
                tail = [self[entry_id] for entry_id in entry.tail]
                trail += reversed([*kept, entry, *tail])
                break
            trail.append(entry)
        trail.reverse()
        for message in self._ephemeral:
            trail.insert(_place_after(message.parent, trail), message)
        return trail

    def _apply(self, entry: Entry) -> None:
        self.trail.append(entry)
        match entry:
            case Reply():
                self._apply_reply(entry)
            case CallStarted():
                self._running.add(entry.call_id)
                self.paused.pop(entry.call_id, None)
            case ToolResult() if entry.call_id in self.open_calls:
                del self.open_calls[entry.call_id]
                self._running.discard(entry.call_id)
                self.paused.pop(entry.call_id, None)
                self._show(entry)
            case ToolResult():  # It is pinned, and compaction has kept it without its call.
                self._show(Message(entry.content, "meta", id=entry.id))
            case Message() if self.open_calls:  # Nothing may come between a call and its result.
                self._held_back.append(entry)
            case Message():
                self._show(entry)
            case Custom():
                self.states[entry.kind] = entry
            case CallPaused():
                if entry.pending and entry.call_id in self._running:
                    self._asked_from_inside.add(entry.call_id)
                self._running.discard(entry.call_id)
                self.paused[entry.call_id] = entry.pending
            case Decision():
                call_id = entry.pending.call_id
                self._decisions[call_id] = [*self.decisions(call_id), entry]
            case Setup():
                self.tokens += entry.tokens - (self.setup.tokens if self.setup else 0)
                self.setup = entry
            case RunStarted():
                self.started = entry
                self.limit = self.ended = None
                self.pins = _outlasting_a_run(self.pins)
                self.set_aside = _outlasting_a_run(self.set_aside)
            case RunResumed():
                self._cut_off |= self._running
                self.ended = None
            case LimitReached():
                self.limit = entry
            case RunEnded():
                self.ended = entry
            case PrefixChanged() | Withheld() | Compacted():
                self.replay_after = max(self.replay_after, entry.id)
                self.fingerprint = ""
                if isinstance(entry, Compacted):
                    self.set_aside = dict(entry.set_aside)
                    self._show(view.summary(entry))
        if isinstance(entry, Content) and entry.pin:
            self.pins[entry.pin] = entry
            self.set_aside.pop(entry.pin, None)
        while self._held_back and not self.open_calls:
            self._show(self._held_back.pop(0))

    def _apply_reply(self, reply: Reply) -> None:
        self._show(reply)
        self.open_calls = {call.call_id: call for call in reply.calls}
        self._decisions = {}
        self._cut_off = set()
        self._asked_from_inside = set()
        self.awaits_model = reply.stop == "pause"
        if reply.id > self.replay_after:  # An earlier reply answered a request that is no longer the prefix.
            self.fingerprint = reply.prefix or self.fingerprint
            if reply.usage.input_tokens:
                self.tokens = reply.context_tokens or reply.usage.total_tokens

    def _show(self, turn: Turn) -> None:
        turn = view.shown(turn, self.withheld.get(turn.id))
        self.view.append(turn)
        self.tokens += tokens_as_sent(turn, self.replay_after)
        self.awaits_model = True


class GrowingLog(Log):
    """The log of whoever reads from the store or writes to it. Everyone else is given it as a plain `Log`."""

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

    def copy(self) -> Self:
        """A log that stays as it is when this one grows. The two share their entries, which are frozen."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, list | dict | set):
                setattr(twin, name, value.copy())
        return twin


def _outlasting_a_run(by_pin: dict[str, T]) -> dict[str, T]:
    return {pin: value for pin, value in by_pin.items() if not pin.startswith("run:")}


def _place_after(entry_id: int, trail: list[Entry]) -> int:
    """Where in the trail something belongs that was added straight after this entry."""
    for position, entry in enumerate(trail):
        if entry.id > entry_id and not isinstance(entry, Compacted):
            return position
    return len(trail)
