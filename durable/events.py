"""What a run's readers are told: each entry once it is committed, and these provisional events."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from durable.entries import Entry


@dataclass(frozen=True, slots=True)
class TextDelta:
    """More of the reply that the model is writing."""

    text: str


@dataclass(frozen=True, slots=True)
class ReasoningDelta:
    """More of the model's visible reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Retrying:
    """The model call failed and starts over in `delay` seconds: drop the deltas since the last `Reply`."""

    reason: str
    delay: float = 0.0


@dataclass(frozen=True, slots=True)
class SubagentEvent:
    """An event of the sub-agent `agent`, which runs as `session_id` to answer the call `call_id`."""

    agent: str
    session_id: str
    call_id: str
    event: "Event"


Event: TypeAlias = Entry | TextDelta | ReasoningDelta | Retrying | SubagentEvent
Emit: TypeAlias = Callable[[Event], None]
