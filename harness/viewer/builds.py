"""What the page is given of the snapshots that have run a session."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from durable import Log, Setup, Store, StoreError
from harness import Change, Manifest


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


async def builds_after(entry_id: int, log: Log, store: Store) -> dict[int, Build]:
    """The builds that were recorded after an entry, by the id of their `Setup`."""
    builds = {}
    previous = ""
    for setup in log.everywhere(Setup):
        if setup.id > entry_id and setup.snapshot:
            try:
                builds[setup.id] = await _build(store, setup.snapshot, previous)
            except StoreError as error:  # The transcript is worth showing without it.
                builds[setup.id] = Build(f"[{error}]", ())
        previous = setup.snapshot
    return builds


async def _build(store: Store, digest: str, previous_digest: str) -> Build:
    manifest = await Manifest.load(store, digest)
    origins = await _origins(manifest, store)
    if not previous_digest:
        return Build(manifest.system_prompt, origins)
    previous = await Manifest.load(store, previous_digest)
    diff = _diff(previous.system_prompt, manifest.system_prompt)
    return Build(manifest.system_prompt, origins, await manifest.content_changes(previous, store), diff)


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
