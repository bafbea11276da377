"""The tool `read`. It never holds more of a text file than a page and a chunk."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from durable import File, ToolContext, ToolError, redact, tool, visual_type
from harness.tools.files.text import PAGE_CHARS, check_is_text, decoded, explained
from harness.workdir import OpenFile, Places

_MAX_IMAGE_BYTES = 3_750_000  # 5 MB as base64, the least that a provider takes.
_CHARS_FOR_A_NUMBER = 8
_LONGEST_KEY = 1000


@tool(idempotent=True, parallel=True, read_only=True, preview=False, paths=["path"])
def read(
    ctx: ToolContext, path: str, offset: Annotated[int, Field(ge=0)] = 1, limit: Annotated[int, Field(ge=1)] = 2000
) -> str | File:
    """Read a text file, with a number before each line, or look at an image.

    Args:
        path: Relative to the workdir, or absolute.
        offset: The first line to show, counting from 1.
        limit: The most lines to show.
    """
    with explained(path), Places.of(ctx.run).open(ctx.call, path) as file:
        image_type = visual_type(next(file.chunks(), b""))
        if image_type:
            return _image(file, image_type, path)
        check_is_text(file.chunks(), path)
        page = _Page(max(offset, 1), limit)
        page.fill(decoded(file.chunks(), errors="replace"))

    if page.total == 0:
        return "[The file is empty.]"
    if not page.rows:
        raise ToolError(f"{path} ends at line {page.total}.")
    return page.text()


def _image(file: OpenFile, media_type: str, path: str) -> File:
    if file.size > _MAX_IMAGE_BYTES:
        raise ToolError(f"{path} has {file.size:,} bytes, and an image may have {_MAX_IMAGE_BYTES:,}. Shrink a copy.")
    return File(file.read(), media_type, Path(path).name)


class _Page:
    """The numbered lines from `first` on that fit. `total` counts all the lines of the file."""

    def __init__(self, first: int, limit: int) -> None:
        self.rows: list[str] = []
        self.total = 0
        self._first = first
        self._limit = limit
        self._room = PAGE_CHARS
        self._is_full = False
        self._line_start = ""  # Of the line that has not ended yet.
        self._line_length = 0

    def fill(self, pieces: Iterable[str]) -> None:
        for piece in pieces:
            line_ends = piece.count("\n")
            if line_ends and (self._is_full or self.total + line_ends < self._first):
                self.total += line_ends
                self._start_line()
                _, _, unfinished = piece.rpartition("\n")
            else:
                *finished, unfinished = piece.split("\n")
                for text in finished:
                    self._extend_line(text)
                    self._end_line()
            self._extend_line(unfinished)
        if self._line_length:
            self._end_line()

    def text(self) -> str:
        following = self._first + len(self.rows)
        if following > self.total:
            return "\n".join(self.rows)
        note = f"[Lines {self._first}-{following - 1} of {self.total}. Read on with offset={following}.]"
        return "\n".join([*self.rows, note])

    def _start_line(self) -> None:
        self._line_start = ""
        self._line_length = 0

    def _extend_line(self, text: str) -> None:
        self._line_start += text[: PAGE_CHARS + _LONGEST_KEY - len(self._line_start)]
        self._line_length += len(text)

    def _end_line(self) -> None:
        self.total += 1
        if self.total >= self._first and not self._is_full:
            self._room -= self._line_length + _CHARS_FOR_A_NUMBER
            if self._room >= 0 or not self.rows:
                self.rows.append(f"{self.total}\t{self._shown_line()}")
            self._is_full = self._room < 0 or len(self.rows) == self._limit
        self._start_line()

    def _shown_line(self) -> str:
        more = self._line_length - PAGE_CHARS
        if more <= 0:
            return self._line_start
        start = redact(self._line_start)[:PAGE_CHARS]  # Half a key would not be known for one later.
        return f"{start} [{more:,} more characters in this line]"
