"""The record of a plugin. Its skills, agents and the rest are artifacts of their own."""

from collections.abc import Iterable

from resolvers.artifacts import Artifact
from resolvers.diagnostics import Diagnostic

_NAMES_SHOWN = 5


class Plugin(Artifact):
    """A plugin in the folder `dir`. One from git has its `url`, the `ref` that was asked for and the `commit` it gave.

    With `loaded=False`, it is only a plugin that the file at `source` declares or enables.
    """

    name: str
    version: str | None = None
    dir: str | None = None
    url: str | None = None
    ref: str | None = None
    commit: str | None = None
    loaded: bool = True


def settle(found: Iterable[Plugin]) -> tuple[dict[str, Plugin], list[Diagnostic]]:
    """The plugins in effect by name, and a diagnostic for each file that declares or enables others."""
    found = list(found)
    in_effect = {plugin.name: plugin for plugin in found if plugin.loaded}
    folders = {plugin.dir for plugin in in_effect.values()}
    idle: dict[str, list[Plugin]] = {}
    first_told: dict[str | None, str] = {}  # A folder may have a manifest for each product, and be in a marketplace.
    for plugin in found:
        is_in_effect = plugin.name in in_effect or (plugin.dir is not None and plugin.dir in folders)
        is_told = plugin.dir is not None and first_told.setdefault(plugin.dir, plugin.source) != plugin.source
        if not is_in_effect and not is_told:
            idle.setdefault(plugin.source, []).append(plugin)
    return in_effect, [_not_loaded(source, plugins) for source, plugins in idle.items()]


def _not_loaded(source: str, plugins: list[Plugin]) -> Diagnostic:
    names = ", ".join(repr(plugin.name) for plugin in plugins[:_NAMES_SHOWN])
    if len(plugins) > _NAMES_SHOWN:
        names += f" and {len(plugins) - _NAMES_SHOWN:,} more"
    fix = f"not in effect: {names}. Load a plugin or a marketplace with --plugin, fs.plugin(path) or git.plugin(url)"
    return Diagnostic("plugin-not-loaded", source, 1, fix, "warning")
