"""Path globs. `*` stays within a name, `**` spans folders, and a glob also matches the name that it spells."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path, PurePath
from unicodedata import normalize

__all__ = ["covers", "fits", "may_cover", "parse", "surely_covers"]

_MOST_ALTERNATIVES = 256
_CHOICE = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ANY_BRACES = re.compile(r"\{([^{}]*)\}")
_ESCAPED = re.compile(r"\\([\[\](){} ])")
# As web frameworks name files and folders: `[id]`, `[...slug].tsx`. A range such as `[0-9]` is not one.
_BRACKETED_STEM = re.compile(r"(?!\[(?:\w-\w)+\])\[+[\w.=-]+\]+(?=\.|$)")


def parse(glob: str) -> list[tuple[str, ...]]:
    """The names in each of the glob's `{a,b}` alternatives. One with no slash inside applies at any depth."""
    glob = _ESCAPED.sub(r"\1", glob)
    # Braces with no comma may be part of a name, as in `{{project}}`, or a choice of one, as in `*.{py}`.
    alternatives = [glob, *_expand(glob, _CHOICE), *_expand(glob, _ANY_BRACES)]
    return [_names_in(text) for text in dict.fromkeys(alternatives)]


def fits(glob: str, text: str) -> bool:
    """Whether one name, or any other text, matches. Brackets are a set of characters, or else stand for themselves."""
    if "[" not in glob:
        return fnmatchcase(text, glob)
    return fnmatchcase(text, glob) or _fits_as_meant(glob, text)


def covers(glob: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a parsed glob matches the path with these names, or names a folder above it."""
    depths = _depths_matched(glob, names)
    if not depths:
        return False
    return len(names) in depths or _may_name_a_folder(glob)


def surely_covers(glob: str, path: Path, workdir: Path) -> bool:
    """For a real path. Links inside the workdir do not widen the glob: a stranger may have made them."""
    for parts in parse(glob):
        start, rest = _split(parts, at_any_of="*?[")
        if start.is_absolute():
            top = Path(os.path.realpath(start))
        else:
            top = Path(os.path.normpath(workdir / start))
        if not path.is_relative_to(top):
            continue
        names = path.relative_to(top).parts
        for depth in _depths_matched(rest, names, strictly=True):
            if depth == len(names) or _surely_names_a_folder(parts, top.joinpath(*names[:depth])):
                return True
    return False


def may_cover(glob: str, path: Path, workdir: Path) -> bool:
    """In any letter case, inside any folder that matches, and also where the glob itself names a link."""
    names = _folded(path.parts)
    for parts in parse(glob):
        at_any_depth = parts[0] == "**"
        if at_any_depth and not path.is_relative_to(workdir) and _depths_matched(_folded(parts), names):
            return True
        if _may_cover_from(workdir, parts, names):
            return True
        if at_any_depth and _may_cover_from(workdir, parts[1:], names):  # This finds a link in the workdir itself.
            return True
    return False


def _may_cover_from(workdir: Path, parts: Sequence[str], names: Sequence[str]) -> bool:
    for start, rest in {_split(parts, at_any_of="*?["), _split(parts, at_any_of="*?")}:
        for place in {os.path.normpath(workdir / start), os.path.realpath(workdir / start)}:
            top = _folded(Path(place).parts)
            if names[: len(top)] == top and _depths_matched(_folded(rest), names[len(top) :]):
                return True
    return False


def _expand(glob: str, braces: re.Pattern[str]) -> list[str]:
    expanded: list[str] = []
    waiting = [glob]
    while waiting:
        if len(expanded) + len(waiting) > _MOST_ALTERNATIVES:
            raise ValueError(f"a glob may have up to {_MOST_ALTERNATIVES} alternatives")
        text = waiting.pop()
        group = braces.search(text)
        if group is None:
            expanded.append(text)
            continue
        for choice in group[1].split(","):
            waiting.append(text[: group.start()] + choice + text[group.end() :])
    return expanded


def _names_in(glob: str) -> tuple[str, ...]:
    names = PurePath(glob).parts
    bare = glob.rstrip("/")
    is_anchored = glob.startswith("/") or "/" in bare or bare in (".", "..", "~")
    if not is_anchored:
        names = ("**", *names)
    if glob.endswith("/") or not names:
        names = (*names, "**")
    return names


def _depths_matched(glob: Sequence[str], names: Sequence[str], *, strictly: bool = False) -> Sequence[int]:
    """Each number of leading names that the whole glob matches, lowest first."""
    matches = _fits_as_meant if strictly else fits
    depths: Sequence[int] = [0]
    for part in glob:
        if part == "**":
            depths = range(depths[0], len(names) + 1)
        else:
            depths = [depth + 1 for depth in depths if depth < len(names) and matches(part, names[depth])]
        if not depths:
            break
    return depths


def _fits_as_meant(glob: str, name: str) -> bool:
    """Like `fits`, except that `[id]` as a whole name is never taken for "i or d"."""
    return any(fnmatchcase(name, reading) for reading in _likely_readings(glob))


@lru_cache(maxsize=1024)
def _likely_readings(glob: str) -> tuple[str, str]:
    stem = _BRACKETED_STEM.match(glob)
    end = stem.end() if stem else 0
    return _with_plain_brackets(glob), _with_plain_brackets(glob[:end]) + glob[end:]


def _with_plain_brackets(glob: str) -> str:
    return glob.replace("[", "[[]")


def _may_name_a_folder(glob: Sequence[str]) -> bool:
    """A pattern such as `*.md` picks files by their names, and says nothing of what a folder of that name holds."""
    if not glob or glob[-1] in ("*", "**"):
        return True
    if "*" in glob[-1] or "?" in glob[-1]:
        return False
    return "[" not in _BRACKETED_STEM.sub("", glob[-1])


def _surely_names_a_folder(glob: Sequence[str], matched: Path) -> bool:
    """`README.md` means a file, unless a folder of that name is there already."""
    has_extension = re.search(r"[^.\[]\.\w+$", glob[-1]) is not None
    return _may_name_a_folder(glob) and (not has_extension or matched.is_dir())


def _split(parts: Sequence[str], *, at_any_of: str) -> tuple[Path, tuple[str, ...]]:
    """The plain names at the start, as a path, and the rest."""
    plain = []
    for part in parts:
        if any(character in part for character in at_any_of):
            break
        plain.append(part)
    return Path(os.path.expanduser(Path(*plain))), tuple(parts[len(plain) :])


def _folded(names: Sequence[str]) -> list[str]:
    """Some disks take these for the same name: another letter case, and an accent as a character of its own."""
    return [normalize("NFC", name).casefold() for name in names]
