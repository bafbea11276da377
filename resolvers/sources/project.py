"""Finding a project's AGENTS.md files: above the workdir, in it and below it."""

import os
import posixpath
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from resolvers.diagnostics import Diagnostic
from resolvers.sources.cache import Pass
from resolvers.sources.guard import Guard
from resolvers.sources.instructions import NAMES, InstructionsReader
from resolvers.sources.listing import Listing
from resolvers.sources.local import LocalTree
from resolvers.sources.repository import home, repository
from resolvers.sources.tree import MAX_ENTRIES, SKIPPED

MAX_FOLDERS = 10_000
_BYTES_PER_FOLDER = 400  # Roughly what a tree keeps of each.


def scan_project(workdir: Path, repo: Path, name: str) -> Pass:
    """Each file of this name from the repository's root down to the workdir, then those below it."""
    tree = LocalTree(str(repo))
    reader = InstructionsReader(tree)
    is_standard = name == "AGENTS.md"
    names = NAMES if is_standard else (name,)

    above = [folder for folder in reversed(workdir.parents) if folder.is_relative_to(repo)]
    for folder in (*above, workdir):
        governs = Path(os.path.relpath(folder, workdir)).as_posix()
        is_home = folder == home()
        # In the home folder, .claude/CLAUDE.md is a source of its own.
        choices = (*names, ".claude/CLAUDE.md") if is_standard and not is_home else names
        reader.add_first(str(folder), choices, governs, Guard(fence=str(repo), users_own=is_home))

    top = Listing.of(workdir, workdir, tree)
    for path, governs in sorted(_folders_with(names, top, reader.result)):
        reader.add_first(path, names, governs, _guard_below(path, repo))
    return reader.result


def _guard_below(folder: str, repo: Path) -> Guard:
    """A clone below the workdir, or a download below the home folder, may not import its neighbours' files."""
    nearest = repository(Path(folder))
    if os.path.lexists(nearest / ".git") or home().is_relative_to(repo):
        return Guard(fence=str(nearest))
    return Guard(fence=str(repo))


def _folders_with(names: Sequence[str], top: Listing, result: Pass) -> Iterator[tuple[str, str]]:
    """The path of each folder below `top` that has such a file, whole and relative.

    Breadth first, so that a walk cut short has still seen the folders nearest the top.
    """
    queue = deque((top, name, name) for name in _subfolders(top))
    folders = 1
    work = len(top.entries)
    while queue:
        parent, name, relative = queue.popleft()
        if folders >= MAX_FOLDERS or work > MAX_ENTRIES:
            result.items.append(_stopped(posixpath.join(parent.path, name), names[0]))
            break
        folders += 1
        effort_before = parent.effort  # It is counted so that a vast .gitignore ends the walk too.
        if parent.is_ignored(name):
            work += parent.effort - effort_before
            continue
        listing = parent.below(name)
        work += len(listing.entries) + listing.effort - effort_before
        if "pyvenv.cfg" in listing.entries:
            continue
        if not listing.entries.keys().isdisjoint(names):
            yield listing.path, relative
        for child in _subfolders(listing):
            queue.append((listing, child, f"{relative}/{child}"))
    result.size += _BYTES_PER_FOLDER * folders


def _subfolders(listing: Listing) -> list[str]:
    return sorted([name for name, kind in listing.entries.items() if kind == "dir" and _is_searched(name)])


def _is_searched(folder: str) -> bool:
    return not folder.startswith(".") and folder not in SKIPPED and folder.isprintable()


def _stopped(folder: str, name: str) -> Diagnostic:
    fix = (
        f"{name} was not looked for from here on, past {MAX_FOLDERS:,} folders or {MAX_ENTRIES:,} files: "
        "list generated folders in .gitignore, or choose a narrower workdir"
    )
    return Diagnostic("walk-stopped", folder, 1, fix, "warning")
