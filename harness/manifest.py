"""Artifacts, how a snapshot of them is kept in a store, and how two snapshots differ."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic_core import from_json, to_json

from durable import Store, StoreError, redact_each
from resolvers import AgentDef, Artifact, Catalog, Diagnostic, Instructions, Plugin, Setting, Skill

_Kind = Literal["prompt", "skill", "agent", "instructions", "tool", "plugin", "setting"]
SHORT = 32  # A digest of this length is not taken for the name of a blob.


@dataclass(frozen=True)
class Artifacts:
    """What the sources held at one moment. `roots` are the local folders and files that they were read from."""

    skills: Catalog[Skill]
    agents: Catalog[AgentDef]
    instructions: tuple[Instructions, ...]
    diagnostics: tuple[Diagnostic, ...]
    roots: tuple[Path, ...]
    far_roots: tuple[Path, ...] = field(default=(), kw_only=True)
    """The folders and files of a remote workspace that builds obey."""
    settings: tuple[Setting, ...] = field(default=(), kw_only=True)
    plugins: Mapping[str, Plugin] = field(default_factory=dict, kw_only=True)
    bundles: dict[str, str | None] = field(default_factory=dict, kw_only=True, repr=False, compare=False)
    """The digest of each skill's files, None if unrecorded. It is filled at first use, and shared with sub-agents."""


@dataclass(frozen=True)
class Change:
    """One difference between two snapshots."""

    kind: _Kind
    name: str
    what: Literal["added", "removed", "changed"]

    def __str__(self) -> str:
        return " ".join(filter(None, (self.what, self.kind, self.name)))


@dataclass(frozen=True)
class Manifest:
    """A snapshot as stored. Each artifact is a blob of its own, so an edit to one skill stores only that skill."""

    system_prompt: str
    skills: dict[str, str]
    agents: dict[str, str]
    instructions: list[str]
    tools: dict[str, str]
    files: dict[str, str] | None = None
    """A digest of the bundled files of each skill that has some. None if no skill has a folder, and in version 0.1."""
    plugins: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    """Only their titles and digests: a command or a header may hold a secret, and what runs needs today's trust."""
    deferred: list[str] = field(default_factory=list)
    """The tools that requests do not describe."""

    def as_json(self) -> bytes:
        """The last four fields are left out when they are unused, so a snapshot without them keeps its digest."""
        unused = {name for name in ("plugins", "settings", "deferred") if not getattr(self, name)}
        return to_json(self, exclude={"files", *unused} if self.files is None else unused)

    @classmethod
    async def load(cls, store: Store, digest: str) -> Self:
        """The manifest of a snapshot that a session recorded."""
        return cls(**from_json((await _blobs(store, [digest]))[0]))

    async def artifacts(self, store: Store) -> Artifacts:
        """The artifacts as they were."""
        plugins = map(Plugin.model_validate_json, await _blobs(store, [*self.plugins.values()]))
        return Artifacts(
            Catalog(map(Skill.model_validate_json, await _blobs(store, [*self.skills.values()]))),
            Catalog(map(AgentDef.model_validate_json, await _blobs(store, [*self.agents.values()]))),
            tuple(map(Instructions.model_validate_json, await _blobs(store, self.instructions))),
            diagnostics=(),
            roots=(),
            plugins={plugin.name: plugin for plugin in plugins},
            bundles={key: self.files_of(key) for key in self.skills},
        )

    def files_of(self, skill: str) -> str | None:
        """The digest of a skill's bundled files: empty if it has none, and None if that is not known."""
        return None if self.files is None else self.files.get(skill, "")

    def changes(self, since: "Manifest") -> Iterator[Change]:
        """What is different here by its digest, which also changes when an artifact moves."""
        if self.system_prompt != since.system_prompt:
            yield Change("prompt", "", "changed")
        if self.instructions != since.instructions:
            yield Change("instructions", "", "changed")
        if since.files is None or self.files is None:
            yield from _differences("skill", since.skills, self.skills)
        else:
            yield from _differences("skill", _skills_and_files(since), _skills_and_files(self))
        yield from _differences("agent", since.agents, self.agents)
        yield from _differences("tool", since.tools, self.tools)
        yield from _differences("plugin", since.plugins, self.plugins)
        yield from _differences("setting", since.settings, self.settings)

    async def content_changes(
        self, since: "Manifest", store: Store, at_hand: Mapping[str, Artifact] | None = None
    ) -> list[Change]:
        """As `changes`, less what has only moved. Artifacts that are not `at_hand`, by digest, come from the store."""
        changes = list(self.changes(since))
        pairs = {
            change: (_parts(since, change), _parts(self, change)) for change in changes if change.what == "changed"
        }
        digests = {digest for pair in pairs.values() for parts in pair for digest in parts}
        known = {digest: to_json(item) for digest, item in (at_hand or {}).items() if digest in digests}
        blobs = dict(zip(known, redact_each(known.values()), strict=True))  # As they would be stored.
        blobs |= await store.load_blobs(sorted(digests - blobs.keys()))

        def has_only_moved(change: Change) -> bool:
            old, new = pairs.get(change, ((), ()))
            if not old or not all(digest in blobs for digest in (*old, *new)):
                return False
            if change.kind == "skill" and since.files_of(change.name) not in (None, self.files_of(change.name) or ""):
                return False
            before, after = ([_content(change.kind, blobs[digest]) for digest in parts] for parts in (old, new))
            return before == after

        return [change for change in changes if not has_only_moved(change)]


def _skills_and_files(manifest: Manifest) -> dict[str, str]:
    return {key: f"{digest}{manifest.files_of(key)}" for key, digest in manifest.skills.items()}


def _parts(manifest: Manifest, change: Change) -> Sequence[str]:
    """The blobs that a change is about."""
    if change.kind == "instructions":
        return manifest.instructions
    by_name = {"skill": manifest.skills, "agent": manifest.agents, "plugin": manifest.plugins}.get(change.kind)
    return [by_name[change.name]] if by_name else []


def _content(kind: _Kind, blob: bytes) -> object:
    """What a stored artifact says, without where it was."""
    if kind in ("skill", "agent"):
        return (Skill if kind == "skill" else AgentDef).model_validate_json(blob).content_digest
    places = ("source", "dir") if kind == "plugin" else ("source", "label")
    return {name: value for name, value in from_json(blob).items() if name not in places}


def by_title(settings: Sequence[Setting]) -> dict[str, str]:
    grouped: dict[str, list[bytes]] = {}
    for item in settings:
        grouped.setdefault(item.title, []).append(to_json(item, exclude={"source", "root", "plugin_root", "checksum"}))
    return {title: hash_of(b"".join(parts))[:SHORT] for title, parts in grouped.items()}


def _differences(kind: _Kind, old: dict[str, str], new: dict[str, str]) -> Iterator[Change]:
    for name in old | new:
        if name not in old:
            yield Change(kind, name, "added")
        elif name not in new:
            yield Change(kind, name, "removed")
        elif old[name] != new[name]:
            yield Change(kind, name, "changed")


async def _blobs(store: Store, digests: Sequence[str]) -> list[bytes]:
    found = await store.load_blobs(digests)
    if missing := [digest for digest in digests if digest not in found]:
        raise StoreError(
            f"the store lacks part {missing[0][:12]} of the recorded snapshot: use the current one instead"
        )
    return [found[digest] for digest in digests]


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
