"""What one build compiled."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic_core import to_json

from durable import AnyTool, Store, ToolSpec, redact_each
from harness.index.listing import Listing
from harness.manifest import SHORT, Artifacts, Change, Manifest, by_title, hash_of
from prompt import Env
from resolvers import AgentDef, Artifact, Catalog, bundle

if TYPE_CHECKING:
    from harness.builtin.skills.library import Library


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
    subagents: Catalog[AgentDef] = field(repr=False, compare=False)
    """The agents that this one may delegate to."""
    listings: Mapping[str, Listing] = field(repr=False, compare=False)
    """What requests say of the "skills", "agents" and "tools" that have a budget."""

    @property
    def described_tools(self) -> dict[str, ToolSpec]:
        """The tools that requests describe."""
        return {name: tool.spec for name, tool in self.tools.items() if not tool.deferred}

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(
            self.system_prompt,
            {key: skill.digest for key, skill in self.skills.items()},
            {key: agent.digest for key, agent in self.agents.items()},
            [item.digest for item in self.instructions],
            {name: hash_of(to_json(tool.spec)) for name, tool in self.tools.items()},
            files=self._files(),
            plugins={name: plugin.digest for name, plugin in self.plugins.items()},
            settings=by_title(self.settings),
            deferred=[name for name, tool in self.tools.items() if tool.deferred],
        )

    @cached_property
    def digest(self) -> str:
        """Equal for equal inputs, in every process."""
        return hash_of(self.manifest.as_json())

    def _files(self) -> dict[str, str] | None:
        if not any(skill.dir for skill in self.skills.values()) or None in self.bundles.values():
            return None
        for key, skill in self.skills.items():
            if key not in self.bundles:
                self.bundles[key] = bundle.digest(skill)[:SHORT]
        return {key: digest for key in self.skills if (digest := self.bundles[key])}

    def _stored(self) -> dict[str, Artifact]:
        artifacts = (*self.skills.values(), *self.agents.values(), *self.instructions, *self.plugins.values())
        return {artifact.digest: artifact for artifact in artifacts}

    async def changes(self, since: Manifest, store: Store) -> list[Change]:
        """How this differs from a snapshot in the store, which need not hold this one."""
        return await self.manifest.content_changes(since, store, self._stored())

    async def save(self, store: Store) -> None:
        """Keep the manifest, each artifact and each described tool in the store, unless they are there already."""
        if not await store.load_blobs([self.digest]):
            blobs = {digest: to_json(artifact) for digest, artifact in self._stored().items()}
            blobs |= {self.manifest.tools[name]: to_json(spec) for name, spec in self.described_tools.items()}
            blobs[self.digest] = self.manifest.as_json()
            await store.save_blobs(dict(zip(blobs, redact_each(blobs.values()), strict=True)))
