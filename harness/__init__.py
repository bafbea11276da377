"""Compile skills, agent definitions and instructions into durable agents, and resume them by id."""

import logging

import prompt

if not hasattr(prompt, "__path__"):
    raise ImportError(f"{prompt.__file__} hides pigo-harness's own `prompt` package: rename that file", name="prompt")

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

logging.getLogger(__name__).addHandler(logging.NullHandler())
