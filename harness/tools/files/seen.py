"""What the model knows of a file, worked out from what it can read in the conversation.

Nothing else is recorded. So this is the same after a restart, and it follows branches, compaction and sub-agents.
"""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from pathlib import Path

from durable import Json, Reply, ToolContext, ToolResult, redact
from harness.tools.files.pages import Shown
from harness.tools.files.text import as_shown
from harness.workdir import Places

_MOST_LINES = 5_000_000
_UNSEEN = "\0"  # It stands for a line, or a part of one, that was not shown. No text file holds it.


class Seen:
    """One file, as the model has read it and then changed it, when it made this call."""

    def __init__(self, ctx: ToolContext, path: str, real: Path) -> None:
        self._lines: list[str] = []
        self._found: list[str] = []
        """The lines that a search has shown."""
        workspace = Places.of(ctx.run).workspace
        tops = {workspace.workdir, workspace.named_workdir}
        names = {str(real), *(os.path.normpath(top / path) for top in tops)}
        if real.is_relative_to(workspace.workdir):
            names.add(str(workspace.named_workdir / real.relative_to(workspace.workdir)))
        found_row = re.compile(rf"(?m)^{re.escape(os.path.relpath(real, workspace.workdir))}[:-]\d+[:-](.*)$")
        for arguments, result in _calls_known(ctx):
            named = arguments.get("path")
            if "pattern" in arguments:
                self._found += found_row.findall(result.text) if result else []
            elif isinstance(named, str) and os.path.normpath(os.path.join(workspace.workdir, named)) in names:
                self._follow(arguments, result)

    @property
    def is_nothing(self) -> bool:
        return not self._lines

    def first_unseen(self, data: bytes) -> int | None:
        """The number of the first line in which this content is not what the model takes it for."""
        for number, (known, line) in enumerate(zip_longest(self._lines, _lines_of(data)), 1):
            if known != line:
                return number
        return None

    def is_outdated(self, data: bytes) -> bool:
        """Whether the model knew all of the file, and that is not this content."""
        is_whole = bool(self._lines) and not any(_UNSEEN in line for line in self._lines)
        return is_whole and self.first_unseen(data) is not None

    def unseen_among(self, numbers: list[int], data: bytes, quoted: str) -> list[int]:
        """Those of these lines that the model has neither quoted nor been shown, wherever they stood then."""
        known = {*self._lines, *self._found, *_split(quoted)}
        lines = _lines_of(data)
        return [number for number in numbers if lines[number - 1] not in known]

    def _follow(self, arguments: Mapping[str, Json], result: ToolResult | None) -> None:
        match arguments:
            case {"content": str(content)}:
                self._lines = _lines_of(content.encode(errors="replace"))
            case {"old": str(old), "new": str(new)}:
                self._lines = _edited(self._lines, old, new)
                self._found = _edited(self._found, old, new)
            case _ if result:
                column = str(arguments.get("column"))
                self._take_page(result, max(int(column), 1) if column.isdecimal() else 1)

    def _take_page(self, result: ToolResult, column: int) -> None:
        rows, total = Shown.of(result.text)
        if not rows or max(rows[-1][0], total or 0, column) > _MOST_LINES:  # Another tool's table may look like a page.
            return
        goes_on = total is None or result.clip is not None
        length = max(len(self._lines), rows[-1][0] + 1) if total is None or goes_on else total
        lines = self._lines[:length] + [_UNSEEN] * (length - len(self._lines))
        for number, text in rows:
            if not 1 <= number <= length:
                continue
            before = lines[number - 1]
            if number == rows[0][0]:
                text = before[: column - 1].ljust(column - 1, _UNSEEN) + text
            if number == rows[-1][0] and goes_on:
                text += before[len(text) :] or _UNSEEN
            lines[number - 1] = text
        self._lines = lines


def _calls_known(ctx: ToolContext) -> Iterator[tuple[Mapping[str, Json], ToolResult | None]]:
    """The arguments of each call that has worked, with its result if the model had read that when it made this call."""
    arguments: dict[str, Mapping[str, Json]] = {}
    for turn in list(ctx.run.log.view):
        if isinstance(turn, Reply):
            arguments = {call.call_id: call.arguments for call in turn.calls}
        elif isinstance(turn, ToolResult) and not turn.is_error and turn.call_id in arguments:
            yield arguments[turn.call_id], None if ctx.call_id in arguments else turn


def _lines_of(data: bytes) -> list[str]:
    return _split(redact(as_shown(data)))


def _split(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _edited(lines: list[str], old: str, new: str) -> list[str]:
    old, new = (redact(as_shown(text.encode(errors="replace"))) for text in (old, new))
    return _split("".join(f"{line}\n" for line in lines).replace(old, new))
