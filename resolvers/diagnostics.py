"""What goes wrong: a bad file is a diagnostic, an unreachable source is an error."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """A fault in one file. An error cost that file; a warning did not. `spec` marks an Agent Skills rule."""

    code: str
    source: str
    line: int
    fix: str
    severity: Literal["error", "warning"] = "error"
    spec: bool = False

    def __post_init__(self) -> None:
        # A stranger's file name may hold terminal escapes, or bytes that no JSON encoder takes.
        for field in ("source", "fix"):
            if not (text := getattr(self, field)).isprintable():
                object.__setattr__(self, field, "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text))

    def __str__(self) -> str:
        return f"{self.source}:{self.line}: {self.code}: {self.fix}"


class SourceError(OSError):
    """A source cannot be reached or listed."""


class UnknownName(LookupError):
    """No artifact, or more than one, has this name. The message lists the candidates."""


class BadFile(ValueError):
    """One file cannot be used. Resolvers turn this into a diagnostic."""

    def __init__(self, code: str, fix: str, line: int = 1) -> None:
        super().__init__(code, fix, line)
        self.code, self.fix, self.line = code, fix, line

    def __str__(self) -> str:
        return f"{self.code}: {self.fix}"

    def at(self, source: str) -> Diagnostic:
        return Diagnostic(self.code, source, self.line, self.fix)
