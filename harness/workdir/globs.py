"""Path globs. `*` stays within a name, `**` spans folders, and a glob also matches the name that it spells."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple, Self
from unicodedata import normalize

from harness.workdir.far import workspace_at
from harness.workdir.workspace import Workspace
from resolvers import alternatives

__all__ = [
    "covers",
    "fits",
    "folded",
    "literals",
    "parse",
    "possible_cover",
    "real_places",
    "sure_cover",
    "written_places",
]

_MOST_ALTERNATIVES = 256
_NOT_LITERAL = re.compile(r"\[.*|[*?]")
_ESCAPED = re.compile(r"\\([\[\](){} ])")
# As web frameworks name files and folders: `[id]`, `[...slug].tsx`. A range such as `[0-9]` is not one.
_BRACKETED_STEM = re.compile(r"(?!\[(?:\w-\w)+\])\[+[\w.=-]+\]+(?=\.|$)")


def parse(glob: str) -> list[tuple[str, ...]]:
    """The names in each of the glob's `{a,b}` alternatives. One with no slash inside applies at any depth."""
    glob = _ESCAPED.sub(r"\1", glob)
    # Braces with no comma may be part of a name, as in `{{project}}`, or a choice of one, as in `*.{py}`.
    readings = [glob, *_expand(glob, needs_comma=True), *_expand(glob, needs_comma=False)]
    return [_names_in(text) for text in dict.fromkeys(readings)]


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


def sure_cover(glob: str, workdir: Path) -> Callable[[str], bool]:
    """A test for real paths. Links inside the workdir do not widen the glob: a stranger may have made them."""
    workspace = workspace_at(workdir)
    readings = []
    for parts in parse(glob):
        start, rest = _split(workspace, parts, at_any_of="*?[")
        top = str(workspace.real(start)) if start.is_absolute() else os.path.normpath(workdir / start)
        readings.append((parts, top, rest))

    def test(path: str) -> bool:
        for parts, top, rest in readings:
            names = _names_below(top, path)
            if names is None:
                continue
            for depth in _depths_matched(rest, names, strictly=True):
                if depth == len(names) or _surely_names_a_folder(workspace, parts, Path(top, *names[:depth])):
                    return True
        return False

    return test


def possible_cover(glob: str, workdir: Path) -> Callable[[str], bool]:
    """A test that holds in any letter case, inside any folder that matches, and also where the glob names a link."""
    workspace = workspace_at(workdir)
    readings: set[_Reading] = set()
    outside: set[_Reading] = set()
    for parts in parse(glob):
        readings.update(_possible_readings(workspace, workdir, parts))
        if parts[0] == "**":
            outside.add(_Reading.of(workdir.anchor, parts))
            # This finds a link in the workdir itself.
            readings.update(_possible_readings(workspace, workdir, parts[1:]))
        elif _is_rooted_as_in_gitignore(workspace, parts):
            readings.update(_possible_readings(workspace, workdir, parts[1:]))
    inside = os.path.join(workdir, "")

    def test(path: str) -> bool:
        plain = folded(path)
        is_outside = not f"{path}{os.sep}".startswith(inside)
        applicable = readings | outside if is_outside else readings
        return any(reading.covers(plain) for reading in applicable if reading.literal in plain)

    return test


def literals(names: Sequence[str]) -> list[str]:
    """The pieces of a parsed glob that any match holds, once it is `folded`."""
    return [piece for name in names for piece in _NOT_LITERAL.split(folded(name)) if piece]


def real_places(path: Path, workdir: Path) -> set[str]:
    """Where a tool's path argument may lead, once links are followed."""
    workspace = workspace_at(workdir)
    return {str(workspace.real(spelling)) for spelling in _spellings(workspace, path)}


def written_places(path: Path, workdir: Path) -> set[str]:
    """What a tool's path argument may name, with no link followed."""
    return {os.path.normpath(workdir / spelling) for spelling in _spellings(workspace_at(workdir), path)}


def _spellings(workspace: Workspace, path: Path) -> set[Path]:
    """Whether the tool expands `~` is not known here."""
    return {path, workspace.with_home(path)}


class _Reading(NamedTuple):
    """A glob from one folder, both folded. Any match holds the `literal`, which is quick to look for."""

    top: str
    rest: tuple[str, ...]
    literal: str

    @classmethod
    def of(cls, top: str, rest: Sequence[str]) -> Self:
        return cls(folded(top), tuple(map(folded, rest)), max(literals(rest), key=len, default=folded(top)))

    def covers(self, path: str) -> bool:
        names = _names_below(self.top, path)
        return names is not None and bool(_depths_matched(self.rest, names))


def _is_rooted_as_in_gitignore(workspace: Workspace, parts: Sequence[str]) -> bool:
    """Where the disk has no `/src`, `/src/**` can only mean the workdir's."""
    return len(parts) > 1 and os.path.isabs(parts[0]) and not workspace.exists(Path(*parts[:2]))


def _possible_readings(workspace: Workspace, workdir: Path, parts: Sequence[str]) -> Iterator[_Reading]:
    for start, rest in {_split(workspace, parts, at_any_of="*?["), _split(workspace, parts, at_any_of="*?")}:
        yield _Reading.of(os.path.normpath(workdir / start), rest)
        yield _Reading.of(str(workspace.real(start)), rest)


def _names_below(top: str, path: str) -> list[str] | None:
    """None if the path is neither `top` nor inside it."""
    if path == top:
        return []
    prefix = top.removesuffix(os.sep) + os.sep
    return path.removeprefix(prefix).split(os.sep) if path.startswith(prefix) else None


def _expand(glob: str, *, needs_comma: bool) -> list[str]:
    expanded = list(islice(alternatives(glob, needs_comma=needs_comma), _MOST_ALTERNATIVES + 1))
    if len(expanded) > _MOST_ALTERNATIVES:
        raise ValueError(f"a glob may have up to {_MOST_ALTERNATIVES} alternatives")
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


def _surely_names_a_folder(workspace: Workspace, glob: Sequence[str], matched: Path) -> bool:
    """`README.md` means a file, unless a folder of that name is there already."""
    has_extension = re.search(r"[^.\[]\.\w+$", glob[-1]) is not None
    return _may_name_a_folder(glob) and (not has_extension or workspace.is_folder(matched))


def _split(workspace: Workspace, parts: Sequence[str], *, at_any_of: str) -> tuple[Path, tuple[str, ...]]:
    """The plain names at the start, as a path, and the rest."""
    plain = []
    for part in parts:
        if any(character in part for character in at_any_of):
            break
        plain.append(part)
    return workspace.with_home(Path(*plain)), tuple(parts[len(plain) :])


def folded(text: str) -> str:
    """Some disks take these for the same name: another letter case, and an accent as a character of its own."""
    return normalize("NFC", text).casefold()
