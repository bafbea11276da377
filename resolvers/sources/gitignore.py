"""The patterns of one `.gitignore` file."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import Pattern

# Each further star multiplies the time that a failing match takes, so a pattern past these limits is passed over.
MAX_STARS = 4
MAX_LENGTH = 500

# pathspec lets a pattern match all that is below a folder that it matches, whereas git judges each entry alone as it
# walks. With this mark, which no name holds, after both the pattern and the path, only the entry itself can match.
_END = "\0"
_STARS = re.compile(r"\*+")
_TRAILING_SPACES = re.compile(r"(?<!\\)\s+$")
_NOT_LITERAL = re.compile(r"\[.*\]|[^\w.-]")


class IgnoreFile:
    """The patterns that apply below one folder."""

    def __init__(self, folder: str, text: str) -> None:
        self._prefix = folder.rstrip("/") + "/"
        lines = text.splitlines()
        self.line_count = len(lines)
        # Each pattern comes after some text that any match must hold. Looking for that first spares nearly every
        # match, and often the import of pathspec.
        self._for_folders: list[tuple[str, str]] = []
        self._for_files: list[tuple[str, str]] = []
        for line in reversed(lines):  # The last pattern that matches decides.
            self._add(line)

    def _add(self, line: str) -> None:
        if line.startswith("#") or len(line) >= MAX_LENGTH or len(_STARS.findall(line)) > MAX_STARS:
            return
        line = _TRAILING_SPACES.sub("", line)
        pattern = line.removesuffix("/")
        if pattern in ("", "!"):
            return
        if pattern.endswith("/**"):
            pattern += "/*"  # It means the same, and keeps the mark from turning "**" into part of a name.
        literal = max(_NOT_LITERAL.split(pattern), key=len)
        self._for_folders.append((literal, pattern))
        if not line.endswith("/"):
            self._for_files.append((literal, pattern))

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """True if the entry at this absolute path is ignored, False if a "!" lets it in, and None if neither."""
        relative = path.removeprefix(self._prefix)
        patterns = self._for_folders if is_folder else self._for_files
        for literal, pattern in patterns:
            if literal in relative:
                compiled = _compile(pattern)
                if compiled and compiled.match_file(relative + _END):
                    return compiled.include
        return None


@lru_cache(maxsize=4096)
def _compile(pattern: str) -> "Pattern | None":
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        return GitIgnoreSpecPattern(pattern + _END)
    except (ValueError, re.error):  # Git passes over a malformed pattern too.
        return None
