"""The files that a skill carries in `Skill.files`, read as a folder is."""

import posixpath
from collections.abc import Hashable, Iterator, Mapping, Sequence

from resolvers.diagnostics import BadFile
from resolvers.sources.tree import Found, Kind, too_large

ROOT = "/"


class CarriedTree:
    """A `Tree` in memory. A file that no folder could hold is left out of it, and is among its `faults`."""

    def __init__(self, files: Mapping[str, str | bytes]) -> None:
        self.faults: dict[str, BadFile] = {}
        self._files: dict[str, str | bytes] = {}
        self._folders: dict[str, dict[str, Kind]] = {ROOT: {}}
        for name, content in files.items():
            try:
                self._add(name, content)
            except BadFile as fault:
                self.faults[name] = fault

    def _add(self, name: str, content: str | bytes) -> None:
        steps = posixpath.normpath(name.replace("\\", "/")).split("/")
        if steps[0] in ("", ".", "..") or not name.isprintable():
            raise BadFile("bad-file-name", 'give it a printable path within the skill, such as "docs/notes.md"')
        *folders, path = [posixpath.join(ROOT, *steps[:depth]) for depth in range(len(steps) + 1)]
        if self.locate(path) or any(folder in self._files for folder in folders):
            raise BadFile("bad-file-name", "rename it: its path clashes with that of another file")
        for folder, step in zip(folders, steps, strict=True):
            self._folders.setdefault(folder, {})[step] = "file" if folder == folders[-1] else "dir"
        self._files[path] = content

    def locate(self, path: str) -> Found | None:
        path = posixpath.normpath(path)
        if path in self._files:
            return Found(path, "file")
        return Found(path, "dir") if path in self._folders else None

    def list(self, folder: str) -> dict[str, Kind]:
        return self._folders.get(folder, {})

    def stamp(self, path: str) -> Hashable:
        return None

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for path in paths:
            content = self._files[path]
            data = content.encode() if isinstance(content, str) else content
            yield too_large(limit) if len(data) > limit else data

    def show(self, path: str) -> str:
        return path.removeprefix(ROOT)

    def unchanged(self) -> bool:
        return True
