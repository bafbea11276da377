"""What the page is given of a session. It comes from the store alone: nothing is compiled."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import to_json

from durable import (
    Entry,
    Handle,
    Json,
    Pending,
    Reply,
    SessionStatus,
    Setup,
    Store,
    StoreError,
    as_json,
    in_thread,
    visual_type,
)
from harness import Change, Manifest
from resolvers import Instructions

# What any reader may see of each type of entry, beside its place in the tree.
_PUBLIC = {
    "message": ("content",),
    "reply": ("text", "calls", "usage", "model", "seconds"),
    "result": ("content", "call_id", "name", "is_error"),
    "call_started": ("call_id",),
    "call_paused": ("call_id",),
    "decision": ("pending", "approved", "text"),
    "run_started": (),
    "run_resumed": (),
    "run_ended": ("status",),
    "spent": ("usage",),
    "branched": (),
    "compacted": (),
}


@dataclass(frozen=True)
class Origin:
    """An artifact, and where it came from."""

    kind: str
    name: str
    description: str
    source: str


@dataclass(frozen=True)
class Build:
    """A recorded snapshot, and how it differs from the one before it."""

    system_prompt: str
    artifacts: Sequence[Origin]
    changes: Sequence[Change] = ()
    prompt_diff: Sequence[str] = ()


@dataclass(frozen=True)
class Record:
    """Entries past some id. `children` maps calls to sub-agents' sessions; `pending` is None while it is unchanged."""

    status: SessionStatus
    head: int
    created: float
    inspect: bool
    entries: Sequence[Json]
    children: dict[str, str]
    builds: dict[int, Build]
    pending: Sequence[Pending] | None


async def read(session: Handle, after: int = 0, *, inspect: bool) -> Record:
    """The whole log is read only when a run has stopped or the build has changed."""
    info = await session.info()
    new = await session.entries(after) if info.head > after else []
    new = new[: max(0, info.head - after)]  # Any more came after `info`, and the next read brings them.
    entries = await in_thread(lambda: [_shown(entry, inspect) for entry in new])

    pending: Sequence[Pending] | None = None
    if info.status == "running":
        pending = ()
    elif new:
        waiting = (await session.log()).pending
        pending = [replace(item, arguments=_as_text(item.arguments), session_id="") for item in waiting]

    builds = {}
    if inspect and any(isinstance(entry, Setup) for entry in new):
        builds = await _builds(session, after)

    calls = [call for entry in new if isinstance(entry, Reply) for call in entry.calls if call.name == "agent"]
    children = {call.call_id: session.subagent(call.call_id).session_id for call in calls}
    return Record(info.status, info.head, info.created, inspect, entries, children, builds, pending)


async def _builds(session: Handle, after: int) -> dict[int, Build]:
    builds = {}
    before = ""
    for setup in (await session.log()).everywhere(Setup):
        if setup.id > after and setup.snapshot:
            builds[setup.id] = await _build(session.store, setup.snapshot, before)
        before = setup.snapshot
    return builds


def _shown(stored: Entry, inspect: bool) -> Json:
    entry = as_json(stored)
    if not inspect:
        if entry.get("injection") or entry["type"] not in _PUBLIC:
            entry["type"] = "hidden"
        allowed = ("type", "id", "parent", "at", *_PUBLIC.get(entry["type"], ()))
        entry = {name: entry[name] for name in allowed if name in entry}
    entry.pop("native", None)
    for part in entry.get("content", ()):
        if isinstance(part, dict) and not _is_image(part["media_type"]):
            del part["data"]
    for call in _calls(entry):
        call["arguments"] = _as_text(call["arguments"])
    return entry


def _is_image(media_type: str) -> bool:
    return media_type.startswith("image/") and visual_type(b"", media_type) == media_type


def _calls(entry: Json) -> Sequence[Json]:
    return list(entry.get("calls", ())) if entry["type"] == "reply" else ()


def _as_text(arguments: dict[str, Json]) -> dict[str, str]:
    """JavaScript would round a long number, and a person must see exactly what they approve."""
    return {name: item if isinstance(item, str) else to_json(item).decode() for name, item in arguments.items()}


def _reach(item: Instructions) -> str:
    return f"under {item.dir}/" if item.nested else "in the system prompt"


async def _build(store: Store, digest: str, before: str) -> Build:
    try:
        manifest = await Manifest.load(store, digest)
        old = await Manifest.load(store, before) if before else manifest
        found = await manifest.artifacts(store)
    except StoreError as error:  # The transcript is worth showing without it.
        return Build(f"[{error}]", ())
    origins = [
        *(Origin("skill", key, item.description, item.source) for key, item in found.skills.items()),
        *(Origin("agent", key, item.description, item.source) for key, item in found.agents.items()),
        *(Origin("instructions", _reach(item), "", item.source) for item in found.instructions),
    ]
    diff = difflib.unified_diff(old.system_prompt.splitlines(), manifest.system_prompt.splitlines(), n=1, lineterm="")
    return Build(manifest.system_prompt, origins, list(manifest.changes(old)), list(diff)[2:])
