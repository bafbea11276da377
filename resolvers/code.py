"""Artifacts written in the host's own code."""

from dataclasses import dataclass, field
from pathlib import Path

from resolvers.artifacts import AgentDef, Artifact, Skill
from resolvers.instructions import Instructions
from resolvers.layering import A, OneKindResolver, Resolver


@dataclass(frozen=True)
class CodeResolver(OneKindResolver[A]):
    """A fixed list of artifacts."""

    artifacts: tuple[A, ...] = field(repr=False)

    def __post_init__(self) -> None:
        for artifact in self.artifacts:
            if not isinstance(artifact, self.kind):
                raise TypeError(f"expected {self.kind.__name__}(...) arguments, not {type(artifact).__name__}")

    def resolve(self, workdir: Path) -> tuple[A, ...]:
        return self.artifacts


def skills(*artifacts: Skill) -> Resolver[Skill]:
    """A source of these skills."""
    return CodeResolver(Skill, artifacts)


def agents(*artifacts: AgentDef) -> Resolver[AgentDef]:
    """A source of these agent definitions."""
    return CodeResolver(AgentDef, artifacts)


def instructions(*artifacts: Instructions) -> Resolver[Instructions]:
    """A source of these instructions."""
    return CodeResolver(Instructions, artifacts)


def source(*artifacts: Artifact) -> Resolver[Artifact]:
    """A source of these artifacts, of any kinds, for `sources=`."""
    return CodeResolver(Artifact, artifacts)
