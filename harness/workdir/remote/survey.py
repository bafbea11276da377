"""The far side as a build sees it. What it is asked is noted, and then fetched all together."""

import posixpath
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path

from harness.workdir.remote.facts import Fact, Facts
from harness.workdir.remote.link import Link
from harness.workdir.remote.tree import SweptTree, within_limit
from harness.workdir.workspace import MAX_BYTES, Workspace
from resolvers import BadFile, Found, Kind, Tree

_MOST_BYTES = 512_000_000


class NotingFacts(Facts):
    """It never asks the far side by itself. It says that an unseen path is missing, and notes it for `catch_up`."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.noted: set[str] = set()
        self.swept = SweptTree(link, self)
        """Its listings settle most questions."""

    def at(self, path: str | Path) -> Fact:
        path = str(path)
        if fact := self._known.get(path) or self.swept.fact_at(path):
            return fact
        self.noted.add(path)
        return Fact(None)

    def catch_up(self) -> bool:
        self._expected, self.noted = self.noted, set()
        if not self._expected:
            return False
        self._known |= self._look(min(self._expected), self._known)
        return True

    def _expect_too(self, path: Path) -> None:
        """Each step of the path is noted as it is reached."""


class Survey:
    """A `resolvers.Machine`, for one build. It is its own `tree`, and fetches no file that was not asked for.

    `workspace` knows only these `facts`.
    """

    def __init__(self, link: Link, facts: NotingFacts, workspace: Workspace) -> None:
        self.workspace = workspace
        self.workdir = Path(workspace.workdir)
        self.home = workspace.with_home(Path("~"))
        self._link = link
        self._facts = facts
        self._swept = self._facts.swept
        self._contents: dict[str, bytes | BadFile] = {}
        self._wanted: dict[str, None] = {}
        self._size = 0

    @property
    def tree(self) -> Tree:
        return self

    def live_tree(self) -> Tree:
        return SweptTree(self._link, Facts(self._link))

    def real(self, path: str) -> str:
        return str(self._facts.real(Path(path)))

    def exists(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return self._facts.at(posixpath.join(self.real(folder), name)).kind is not None

    def is_shut(self, path: str) -> bool:
        return self._facts.at(self.real(path)).is_shut

    def expect(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.real(str(path))

    def catch_up(self) -> bool:
        has_looked = self._facts.catch_up()
        wanted, self._wanted = self._wanted, {}
        fetched = self._swept.read([*wanted], MAX_BYTES)
        too_much = BadFile("source-too-large", f"keep the sources of a workspace under {_MOST_BYTES:,} bytes")
        for path in wanted:
            content = self._contents[path] = next(fetched) if self._size < _MOST_BYTES else too_much
            self._size += len(content) if isinstance(content, bytes) else 0
        return has_looked or bool(wanted)

    # As a tree

    def locate(self, path: str) -> Found | None:
        folder, name = posixpath.split(path)
        return self._swept.locate(posixpath.join(self.real(folder), name))

    def list(self, folder: str) -> dict[str, Kind]:
        return self._swept.list(folder)

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        return iter([self._content(path, limit) for path in paths])

    def stamp(self, path: str) -> Hashable:
        return None

    def show(self, path: str) -> str:
        return path

    def unchanged(self) -> bool:
        return False

    def _content(self, path: str, limit: int) -> bytes | BadFile:
        content = self._contents.get(path, self._swept.ignore_files.get(path))
        if content is not None:
            return content if isinstance(content, BadFile) else within_limit(content, limit)
        if self._facts.at(path).kind in ("dir", "link", "other"):
            return BadFile("not-a-file", "replace it with a regular file")
        self._wanted[path] = None
        return b""
