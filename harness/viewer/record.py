"""What the page is given of a session. It comes from the store alone: nothing is compiled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from durable import (
    OUTCOME_UNKNOWN,
    CallPaused,
    CallStarted,
    Decision,
    Detached,
    Entry,
    Forked,
    Handle,
    Json,
    Message,
    Reply,
    SessionStatus,
    Setup,
    Spent,
    ToolResult,
    as_json,
    in_thread,
    visual_type,
)
from harness import as_meant
from harness.policies.concealing import concealed
from harness.viewer.asking import Question, Wait, as_text, undecided, waiting
from harness.viewer.builds import Build, builds_after
from harness.viewer.markup import markup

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
    "run_suspended": (),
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
class Record:
    """Entries past some id. `children` maps calls to sub-agents' sessions.

    `pending` and `waits` are None while they are unchanged.
    `queued` counts the steering that a stopped run has not read.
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
    queued: int = 0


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
    waits: Sequence[Wait] | None = None
    if info.status == "running":
        pending = waits = ()
    elif new:
        log = await session.log()
        pending = await undecided(session, log)
        waits = waiting(log)

    builds = {}
    if inspect and any(isinstance(entry, Setup) for entry in new):
        builds = await builds_after(after, await session.log(), session.store)

    return Record(
        status=info.status,
        head=info.head,
        created=info.created,
        inspect=inspect,
        entries=entries,
        children=await _children(session, new),
        builds=builds,
        pending=pending,
        title=info.title,
        waits=waits,
        queued=0 if info.status == "running" else len(await queued(session, inspect=inspect)),
    )


async def queued(session: Handle, *, inspect: bool) -> list[Message]:
    """The steering that no run has picked up. No middleware has seen it yet, so it may hold what one would redact."""
    stored = await session.store.read(session.session_id, None)
    if stored is None or not stored.mail:  # Which spares each poll a reading of the log.
        return []
    return [message for message in (await session.state()).queued if inspect or not message.injection]


async def _children(session: Handle, entries: Sequence[Entry]) -> dict[str, str]:
    """A fork has copies of its origin's calls, and their sub-agents are still the origin's."""
    children: dict[str, str] = {}
    start = 0
    for position, entry in enumerate(entries):
        if isinstance(entry, Forked):
            children |= await _children_of(Handle(entry.origin, session.store), entries[start:position])
            start = position
    return await _children_of(session, entries[start:]) | children


async def _children_of(caller: Handle, entries: Sequence[Entry]) -> dict[str, str]:
    """A start names the real tool, also when the model called an agent by its own name.

    Any other call, such as that of a skill, is known to have delegated only once its sub-agent has run.
    """
    started = [entry.call_id for entry in entries if isinstance(entry, CallStarted) and entry.name == "agent"]
    children = {call_id: caller.subagent(call_id).session_id for call_id in started}
    stopped = [entry.call_id for entry in entries if isinstance(entry, CallPaused | ToolResult)]
    below = await caller.store.sessions(parent=caller.session_id) if stopped else []
    if others := {info.id for info in below if info.workdir} - set(children.values()):
        would_be = {call_id: caller.subagent(call_id).session_id for call_id in stopped}
        children |= {call_id: child for call_id, child in would_be.items() if child in others}
    return children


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
    match entry:
        case Reply():
            for call in data.get("calls", ()):
                call["arguments"] = as_text(call["arguments"])
            for field in ("text", "reasoning"):
                if tree := markup(data.get(field, "")):
                    data[f"{field}_markup"] = tree
        case Decision():
            data["pending"]["arguments"] = as_text(entry.pending.arguments)
            data["arguments"] = as_text(entry.arguments)
        case ToolResult(is_error=True) if entry.text.startswith(OUTCOME_UNKNOWN):
            data["interrupted"] = True
        case Spent():
            data["delegated"] = bool(entry.source)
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
