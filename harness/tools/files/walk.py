"""The files that one call of `list` or `grep` comes to, in order of name, and those that it passes over."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from durable import ToolContext, ToolError
from harness.tools.files import ripgrep
from harness.workdir import Places, Search, globs
from resolvers import Listing

_SECONDS = 30
_NAMES_ONLY = ("--files", "--debug")


class Entry(NamedTuple):
    path: str
    kind: str


class PassedOver(NamedTuple):
    ignored: list[str]
    """The folders, and the files that fit the glob, which git ignores."""
    irregular: list[str]
    """The links and pipes that were met where files were to be read."""
    binary: list[str]


class Walk:
    """It follows no link, and never enters `.git`. With ripgrep it gives the same, but sooner."""

    def __init__(
        self, ctx: ToolContext, search: Search, glob: str = "", *, ignored: bool = False, seconds: float = _SECONDS
    ) -> None:
        self._passed_over = PassedOver([], [], [])
        self._sighting: ripgrep.Sighting | None = None
        self._was_sighted_by_type = False
        self._run = ctx.run
        self._search = search
        self._takes_ignored = ignored
        places = Places.of(ctx.run)
        self._workspace = places.workspace
        self._store = {str(path).casefold() for path in places.store}
        self._deadline = time.monotonic() + seconds
        self._glob = _Glob(glob, search.top, places.workdir)
        self._prefix = os.path.join(search.top, "")
        self._entered: dict[str, bool] = {"": True}
        self._listings: dict[str, Listing] = {}

    def check_time(self) -> None:
        if self._run.stopping or time.monotonic() > self._deadline:
            raise TimeoutError("the search ran out of time. Narrow the path or the glob")

    def children(self) -> Iterator[Entry]:
        return self._visible(self._top())

    def files(self) -> Iterator[Entry]:
        """All but the folders, at any depth."""
        sighting = self._sighting = self._sight(_NAMES_ONLY)
        if sighting is None:
            return self._walked()
        names = self._glob.sifted([*sighting.files, *sighting.irregular])
        return (Entry(path, "file") for path in self._admitted(names))

    def files_to_read(self, matching: Sequence[str] | None) -> Iterator[str]:
        """The regular files, or at least those that ripgrep finds with these arguments and those of secrets."""
        types = self._glob.for_ripgrep()
        # With both, ripgrep would take its time to report on the type of each file.
        sighting = self._sight([*matching, *(types or ["--debug"])]) if matching else None
        secrets = self._search.narrow(sighting.files, sighting.ignored) if sighting else None
        if sighting and secrets is not None:
            self._sighting, self._was_sighted_by_type = sighting, bool(types)
            yield from self._admitted(sighting.matching.union(secrets))
            return
        for entry in self._walked():
            if entry.kind == "file":
                yield entry.path
            else:
                self._passed_over.irregular.append(entry.path)

    def passed_over(self) -> PassedOver:
        """Once the walk is over. This also completes the search's count of what the rules have kept from it."""
        sighting = self._sight(_NAMES_ONLY) if self._was_sighted_by_type else self._sighting
        passed = self._passed_over
        if sighting is None:
            return passed
        if self._search.has_rules:
            self._count_ruled_out(sighting.files)
        passed.irregular.extend(self._admitted(sighting.irregular))
        passed.binary.extend(self._admitted(sighting.binary))
        for name in {*self._ignored_at_the_top(), *sighting.ignored}:
            folder, _, last = name.rpartition("/")
            may_be_a_folder = self._top().entries.get(name) == "dir" or (folder and "." not in last[1:])
            if (may_be_a_folder or self._is_wanted(self._prefix + name)) and self._may_enter(folder):
                passed.ignored.append(self._prefix + name)
        return passed

    def _top(self) -> Listing:
        if self._search.listing is None:
            raise ToolError(f"{self._search.show(str(self._search.top))} is not a folder.")
        return self._search.listing

    # Folder by folder

    def _walked(self) -> Iterator[Entry]:
        top = self._top()
        stack = [(top, self._visible(top))]  # Not recursion: folders may nest deeper than Python's calls.
        while stack:
            listing, remaining = stack[-1]
            entry = next(remaining, None)
            if entry is None:
                stack.pop()
            elif entry.kind != "dir":
                yield entry
            elif self._may_enter(entry.path.removeprefix(self._prefix)):
                below = listing.below(os.path.basename(entry.path))
                stack.append((below, self._visible(below)))

    def _visible(self, listing: Listing) -> Iterator[Entry]:
        """One folder's subfolders, and those of its files that the glob selects."""
        prefix = os.path.join(listing.path, "")
        for name, kind in sorted(listing.entries.items()):
            self.check_time()
            path = prefix + name
            if name == ".git" or (kind != "dir" and not self._is_wanted(path)):
                continue
            if self._takes_ignored or not listing.is_ignored(name):
                yield Entry(path, kind)
            else:
                self._passed_over.ignored.append(path)

    def _is_wanted(self, path: str) -> bool:
        return self._glob.selects(path) and path.casefold() not in self._store

    def _may_enter(self, folder: str) -> bool:
        """For a path from the top. Each folder is judged once, and only if those above it may be entered."""
        unjudged = []
        while folder not in self._entered:
            unjudged.append(folder)
            folder = folder.rpartition("/")[0]
        is_open = self._entered[folder]
        for folder in reversed(unjudged):
            path = self._prefix + folder
            is_open = is_open and path.casefold() not in self._store and self._search.may_enter(path)
            self._entered[folder] = is_open
        return is_open

    # From ripgrep's sighting

    def _sight(self, arguments: Sequence[str]) -> ripgrep.Sighting | None:
        top = self._top()
        if top.entries.get(".gitignore", "file") != "file":  # Unlike git, ripgrep would open it.
            return None
        folders = [name for name in self._ignored_at_the_top() if re.fullmatch(r"[\w.-]+", name)]
        ignoring = ["--no-ignore"] if self._takes_ignored else [f"--glob=!/{name}/" for name in folders]
        seconds = (self._deadline - time.monotonic()) / 2  # If it does not finish, a walk can still give a first page.
        return ripgrep.sight(self._workspace, top.path, [*arguments, *ignoring], seconds, lambda: self._run.stopping)

    def _count_ruled_out(self, names: list[str]) -> None:
        for folder in {name.rpartition("/")[0] for name in names}:
            self._may_enter(folder)
        if self._search.is_narrowed:
            for path in self._admitted(names):
                self._search.count(path)

    def _ignored_at_the_top(self) -> list[str]:
        top = self._top()
        return [] if self._takes_ignored else [name for name in top.entries if name != ".git" and top.is_ignored(name)]

    def _admitted(self, names: Iterable[str]) -> Iterator[str]:
        """The absolute paths of those that the walk would have come to."""
        for name in _in_order(names):
            path = self._prefix + name
            if self._is_wanted(path) and self._may_enter(name.rpartition("/")[0]) and self._is_visible(name):
                yield path

    def _is_visible(self, name: str) -> bool:
        """Ripgrep is not given the ignore files above the top, for it knows no end to how far up they apply."""
        if self._takes_ignored or self._search.top == self._workspace.repository:
            return True
        listing = self._top()
        for step in name.split("/"):
            path = os.path.join(listing.path, step)
            if step not in listing.entries:
                return False
            if listing.is_ignored(step):
                self._passed_over.ignored.append(path)
                return False
            if listing.entries[step] == "dir":
                listing = self._listings[path] = self._listings.get(path) or listing.below(step)
        return True


