"""The tools `list` and `grep`."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from durable import ToolContext, ToolError, tool
from harness.tools.files.text import PAGE_CHARS, explained, load, unix
from harness.workdir import Places, globs
from resolvers import Listing

if TYPE_CHECKING:
    import regex  # type: ignore[import-untyped, unused-ignore]

_SECONDS = 30
_LINE_CHARS = 300
_BLOCK_CHARS = 1000
_MOST_NAMES = 1000
_MOST_MATCHES = 200
_MOST_SKIPPED = 5
_MOST_UNROLLED = 500_000
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


@tool(name="list", idempotent=True, parallel=True, read_only=True, paths=["path"])
def list_files(ctx: ToolContext, path: str = ".", glob: str = "") -> str:
    """List a folder, or find files below it by name. What git ignores is left out.

    Args:
        glob: Such as `*.py` or `src/**/test_*.{js,ts}`. Without it, only the folder's own entries are listed.
    """
    walk = _Walk(ctx, path, glob)
    names = (walk.show(entry.path) + ("/" if entry.kind == "dir" else "") for entry in walk.entries(deep=bool(glob)))
    return _bounded(names, _MOST_NAMES) or "No files."


@tool(idempotent=True, parallel=True, read_only=True, paths=["path"])
def grep(ctx: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False) -> str:
    """Find the lines that match a regular expression, as `file:line:text`. What git ignores is left out.

    Args:
        path: A folder or a file.
        glob: Search only such files, as in `*.py`.
    """
    search = _Search(ctx, _compile(pattern, ignore_case), _Walk(ctx, path, glob))
    found = _bounded(search.hits(), _MOST_MATCHES) or "No matches."
    if not search.skipped:
        return found
    skipped = ", ".join(search.skipped[:_MOST_SKIPPED])
    if len(search.skipped) > _MOST_SKIPPED:
        skipped += ", and more"
    return f"{found}\n[Not searched: {skipped}.]"


class _Entry(NamedTuple):
    path: str
    kind: str


class _Walk:
    """Depth first, in order of name. It follows no link, and never enters `.git`."""

    def __init__(self, ctx: ToolContext, path: str, glob: str) -> None:
        self._run = ctx.run
        self._places = Places.of(ctx.run)
        self._deadline = time.monotonic() + _SECONDS
        self._prefix = os.path.join(self._places.workdir, "")
        with explained(path):
            self.top = self._places.readable(path)
            self.top.stat()
        try:
            self._globs = globs.parse(glob.removeprefix(self._prefix)) if glob else []
        except ValueError as error:
            raise ToolError(f"The glob cannot be used: {error}.") from None

    def show(self, path: str) -> str:
        name = path.removeprefix(self._prefix)
        return name if name.isprintable() else ascii(name)

    def check_time(self) -> None:
        if self._run.stopping or time.monotonic() > self._deadline:
            raise TimeoutError("the search ran out of time. Narrow the path or the glob")

    def entries(self, deep: bool) -> Iterator[_Entry]:
        """The top folder's own entries or, if `deep`, all but the folders at any depth."""
        if not self.top.is_dir():
            raise ToolError(f"{self.show(str(self.top))} is not a folder.")
        top = Listing.of(self.top, self._places.workdir)
        stack = [(top, self._visible(top))]  # Not recursion: folders may nest deeper than Python's calls.
        while stack:
            listing, remaining = stack[-1]
            entry = next(remaining, None)
            if entry is None:
                stack.pop()
            elif deep and entry.kind == "dir":
                below = listing.below(os.path.basename(entry.path))
                stack.append((below, self._visible(below)))
            else:
                yield entry

    def _visible(self, listing: Listing) -> Iterator[_Entry]:
        """One folder's subfolders, and those of its files that the glob selects."""
        starts = self._glob_starts(Path(listing.path))
        prefix = os.path.join(listing.path, "")
        for name in sorted(listing.entries):
            self.check_time()
            kind = listing.entries[name]
            if kind != "dir" and not self._fits_glob(starts, name):
                continue
            path = prefix + name
            if not listing.is_ignored(name) and not self._places.is_store(path):
                yield _Entry(path, kind)

    def _glob_starts(self, folder: Path) -> set[tuple[str, ...]]:
        """The names that lead to a folder. Models write a glob from the searched folder or from the workdir."""
        if not self._globs:
            return set()
        bases = (self.top, self._places.workdir)
        return {folder.relative_to(base).parts for base in bases if folder.is_relative_to(base)}

    def _fits_glob(self, starts: set[tuple[str, ...]], name: str) -> bool:
        if not self._globs:
            return True
        for start in starts:
            for glob in self._globs:
                if globs.covers(glob, (*start, name)):
                    return True
        return False


