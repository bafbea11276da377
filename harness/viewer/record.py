"""What the page is given of a session. It comes from the store alone: nothing is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from durable import (
    CallStarted,
    Decision,
    Detached,
    Entry,
    Handle,
    Json,
    Log,
    Message,
    Reply,
    SessionStatus,
    Setup,
    ToolResult,
    as_json,
    in_thread,
    visual_type,
)
from harness import as_meant
from harness.policies.concealing import concealed
from harness.viewer.audience import questions, waits
from harness.viewer.builds import Build, builds_after

# What any reader may see of each type of entry, beside its place in the tree.
_PUBLIC = {
    "message": ("content",),
    "reply": ("text", "calls", "usage", "model", "seconds"),
    "result": ("content", "call_id", "name", "is_error", "late"),
    "progress": ("call_id", "text"),
    "step": ("call_id", "kind", "name", "status"),
    "signalled": ("call_id", "to", "name"),
    "call_started": ("call_id",),
    "call_paused": ("call_id",),
    "decision": ("pending", "approved", "text", "arguments"),
    "run_started": (),
    "run_resumed": (),
    "run_ended": ("status",),
    "spent": ("usage",),
    "branched": (),
    "forked": (),
    "compacted": (),
    "detached": (),
}
# What no reader may see, even with `inspect`. With an address's secret, which a step's result or a signal may well
# repeat, they could forge the signal.
_SECRET = {"step": "value", "signalled": "data"}


@dataclass(frozen=True)
class Question:
    """A pending call. `id` is what a decision on it names."""

    id: str
    call_id: str
    name: str
    arguments: dict[str, str]
    reason: str
    kind: str


@dataclass(frozen=True)
class Wait:
    """A call that waits for a time, or for the signal that is named."""

    call_id: str
    name: str
    signal: str
    until: float | None


@dataclass(frozen=True)
class Record:
    """Entries past some id. `children` maps calls to sub-agents' sessions.

    `pending` and `waits` are None while they are unchanged.
    """

    status: SessionStatus
    head: int
    created: float
    inspect: bool
    entries: Sequence[Json]
    children: dict[str, str]
    builds: dict[int, Build]
    pending: Sequence[Question] | None
    title: str = ""
    waits: Sequence[Wait] | None = None


async def read(session: Handle, after: int = 0, *, inspect: bool) -> Record:
    """The whole log is read only when a run has stopped or the build has changed."""
    info = await session.info()
    new: list[Entry] = []
    if info.head > after:
        # Any entries past the head came after `info`, and the next read brings them.
        new = [entry for entry in await session.entries(after) if entry.id <= info.head]
    new = await _with_calls_as_meant(new, session)
    entries = await in_thread(lambda: [_shown(entry, inspect) for entry in new])

    pending: Sequence[Question] | None = None
    waiting: Sequence[Wait] | None = None
    if info.status == "running":
        pending = waiting = ()
    elif new:
        log = await session.log()
        pending = _undecided(log)
        waiting = [Wait(item.call_id, item.name, item.reason, item.until) for item in waits(log)]

    builds = {}
    if inspect and any(isinstance(entry, Setup) for entry in new):
        builds = await builds_after(after, await session.log(), session.store)

    children = _children(session, new)
    return Record(
        info.status, info.head, info.created, inspect, entries, children, builds, pending, info.title, waiting
    )


def _undecided(log: Log) -> list[Question]:
    pending = log.pending
    return [
        Question(name, item.call_id, item.name, _as_text(item.arguments), item.reason, item.kind)
        for name, item in questions(log).items()
        if item in pending
    ]


def _children(session: Handle, entries: Sequence[Entry]) -> dict[str, str]:
    """A start names the real tool, also when the model called an agent by its own name."""
    started = [entry.call_id for entry in entries if isinstance(entry, CallStarted) and entry.name == "agent"]
    return {call_id: session.subagent(call_id).session_id for call_id in started}


async def _with_calls_as_meant(entries: list[Entry], session: Handle) -> list[Entry]:
    """A call made through `tool_call` is shown as one of the real tool."""
    calls = (call for entry in entries if isinstance(entry, Reply) for call in entry.calls)
    if not any(call.name.endswith("tool_call") for call in calls):
        return entries
    setup = (await session.log(lazy=True)).setup
    tools = setup.tools if setup else ()
    return [
        replace(entry, calls=tuple(as_meant(call, tools) for call in entry.calls))
        if isinstance(entry, Reply)
        else entry
        for entry in entries
    ]


def _shown(entry: Entry, inspect: bool) -> Json:
    data = as_json(entry) if inspect else _public(entry)
    data.pop("native", None)
    if entry.type in _SECRET:
        data.pop(_SECRET[entry.type], None)
    if isinstance(entry, Detached):
        data["call_id"] = entry.call_id
    for part in data.get("content", ()):
        if isinstance(part, dict) and not _is_image(part["media_type"]):
            del part["data"]
    if isinstance(entry, Reply):
        for call in data.get("calls", ()):
            call["arguments"] = _as_text(call["arguments"])
    if isinstance(entry, Decision) and entry.arguments:
        data["arguments"] = _as_text(entry.arguments)
    return data


def _public(entry: Entry) -> Json:
    place = {"id": entry.id, "parent": entry.parent, "at": entry.at}
    if entry.type not in _PUBLIC or (isinstance(entry, Message) and entry.injection):
        return {"type": "hidden", **place}
    if isinstance(entry, ToolResult):
        entry = concealed(entry)
    fields = {name: value for name, value in as_json(entry).items() if name in _PUBLIC[entry.type]}
    return {"type": entry.type, **place, **fields}


def _is_image(media_type: str) -> bool:
    return media_type.startswith("image/") and visual_type(b"", media_type) == media_type


def _as_text(arguments: dict[str, Json]) -> dict[str, str]:
    """JavaScript would round a long number, and a person must see exactly what they approve."""
    return {name: item if isinstance(item, str) else to_json(item).decode() for name, item in arguments.items()}
