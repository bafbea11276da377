"""Files inside a package."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

from resolvers.diagnostics import BadFile
from resolvers.sources.tree import Found, Kind, too_large

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable


class PackageTree:
    """An `importlib.resources` Traversable that is not a plain path. Paths start at its name, `root`."""

    def __init__(self, top: "Traversable") -> None:
        self.root = top.name
        self._top = top

    def locate(self, path: str) -> Found | None:
        first, _, _ = path.partition("/")
        if first != self.root:
            return None
        node = self._node(path)
        if node.is_dir():
            return Found(path, "dir")
        if node.is_file():
            return Found(path, "file")
        return None

    def list(self, folder: str) -> dict[str, Kind]:
        return {node.name: "dir" if node.is_dir() else "file" for node in self._node(folder).iterdir()}

    def stamp(self, path: str) -> Hashable:
        return None

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for path in paths:
            with self._node(path).open("rb") as file:
                data = file.read(limit + 1)
            yield data if len(data) <= limit else too_large(limit)

    def show(self, path: str) -> str:
        return f"package://{path}"

    def path_of(self, url: str) -> str | None:
        """The path that is shown as this URL, if there is one."""
        path = url.removeprefix("package://")
        return path if self.show(path) == url else None

    def unchanged(self) -> bool:
        return False

    def _node(self, path: str) -> "Traversable":
        _root, *names = path.split("/")
        node = self._top
        for name in names:
            node /= name
        return node
