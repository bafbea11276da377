"""Folders as git sees them, for any walk that leaves out what git ignores."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from resolvers.diagnostics import BadFile
from resolvers.gitignore import IgnoreFile
from resolvers.sources.local import LiveTree
from resolvers.sources.repository import main_checkout, repository
from resolvers.sources.tree import Kind, Tree, read_one


class Listing:
    """One folder. `entries` maps each name to "file", "dir", "link" or "other", and is empty if it cannot be listed."""

    def __init__(self, tree: Tree, path: str, above: tuple[IgnoreFile, ...]) -> None:
        self.path = path
        self.entries: Mapping[str, Kind]
        try:
            self.entries = tree.list(path)
        except BadFile:
            self.entries = {}
        self._tree = tree
        self._prefix = path.removesuffix("/") + "/"
        self._ignore_files = above  # The nearest is first.
        if ".gitignore" in self.entries:
            self._ignore_files = (*_read(tree, path, self._prefix + ".gitignore"), *above)

    @classmethod
    def of(cls, folder: Path, workdir: Path, tree: Tree | None = None) -> Self:
        """A walk's first folder, by its real path. The ignore files above it in the workdir's repository apply."""
        repo = repository(workdir)
        return cls.within(repo, folder, tree or LiveTree(str(repo)), main_checkout(repo))

    @classmethod
    def within(cls, repo: Path, folder: Path, tree: Tree, main: Path | None = None) -> Self:
        """Like `of`, for a repository that is known, in a tree that may be on another machine.

        A worktree shares the `.git/info/exclude` of its `main` checkout.
        """
        above = []
        if folder.is_relative_to(repo):
            for parent in folder.parents:
                if parent.is_relative_to(repo):
                    above += _read(tree, str(parent), str(parent / ".gitignore"))
            if info := tree.locate(str((main or repo) / ".git/info")):
                above += _read(tree, str(repo), posixpath.join(info.path, "exclude"))
        return cls(tree, str(folder), tuple(above))

    def below(self, name: str) -> "Listing":
        """The folder of this name in this one."""
        return Listing(self._tree, self._prefix + name, self._ignore_files)

    def is_ignored(self, name: str) -> bool:
        """Whether git ignores the entry of this name, given that a walk has entered this folder."""
        if name == ".git":
            return True
        for file in self._ignore_files:
            verdict = file.ignores(self._prefix + name, self.entries[name] == "dir")
            if verdict is not None:
                return verdict
        return False

    @property
    def effort(self) -> int:
        """The work that this folder's ignore files have cost so far, by which a walk can bound its own."""
        return sum(file.effort for file in self._ignore_files)


def _read(tree: Tree, folder: str, path: str) -> list[IgnoreFile]:
    """The ignore file, if there is a regular one. Like git, it follows no link."""
    found = tree.locate(path)
    if found is None or found.kind != "file":
        return []
    try:
        return [IgnoreFile(folder, read_one(tree, path).decode("utf-8-sig", "replace"))]
    except BadFile:
        return []
