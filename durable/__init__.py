"""The runtime: entries, stores, models, tools, middleware and the loop. It knows nothing of skills."""

import logging

from durable.agent import Agent
from durable.budget import Budget
from durable.calling.op import Op, background_loop, verb
from durable.calling.run import Run, live_runs
from durable.calling.threads import in_thread
from durable.content.input import Input, as_messages
from durable.content.media import visual_type
from durable.content.meta import as_meta
from durable.content.secrets import REDACTED, get_logger, looks_like_a_key, names_a_secret, redact, redact_each
from durable.content.size import estimate_tokens
from durable.content.surrogates import clean
from durable.entries import (
    Branched,
    CallPaused,
    CallStarted,
    Compacted,
    Content,
    Custom,
    Decision,
    Entry,
    File,
    Forked,
    Json,
    LimitReached,
    Message,
    Part,
    Pending,
    PrefixChanged,
    Reply,
    RunEnded,
    RunResumed,
    RunStarted,
    SessionStatus,
    Setup,
    Spent,
    ToolCall,
    ToolResult,
    Turn,
    Usage,
    Withheld,
    message,
    text,
)
from durable.errors import (
    AccessDenied,
    BuildChanged,
    CompactionFailed,
    ContextOverflow,
    DecisionConflict,
    FileRejected,
    HarnessError,
    KeyConflict,
    LeaseLost,
    ModelError,
    ModelUnavailable,
    OutputInvalid,
    Refused,
    Remedy,
    RequestRejected,
    SessionBusy,
    SessionError,
    SessionExists,
    SessionNotFound,
    StaleReasoning,
    StoreError,
    Suspended,
    ToolError,
    UsageError,
    WorkdirChanged,
    WrongOwner,
)
from durable.events import Event, ReasoningDelta, Retrying, SubagentEvent, TextDelta
from durable.log.codec import as_json
from durable.log.fold import Log
from durable.log.outcomes import OUTCOME_UNKNOWN
from durable.log.totals import Spending
from durable.middleware.context import Pause, RunContext
from durable.middleware.fallback import Fallback
from durable.middleware.hooks import Middleware, NextModel, NextRun, NextTool
from durable.middleware.toolbox import toolbox
from durable.models import AnthropicModel, Model, OpenAIChatModel, OpenAIModel, Request, ToolSpec
from durable.result import Result, State
from durable.session.erasure import erase
from durable.session.forgetting import on_delete
from durable.session.handle import Handle
from durable.session.writer import Editor
from durable.stores import Bill, MemoryStore, SessionInfo, SQLiteStore, Store, Waiting, open_store
from durable.tools.contexts import is_context
from durable.tools.definition import AnyTool, Arguments, Call, Tool, ToolContext, describe_invalid
from durable.tools.functions import as_tool, tool
from durable.tuning import Tuning

__all__ = [
    "OUTCOME_UNKNOWN",
    "REDACTED",
    "AccessDenied",
    "Agent",
    "AnthropicModel",
    "AnyTool",
    "Arguments",
    "Bill",
    "Branched",
    "Budget",
    "BuildChanged",
    "Call",
    "CallPaused",
    "CallStarted",
    "Compacted",
    "CompactionFailed",
    "Content",
    "ContextOverflow",
    "Custom",
    "Decision",
    "DecisionConflict",
    "Editor",
    "Entry",
    "Event",
    "Fallback",
    "File",
    "FileRejected",
    "Forked",
    "Handle",
    "HarnessError",
    "Input",
    "Json",
    "KeyConflict",
    "LeaseLost",
    "LimitReached",
    "Log",
    "MemoryStore",
    "Message",
    "Middleware",
    "Model",
    "ModelError",
    "ModelUnavailable",
    "NextModel",
    "NextRun",
    "NextTool",
    "Op",
    "OpenAIChatModel",
    "OpenAIModel",
    "OutputInvalid",
    "Part",
    "Pause",
    "Pending",
    "PrefixChanged",
    "ReasoningDelta",
    "Refused",
    "Remedy",
    "Reply",
    "Request",
    "RequestRejected",
    "Result",
    "Retrying",
    "Run",
    "RunContext",
    "RunEnded",
    "RunResumed",
    "RunStarted",
    "SQLiteStore",
    "SessionBusy",
    "SessionError",
    "SessionExists",
    "SessionInfo",
    "SessionNotFound",
    "SessionStatus",
    "Setup",
    "Spending",
    "Spent",
    "StaleReasoning",
    "State",
    "Store",
    "StoreError",
    "SubagentEvent",
    "Suspended",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolError",
    "ToolResult",
    "ToolSpec",
    "Tuning",
    "Turn",
    "Usage",
    "UsageError",
    "Waiting",
    "Withheld",
    "WorkdirChanged",
    "WrongOwner",
    "as_json",
    "as_messages",
    "as_meta",
    "as_tool",
    "background_loop",
    "clean",
    "describe_invalid",
    "erase",
    "estimate_tokens",
    "get_logger",
    "in_thread",
    "is_context",
    "live_runs",
    "looks_like_a_key",
    "message",
    "names_a_secret",
    "on_delete",
    "open_store",
    "redact",
    "redact_each",
    "text",
    "tool",
    "toolbox",
    "verb",
    "visual_type",
]

logging.getLogger(__name__).addHandler(logging.NullHandler())
