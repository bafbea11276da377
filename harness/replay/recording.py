"""A stored session as turns, steps and calls, with the sessions of its sub-agents. This only reads the store."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from durable import (
    CallStarted,
    Content,
    Custom,
    Entry,
    Forked,
    Handle,
    Log,
    Message,
    Reply,
    RunEnded,
    RunStarted,
    SessionInfo,
    SessionNotFound,
    Setup,
    Spent,
    Store,
    ToolCall,
    ToolResult,
    Withheld,
)
from harness.builtin.updating.middleware import OUT_OF_DATE

C = TypeVar("C", bound=Content)


@dataclass(eq=False)
class Exchange:
    """A call and what came of it. It has no `result` if the session stops while the call waits or runs.

    If it went on in the background, `result` only says so, and `late` is the real one.
    """

    call: ToolCall
    reply_id: int
    result: ToolResult | None = None
    late: ToolResult | None = None
    started_as: str = ""
    subagent: "Recording | None" = None

    @property
    def name(self) -> str:
        """That of the tool which the call reached, by whatever route."""
        return self.started_as or (self.result.name if self.result else self.call.name)


@dataclass(eq=False)
class Step:
    """A reply, its calls, and the `notes` that came before the next reply: steering, vetoes and the host's messages."""

    reply: Reply
    setup: Setup
    exchanges: list[Exchange]
    notes: list[Message] = field(default_factory=list)

    @property
    def is_answer(self) -> bool:
        return not self.reply.calls and self.reply.stop != "pause" and bool(self.reply.text.strip())


@dataclass(eq=False)
class Turn:
    """One run, which comes after the entry `after`. `input` includes the messages injected before it started."""

    after: int
    started: RunStarted
    setup: Setup
    input: list[Message]
    steps: list[Step] = field(default_factory=list)
    ended: RunEnded | None = None

    @property
    def answer(self) -> str:
        return self.steps[-1].reply.text if self.steps and self.steps[-1].is_answer else ""


class Recording:
    """The active branch of one session."""

    def __init__(self, store: Store, info: SessionInfo, log: Log) -> None:
        self.store = store
        self.info = info
        self.log = log
        self.path = list(log.backwards())[::-1]
        self.turns: list[Turn] = []
        self.withheld = {mark.entry_id: mark for mark in log.everywhere(Withheld) if mark.reason != OUT_OF_DATE}
        self._exchanges: dict[str, Exchange] = {}
        self._fold()

    @classmethod
    async def read(cls, store: Store, session_id: str) -> Self:
        """Raises `SessionNotFound`."""
        stored = await store.read(session_id)
        if stored is None:
            raise SessionNotFound.of(session_id)
        stored.check_whole(0)
        recording = cls(store, stored.info, Log(stored.rows))
        await recording._read_subagents()
        return recording

    @property
    def session_id(self) -> str:
        return self.info.id

    def steps(self) -> Iterator[Step]:
        return (step for turn in self.turns for step in turn.steps)

    def as_shown(self, entry: C) -> C:
        """The entry as a model may be sent it. What was withheld from one model is withheld from the next."""
        mark = self.withheld.get(entry.id)
        if mark is None:
            return entry
        if mark.files_only:
            note = f"[A file was withheld. {mark.reason}".strip() + "]"
            return replace(entry, content=tuple(part if isinstance(part, str) else note for part in entry.content))
        return replace(entry, content=(f"[This content was withheld. {mark.reason}".strip() + "]",))

    def _fold(self) -> None:
        setup = Setup("")
        after = 0
        messages: list[Message] = []  # Since `after`. They belong to the next run if one starts before a reply comes.
        for entry in self.path:
            match entry:
                case Setup():
                    setup = entry
                case Custom() | Withheld():
                    pass
                case Message() if entry.injection:
                    messages.append(entry)
                case RunStarted():
                    self.turns.append(Turn(after, entry, setup, messages))
                    after, messages = entry.id, []
                case _:
                    for earlier in (*messages, entry):
                        self._take(earlier, setup)
                    after, messages = entry.id, []
        for message in messages:
            self._take(message, setup)

    def _take(self, entry: Entry, setup: Setup) -> None:
        if not self.turns:  # An imported history belongs to no run.
            return
        turn = self.turns[-1]
        match entry:
            case Reply():
                exchanges = [Exchange(call, entry.id) for call in entry.calls]
                self._exchanges |= {item.call.call_id: item for item in exchanges}
                turn.steps.append(Step(entry, setup, exchanges))
            case Message():
                (turn.steps[-1].notes if turn.steps else turn.input).append(entry)
            case ToolResult() if entry.late:
                self._exchanges[entry.call_id].late = entry
                self._take(self._as_message(entry), setup)
            case ToolResult() if entry.call_id in self._exchanges:
                self._exchanges[entry.call_id].result = entry
            case CallStarted() if entry.call_id in self._exchanges:
                self._exchanges[entry.call_id].started_as = entry.name
            case RunEnded():
                turn.ended = entry

    def _as_message(self, late: ToolResult) -> Entry:
        """The model reads the result of a call in the background as a message."""
        alone = replace(self.as_shown(late), id=1, parent=0, preview=None, clip=None)
        return replace(Log([alone]).view[0], id=late.id)

    async def _read_subagents(self) -> None:
        """Only calls that may have one are looked up. A fork leaves them with the session that made the calls."""
        charged = {entry.source.rpartition(":")[0] for entry in self.path if isinstance(entry, Spent)}
        forks = list(self.log.everywhere(Forked))
        for step in self.steps():
            maker = next((fork.origin for fork in forks if fork.id > step.reply.id), self.session_id)
            for exchange in step.exchanges:
                if not exchange.started_as or (exchange.result and not charged):
                    continue
                child_id = Handle(maker, self.store).subagent(exchange.call.call_id).session_id
                if child_id in charged or exchange.result is None:
                    try:
                        exchange.subagent = await Recording.read(self.store, child_id)
                    except SessionNotFound:  # It had none, or the session that was forked has been deleted.
                        continue
