"""A plugin in a local folder, as a source."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resolvers.afar import far_project
from resolvers.diagnostics import BadFile, SourceError
from resolvers.sources.layers import Known, Layers
from resolvers.sources.places import Place


@dataclass(frozen=True, repr=False)
class PluginResolver(Layers):
    """A plugin or a marketplace in a local folder. Making one reads nothing."""

    place: Place
    trusted: bool = False
    only: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        trust = ", trusted=True" if self.trusted else ""
        return f"fs.plugin({self.place!r}{trust})"

    def layers(self, workdir: Path) -> tuple[Any, ...]:
        from resolvers.builtin.plugin_folder import layers_of

        if self.place.is_relative and (far := far_project(workdir)):
            return tuple(far.layers_of(self))
        tree, path, guard, _ = self.place.open(workdir)
        try:
            found = guard.follow(tree, path)
        except BadFile as fault:
            return (Known((fault.at(path),)),)
        if found is None or found.kind != "dir":
            raise SourceError(f"there is no plugin at {path}: give the folder of a plugin, or of a marketplace")
        return layers_of(found.path, self.trusted, self.only)


def chosen_names(only: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(only, str):
        raise TypeError(f"only= takes a list of names, as in only=[{only!r}]")
    return None if only is None else tuple(only)
