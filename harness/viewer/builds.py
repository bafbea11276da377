"""What the page is given of the snapshots that have run a session."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from durable import Json, Log, RunResumed, RunStarted, Setup, Store, StoreError
from harness import Change, Manifest

_TEXT_FIELDS = ("body", "prompt", "content", "code")


@dataclass(frozen=True)
class Origin:
    """An artifact, and where it came from."""

    kind: str
    name: str
    description: str
    source: str


@dataclass(frozen=True)
class Difference:
    """Something that was added, removed or changed. `diff` has the rows of its text that differ."""

    kind: str
    name: str
    what: str
    diff: Sequence[str] = ()


@dataclass(frozen=True)
class Build:
    """A recorded snapshot, and how it differs from the one before it on its own branch."""

    system_prompt: str
    artifacts: Sequence[Origin]
    changes: Sequence[Difference] = ()


async def builds_after(entry_id: int, log: Log, store: Store) -> dict[int, Build]:
    """The builds that were recorded after an entry, by the id of their `Setup`."""
    builds = {}
    for setup in log.everywhere(Setup):
        if setup.id > entry_id and setup.snapshot:
            try:
                builds[setup.id] = await _build(store, setup, _setup_before(setup, log))
            except StoreError as error:  # The transcript is worth showing without it.
                builds[setup.id] = Build(f"[{error}]", ())
    return builds


def _setup_before(setup: Setup, log: Log) -> Setup | None:
    """The last that ran anything here. A new branch starts with a copy of the old branch's, which may never run."""
    has_run = False
    for entry in log.backwards(setup.parent):
        has_run = has_run or isinstance(entry, RunStarted | RunResumed)
        if has_run and isinstance(entry, Setup) and entry.snapshot:
            return entry
    return None


async def _build(store: Store, setup: Setup, before: Setup | None) -> Build:
    manifest = await Manifest.load(store, setup.snapshot)
    origins = await _origins(manifest, store)
    if before is None:
        return Build(manifest.system_prompt, origins)
    previous = await Manifest.load(store, before.snapshot)
    changes = []
    for change in await manifest.content_changes(previous, store):
        old, new = await _text(previous, change, store), await _text(manifest, change, store)
        changes.append(Difference(change.kind, change.name, change.what, _diff(old, new)))
    return Build(manifest.system_prompt, origins, [*changes, *_outside_the_snapshot(before, setup)])


def _outside_the_snapshot(old: Setup, new: Setup) -> Iterator[Difference]:
    yield from (Difference("middleware", name, "removed") for name in old.middleware if name not in new.middleware)
    yield from (Difference("middleware", name, "added") for name in new.middleware if name not in old.middleware)
    if old.workdir != new.workdir:
        yield Difference("workdir", "", "changed", _diff(old.workdir, new.workdir))


async def _text(manifest: Manifest, change: Change, store: Store) -> str:
    """What a change is about, as this snapshot has it."""
    if change.kind == "prompt":
        return manifest.system_prompt
    by_name = {"skill": manifest.skills, "agent": manifest.agents}.get(change.kind, {})
    digests = [by_name[change.name]] if change.name in by_name else []
    if change.kind == "instructions":
        digests = manifest.instructions
    blobs = await store.load_blobs(digests)
    return "\n".join(_written_out(from_json(blobs[digest])) for digest in digests if digest in blobs)


def _written_out(artifact: dict[str, Json]) -> str:
    """Its fields, which include its source, and then its text."""
    rows = [
        f"{name}: {value if isinstance(value, str) else to_json(value).decode()}"
        for name, value in artifact.items()
        if name not in (*_TEXT_FIELDS, "dir") and (value or (name == "tools" and value is not None))
    ]
    return "\n".join([*rows, *(artifact[name] for name in _TEXT_FIELDS if artifact.get(name))])


async def _origins(manifest: Manifest, store: Store) -> list[Origin]:
    artifacts = await manifest.artifacts(store)
    origins = [Origin("skill", key, skill.description, skill.source) for key, skill in artifacts.skills.items()]
    origins += [Origin("agent", key, agent.description, agent.source) for key, agent in artifacts.agents.items()]
    for item in artifacts.instructions:
        reach = f"{'for' if item.globs else 'under'} {item.reach}" if item.nested else "in the system prompt"
        origins.append(Origin("instructions", reach, "", item.source))
    return origins


def _diff(old: str, new: str) -> list[str]:
    rows = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""))
    return rows[2:]  # The first two rows would name the files.
