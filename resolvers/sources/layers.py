"""Sources that stand for several, such as a plugin. How many may depend on the workdir."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Layers(ABC):
    """Each layer counts as a source of its own, so a later one replaces the names of an earlier one."""

    @abstractmethod
    def layers(self, workdir: Path) -> Iterable[Any]:
        """The resolvers that it stands for now, lowest first."""

    def resolve(self, workdir: Path) -> Iterator[Any]:
        """The items of all its layers, for a resolver that wraps this one. A replaced skill or agent is left out."""
        latest: dict[object, Any] = {}
        for layer in expanded([self], workdir):
            for item in layer.resolve(workdir):
                latest[type(item), getattr(item, "key", id(item))] = item
        return iter(latest.values())


@dataclass(frozen=True)
class Known:
    """A layer whose items came to light while the others were being looked for."""

    items: tuple[Any, ...]
    root: Path | None = None

    def resolve(self, workdir: Path) -> tuple[Any, ...]:
        return self.items

    def local_root(self, workdir: Path) -> Path | None:
        return self.root


def expanded(resolvers: Iterable[Any], workdir: Path) -> list[Any]:
    """The resolvers, with its layers in the place of each that has some."""
    flat = []
    for resolver in resolvers:
        flat += expanded(resolver.layers(workdir), workdir) if isinstance(resolver, Layers) else [resolver]
    return flat
