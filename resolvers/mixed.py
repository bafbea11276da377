"""Sources that hold artifacts of any kind, sorted into one source for each kind."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from resolvers.artifacts import AgentDef, Artifact, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.instructions import Instructions
from resolvers.layering import A, Resolver, logged, resolved
from resolvers.settings import Server, Setting


@dataclass(frozen=True)
class _Part(Generic[A]):
    """The artifacts of one kind that a source has yielded."""

    artifacts: tuple[A, ...]

    def resolve(self, workdir: Path) -> tuple[A, ...]:
        return self.artifacts


class Mixed:
    """What sources of any kind hold now, lowest first."""

    def __init__(self, resolvers: Iterable[Resolver[Artifact]], workdir: Path) -> None:
        self._yielded: list[list[Artifact]] = []
        problems: list[Diagnostic] = []
        for resolver in resolvers:
            artifacts, diagnostics = resolved(resolver, workdir, Artifact)
            for artifact in artifacts:
                if not isinstance(artifact, Skill | AgentDef | Instructions | Setting):
                    raise TypeError(f"{resolver!r} gives {type(artifact).__name__}, which no build can use")
            self._yielded.append(artifacts)
            problems += diagnostics
        self._problems = problems

    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What was wrong in the sources, which this also logs."""
        return logged(self._problems)

    def sources_of(self, kind: type[A]) -> list[Resolver[A]]:
        """For `layer` or `gather`: each source's artifacts of one kind."""
        return [_Part(tuple(item for item in items if isinstance(item, kind))) for items in self._yielded]

    def settings(self) -> tuple[Setting, ...]:
        """All rules and hooks apply, each once. A later server replaces one of the same key."""
        found: dict[object, Setting] = {}
        for items in self._yielded:
            for item in items:
                if isinstance(item, Setting):
                    found[item.key if isinstance(item, Server) else item] = item
        return tuple(found.values())
