"""The machine whose paths are being looked at: the host, except while a project in a remote workspace is read."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from resolvers.diagnostics import BadFile
from resolvers.sources.screening import Answers
from resolvers.sources.tree import Found, Kind, Tree

_SCHEME = "workspace://"


class Machine(Protocol):
    """Another machine, which a project is on. `workdir` and `home` are real paths there.

    Each question would take a round trip. So it may answer that a path it has not seen is missing, and that a file it
    has not fetched is empty. A source is read again for as long as `catch_up` says that this has happened.
    """

    @property
    def workdir(self) -> Path: ...

    @property
    def home(self) -> Path: ...

    @property
    def tree(self) -> Tree: ...

    def real(self, path: str) -> str:
        """Like `os.path.realpath`."""

    def exists(self, path: str) -> bool:
        """Like `os.path.lexists`."""

    def is_shut(self, path: str) -> bool:
        """Whether it is a folder that cannot be entered."""

    def expect(self, paths: Iterable[Path]) -> None:
        """Have `catch_up` look at these too."""

    def catch_up(self) -> bool:
        """Fetch all that was asked for in vain. False if there was no such thing."""

    def live_tree(self) -> Tree:
        """The files as they are now, in a tree that always answers in full."""


_far: ContextVar[Machine | None] = ContextVar("machine", default=None)


@contextmanager
def looking_at(machine: Machine) -> Iterator[None]:
    token = _far.set(machine)
    try:
        yield
    finally:
        _far.reset(token)


def current() -> Machine | None:
    """None for the host."""
    return _far.get()


def real(path: str | Path) -> str:
    far = _far.get()
    return far.real(os.fspath(path)) if far else os.path.realpath(path)


def exists(path: str | Path) -> bool:
    """Also for a link that leads nowhere."""
    far = _far.get()
    return far.exists(os.fspath(path)) if far else os.path.lexists(path)


def is_folder(path: str) -> bool:
    far = _far.get()
    if far is None:
        return os.path.isdir(path)
    found = far.tree.locate(path)
    return found is not None and found.kind == "dir"


def is_shut(path: str) -> bool:
    """Whether it is a folder that cannot be entered."""
    far = _far.get()
    return far.is_shut(path) if far else os.path.isdir(path) and not os.access(path, os.X_OK)


def named_home() -> str:
    """What `~` stands for."""
    far = _far.get()
    return str(far.home) if far else os.path.expanduser("~")


def home() -> Path:
    return Path(real(named_home()))


def is_the_users(folder: str | Path) -> bool:
    """Whether a real folder is the user's home. On another machine, even the home is a stranger's."""
    return _far.get() is None and Path(folder) == home()


def far_address(path: str) -> str:
    """How a path in a remote workspace is written wherever it could be taken for one of the host's."""
    return _SCHEME + path


def far_path(address: str | None) -> str | None:
    """The path in a `workspace://` address. None for any other."""
    return address.removeprefix(_SCHEME) if address and address.startswith(_SCHEME) else None


class DiskTree:
    """A tree on some machine's disk: it may have links, and the host's screen has a say in what is read."""

    answers: Answers


class FarTree(DiskTree):
    """One pass over another machine's files. The screen is asked about each by its address."""

    def __init__(self, tree: Tree) -> None:
        self.answers = Answers(prefix=_SCHEME)
        self._tree = tree

    def locate(self, path: str) -> Found | None:
        return self._tree.locate(path)

    def list(self, folder: str) -> dict[str, Kind]:
        return self._tree.list(folder)

    def stamp(self, path: str) -> Hashable:
        return None

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        return self._tree.read(paths, limit)

    def show(self, path: str) -> str:
        return path

    def unchanged(self) -> bool:
        return False
