"""What the page is given of a session. It comes from the store alone: nothing is compiled."""

import asyncio
import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic_core import from_json, to_json

from durable import Log, Pending, SessionNotFound, Setup, Store, StoreError
from durable.entries import Json
from durable.stores import SessionStatus
from harness.delegation import child_id, delegate
from harness.snapshot import Change, Manifest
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
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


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


async def read(store: Store, session_id: str, after: int = 0, *, inspect: bool) -> Record:
    """The whole log is read again only when a run has stopped or the build has changed."""
    if not (stored := await store.read(session_id, after)):
        raise SessionNotFound(f"there is no session {session_id!r}")
    info = stored.info
    entries = await asyncio.to_thread(lambda: [_shown(row, inspect) for row in stored.rows])
    setups = [entry["id"] for entry in entries if entry.get("snapshot")]
    builds: dict[int, Build] = {}
    pending: Sequence[Pending] | None = () if info.status == "running" else None
    if setups or (entries and pending is None):
        whole = await store.read(session_id) if after else stored
        log = await asyncio.to_thread(Log, whole.rows[: info.head] if whole else ())
        if pending is None:
            pending = [replace(item, arguments=_as_text(item.arguments), session_id="") for item in log.pending]
        before = ""
        for setup in log.everywhere(Setup):
            if setup.id in setups:
                builds[setup.id] = await _build(store, setup.snapshot, before)
            before = setup.snapshot
    calls = (call for entry in entries for call in _calls(entry) if call["name"] == delegate.name)
    children = {call["call_id"]: child_id(session_id, call["call_id"]) for call in calls}
    return Record(info.status, info.head, info.created, inspect, entries, children, builds, pending)


def _shown(row: bytes, inspect: bool) -> Json:
    entry = from_json(row)
    if not inspect:
        if entry.get("injection") or entry["type"] not in _PUBLIC:
            entry["type"] = "hidden"
        allowed = ("type", "id", "parent", "at", *_PUBLIC.get(entry["type"], ()))
        entry = {name: entry[name] for name in allowed if name in entry}
    entry.pop("native", None)
    for part in entry.get("content", ()):
        if isinstance(part, dict) and part["media_type"] not in _IMAGES:
            del part["data"]
    for call in _calls(entry):
        call["arguments"] = _as_text(call["arguments"])
    return entry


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
