"""A command's output: kept for the model, and shown to people as it comes."""

import asyncio
import codecs
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from durable import ToolContext
from harness.tools.shell.terminal import as_shown

_CHARS_AT_A_TIME = 250_000
_LATEST_CHARS = 2000
_LINES_IN_A_NOTE = 5
_CHARS_IN_A_NOTE = 500
_QUICK_NOTES = 120
_SECONDS_BETWEEN_QUICK_NOTES = 1
_SECONDS_BETWEEN_LATER_NOTES = 5


class Output:
    """It keeps `most` characters, half from each end, counted once redrawn lines are collapsed. Any thread may add."""

    def __init__(self, most: int) -> None:
        self._at_each_end = most // 2
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._lock = threading.Lock()
        self._latest = ""
        self._clear()

    def _clear(self) -> None:
        self._raw: list[str] = []
        self._raw_chars = 0
        self._head = self._tail = ""
        self._left_out = self._overwritten = 0

    def add(self, data: bytes, *, is_last: bool = False) -> None:
        with self._lock:
            text = self._decoder.decode(data, is_last)
            self._latest = (self._latest + text)[-_LATEST_CHARS:]
            self._raw.append(text)
            self._raw_chars += len(text)
            if self._raw_chars > _CHARS_AT_A_TIME:
                raw = "".join(self._raw)
                end = raw.rfind("\n") + 1 or raw.rfind("\r") + 1 or len(raw)
                self._keep(raw[:end])
                self._raw, self._raw_chars = [raw[end:]], len(raw) - end

    def take(self, *, leave: bool = False) -> str:
        """What has come since it was last taken. With `leave`, it can be taken again."""
        with self._lock:
            self._keep("".join(self._raw))
            self._raw, self._raw_chars = [], 0
            gap = f"\n[{self._left_out:,} characters were not kept. Send such output to a file.]\n"
            text = (self._head + (gap if self._left_out else "") + self._tail).rstrip("\n")
            if self._overwritten:
                text = with_note(text, f"Left out: {self._overwritten:,} earlier forms of lines that were redrawn.")
            if not leave:
                self._clear()
        return text

    def latest_lines(self) -> str:
        lines = as_shown(self._latest)[0].rstrip().splitlines()
        return "\n".join(lines[-_LINES_IN_A_NOTE:])[-_CHARS_IN_A_NOTE:]

    def _keep(self, raw: str) -> None:
        text, overwritten = as_shown(raw)
        self._overwritten += overwritten
        room = self._at_each_end - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._tail = tail[-self._at_each_end :]
        self._left_out += len(tail) - len(self._tail)


@contextmanager
def shown_live(ctx: ToolContext, output: Output) -> Iterator[None]:
    """Meanwhile the latest lines are the call's progress. Each note is stored, so the later ones come more rarely."""

    async def show() -> None:
        count, shown = 0, ""
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_QUICK_NOTES if count < _QUICK_NOTES else _SECONDS_BETWEEN_LATER_NOTES)
            if (lines := output.latest_lines()) and lines != shown:
                ctx.progress(lines)
                count, shown = count + 1, lines

    showing = asyncio.create_task(show())
    try:
        yield
    finally:
        showing.cancel()


def with_note(output: str, note: str) -> str:
    return "\n".join(filter(None, (output, note and f"[{note}]")))


def exit_note(code: int) -> str:
    return f"Exit code {code}." if code >= 0 else f"Ended by signal {-code}."


def not_started(error: OSError | ValueError) -> str:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else error
    return f"The command could not be started: {cause}."


def out_of_time(seconds: float) -> str:
    return f"Killed after {seconds:g} seconds. It may have done part of its work."
