"""What one build compiled, and how that is kept in a store."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic_core import from_json, to_json

from durable import AnyTool, Store, StoreError, redact_each
from prompt import Env
from resolvers import AgentDef, Catalog, Diagnostic, Instructions, Plugin, Setting, Skill

if TYPE_CHECKING:
    from harness.builtin.skills.library import Library


@dataclass(frozen=True)
class Artifacts:
    """What the sources held at one moment. `roots` are the local folders and files that they were read from."""

    skills: Catalog[Skill]
    agents: Catalog[AgentDef]
    instructions: tuple[Instructions, ...]
    diagnostics: tuple[Diagnostic, ...]
    roots: tuple[Path, ...]
    settings: tuple[Setting, ...] = field(default=(), kw_only=True)
    plugins: Mapping[str, Plugin] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True)
class Snapshot(Artifacts):
    """Everything that an agent keeps for life. Later edits to its sources reach only the next build."""

    system_prompt: str
    tools: Mapping[str, AnyTool]
    env: Env
    library: "Library" = field(repr=False, compare=False)
    """The skills that this agent may use."""
    depth: int
    """How many agents are above this one."""

    @cached_property
    def manifest(self) -> "Manifest":
        return Manifest(
            self.system_prompt,
            {key: skill.digest for key, skill in self.skills.items()},
            {key: agent.digest for key, agent in self.agents.items()},
            [item.digest for item in self.instructions],
            {name: _hash(to_json(tool.spec)) for name, tool in self.tools.items()},
        )

    @cached_property
    def digest(self) -> str:
        """Equal for equal inputs, in every process."""
        return _hash(to_json(self.manifest))

    async def save(self, store: Store) -> None:
        """Keep the manifest and each artifact in the store, unless they are there already."""
        if not await store.load_blobs([self.digest]):
            artifacts = (*self.skills.values(), *self.agents.values(), *self.instructions)
            blobs = {artifact.digest: to_json(artifact) for artifact in artifacts}
            blobs[self.digest] = to_json(self.manifest)
            await store.save_blobs(dict(zip(blobs, redact_each(blobs.values()), strict=True)))


@dataclass(frozen=True)
class Change:
    """One difference between two snapshots."""

    kind: Literal["prompt", "skill", "agent", "instructions", "tool"]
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

    @classmethod
    async def load(cls, store: Store, digest: str) -> Self:
        """The manifest of a snapshot that a session recorded."""
        return cls(**from_json((await _blobs(store, [digest]))[0]))

    async def artifacts(self, store: Store) -> Artifacts:
        """The artifacts as they were."""
        return Artifacts(
            Catalog(map(Skill.model_validate_json, await _blobs(store, [*self.skills.values()]))),
            Catalog(map(AgentDef.model_validate_json, await _blobs(store, [*self.agents.values()]))),
            tuple(map(Instructions.model_validate_json, await _blobs(store, self.instructions))),
            diagnostics=(),
            roots=(),
        )

    def changes(self, since: "Manifest") -> Iterator[Change]:
        """What is different here."""
        if self.system_prompt != since.system_prompt:
            yield Change("prompt", "", "changed")
        if self.instructions != since.instructions:
            yield Change("instructions", "", "changed")
        yield from _differences("skill", since.skills, self.skills)
        yield from _differences("agent", since.agents, self.agents)
        yield from _differences("tool", since.tools, self.tools)


def _differences(kind: Literal["skill", "agent", "tool"], old: dict[str, str], new: dict[str, str]) -> Iterator[Change]:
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


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
