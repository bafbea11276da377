"""The folders of a project: those from its root down to the workdir, and those below that hold something."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from resolvers.diagnostics import Diagnostic
from resolvers.products import KEPT
from resolvers.sources import machine
from resolvers.sources.cache import Pass, cached
from resolvers.sources.guard import Guard
from resolvers.sources.listing import Listing
from resolvers.sources.local import disk_tree
from resolvers.sources.repository import enclosing, main_checkout, repository
from resolvers.sources.tree import MAX_ENTRIES, SKIPPED

MAX_FOLDERS = 10_000
_BYTES_PER_FOLDER = 400  # Roughly what a tree keeps of each.
# What is in a product's own folders is read as that product means it.
_NOT_SEARCHED = SKIPPED | {".svn", ".jj", ".claude", ".agents", ".codex", ".cursor", ".disabled"}
_NOT_SEARCHED_IN_GITHUB = {kept.path.split("/")[1] for kept in KEPT if kept.path.startswith(".github/")}


class Folder(NamedTuple):
    """`governs` is its path from the workdir, and `label` that from the project's root."""

    path: str
    governs: str
    label: str
    guard: Guard
    names: frozenset[str]
    """Those of the names that were looked for which it has."""
    in_main_checkout: "Folder | None" = None
    """In a worktree, the same folder of the main checkout."""


class Project:
    """The repository around a workdir. A submodule is part of its parent's project, though its links stay inside it."""

    def __init__(self, workdir: Path) -> None:
        self.workdir = Path(machine.real(workdir))
        self._repos = enclosing(repository(self.workdir))
        self.root = self._repos[0]
        self.repo = self._repos[-1]

    def down_to_workdir(self, names: frozenset[str]) -> list[Folder]:
        """Each folder from the root to the workdir."""
        main = main_checkout(self.root)
        folders = []
        for path in (*reversed(self.workdir.parents), self.workdir):
            if not path.is_relative_to(self.root):
                continue
            fence = max(repo for repo in self._repos if path.is_relative_to(repo))
            folder = self._folder(str(path), Guard(str(fence), machine.is_the_users(path)), _held(str(path), names))
            if main:
                twin = str(main / folder.label)
                borrowed = folder._replace(path=twin, guard=Guard(str(main)), names=_held(twin, names))
                folder = folder._replace(in_main_checkout=borrowed)
            folders.append(folder)
        return folders

    def below_workdir(self, names: frozenset[str]) -> tuple[list[Folder], list[Diagnostic]]:
        """The folders that have any of these names, in order of path, and a warning if the search was cut short."""
        found = cached((Project, self.workdir, self.root, self.repo, names), lambda _: self._search(names))
        folders = [item for item in found if isinstance(item, Folder)]
        return folders, [item for item in found if isinstance(item, Diagnostic)]

    def _folder(self, path: str, guard: Guard, names: frozenset[str]) -> Folder:
        return Folder(path, relative(path, self.workdir), relative(path, self.root), guard, names)

    def _search(self, names: frozenset[str]) -> Pass:
        tree = disk_tree(str(self.repo))
        result = Pass(tree)
        # The dot folders of a home are caches and settings, and would use up the search.
        with_dots = not machine.home().is_relative_to(self.workdir)
        folders = [
            self._folder(listing.path, self._guard_below(listing.path), names.intersection(listing.entries))
            for listing in _walk(Listing.of(self.workdir, self.workdir, tree), with_dots, result)
            if not names.isdisjoint(listing.entries)
        ]
        result.items += sorted(folders, key=lambda folder: folder.path)
        return result

    def _guard_below(self, folder: str) -> Guard:
        """A clone below the workdir, or a download below the home folder, may not import its neighbours' files."""
        nearest = repository(Path(folder))
        if machine.exists(nearest / ".git") or machine.home().is_relative_to(self.repo):
            return Guard(fence=str(nearest))
        return Guard(fence=str(self.repo))


def relative(path: str | Path, start: str | Path) -> str:
    return os.path.relpath(path, start).replace(os.sep, "/")


def _held(folder: str, names: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name in names if machine.exists(f"{folder}/{name}"))


def _walk(top: Listing, with_dots: bool, result: Pass) -> Iterator[Listing]:
    """The folders below `top`. Breadth first, so that a walk cut short has still seen those nearest the top."""
    queue = deque((top, name) for name in _subfolders(top, with_dots))
    folders = 1
    work = len(top.entries)
    while queue:
        parent, name = queue.popleft()
        if folders >= MAX_FOLDERS or work > MAX_ENTRIES:
            result.items.append(_stopped(posixpath.join(parent.path, name)))
            break
        folders += 1
        effort_before = parent.effort  # It is counted so that a vast .gitignore ends the walk too.
        if parent.is_ignored(name):
            work += parent.effort - effort_before
            continue
        listing = parent.below(name)
        work += len(listing.entries) + listing.effort - effort_before
        # Tools keep worktrees and downloaded clones under dot folders.
        is_a_hidden_copy = ".git" in listing.entries and "/." in listing.path.removeprefix(top.path)
        if is_a_hidden_copy or "pyvenv.cfg" in listing.entries:
            continue
        yield listing
        queue.extend((listing, child) for child in _subfolders(listing, with_dots))
    result.size += _BYTES_PER_FOLDER * folders


def _subfolders(listing: Listing, with_dots: bool) -> list[str]:
    names = [name for name, kind in listing.entries.items() if kind == "dir" and _is_searched(name, with_dots)]
    if listing.path.endswith("/.github"):
        names = [name for name in names if name not in _NOT_SEARCHED_IN_GITHUB]
    return sorted(names)


def _is_searched(folder: str, with_dots: bool) -> bool:
    return (with_dots or not folder.startswith(".")) and folder not in _NOT_SEARCHED and folder.isprintable()


def _stopped(folder: str) -> Diagnostic:
    fix = (
        f"instructions were not looked for from here on, past {MAX_FOLDERS:,} folders or {MAX_ENTRIES:,} files: "
        "list generated folders in .gitignore, or choose a narrower workdir"
    )
    return Diagnostic("walk-stopped", folder, 1, fix, "warning")
