"""How a policy that names tools tells a build which of those names do nothing."""

import inspect
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

from durable import AnyTool
from harness.tool_names import advice
from resolvers import Diagnostic

__all__ = ["ToolPolicy"]


@runtime_checkable
class ToolPolicy(Protocol):
    """Middleware with one more hook, which each build calls. What it yields joins the snapshot's diagnostics."""

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterable[Diagnostic]:
        """What cannot take effect, given every tool and skill function that some agent of the build may have."""


@dataclass(frozen=True)
class Origin:
    """The line of the host's code on which a policy or a rule was made."""

    file: str
    line: int

    @classmethod
    def of_caller(cls) -> Self:
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if not frame.f_globals.get("__name__", "").startswith("harness.policies."):
                return cls(frame.f_code.co_filename, line)
        return cls("", 1)

    def warning(self, fix: str) -> Diagnostic:
        return Diagnostic("matches-nothing", self.file, self.line, fix, "warning")


def unknown_names(option: str, given: Iterable[str], tools: Sequence[AnyTool], origin: Origin) -> Iterator[Diagnostic]:
    """A warning for each name that is not exactly that of a tool."""
    known = [tool.name for tool in tools]
    for name in given:
        if name not in known:
            yield origin.warning(f"{option} names {name!r}, which is no tool of this build: {advice(name, known)}")
