"""What a prompt builder or a seeder has to work with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from durable import ToolSpec
from resolvers import AgentDef, Instructions, Skill


@dataclass(frozen=True)
class Overflow:
    """What is past a budget: the `names` that fit, how many more are `unlisted`, and the `search` tool, if any."""

    names: tuple[str, ...]
    unlisted: int
    search: str


@dataclass(frozen=True, kw_only=True)
class Env:
    """One build. `skills` and `agents` are those that the prompt describes; the `more_` fields have the others.

    Keep `workdir` and `platform` out of a system prompt: equal prompts share the provider's cache.
    """

    model: str = ""
    tools: Mapping[str, ToolSpec] = field(default_factory=dict)
    agents: Mapping[str, AgentDef] = field(default_factory=dict)
    skills: Mapping[str, Skill] = field(default_factory=dict)
    unlisted_skills: int = 0
    """How many a search can find besides `skills`."""
    more_skills: Overflow | None = None
    more_agents: Overflow | None = None
    more_tools: Overflow | None = None
    instructions: tuple[Instructions, ...] = ()
    workdir: Path = Path()
    platform: str = ""
    """For a seeder: the system and processor of the workdir's machine, such as "Linux x86_64"."""
    role: AgentDef | None = None
