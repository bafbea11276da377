"""Path globs. `*` stays within a name, `**` spans folders, and a folder stands for all that is in it."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

__all__ = ["covers", "may_cover", "parse", "surely_covers"]


def parse(glob: str) -> list[tuple[str, ...]]:
    """The names in each of the glob's `{a,b}` alternatives. One with no slash inside applies at any depth."""
    done, left = list[tuple[str, ...]](), [glob]
    while left:
        if len(done) + len(left) > 256:
            raise ValueError("a glob may have up to 256 alternatives")
        if group := re.search(r"\{([^{}]*)\}", text := left.pop()):
            left += (text[: group.start()] + choice + text[group.end() :] for choice in group[1].split(","))
        else:
            anchored = "/" in text.rstrip("/") or text.rstrip("/") in (".", "..", "~")
            done.append(Path(text).parts if anchored else ("**", *Path(text).parts))
    return done


def covers(glob: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a parsed glob matches the path with these names, or a folder above it."""
    reached: Sequence[int] = [0]
    for part in glob:
        if part == "**":
            reached = range(reached[0], len(names) + 1)
        elif not (reached := [at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)]):
            return False
    return True


def surely_covers(glob: str, path: Path, workdir: Path) -> bool:
    """For a real path. Links inside the workdir do not widen the glob: a stranger may have made them."""
    for parts in parse(glob):
        base, rest = _split(parts)
        base = Path(os.path.realpath(base) if base.is_absolute() else os.path.normpath(workdir / base))
        if path.is_relative_to(base) and covers(rest, path.parts[len(base.parts) :]):
            return True
    return False


def may_cover(glob: str, path: Path, workdir: Path) -> bool:
    """In any letter case, and also where the glob itself names a link."""
    names = _folded(path.parts)
    for parts in parse(glob):
        anywhere = parts[0] == "**"
        if anywhere and not path.is_relative_to(workdir) and covers(_folded(parts), names):
            return True
        for base, rest in map(_split, (parts, parts[1:]) if anywhere else (parts,)):
            for locate in (os.path.normpath, os.path.realpath):
                top = _folded(Path(locate(workdir / base)).parts)
                if names[: len(top)] == top and covers(_folded(rest), names[len(top) :]):
                    return True
    return False


def _split(parts: Sequence[str]) -> tuple[Path, Sequence[str]]:
    literal = list(takewhile(lambda part: not re.search(r"[*?\[]", part), parts))
    return Path(os.path.expanduser(Path(*literal))), parts[len(literal) :]


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]
