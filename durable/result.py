"""What a run gives back, and what a session says of itself."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from durable.entries import CacheMiss, Message, Pending, SessionStatus, Status, Usage

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Result(Generic[T_co]):
    """How a run ended. `usage` covers the whole run, across resumes; `reason` names the limit that it met."""

    status: Status
    text: str = ""
    usage: Usage = Usage()
    pending: tuple[Pending, ...] = ()
    reason: str = ""
    output: T_co | None = None
    unchecked: bool = field(default=False, kw_only=True, compare=False)
    """Whether a limit ended the run before its gates, or another veto, had accepted `text`."""
    cost: float | None = field(default=None, kw_only=True, compare=False)
    """The list price of `usage` in US dollars, or None if that of some model is unknown."""
    cache_misses: tuple[CacheMiss, ...] = field(default=(), kw_only=True, compare=False)
    """This agent's requests that did not find the earlier conversation in the provider's cache, and why."""


@dataclass(frozen=True, slots=True)
class State:
    """A session now. `leaf` ends the active path; `queued` is steering that no run has picked up yet."""

    status: SessionStatus
    leaf: int = 0
    workdir: str = ""
    snapshot: str = ""
    pending: tuple[Pending, ...] = ()
    queued: tuple[Message, ...] = ()
    reason: str = ""
