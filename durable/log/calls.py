"""How far each call has come that has no result yet."""

from dataclasses import replace
from typing import TypeAlias

from durable.entries import (
    CallPaused,
    CallStarted,
    Decision,
    Detached,
    Json,
    Pending,
    Reply,
    Signalled,
    Step,
    ToolCall,
)
from durable.log.tree import Tree

AboutACall: TypeAlias = CallStarted | CallPaused | Decision | Step | Signalled | Detached


class OpenCalls(Tree):
    """The part of a `Log` that follows calls from the reply that makes them to their results."""

    open_calls: dict[str, ToolCall]
    """The calls of the latest reply that have no result yet, by call id."""
    detached: dict[str, Detached]
    """The calls that go on in the background, by call id."""
    paused: dict[str, tuple[Pending, ...]]
    """What each paused call waits for, by call id."""

    @property
    def unanswered(self) -> dict[str, ToolCall]:
        """The detached calls and the open ones, by call id."""
        return {**{call_id: entry.call for call_id, entry in self.detached.items()}, **self.open_calls}

    @property
    def pending(self) -> tuple[Pending, ...]:
        """What still waits for a person, a signal or a time."""
        asked = (item for paused in self.paused.values() for item in paused)
        return tuple(item for item in asked if not self.decision(item) and not self._signal_for(item))

    @property
    def waits_for_person(self) -> bool:
        """Whether some call needs an approval or an answer that has not been given yet."""
        return any(item.needs_person for item in self.pending)

    def decisions(self, call_id: str) -> list[Decision]:
        """What people have decided about an unanswered call or one of the latest reply, or about its sub-agents'."""
        return self._decisions.get(call_id, [])

    def decision(self, pending: Pending) -> Decision | None:
        """The verdict on this very question, about this very call and arguments."""
        for decision in self.decisions(pending.call_id):
            if replace(decision.pending, session_id=pending.session_id) == pending:
                return decision
        return None

    def edits(self, call_id: str) -> dict[str, Json]:
        """The arguments of a call that people have changed in approving it."""
        return {name: value for decision in self.decisions(call_id) for name, value in decision.arguments.items()}

    def steps(self, call_id: str) -> list[Step]:
        """How each step, address and wait of an unanswered call stands, in the order in which they began."""
        return [step for step in self._steps.values() if step.call_id == call_id]

    def signal(self, call_id: str, name: str) -> Signalled | None:
        """The signal that came for a call. That for a sub-agent's call is in the log of the top-level session."""
        return self._signals.get((call_id, name))

    def is_running(self, call_id: str) -> bool:
        """Whether a call was recorded as started, and has not paused since."""
        return call_id in self._running

    def started_as(self, call_id: str) -> str | None:
        """The name of the tool that an unanswered call has entered, if it has."""
        return self._started_as.get(call_id)

    def deaths(self, call_id: str) -> int:
        """How often in a row the call has started without pausing or finishing a step: each time, its process died."""
        return self._starts.get(call_id, 0)

    def may_have_acted(self, call_id: str) -> bool:
        """Whether a call is running, was once cut off, or is paused for a sub-agent that has been at work."""
        if self.is_running(call_id) or call_id in self._cut_off:
            return True
        return any(item.call_id != call_id for item in self.paused.get(call_id, ()))

    def has_asked(self, call_id: str) -> bool:
        """Whether a call's tool had started, and then paused to ask a person."""
        return call_id in self._asked_from_inside

    def has_waited(self, call_id: str) -> bool:
        """Whether an unanswered call has ever paused for a signal or a time, or its sub-agent has."""
        return call_id in self._waited

    def _signal_for(self, pending: Pending) -> Signalled | None:
        return self.signal(pending.call_id, pending.reason) if pending.kind == "signal" else None

    def _forget_calls(self) -> None:
        self.open_calls = {}
        self.detached = {}
        self.paused = {}
        self._running: set[str] = set()
        self._cut_off: set[str] = set()
        self._asked_from_inside: set[str] = set()
        self._waited: set[str] = set()
        self._started_as: dict[str, str] = {}
        self._starts: dict[str, int] = {}
        self._decisions: dict[str, list[Decision]] = {}
        self._steps: dict[tuple[str, str, str], Step] = {}
        self._signals: dict[tuple[str, str], Signalled] = {}

    def _open_calls_of(self, reply: Reply) -> None:
        self.open_calls = {call.call_id: call for call in reply.calls}
        if self._decisions:
            lasting = self._ids_under_detached_calls()
            self._decisions = {call_id: items for call_id, items in self._decisions.items() if call_id in lasting}
        self._cut_off.intersection_update(self.detached)
        self._asked_from_inside.intersection_update(self.detached)

    def _ids_under_detached_calls(self) -> set[str]:
        """Their own, and those of the calls that their sub-agents have paused on."""
        below = (item.call_id for call_id in self.detached for item in self.paused.get(call_id, ()))
        return {*self.detached, *below}

    def _follow(self, entry: AboutACall) -> None:
        match entry:
            case CallStarted():
                self._running.add(entry.call_id)
                self._started_as[entry.call_id] = entry.name
                self._starts[entry.call_id] = self._starts.get(entry.call_id, 0) + 1
                self.paused.pop(entry.call_id, None)
            case CallPaused():
                self._pause(entry)
            case Decision():
                self._decisions[entry.call_id] = [*self.decisions(entry.call_id), entry]
            case Step():
                self._steps[entry.call_id, entry.kind, entry.name] = entry
                if entry.status != "started":
                    self._starts[entry.call_id] = 1
            case Signalled():
                self._signals[entry.to, entry.name] = entry
            case Detached():
                self.detached[entry.call_id] = entry

    def _pause(self, entry: CallPaused) -> None:
        call_id = entry.call_id
        if call_id in self._running and any(item.needs_person for item in entry.pending):
            self._asked_from_inside.add(call_id)
        if any(not item.needs_person for item in entry.pending):
            self._waited.add(call_id)
        self._running.discard(call_id)
        self._starts.pop(call_id, None)
        self.paused[call_id] = entry.pending

    def _close(self, call_id: str) -> None:
        self.detached.pop(call_id, None)
        self.paused.pop(call_id, None)
        self._running.discard(call_id)
        self._waited.discard(call_id)
        self._started_as.pop(call_id, None)
        self._starts.pop(call_id, None)
        if self._steps:
            self._steps = {key: step for key, step in self._steps.items() if step.call_id != call_id}
        if self._signals:
            self._signals = {key: signal for key, signal in self._signals.items() if signal.call_id != call_id}
