"""The patterns of one `.gitignore` file.

A path is matched name by name with `fnmatch`, which never backtracks over a star. One regular expression for the whole
pattern would, and a stranger's pattern could then take years to fail.
"""

import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from functools import cached_property

# Patterns with wildcards have to be compiled. Those past these limits, of one and of a file's in all, are passed over.
MAX_LENGTH = 500
MAX_WILDCARD_TEXT = 100_000

_CHARACTERS_PER_STEP = 50  # Trying so many lines, or so much of a pattern, takes about as long as listing one entry.
_WILDCARD = re.compile(r"[*?\[\\]")
_TRAILING_SPACES = re.compile(r"(?<![\\\s])\s+$|(?<=\\\s)\s+$")
_NOT_LITERAL = re.compile(r"\[.*|[^\w.-]")
_UNLIKE_FNMATCH = re.compile(r"\\(?P<escaped>.)|\[\^")
_ANY_FOLDERS = "**"


class IgnoreFile:
    """The patterns that apply below one folder. `effort` grows with the work of matching, so a walk can bound that."""

    def __init__(self, folder: str, text: str) -> None:
        self._prefix = folder.rstrip("/") + "/"
        self._for_folders: list[_Pattern] = []
        self._for_files: list[_Pattern] = []
        self._wildcard_text = 0
        lines = text.splitlines()
        for line in reversed(lines):  # The last pattern that matches decides.
            if not line.startswith("#"):
                self._add(_TRAILING_SPACES.sub("", line))
        self.effort = len(lines) + self._wildcard_text

    def _add(self, line: str) -> None:
        if not line.removeprefix("!").strip("/"):
            return
        if _WILDCARD.search(line):
            if len(line) > MAX_LENGTH or self._wildcard_text + len(line) > MAX_WILDCARD_TEXT:
                return
            self._wildcard_text += len(line)
        pattern = _Pattern(line)
        self._for_folders.append(pattern)
        if not line.endswith("/"):
            self._for_files.append(pattern)

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """True if the entry at this absolute path is ignored, False if a "!" lets it in, and None if neither."""
        relative = path.removeprefix(self._prefix)
        patterns = self._for_folders if is_folder else self._for_files
        self.effort += len(patterns) // _CHARACTERS_PER_STEP
        for pattern in patterns:
            if pattern.literal in relative:
                names = relative.split("/")
                self.effort += pattern.effort(names)
                if pattern.matches(names):
                    return pattern.ignores
        return None


class _Pattern:
    """`literal` is some text that any match must hold. Looking for that first spares nearly every match."""

    def __init__(self, line: str) -> None:
        self.ignores = not line.startswith("!")
        self._text = line.removeprefix("!").removesuffix("/")
        self._is_anchored = "/" in self._text
        self.literal = max(_NOT_LITERAL.split(self._text), key=len)

    def effort(self, names: Sequence[str]) -> int:
        tried = len(names) if self._is_anchored else 1
        return tried * (1 + len(self._text) // _CHARACTERS_PER_STEP)

    def matches(self, names: Sequence[str]) -> bool:
        if not self._is_anchored:
            names = names[-1:]
        depths: Sequence[int] = [0]  # Each number of leading names that the steps so far can have matched.
        for fits in self._steps:
            if fits is None:
                depths = range(depths[0], len(names) + 1)
            else:
                depths = [depth + 1 for depth in depths if depth < len(names) and fits(names[depth])]
            if not depths:
                return False
        return depths[-1] == len(names)

    @cached_property
    def _steps(self) -> list[Callable[[str], object] | None]:
        """A test for each name, or None for any number of folders."""
        parts = self._text.removeprefix("/").split("/")
        if parts[-1] == _ANY_FOLDERS:
            parts.append("*")  # "build/**" is what is in the folder, and not the folder itself.
        return [None if part == _ANY_FOLDERS else _name_test(part) for part in parts]


def _name_test(part: str) -> Callable[[str], object]:
    if not _WILDCARD.search(part):
        return part.__eq__
    return re.compile(translate(_UNLIKE_FNMATCH.sub(_for_fnmatch, part))).match


def _for_fnmatch(found: re.Match[str]) -> str:
    """`fnmatch` has no backslash, and negates a set only with "!"."""
    escaped = found["escaped"]
    if escaped is None:
        return "[!"
    return f"[{escaped}]" if escaped in "*?[" else escaped
