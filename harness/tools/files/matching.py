"""Finding a regular expression in one file's text."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from durable import ToolError, redact

if TYPE_CHECKING:
    import regex  # type: ignore[import-untyped, unused-ignore]

_LINE_CHARS = 300
_BLOCK_CHARS = 4000
# With these, a line may match by itself and not among others: a text's ends, negations, and what never backtracks.
_NEEDS_LINES_ALONE = re.compile(r"\\[AGZz]|\(\?(?:<?!|>|\w*-)|[*+?}]\+")
_MOST_UNROLLED = 500_000


class Line(NamedTuple):
    """`match_at` is None for a line that is only near a match."""

    number: int
    text: str
    match_at: int | None

    def excerpt(self) -> str:
        """The part of a long line around its match."""
        if len(self.text) <= _LINE_CHARS:
            return self.text
        match_at = len(redact(self.text[: self.match_at or 0]))
        text = redact(self.text)  # Half a key would not be known for one later.
        start = max(0, match_at - _LINE_CHARS // 3)
        end = start + _LINE_CHARS
        before = "…" if start > 0 else ""
        after = "…" if end < len(text) else ""
        return before + text[start:end] + after


class Matcher:
    """Its methods take a text as runs of whole lines, each with its line feed."""

    def __init__(self, pattern: str, *, ignore_case: bool, multiline: bool, check_time: Callable[[], None]) -> None:
        self._pattern = _compile(pattern, ignore_case, multiline)
        self._is_multiline = multiline
        self._block_chars = 0 if _NEEDS_LINES_ALONE.search(pattern) else _BLOCK_CHARS
        self._check_time = check_time

    def lines(self, texts: Iterable[str], context: int = 0) -> Iterator[Line]:
        """Those that match, and up to `context` on either side of each."""
        recent: deque[Line] = deque(maxlen=context)
        last_match = -context
        for line in self._across_lines(texts) if self._is_multiline else self._line_by_line(texts, context):
            if line.match_at is not None:
                yield from recent
                recent.clear()
                last_match = line.number
            if line.number <= last_match + context:
                yield line
            else:
                recent.append(line)

    def _line_by_line(self, texts: Iterable[str], context: int) -> Iterator[Line]:
        """Blocks are searched, which is quicker than lines. A whole file could take quadratic time."""
        first_line = 1
        for text in texts:
            for block in _blocks(text, self._block_chars):
                matching = {line.number: line for line in self._matching_in(block, first_line)}
                if context:
                    for number, line in enumerate(block.split("\n"), first_line):
                        yield matching.get(number) or Line(number, line, None)
                else:
                    yield from matching.values()
                first_line += block.count("\n") + 1

    def _matching_in(self, block: str, number: int) -> Iterator[Line]:
        """Each line on which a match starts is tried again by itself, as that match may have run on past its end."""
        self._check_time()
        while found := self._search(block):
            start = block.rfind("\n", 0, found.start()) + 1
            number += block.count("\n", 0, start)
            line, has_more, block = block[start:].partition("\n")
            if match := self._search(line):
                yield Line(number, line, match.start())
            if not has_more:
                return
            self._check_time()
            number += 1

    def _across_lines(self, texts: Iterable[str]) -> Iterator[Line]:
        """Each line that a match touches counts as matching."""
        text = "".join(texts)
        match = self._search(text)
        if match is None:
            return
        start = 0
        for number, line in enumerate(text.split("\n")[:-1], 1):
            end = start + len(line) + 1
            is_touched = match is not None and match.start() < end
            yield Line(number, line, max(match.start() - start, 0) if match and is_touched else None)
            while match and match.start() < end and match.end() <= end:
                self._check_time()
                match = self._search(text, max(match.end(), match.start() + 1))
            start = end

    def _search(self, text: str, start: int = 0) -> "regex.Match[str] | None":
        try:
            return self._pattern.search(text, start, timeout=1 + len(text) / 2e6)
        except TimeoutError:
            raise TimeoutError("the pattern takes too long to match. Simplify it") from None


def _compile(pattern: str, ignore_case: bool, multiline: bool) -> "regex.Pattern[str]":
    import regex  # Unlike `re`, it can time out, and it lets other threads run meanwhile.

    if _unrolled_size(pattern) > _MOST_UNROLLED:
        raise ToolError("The pattern repeats too much. Use smaller counts.")
    flags = regex.MULTILINE
    if ignore_case:
        flags |= regex.IGNORECASE
    if multiline:
        flags |= regex.DOTALL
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


def _blocks(text: str, least: int) -> Iterator[str]:
    """Runs of whole lines, each without its last line break."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + least)
        if end < 0:
            yield text[start:].removesuffix("\n")
            return
        yield text[start:end]
        start = end + 1
