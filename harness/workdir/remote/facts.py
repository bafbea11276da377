"""What is at each path on the far side. Judging one call looks at dozens, so they are asked for together and kept."""

import os
import posixpath
import threading
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from harness.workdir.remote.link import Link
from harness.workdir.remote.quoting import words
from harness.workdir.workspace import Identity
from resolvers import Kind

KINDS: dict[bytes, Kind] = {b"l": "link", b"d": "dir", b"f": "file", b"o": "other"}
_MOST_LINKS = 40
_MOST_SURPRISES = 200
_LOOK = """
for path in {paths}; do
    if [ -L "$path" ]; then printf l; readlink "$path"
    elif [ -d "$path" ]; then printf d; [ -x "$path" ] || printf shut
    elif [ -f "$path" ]; then printf f; ls -dlin "$path"
    elif [ -e "$path" ]; then printf o
    fi
    part
done
"""


class Fact(NamedTuple):
    """`kind` is None if nothing is there."""

    kind: Kind | None
    target: str = ""
    shared_identity: Identity | None = None
    is_shut: bool = False
    """It is a folder that cannot be entered."""


class Status(NamedTuple):
    size: int
    shared_identity: Identity | None

    @classmethod
    def of(cls, line: bytes) -> "Status":
        """From `ls -dlin`, as `stat` differs between systems. It gives no device."""
        inode, _, links, _, _, size, *_ = line.split()
        return cls(int(size), Identity(0, int(inode), int(links)) if int(links) > 1 else None)


class Facts:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known: dict[str, Fact] = {}
        self._expected: set[str] = set()
        # Paths that were asked about unannounced, such as those that rules name. Every later look includes them.
        self._surprises: deque[str] = deque(maxlen=_MOST_SURPRISES)
        self._asking = threading.Lock()

    def expect(self, paths: Iterable[Path]) -> None:
        self._expected = self._expected | _with_parents(paths)
        self.forget()

    def always_expect(self, paths: Iterable[str]) -> None:
        """These are looked at along with every other path, from now on."""
        for path in paths:
            self._expect_too(Path(path))

    def forget(self) -> None:
        self._known = {}

    def at(self, path: str | Path) -> Fact:
        path = os.fspath(path)
        if fact := self._known.get(path):
            return fact
        with self._asking:
            known = self._known  # If that is forgotten meanwhile, so is this answer.
            if path not in known:
                known.update(self._look(path, known))
            return known[path]

    def real(self, path: Path) -> Path:
        """Like `os.path.realpath`. At a loop it leaves a link in the path, through which nothing can be opened."""
        here = "/"
        ahead = list(reversed(path.parts))
        links = 0
        while ahead:
            name = ahead.pop()
            step = "/" if name.startswith("/") else posixpath.normpath(posixpath.join(here, name))
            if step not in self._known and step not in self._expected:
                self._expect_too(Path(posixpath.normpath(posixpath.join(step, *reversed(ahead)))))
            fact = self.at(step)
            if fact.kind == "link" and links < _MOST_LINKS:
                links += 1
                ahead += reversed(Path(fact.target).parts)
            else:
                here = step
        return Path(here)

    def _expect_too(self, path: Path) -> None:
        paths = _with_parents([path])
        self._expected = self._expected | paths
        self._surprises.extend(paths.difference(self._surprises))

    def _look(self, path: str, known: dict[str, Fact]) -> dict[str, Fact]:
        expected, self._expected = self._expected, set()
        if path not in expected and path not in self._surprises:
            self._surprises.append(path)
        paths = sorted({path, *expected, *self._surprises.copy()} - known.keys())
        *answers, _ = self._link.ask(_LOOK.format(paths=words(paths)))
        return dict(zip(paths, map(_fact, answers), strict=True))


def _with_parents(paths: Iterable[Path]) -> set[str]:
    return {str(step) for path in paths for step in (path, *path.parents)}


def _fact(answer: bytes) -> Fact:
    kind, detail = KINDS.get(answer[:1]), answer[1:]
    if kind == "link":
        return Fact(kind, target=os.fsdecode(detail.removesuffix(b"\n")))
    if kind == "file" and detail:
        return Fact(kind, shared_identity=Status.of(detail).shared_identity)
    return Fact(kind, is_shut=detail == b"shut")