class _Search:
    """One call of `grep`. `skipped` names each file that it could not search, and why."""

    def __init__(self, ctx: ToolContext, pattern: "regex.Pattern[str]", walk: _Walk) -> None:
        self._ctx = ctx
        self._pattern = pattern
        self._walk = walk
        self.skipped: list[str] = []

    def hits(self) -> Iterator[str]:
        if not self._walk.top.is_dir():
            yield from self._hits_in(str(self._walk.top))
            return
        for entry in self._walk.entries(deep=True):
            if entry.kind == "file":
                yield from self._hits_in(entry.path)

    def _hits_in(self, file: str) -> Iterator[str]:
        is_cleared = False
        for number, line in self._matches(self._text_of(file)):
            if not is_cleared and Places.of(self._ctx.run).is_hidden(self._ctx.call, Path(file)):
                return  # In silence: even a count would tell what the file holds.
            is_cleared = True
            yield f"{self._walk.show(file)}:{number}:{line}"

    def _text_of(self, file: str) -> str:
        """Empty if the file cannot be searched."""
        try:
            data = load(file)
        except OSError as error:
            self.skipped.append(f"{self._walk.show(file)} ({error.strerror or error})")
            return ""
        if b"\0" not in data:
            return unix(data.decode(errors="replace").removeprefix("\ufeff"))
        was_named = file == str(self._walk.top)
        if was_named or data.startswith(_UTF16_MARKS):
            self.skipped.append(f"{self._walk.show(file)} (binary or UTF-16)")
        return ""

    def _matches(self, text: str) -> Iterator[tuple[int, str]]:
        """Lines are tried only in a block that matches, which is quicker. A whole file could take quadratic time."""
        first_line = 1
        for block in _blocks(text):
            self._walk.check_time()
            if self._search(block):
                for number, line in enumerate(block.split("\n"), first_line):
                    if match := self._search(line):
                        yield number, _excerpt(line, match.start())
            first_line += block.count("\n") + 1

    def _search(self, text: str) -> "regex.Match[str] | None":
        try:
            return self._pattern.search(text, timeout=1 + len(text) / 2e6)
        except TimeoutError:
            raise TimeoutError("the pattern takes too long to match. Simplify it") from None


def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    import regex  # Unlike `re`, it can time out, and it lets other threads run meanwhile.

    if _unrolled_size(pattern) > _MOST_UNROLLED:
        raise ToolError("The pattern repeats too much. Use smaller counts.")
    flags = regex.MULTILINE
    if ignore_case:
        flags |= regex.IGNORECASE
    try:
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The pattern is not a regular expression: {error}. Put \\ before a literal ( or [.") from None


def _unrolled_size(pattern: str) -> int:
    """An upper bound. `regex` unrolls counted repeats with no time limit, and those of groups can multiply."""
    size = len(pattern)
    copies = 1
    for group_end, count in re.findall(r"(\)?)\s*\{\s*(\d{1,99})", pattern):
        if group_end:
            copies *= max(1, int(count))
        else:
            size += max(1, int(count))
    return size * copies


def _blocks(text: str) -> Iterator[str]:
    """Runs of whole lines, each without its last line break."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARS)
        if end < 0:
            yield text[start:].removesuffix("\n")
            return
        yield text[start:end]
        start = end + 1


def _excerpt(line: str, match_at: int) -> str:
    """The part of a long line around its match."""
    if len(line) <= _LINE_CHARS:
        return line
    start = max(0, match_at - _LINE_CHARS // 3)
    end = start + _LINE_CHARS
    before = "…" if start > 0 else ""
    after = "…" if end < len(line) else ""
    return before + line[start:end] + after


def _bounded(lines: Iterator[str], most: int) -> str:
    shown: list[str] = []
    room = PAGE_CHARS
    try:
        for line in lines:
            room -= len(line) + 1
            if len(shown) == most or room < 0:
                return "\n".join([*shown, f"[Only the first {len(shown)} are shown. Narrow the search.]"])
            shown.append(line)
    except TimeoutError as error:
        raise ToolError("\n".join([*shown, f"[Stopped early: {error}.]"])) from None
    return "\n".join(shown)
