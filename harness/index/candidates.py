"""What a search knows of a skill, an agent or a tool."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Candidate:
    """One thing that a search may find. `body` is a skill's text, an agent's prompt or a tool's parameters."""

    kind: Literal["skill", "agent", "tool"]
    key: str
    description: str
    examples: tuple[str, ...] = ()
    body: str = ""


Ranker: TypeAlias = Callable[[str, Sequence[Candidate]], Iterable[Candidate] | Awaitable[Iterable[Candidate]]]
