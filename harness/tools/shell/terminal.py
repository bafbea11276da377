"""What a terminal would be left showing: no colours, and only the last form of a line that was redrawn."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
# A carriage return at the end of a line belongs to the text, as in the diff of a file from Windows.
_CONTROL = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]|\r(?!\n)|\x08+)")
_MOVE = re.compile(r"\x1b\[(\d{0,4})([ABEFG])")


def as_shown(text: str) -> tuple[str, int]:
    """The text, and how many forms of lines were drawn over."""
    if "\x1b" not in text and "\r" not in text and "\x08" not in text:
        return text, 0
    screen = _Screen()
    for number, piece in enumerate(_CONTROL.split(_COLOUR.sub("", text))):
        if number % 2:
            screen.obey(piece)
        else:
            screen.write(piece)
    return screen.text(), screen.overwritten


class _Screen:
    """It has no columns: what is written from the start of a line replaces all of it. Erasing alone loses nothing."""

    def __init__(self) -> None:
        self.overwritten = 0
        self._lines: list[list[str]] = [[]]
        self._row = 0
        self._is_at_start = True

    def text(self) -> str:
        return "\n".join(map("".join, self._lines))

    def write(self, text: str) -> None:
        first, *others = text.split("\n")
        self._put(first)
        for line in others:
            self._go_to(self._row + 1)
            self._put(line)

    def obey(self, control: str) -> None:
        line = self._lines[self._row]
        if control == "\r":
            self._is_at_start = True
        elif control[0] == "\x08" and line:
            line[-1] = line[-1][: -len(control)]
        elif move := _MOVE.fullmatch(control):
            count, kind = int(move[1] or 1), move[2]
            if kind in "AF":
                self._go_to(max(0, self._row - count))
            elif kind in "BE":
                self._go_to(min(len(self._lines), self._row + count))
            elif count <= 1:
                self._is_at_start = True

    def _put(self, text: str) -> None:
        line = self._lines[self._row]
        if not text or (text == "\r" and line and self._is_at_start):
            return
        if self._is_at_start and line:
            self.overwritten += 1
            line.clear()
        line.append(text)
        self._is_at_start = False

    def _go_to(self, row: int) -> None:
        if row == len(self._lines):
            self._lines.append([])
        self._row = row
        self._is_at_start = True
