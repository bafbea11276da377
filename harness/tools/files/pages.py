"""A page of numbered lines, as `read` shows it. Only the lines on it are kept in memory."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from durable import ToolError, redact
from harness.tools.files.text import PAGE_CHARS, whole_lines

LEFT_OUT = "\0"
"""A line that keeps its number and is not shown. No text file has one."""

_CHARS_FOR_A_NUMBER = 8
_ROW = re.compile(r"(?m)^(\d+)\t(.*)$")
_MORE_LINES = re.compile(r"(?m)^\[Lines \d+-\d+ of (\d+)\. ")
_MORE_OF_A_LINE = re.compile(r"(?m)^\[Line \d+ goes on ")


class Page:
    """What fits from line `first` on, of which the first is shown from `column`."""

    def __init__(self, first: int, column: int, limit: int) -> None:
        self.first = first
        self.total = 0
        """How many lines the file has had so far."""
        self._column = column
        self._limit = limit
        self._rows: list[str] = []
        self._last = 0
        self._room = PAGE_CHARS
        self._is_full = False
        self._rest_of_line = 0

    def fill(self, pieces: Iterable[str]) -> None:
        for text in whole_lines(pieces):
            lines = text.count("\n")
            if self._is_full or self.total + lines < self.first:
                self.total += lines
                continue
            for line in text.split("\n")[:-1]:
                self.total += 1
                if self.total >= self.first and not self._is_full and line != LEFT_OUT:
                    self._add(line)

    def text(self, path: str) -> str:
        if self.total == 0:
            return "[The file is empty.]"
        if not self._rows:
            raise ToolError(f"{path} ends at line {self.total}.")
        notes = []
        if self._rest_of_line:
            onward = f"offset={self._last}, column={self._column + PAGE_CHARS}"
            notes.append(f"[Line {self._last} goes on for {self._rest_of_line:,} characters. Read on with {onward}.]")
        elif self._last < self.total:
            notes.append(f"[Lines {self.first}-{self._last} of {self.total}. Read on with offset={self._last + 1}.]")
        return "\n".join([*self._rows, *notes])

    def _add(self, line: str) -> None:
        if not self._rows:
            line = self._from_column(line)
        self._room -= len(line) + _CHARS_FOR_A_NUMBER
        if self._room >= 0 or not self._rows:
            self._rows.append(f"{self.total}\t{line}")
            self._last = self.total
        self._is_full = self._room < 0 or len(self._rows) == self._limit

    def _from_column(self, line: str) -> str:
        line = redact(line)  # Half a key would not be known for one later.
        if self._column > len(line) + 1:
            raise ToolError(f"Line {self.total} has only {len(line):,} characters.")
        start = self._column - 1
        self._rest_of_line = max(0, len(line) - start - PAGE_CHARS)
        return line[start : start + PAGE_CHARS]


class Shown(NamedTuple):
    """A page, read back from its text. `total` is None if its last line goes on."""

    rows: list[tuple[int, str]]
    total: int | None

    @classmethod
    def of(cls, text: str) -> "Shown":
        rows = [(int(number), line) for number, line in _ROW.findall(text)]
        if not rows or _MORE_OF_A_LINE.search(text):
            return cls(rows, None)
        more = _MORE_LINES.search(text)
        return cls(rows, int(more[1]) if more else rows[-1][0])
