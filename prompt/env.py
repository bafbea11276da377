"""What a prompt builder or a seeder has to work with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from durable import ToolSpec
from resolvers import AgentDef, Instructions, Skill


@dataclass(frozen=True, kw_only=True)
class Env:
    """One build. `skills` are those in the prompt's index; `unlisted_skills` more can be found by search.

    Keep `workdir` and `platform` out of a system prompt: equal prompts share the provider's cache.
    """

    model: str = ""
    tools: Mapping[str, ToolSpec] = field(default_factory=dict)
    agents: Mapping[str, AgentDef] = field(default_factory=dict)
    skills: Mapping[str, Skill] = field(default_factory=dict)
    unlisted_skills: int = 0
    instructions: tuple[Instructions, ...] = ()
    workdir: Path = Path()
    platform: str = ""
    """For a seeder: the system and processor of the workdir's machine, such as "Linux x86_64"."""
    role: AgentDef | None = None