class _Glob:
    """Models write a glob from the searched folder or from the workdir. An empty one selects every file."""

    def __init__(self, glob: str, top: Path, workdir: Path) -> None:
        self._bases = {os.path.join(top, ""), os.path.join(workdir, "")}
        try:
            self._alternatives = globs.parse(glob.removeprefix(os.path.join(workdir, ""))) if glob else []
        except ValueError as error:
            raise ToolError(f"The glob cannot be used: {error}.") from None
        self._last_names = [names[-1] for names in self._alternatives]
        self._above = str(top)

    def selects(self, path: str) -> bool:
        if not self._alternatives:
            return True
        starts = (path.removeprefix(base).split("/") for base in self._bases if path.startswith(base))
        return any(globs.covers(glob, names) for names in starts for glob in self._alternatives)

    def sifted(self, names: list[str]) -> Iterable[str]:
        """Quickly, at least those paths from the top that it selects: they hold some text of its last name."""
        texts = {max(re.split(r"\[.*|[*?]", last), key=len) for last in self._last_names}
        if not texts or any(text in self._above and text in self._last_names for text in texts) or "" in texts:
            return names
        return {name for text in texts for name in names if text in name}

    def for_ripgrep(self) -> list[str]:
        """As a type of file, since a glob of ripgrep's would let in what git ignores."""
        lasts = [last for last in self._last_names if "{" not in last]
        if not lasts or not all(re.fullmatch(r"[\w.*-]*\*[\w.*-]*", last) and last.strip("*") for last in lasts):
            return []
        return [*(f"--type-add=wanted:{last}" for last in lasts), "--type=wanted"]


def _in_order(paths: Iterable[str]) -> list[str]:
    """As a walk comes to them."""
    return sorted(paths, key=lambda path: path.replace("/", "\0"))
