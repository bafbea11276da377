"""All that follows from a session's active path, folded from its entries one by one."""

import copy
from collections.abc import Iterable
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
    Detached,
    Entry,
    Json,
    LimitReached,
    Message,
    PrefixChanged,
    Reply,
    RunEnded,
    RunResumed,
    RunStarted,
    RunSuspended,
    Setup,
    Signalled,
    Step,
    ToolResult,
    Turn,
    Withheld,
)
from durable.log import view
from durable.log.calls import AboutACall, OpenCalls
from durable.log.past import Past
from durable.result import Result

T = TypeVar("T")


class Log(OpenCalls):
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
        return self.ended is None or self.is_paused or self.has_failed

    @property
    def is_paused(self) -> bool:
        """Whether the latest run stopped to wait for a person, a signal or a time."""
        return self.ended is not None and self.ended.status == "paused"

    @property
    def has_failed(self) -> bool:
        """Whether the latest run stopped with an error."""
        return self.ended is not None and self.ended.status == "failed"

    def result(self, started: RunStarted) -> Result[None]:
        """The result of a run that is over or paused."""
        is_latest = started == self.started
        ended = self.ended if is_latest and self.ended else self._first_ending(started)
        if ended is None or ended.status == "failed":
            return Result("cancelled")
        pending = self.pending if is_latest and ended.status == "paused" else ()
        return Result(
            ended.status,
            ended.text,
            ended.usage,
            pending,
            ended.reason,
            unchecked=ended.unchecked,
            cost=ended.cost,
            cache_misses=ended.cache_misses,
        )

    def record_of_detached(self) -> list[Entry]:
        """The entries from which the state of the calls in the background follows."""
        ids = self._ids_under_detached_calls()
        if not ids:
            return []
        about_calls = (entry for entry in self.trail if isinstance(entry, AboutACall))
        return [entry for entry in about_calls if entry.call_id in ids]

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
        self.replay_after = 0
        self.fingerprint = ""
        self._held_back: list[Message | ToolResult] = []
        self._forget_calls()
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
            case ToolResult():
                self._apply_result(entry)
            case CallStarted() | CallPaused() | Decision() | Step() | Signalled() | Detached():
                self._follow(entry)
            case Message():
                self._show_between_calls(entry)
            case Custom():
                self.states[entry.kind] = entry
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
                self._starts.clear()
            case RunSuspended():
                self._starts.clear()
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
        self._open_calls_of(reply)
        self.awaits_model = reply.stop == "pause"
        if reply.id > self.replay_after:  # An earlier reply answered a request that is no longer the prefix.
            self.fingerprint = reply.prefix or self.fingerprint
            if reply.usage.input_tokens:
                self.tokens = reply.context_tokens or reply.usage.total_tokens

    def _apply_result(self, result: ToolResult) -> None:
        if result.late:
            if detached := self.detached.get(result.call_id):
                self.pins.pop(detached.pin, None)
                self.set_aside.pop(detached.pin, None)
            self._close(result.call_id)
            self._show_between_calls(result)
        elif result.call_id in self.open_calls:
            del self.open_calls[result.call_id]
            if result.call_id not in self.detached:
                self._close(result.call_id)
            self._show(result)
        else:  # It is pinned, and compaction has kept it without its call.
            self._show(Message(result.content, "meta", id=result.id))

    def _show_between_calls(self, entry: Message | ToolResult) -> None:
        """Nothing may come between a call and its result."""
        if self.open_calls:
            self._held_back.append(entry)
        else:
            self._show(entry)

    def _show(self, turn: Turn) -> None:
        turn = view.shown(turn, self.withheld.get(turn.id))
        self.view.append(turn)
        self.tokens += tokens_as_sent(turn, self.replay_after)
        self.awaits_model = True


class GrowingLog(Log):
    """The log of whoever reads from the store or writes to it. Everyone else is given it as a plain `Log`."""

    def skip(self, past: Past) -> None:
        """Have an empty log start after these entries."""
        self._past = past
        self._skipped = past.size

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
            del self._rows[head - self._skipped :]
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
