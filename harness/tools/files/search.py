"""The tools `list` and `grep`."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from durable import ToolContext, ToolError, redact, tool
from harness.tools.files.text import BYTE_ORDER_MARK, PAGE_CHARS, decoded, explained, with_line_feeds
from harness.workdir import OpenFile, Places, Search, globs
from resolvers import Listing

if TYPE_CHECKING:
    import regex  # type: ignore[import-untyped, unused-ignore]

_SECONDS = 30
_LINE_CHARS = 300
_BLOCK_CHARS = 1000
_MOST_AT_ONCE = 250_000  # Bytes. A larger file is read a piece at a time.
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
    with explained(path), Places.of(ctx.run).search(ctx.call, path, reads=False) as search:
        entries = _Walk(ctx, search, glob).entries(deep=bool(glob))
        names = (search.show(entry.path) + ("/" if entry.kind == "dir" else "") for entry in entries)
        found = _bounded(names, _MOST_NAMES)
    return found or _nothing("No files.", search)


@tool(idempotent=True, parallel=True, read_only=True, paths=["path"])
def grep(ctx: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False) -> str:
    """Find the lines that match a regular expression, as `file:line:text`. What git ignores is left out.

    Args:
        path: A folder or a file.
        glob: Search only such files, as in `*.py`.
    """
    compiled = _compile(pattern, ignore_case)
    with explained(path), Places.of(ctx.run).search(ctx.call, path, reads=True) as search:
        matcher = _Grep(compiled, search, _Walk(ctx, search, glob))
        found = _bounded(matcher.hits(), _MOST_MATCHES)
    lines = [found or _nothing("No matches.", search)]
    if matcher.skipped:
        lines.append(f"[Not searched: {_first_few(matcher.skipped)}.]")
    if search.secret_files:
        lines.append(f"[Not searched, as such files usually hold secrets: {_first_few(search.secret_files)}.]")
    return "\n".join(lines)


def _nothing(found: str, search: Search) -> str:
    if not search.ruled_out:
        return found
    return f"{found}\n[Files and folders that the permissions keep from this search: {search.ruled_out}.]"


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_SKIPPED])
    return f"{shown}, and more" if len(names) > _MOST_SKIPPED else shown


class _Entry(NamedTuple):
    path: str
    kind: str


class _Walk:
    """Depth first, in order of name. It follows no link, and never enters `.git`."""

    def __init__(self, ctx: ToolContext, search: Search, glob: str) -> None:
        self._run = ctx.run
        self._search = search
        places = Places.of(ctx.run)
        self._workdir = places.workdir
        self._store = {str(path).casefold() for path in places.store}
        self._deadline = time.monotonic() + _SECONDS
        try:
            self._globs = globs.parse(glob.removeprefix(os.path.join(self._workdir, ""))) if glob else []
        except ValueError as error:
            raise ToolError(f"The glob cannot be used: {error}.") from None

    def check_time(self) -> None:
        if self._run.stopping or time.monotonic() > self._deadline:
            raise TimeoutError("the search ran out of time. Narrow the path or the glob")

    def entries(self, deep: bool) -> Iterator[_Entry]:
        """The top folder's own entries or, if `deep`, all but the folders at any depth."""
        top = self._search.listing
        if top is None:
            raise ToolError(f"{self._search.show(str(self._search.top))} is not a folder.")
        stack = [(top, self._visible(top))]  # Not recursion: folders may nest deeper than Python's calls.
        while stack:
            listing, remaining = stack[-1]
            entry = next(remaining, None)
            if entry is None:
                stack.pop()
            elif deep and entry.kind == "dir":
                if self._search.may_enter(entry.path):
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
            if not listing.is_ignored(name) and path.casefold() not in self._store:
                yield _Entry(path, kind)

    def _glob_starts(self, folder: Path) -> set[tuple[str, ...]]:
        """The names that lead to a folder. Models write a glob from the searched folder or from the workdir."""
        if not self._globs:
            return set()
        bases = (self._search.top, self._workdir)
        return {folder.relative_to(base).parts for base in bases if folder.is_relative_to(base)}

    def _fits_glob(self, starts: set[tuple[str, ...]], name: str) -> bool:
        if not self._globs:
            return True
        for start in starts:
            for glob in self._globs:
                if globs.covers(glob, (*start, name)):
                    return True
        return False


class _Grep:
    """One call of `grep`. `skipped` names each file that it could not search, and why."""

    def __init__(self, pattern: "regex.Pattern[str]", search: Search, walk: _Walk) -> None:
        self._pattern = pattern
        self._files = search
        self._walk = walk
        self.skipped: list[str] = []

    def hits(self) -> Iterator[str]:
        if self._files.listing is None:
            yield from self._hits_in(str(self._files.top))
            return
        files = (entry.path for entry in self._walk.entries(deep=True) if entry.kind == "file")
        for file in self._files.read_ahead(files):
            yield from self._hits_in(file)

    def _hits_in(self, path: str) -> Iterator[str]:
        try:
            file = self._files.open(path)
        except OSError as error:
            self.skipped.append(f"{self._files.show(path)} ({error.strerror or error})")
            return
        if file is None:
            return
        with file:
            for number, line in self._matches(self._text_of(file, path)):
                yield f"{self._files.show(path)}:{number}:{line}"

    def _text_of(self, file: OpenFile, path: str) -> Iterable[str]:
        """In runs of whole lines, of which a binary file has none."""
        if file.size <= _MOST_AT_ONCE:
            start = file.read()
            if b"\0" not in start:
                return [with_line_feeds(start.removeprefix(BYTE_ORDER_MARK)).decode(errors="replace")]
        else:
            start = next(file.chunks(), b"")
            if not any(b"\0" in chunk for chunk in file.chunks()):
                return _whole_lines(decoded(file.chunks(), errors="replace"))
        was_named = self._files.listing is None
        if was_named or start.startswith(_UTF16_MARKS):
            self.skipped.append(f"{self._files.show(path)} (binary or UTF-16)")
        return []

    def _matches(self, texts: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Lines are tried only in a block that matches, which is quicker. A whole file could take quadratic time."""
        first_line = 1
        for text in texts:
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


def _whole_lines(pieces: Iterable[str]) -> Iterator[str]:
    """The same text, in pieces that end with a line."""
    unfinished: list[str] = []
    for piece in pieces:
        lines, line_end, rest = piece.rpartition("\n")
        if line_end:
            yield "".join([*unfinished, lines, line_end])
            unfinished.clear()
        unfinished.append(rest)
    yield "".join(unfinished)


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
    match_at = len(redact(line[:match_at]))
    line = redact(line)  # Half a key would not be known for one later.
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
