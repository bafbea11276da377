"""The tools `list` and `grep`."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from durable import ToolContext, ToolError, tool
from harness.tools.files.text import PAGE_CHARS, explained, load, unix
from harness.workdir import Places, globs
from resolvers import Ignores, repository

if TYPE_CHECKING:
    import regex  # type: ignore[import-untyped, unused-ignore]

_SECONDS = 30
_LINE_CHARS = 300
_BLOCK_CHARS = 1000


@tool(name="list", idempotent=True, parallel=True, read_only=True, paths=["path"])
def list_files(ctx: ToolContext, path: str = ".", glob: str = "") -> str:
    """List a folder, or find files below it by name. What git ignores is left out.

    Args:
        glob: Such as `*.py` or `src/**/test_*.{js,ts}`. Without it, only the folder's own entries are listed.
    """
    walk = _Walk(ctx, path, glob)
    entries = walk.entries(deep=bool(glob))
    names = (walk.show(entry.path) + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
    return _bounded(names, 1000) or "No files."


@tool(idempotent=True, parallel=True, read_only=True, paths=["path"])
def grep(ctx: ToolContext, pattern: str, path: str = ".", glob: str = "", ignore_case: bool = False) -> str:
    """Find the lines that match a regular expression, as `file:line:text`. What git ignores is left out.

    Args:
        path: A folder or a file.
        glob: Search only such files, as in `*.py`.
    """
    compiled, walk = _compile(pattern, ignore_case), _Walk(ctx, path, glob)
    skipped: list[str] = []

    def hits() -> Iterator[str]:
        below = (entry.path for entry in walk.entries(deep=True) if entry.is_file(follow_symlinks=False))
        for file in below if walk.top.is_dir() else [str(walk.top)]:
            try:
                data = load(file)
            except OSError as error:
                skipped.append(f"{walk.show(file)} ({error.strerror or error})")
                continue
            if b"\0" in data:
                if file == str(walk.top) or data.startswith((b"\xff\xfe", b"\xfe\xff")):
                    skipped.append(f"{walk.show(file)} (binary or UTF-16)")
                continue
            shown = False
            for number, line in _matches(compiled, unix(data.decode(errors="replace").removeprefix("\ufeff")), walk):
                if not shown and Places.of(ctx.run).is_hidden(ctx.call, Path(file)):
                    break  # In silence: even a count would tell what the file holds.
                shown = True
                yield f"{walk.show(file)}:{number}:{line}"

    found = _bounded(hits(), 200) or "No matches."
    return (
        f"{found}\n[Not searched: {', '.join(skipped[:5])}{', and more' * (len(skipped) > 5)}.]" if skipped else found
    )


class _Walk:
    """Depth first, in order of name. It follows no link, and never enters `.git`."""

    def __init__(self, ctx: ToolContext, path: str, glob: str) -> None:
        self._places, self._run, self._deadline = Places.of(ctx.run), ctx.run, time.monotonic() + _SECONDS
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

    def check(self) -> None:
        if self._run.stopping or time.monotonic() > self._deadline:
            raise TimeoutError("the search ran out of time. Narrow the path or the glob")

    def entries(self, deep: bool) -> Iterator[os.DirEntry[str]]:
        if not self.top.is_dir():
            raise ToolError(f"{self.show(str(self.top))} is not a folder.")
        repo = repository(self._places.workdir)
        ignores = _with(Ignores(), str(repo), ".git/info/exclude")
        for folder in reversed(self.top.parents):
            ignores = _with(ignores, str(folder)) if folder.is_relative_to(repo) else ignores
        stack = [self._folder(str(self.top), ignores)]
        while stack:
            for entry, ignores in stack[-1]:
                if deep and entry.is_dir(follow_symlinks=False):
                    stack.append(self._folder(entry.path, ignores))
                    break
                yield entry
            else:
                stack.pop()

    def _folder(self, folder: str, outer: Ignores) -> Iterator[tuple[os.DirEntry[str], Ignores]]:
        entries = []
        with suppress(OSError), os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        ignores = _with(outer, folder)
        for_files = Ignores(tuple(item for item in ignores.patterns if not item[2].rstrip().endswith("/")))
        wanted = self._wanted(folder)
        for entry in entries:
            self.check()
            if entry.name == ".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                if not ignores.cover(entry.path):
                    yield entry, ignores
            elif wanted(entry.name) and not for_files.cover(entry.path) and not self._places.is_store(entry.path):
                yield entry, ignores

    def _wanted(self, folder: str) -> Callable[[str], bool]:
        """Models write a glob from the searched folder or from the workdir, so both count."""
        if not self._globs:
            return lambda _: True
        path = Path(folder)
        starts = {path.relative_to(top).parts for top in (self.top, self._places.workdir) if path.is_relative_to(top)}
        return lambda name: any(globs.covers(glob, (*start, name)) for glob in self._globs for start in starts)


def _with(ignores: Ignores, folder: str, name: str = ".gitignore") -> Ignores:
    try:
        return ignores.with_file(folder, load(os.path.join(folder, name)).decode("utf-8-sig", "replace"))
    except OSError:
        return ignores


def _compile(pattern: str, ignore_case: bool) -> "regex.Pattern[str]":
    import regex  # Unlike `re`, it can time out, and it lets other threads run meanwhile.

    # It unrolls counted repeats, with no time limit, and those of groups can multiply.
    repeats = [(after, max(1, int(count))) for after, count in regex.findall(r"(\)?)\s*\{\s*(\d{1,99})", pattern)]
    inner = sum(count for after, count in repeats if not after) + len(pattern)
    if inner * math.prod(count for after, count in repeats if after) > 500_000:
        raise ToolError("The pattern repeats too much. Use smaller counts.")
    try:
        return regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0), cache_pattern=False)
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The pattern is not a regular expression: {error}. Put \\ before a literal ( or [.") from None


def _matches(pattern: "regex.Pattern[str]", text: str, walk: _Walk) -> Iterator[tuple[int, str]]:
    """Lines are tried only in a block that matches, which is quicker. A whole file could take quadratic time."""

    def search(subject: str) -> "regex.Match[str] | None":
        try:
            return pattern.search(subject, timeout=1 + len(subject) / 2e6)
        except TimeoutError:
            raise TimeoutError("the pattern takes too long to match. Simplify it") from None

    start, first, size = 0, 1, len(text) - text.endswith("\n")
    while text and start <= size:
        walk.check()
        end = size if (end := text.find("\n", start + _BLOCK_CHARS)) < 0 else end
        if search(block := text[start:end]):
            for number, line in enumerate(block.split("\n"), first):
                if match := search(line):
                    left = 0 if len(line) <= _LINE_CHARS else max(0, match.start() - _LINE_CHARS // 3)
                    right = left + _LINE_CHARS
                    yield number, "…" * (left > 0) + line[left:right] + "…" * (right < len(line))
        start, first = end + 1, first + block.count("\n") + 1


def _bounded(lines: Iterator[str], most: int) -> str:
    shown, room = list[str](), PAGE_CHARS
    try:
        for line in lines:
            if len(shown) == most or (room := room - len(line) - 1) < 0:
                return "\n".join([*shown, f"[Only the first {len(shown)} are shown. Narrow the search.]"])
            shown.append(line)
    except TimeoutError as error:
        raise ToolError("\n".join([*shown, f"[Stopped early: {error}.]"])) from None
    return "\n".join(shown)
