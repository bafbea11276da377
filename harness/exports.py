"""What `from harness import ...` gives."""

from durable import (
    BuildChanged,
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
    WrongOwner,
    tool,
)
from harness.agent import Agent, Session
from harness.builtin.deferring import as_meant
from harness.factory import Harness
from harness.index.candidates import Candidate, Ranker
from harness.index.search import SearchTool
from harness.manifest import Change, Manifest
from harness.options import RESERVED_TOOLS, Configure, Folder, Options, Overlay, SessionRef
from harness.policies.limits import Limits
from harness.snapshot import Snapshot
from resolvers import AgentDef, Instructions, Skill

__all__ = [
    "RESERVED_TOOLS",
    "Agent",
    "AgentDef",
    "BuildChanged",
    "Candidate",
    "Change",
    "Configure",
    "Fallback",
    "File",
    "Folder",
    "Harness",
    "HarnessError",
    "Instructions",
    "Limits",
    "Manifest",
    "Middleware",
    "Options",
    "Overlay",
    "Ranker",
    "Result",
    "Run",
    "SearchTool",
    "Session",
    "SessionBusy",
    "SessionNotFound",
    "SessionRef",
    "Skill",
    "Snapshot",
    "Tool",
    "ToolContext",
    "ToolError",
    "Tuning",
    "WrongOwner",
    "as_meant",
    "tool",
]
