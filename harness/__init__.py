"""Compile skills, agent definitions and instructions into durable agents, and resume them by id."""

import logging
import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

# An export is listed three times: for type checkers, in _HOMES, and in __all__. A test keeps the three in step.
if TYPE_CHECKING:
    from durable import (
        Fallback,
        File,
        HarnessError,
        Middleware,
        Result,
        Run,
        SessionBusy,
        SessionNotFound,
        Tool,
        ToolContext,
        ToolError,
        Tuning,
        tool,
    )
    from harness.agent import Agent
    from harness.factory import Harness
    from harness.policies.limits import Limits
    from harness.snapshot import Change, Snapshot
    from resolvers import AgentDef, Instructions, Skill

_HOMES = {
    "durable": "Fallback File HarnessError Middleware Result Run SessionBusy SessionNotFound "
    "Tool ToolContext ToolError Tuning tool",
    "harness.agent": "Agent",
    "harness.factory": "Harness",
    "harness.policies.limits": "Limits",
    "harness.snapshot": "Change Snapshot",
    "resolvers": "AgentDef Instructions Skill",
}

__all__ = [
    "Agent",
    "AgentDef",
    "Change",
    "Fallback",
    "File",
    "Harness",
    "HarnessError",
    "Instructions",
    "Limits",
    "Middleware",
    "Result",
    "Run",
    "SessionBusy",
    "SessionNotFound",
    "Skill",
    "Snapshot",
    "Tool",
    "ToolContext",
    "ToolError",
    "Tuning",
    "tool",
]

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        """Exports load at first use, which keeps `harness --help` instant."""
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(home), name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


def _refuse_shadows() -> None:
    for name in ("prompt", "durable", "resolvers"):
        ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), name)
        found = spec.origin if (spec := find_spec(name)) and spec.has_location else None
        if found and os.path.realpath(os.path.dirname(found)) != os.path.realpath(ours):
            raise ImportError(f"{found} hides pigo-harness's own `{name}` package: rename yours", name=name)


_refuse_shadows()
logging.getLogger(__name__).addHandler(logging.NullHandler())
