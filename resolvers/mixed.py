"""Sources that hold artifacts of any kind, sorted into one source for each kind."""

from collections.abc import Iterable
from pathlib import Path

from resolvers.artifacts import AgentDef, Artifact, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.instructions import Instructions
from resolvers.layering import A, Resolver, logged, resolved
from resolvers.plugins import Plugin, settle
from resolvers.settings import Server, Setting
from resolvers.sources.layers import Known, expanded


class Mixed:
    """What sources of any kind hold now, lowest first. It logs their `diagnostics`."""

    def __init__(self, resolvers: Iterable[Resolver[Artifact]], workdir: Path) -> None:
        self._yielded: list[list[Artifact]] = []
        problems: list[Diagnostic] = []
        for resolver in expanded(resolvers, workdir):
            artifacts, diagnostics = resolved(resolver, workdir, Artifact)
            for kind in set(map(type, artifacts)):
                if not issubclass(kind, Skill | AgentDef | Instructions | Setting | Plugin):
                    raise TypeError(f"{resolver!r} gives {kind.__name__}, which no build can use")
            self._yielded.append(artifacts)
            problems += diagnostics
        everything = [item for items in self._yielded for item in items]
        self.plugins, idle = settle(item for item in everything if isinstance(item, Plugin))
        self.settings = _each_once(item for item in everything if isinstance(item, Setting))
        self.diagnostics = logged([*problems, *idle])

    def sources_of(self, kind: type[A]) -> list[Resolver[A]]:
        """For `layer` or `gather`: each source's artifacts of one kind."""
        parts = [tuple(item for item in items if isinstance(item, kind)) for items in self._yielded]
        return [Known(part) for part in parts if part]


def _each_once(settings: Iterable[Setting]) -> tuple[Setting, ...]:
    """All rules and hooks apply. A later server replaces one of the same key."""
    return tuple({item.key if isinstance(item, Server) else item.digest: item for item in settings}.values())
