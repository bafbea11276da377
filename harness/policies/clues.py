"""The plain text that a rule's pattern needs in whatever it matches. Looking for that is far quicker than matching."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from harness.policies import commands
from harness.workdir import globs

# A short option is no clue, since `-rf` also matches `-f -r`.
_START_OF_A_WORD = re.compile(r"(?<!\S)(?:--|\w)[\w.-]*")
_FEW_NAMES = 16


class Clues:
    """An index of patterns. For each it has the number of its rule, and the pieces of text that any match holds."""

    def __init__(self) -> None:
        self.numbers: set[int] = set()
        self._entries: list[tuple[str, Sequence[str], int]] = []

    def add(self, number: int, pieces: Sequence[str]) -> None:
        self.numbers.add(number)
        self._entries.append((pieces[-1] if pieces else "", pieces, number))

    def found_in(self, text: str) -> set[int]:
        likely = [entry for entry in self._entries if entry[0] in text]
        return {number for _, pieces, number in likely if all(piece in text for piece in pieces)}


class CommandClues(Clues):
    def add_pattern(self, number: int, pattern: str) -> None:
        before_any_set, _, _ = pattern.partition("[")
        self.add(number, _START_OF_A_WORD.findall(before_any_set))

    def for_command(self, command: str) -> set[int]:
        """Raises `ValueError` if the command cannot be read."""
        if not self.numbers:
            return set()
        words = {word for words in commands.possible_words(command) for word in words}
        return self.found_in("\n".join([*commands.possible_parts(command), *words]))


@dataclass
class _Name:
    """A plain name near the start of some globs: their rules, and the names that come next in them."""

    numbers: set[int] = field(default_factory=set)
    below: dict[str, "_Name"] = field(default_factory=dict)


class PathClues(Clues):
    """A glob that names a link also covers the link's target, whose path need hold none of its clues."""

    def __init__(self) -> None:
        super().__init__()
        self._starts: dict[str, _Name] = {}

    def add_pattern(self, number: int, glob: str) -> None:
        """Raises `ValueError` if it is no glob."""
        for parts in globs.parse(glob):
            start = list(takewhile(_is_a_way_to_the_start, parts))
            names = parts[len(start) :]
            self.add(number, () if ".." in names else globs.literals(names))
            self._watch(number, os.path.join("", *start), names)
            if parts[0] in ("**", os.sep):  # These are also read from the workdir.
                self._watch(number, "", parts[1:])

    def for_path(self, path: str) -> set[int]:
        return self.found_in(globs.folded(path))

    def through_links(self, workdir: Path) -> set[int]:
        """The rules that name a link on the local disk, as it is now."""
        found: set[int] = set()
        for start, name in self._starts.items():
            found.update(_through_links(os.path.join(workdir, os.path.expanduser(start)), name))
        return found

    def _watch(self, number: int, start: str, names: Sequence[str]) -> None:
        place = self._starts.setdefault(start, _Name())
        for name in takewhile(lambda name: "*" not in name and "?" not in name, names):
            place = place.below.setdefault(name, _Name())
            place.numbers.add(number)


def _is_a_way_to_the_start(name: str) -> bool:
    return name in ("..", os.sep, "~")


def _through_links(folder: str, place: _Name) -> Iterator[int]:
    for name in _perhaps_in(folder, place.below):
        path, below = os.path.join(folder, name), place.below[name]
        if os.path.islink(path) or name.startswith("~"):
            yield from below.numbers
        elif below.below and os.path.isdir(path):
            yield from _through_links(path, below)


def _perhaps_in(folder: str, names: Collection[str]) -> Iterable[str]:
    """For many names, one listing is quicker than a look at each."""
    if len(names) <= _FEW_NAMES:
        return names
    try:
        present = set(map(globs.folded, os.listdir(folder)))
    except OSError:
        return names
    return [name for name in names if globs.folded(name) in present or name.startswith("~")]
