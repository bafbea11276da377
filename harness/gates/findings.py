"""Counting the findings in a command's output as it streams by, so that none is missed and memory stays bounded."""

import re
from collections.abc import Sequence

# The first of these that matches anything is used, since a failing test's traceback also has `file:line:` lines.
KNOWN_FORMS = (
    # pytest: `FAILED a.py::test - why`. An `ERROR` that names only a file or folder says that its tests could not run.
    r"""(?x) ^ (?: FAILED | ERROR | SUBFAILED [(\[] .*? [)\]] ) [ ]
        (?: (?P<subject> (?: [^\s:] [^\n:]{0,500} \.\w+ )? :: .*? ) | (?P<unrun> [^\s:]+ \.py | [\w.-]+ / [^\s:]+ ) )
        (?: [ ]-[ ] (?P<fix> .* ) )? $""",
    # unittest: `FAIL: test (module.Class.test)`, perhaps with a subtest's label, or a module that failed to load.
    r"^(?:FAIL|ERROR): (?:(?P<unrun>\S+) \(unittest\.loader\._FailedTest.*|(?P<subject>\w+ \(.*[)\]]))$",
    # Compilers and linters: `a.py:3: why`, `a.c:3:1: why`, ` --> a.rs:3:1` or `a.ts(3,1): why`. A note is no finding.
    r"""(?x) ^ (?: [ ]*-->[ ] )?
        (?P<subject> [^\s:]{1,500} \.\w+ | [^\s:|"'] [^\n:|"']{1,500} \.\w+ (?= :\d+: (?:\d+:)? [ ]\S ) )
        (?: : (?= \d+: ) | (?= \(\d+,\d+\): ) )
        (?! [\d:(,)]+ [ ] note: ) (?P<fix> .* ) $""",
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_BLOCK = 1 << 17
_LONGEST_MATCH = 1 << 14  # A match that spans lines is found whole up to this many characters.
_MOST_KEPT = 10_000
_LONGEST_GROUP = 1000


class Findings:
    """The matches of one pattern. `count` is of all of them, and `kept` has the groups of the first 10,000."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self.count = 0
        self.kept: list[dict[str, str]] = []
        self._pattern = pattern
        self._text = ""
        self._position = 0

    def read(self, text: str, *, is_last: bool) -> None:
        text = self._text + text
        # What starts near the end is left for the next time, as more of it may come.
        end = len(text) if is_last else max(self._position, len(text) - _LONGEST_MATCH)
        for match in self._pattern.finditer(text, self._position):
            if match.start() >= end:
                break
            self.count += 1
            if len(self.kept) < _MOST_KEPT:
                self.kept.append({name: part[:_LONGEST_GROUP] for name, part in match.groupdict("").items()})
            end = max(end, match.end())
        # One character that has been read stays in front, so that `^` knows whether a line starts after it.
        self._position = min(end, 1)
        self._text = text[end - self._position :]


class Scanner:
    """Tries each pattern on all of a command's output."""

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._findings = [Findings(pattern) for pattern in patterns]
        self._waiting = bytearray()

    def feed(self, data: bytes) -> None:
        self._waiting += data
        if len(self._waiting) < _BLOCK:
            return
        # Whole lines, so that no character or colour code is cut in two, unless one line fills the block.
        end = self._waiting.rfind(b"\n") + 1 or len(self._waiting)
        self._read(self._waiting[:end], is_last=False)
        del self._waiting[:end]

    def finish(self) -> Findings | None:
        """Those of the first pattern that found any."""
        self._read(self._waiting, is_last=True)
        for findings in self._findings:
            if findings.count:
                return findings
        return None

    def _read(self, data: bytearray, *, is_last: bool) -> None:
        text = _COLOUR.sub("", data.decode(errors="replace")).replace("\r\n", "\n")
        for findings in self._findings:
            findings.read(text, is_last=is_last)
