"""One file of settings, hooks or MCP servers, as a source."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resolvers.diagnostics import BadFile
from resolvers.formats import settings
from resolvers.formats.json_file import Home
from resolvers.products import Kind
from resolvers.sources import machine
from resolvers.sources.cache import Pass, cached
from resolvers.sources.guard import Guard, content_of
from resolvers.sources.local import disk_tree


@dataclass(frozen=True)
class SettingsFile:
    """A local file of settings, hooks or MCP servers, at `home.source`."""

    kind: Kind
    home: Home
    guard: Guard

    def resolve(self, workdir: Path) -> tuple[Any, ...]:
        return cached(self, lambda _: self._read())

    def local_root(self, workdir: Path) -> Path:
        return Path(machine.real(self.home.source))

    def _read(self) -> Pass:
        # The host's screen is not asked: no model reads this file, and leaving it out would lose its deny rules.
        result = Pass(disk_tree(self.guard.fence))
        folder = posixpath.dirname(self.home.source)
        try:
            if machine.is_shut(folder):
                result.tree.stamp(folder)
                raise BadFile("unreadable", "make its folder readable: Permission denied")
            if data := content_of(result.tree, self.home.source, self.guard):
                result.items += settings.read(self.kind, data, self.home)
                result.size = len(data)
        except BadFile as fault:
            result.items.append(settings.unread(self.kind, fault, self.home))
        return result
