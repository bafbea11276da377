"""Which folders git ignores."""

import re
from functools import lru_cache
from typing import NamedTuple


class Ignores(NamedTuple):
    """The patterns in force, strongest first, each with its folder and a run of text that any match must hold."""

    patterns: tuple[tuple[str, str, str], ...] = ()

    def with_file(self, folder: str, text: str) -> "Ignores":
        """These, under those of a `.gitignore` in `folder`."""
        added = [
            (max(re.split(r"\[.*\]|[^\w.-]", line), key=len), folder.rstrip("/") + "/", line)
            for line in reversed(text.splitlines())
            # Each further star multiplies the time that a failing match takes.
            if line.strip() and line[0] != "#" and len(line) < 500 and len(re.findall(r"\*+", line)) <= 4
        ]
        return Ignores((*added, *self.patterns))

    def cover(self, folder: str) -> bool:
        """Whether this folder is ignored, given that its parent is not."""
        for literal, base, line in self.patterns:
            # The substring test spares nearly every regex, and often the import of pathspec.
            if literal in folder and (regex := _compile(line)):
                path, glob = folder.removeprefix(base), line.lstrip("!").rstrip("/ ")
                if re.fullmatch(r"(\*\*/)*\*+", glob):
                    matched = True
                elif glob.endswith("/**"):  # It covers what is in a folder, not the folder.
                    matched = bool(regex.search(path))
                else:  # pathspec also matches all that is below a match, which a "!" may have let back in.
                    match = regex.search(path + "/")
                    matched = match is not None and match.end() >= len(path)
                if matched:
                    return line[0] != "!"
        return False


@lru_cache(maxsize=4096)
def _compile(line: str) -> re.Pattern[str] | None:
    from pathspec import GitIgnoreSpec

    try:
        return getattr(GitIgnoreSpec.from_lines([line]).patterns[0], "regex", None)
    except (ValueError, re.error):  # Git passes over a malformed pattern too.
        return None
