"""What goes wrong: a bad file is a diagnostic, an unreachable source is an error."""

from dataclasses import dataclass, replace
from typing import Literal

_BROKEN_GUARD = "broken-guard"


@dataclass(frozen=True)
class Diagnostic:
    """A fault in one file. After an error the file is left out. `spec` marks an Agent Skills rule."""

    code: str
    source: str
    line: int
    fix: str
    severity: Literal["error", "warning"] = "error"
    spec: bool = False

    def __post_init__(self) -> None:
        # A stranger's file name may hold terminal escapes, or bytes that no JSON encoder takes.
        object.__setattr__(self, "source", _printable(self.source))
        object.__setattr__(self, "fix", _printable(self.fix))

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.code}: {self.fix}"

    @property
    def stops_runs(self) -> bool:
        """Whether a deny rule, an ask rule or a blocking hook may be lost, so that no agent runs until it is mended."""
        return self.code == _BROKEN_GUARD

    def of_a_guard(self) -> "Diagnostic":
        """The same fault, where it may have cost a deny rule, an ask rule or a hook that can block."""
        return replace(self, code=_BROKEN_GUARD, severity="error")


class SourceError(OSError):
    """A source cannot be reached or listed."""


class UnknownName(LookupError):
    """No artifact, or more than one, has this name. The message lists the candidates."""


class BadFile(ValueError):
    """One file cannot be used. Resolvers turn this into a diagnostic."""

    def __init__(self, code: str, fix: str, line: int = 1) -> None:
        super().__init__(code, fix, line)
        self.code = code
        self.fix = fix
        self.line = line

    def __str__(self) -> str:
        return f"{self.code}: {self.fix}"

    def at(self, source: str) -> Diagnostic:
        return Diagnostic(self.code, source, self.line, self.fix)

    def warning_at(self, source: str) -> Diagnostic:
        return Diagnostic(self.code, source, self.line, self.fix, "warning")


def _printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
