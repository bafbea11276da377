"""The tools `list` and `grep`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from durable import ToolContext, ToolError, tool
from harness.tools.files import ripgrep
from harness.tools.files.matching import Matcher
from harness.tools.files.near import suggesting
from harness.tools.files.text import as_shown, decoded, explained, whole_lines
from harness.tools.files.walk import PassedOver, Walk
from harness.workdir import OpenFile, Places, Search

_PAGE_CHARS = 12_000
_MOST_NAMES = 500
_MOST_LINES = 200
_MOST_AT_ONCE = 250_000  # Bytes. A larger file is read a piece at a time.
_MOST_NAMED = 5
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")

_Count = Annotated[int, Field(ge=0)]


@tool(name="list", idempotent=True, parallel=True, read_only=True, preview=False, paths=["path"])
def list_files(ctx: ToolContext, path: str = ".", glob: str = "", ignored: bool = False, offset: _Count = 0) -> str:
    """List a folder, or with a glob, find files at any depth below it.

    Args:
        glob: Such as `*.py` or `src/**/test_*.{js,ts}`.
        ignored: Include what git ignores.
    """
    with explained(path), suggesting(ctx, path), Places.of(ctx.run).search(ctx.call, path, reads=False) as search:
        walk = Walk(ctx, search, glob, ignored=ignored)
        entries = walk.files() if glob else walk.children()
        names = (search.show(entry.path) + ("/" if entry.kind == "dir" else "") for entry in entries)
        found = _page(names, offset, _MOST_NAMES)
        if found:
            return found
        notes = _notes(search, PassedOver(walk.passed_over().ignored, [], []))
    return "\n".join(["No more files." if offset else "No files.", *notes])


@tool(idempotent=True, parallel=True, read_only=True, preview=False, paths=["path"])
def grep(
    ctx: ToolContext,
    pattern: str,
    path: str = ".",
    glob: str = "",
    ignore_case: bool = False,
    context: Annotated[int, Field(ge=0, le=100)] = 0,
    output: Literal["lines", "files", "counts"] = "lines",
    multiline: bool = False,
    ignored: bool = False,
    offset: _Count = 0,
) -> str:
    """Search text files for a regular expression. Matches come as `file:line:text`.

    Args:
        path: A folder or a file.
        glob: Only such files, as in `*.py`.
        context: Lines to show on each side of a match.
        multiline: Let a match span lines, and `.` match a line break.
        ignored: Include what git ignores.
    """
    with explained(path), suggesting(ctx, path), Places.of(ctx.run).search(ctx.call, path, reads=True) as search:
        walk = Walk(ctx, search, glob, ignored=ignored)
        matcher = Matcher(pattern, ignore_case=ignore_case, multiline=multiline, check_time=walk.check_time)
        reader = _Reader(search, walk)
        texts = reader.texts(ripgrep.matching(pattern, ignore_case=ignore_case, multiline=multiline))
        rows = _lines(matcher, texts, context) if output == "lines" else _files(matcher, texts, output == "counts")
        found = _page(rows, offset, _MOST_LINES)
        lines = [found or ("No more matches." if offset else "No matches.")]
        if not found:
            passed_over = walk.passed_over()
            passed_over.binary.extend(reader.binary)
            lines += _notes(search, passed_over)
    if not found and not multiline and "\\n" in pattern:
        lines.append("[A match stays within one line unless multiline=true.]")
    if reader.skipped:
        lines.append(f"[Not searched: {_first_few(reader.skipped)}.]")
    if search.secret_files:
        lines.append(f"[Not searched, as such files usually hold secrets: {_first_few(search.secret_files)}.]")
    return "\n".join(lines)


class _Text(NamedTuple):
    name: str
    runs: Iterable[str]


class _Reader:
    """Opens the files of one `grep` through the gate. `skipped` names each that it could not search, and why."""

    def __init__(self, search: Search, walk: Walk) -> None:
        self._search = search
        self._walk = walk
        self.skipped: list[str] = []
        self.binary: list[str] = []

    def texts(self, matching: Sequence[str] | None) -> Iterator[_Text]:
        search = self._search
        paths = [str(search.top)] if search.listing is None else search.read_ahead(self._walk.files_to_read(matching))
        for path in paths:
            try:
                file = search.open(path)
            except OSError as error:
                self.skipped.append(f"{search.show(path)} ({error.strerror or error})")
                continue
            if file is not None:
                with file:
                    yield _Text(search.show(path), whole_lines(self._text_of(file, path)))

    def _text_of(self, file: OpenFile, path: str) -> Iterable[str]:
        """A binary file has none."""
        if file.size <= _MOST_AT_ONCE:
            start = file.read()
            if b"\0" not in start:
                return [as_shown(start)]
        else:
            start = next(file.chunks(), b"")
            if not any(b"\0" in chunk for chunk in file.chunks()):
                return decoded(file.chunks(), errors="replace")
        was_named = self._search.listing is None
        if was_named or start.startswith(_UTF16_MARKS):
            self.skipped.append(f"{self._search.show(path)} (binary or UTF-16)")
        else:
            self.binary.append(path)
        return []


def _lines(matcher: Matcher, texts: Iterable[_Text], context: int) -> Iterator[str]:
    """As grep has them: a line that is only near a match has hyphens, and "--" stands between stretches."""
    following = None
    for name, runs in texts:
        for line in matcher.lines(runs, context):
            if context and following not in (None, (name, line.number)):
                yield "--"
            following = (name, line.number + 1)
            mark = "-" if line.match_at is None else ":"
            yield f"{name}{mark}{line.number}{mark}{line.excerpt()}"


def _files(matcher: Matcher, texts: Iterable[_Text], counts: bool) -> Iterator[str]:
    for name, runs in texts:
        if count := sum(1 for _ in islice(matcher.lines(runs), None if counts else 1)):
            yield f"{name}:{count}" if counts else name


def _page(rows: Iterator[str], offset: int, most: int) -> str:
    shown: list[str] = []
    room = _PAGE_CHARS
    try:
        for row in islice(rows, offset, None):
            room -= len(row) + 1
            if len(shown) == most or (room < 0 and shown):
                return "\n".join(
                    [*shown, f"[There is more. Narrow the search, or go on with offset={offset + len(shown)}.]"]
                )
            shown.append(row)
    except TimeoutError as error:
        raise ToolError("\n".join([*shown, f"[Stopped early: {error}.]"])) from None
    return "\n".join(shown)


def _notes(search: Search, passed_over: PassedOver) -> list[str]:
    """Why a search that found nothing may have missed something."""
    kinds = {
        "Left out as git ignores them, unless ignored=true": passed_over.ignored,
        "Links and special files, which are not searched": passed_over.irregular,
        "Binary files, which are not searched": passed_over.binary,
    }
    notes = []
    for kind, paths in kinds.items():
        names = {search.show(path) for path in paths if search.is_clear(path)}
        if names:
            notes.append(f"[{kind}: {_first_few(sorted(names, key=lambda name: (name.count('/'), name)))}.]")
    if search.ruled_out:
        notes.append(f"[Files and folders that the permissions keep from this search: {search.ruled_out}.]")
    return notes


def _first_few(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMED])
    return f"{shown}, and more" if len(names) > _MOST_NAMED else shown
