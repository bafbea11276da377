"""A command for a workspace, and how it ended."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

OnOutput: TypeAlias = Callable[[bytes], None]
ShouldStop: TypeAlias = Callable[[], bool]

POLL_SECONDS = 0.02
UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Command:
    """A program and its arguments, which no shell interprets. It inherits no secrets."""

    argv: Sequence[str]
    seconds: float = math.inf
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to set."""
    inherit: Sequence[str] = ()
    """More variables to keep, of those that are set where it runs."""
    stdin: bytes = b""
    exact: bool = False
    """Whether its output is data. It then comes byte for byte, if perhaps late, with standard error kept apart."""
    grace: float = 2
    """The seconds between TERM and KILL, when it is stopped or runs out of time."""

    @property
    def inherited(self) -> tuple[str, ...]:
        return (*_INHERITED, *self.inherit)


@dataclass(frozen=True)
class Exit:
    """`code` is None if the command was stopped or ran out of time, and below 0 for a signal, where that is known."""

    code: int | None
    errors: bytes = b""
    """The standard error of an `exact` command."""
    note: str = ""
    """What the workspace has to tell the model of this command."""
