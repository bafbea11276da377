"""One pass over a source's files, and the local kind of it."""

import os
import stat
import time
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal, Protocol

from resolvers.diagnostics import BadFile

MAX_FILE = 4_000_000
MAX_TOTAL = 256_000_000
MAX_ENTRIES = 250_000
SKIPPED = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__", "__MACOSX"})

Kind = Literal["file", "dir", "link"]


class Tree(Protocol):
    """Paths are joined with "/". A fault in one file is a `BadFile`; in the whole source, a `SourceError`."""

    def follow(self, path: str) -> tuple[str, Kind] | None:
        """Where a path really is and what is there, or None if nothing is."""

    def list(self, folder: str) -> dict[str, Kind]:
        """What a folder holds."""

    def stamp(self, path: str) -> Hashable:
        """A value that changes with every edit, or None if there is no telling. Take it before reading."""

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        """The content of each file."""

    def show(self, path: str) -> str:
        """The path or URL for people to see, without credentials."""

    def unchanged(self) -> bool:
        """Whether all that this pass looked at is certainly still the same."""


def too_large(limit: int) -> BadFile:
    return BadFile("too-large", f"keep the file under {limit:,} bytes")


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def check_inside(real: str, fence: str | None) -> None:
    if fence and (not inside(real, fence) or ".git" in real[len(fence) :].lower().split(os.sep)):
        raise BadFile("outside-repository", "copy the target in: links and imports stay in the repository's files")


def home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def repository(workdir: Path) -> Path:
    """The nearest folder with a `.git`, or else the workdir. A home kept in git is nobody's project."""
    workdir, own = Path(os.path.realpath(workdir)), home()
    for folder in (workdir, *workdir.parents):
        if own.is_relative_to(folder):
            break
        if os.path.lexists(folder / ".git"):
            return folder
    return workdir


class LocalTree:
    """The local disk. No link is followed out of `fence`."""

    def __init__(self, fence: str | None = None) -> None:
        self._fence = fence
        self._seen: dict[str, tuple[int, int, int, int] | None] = {}
        self._racy = False

    def follow(self, path: str) -> tuple[str, Kind] | None:
        self.stamp(path)
        if not os.path.lexists(path):
            return None
        real = os.path.realpath(path)
        check_inside(real, self._fence)
        if not os.path.exists(real):
            raise BadFile("dangling-link", "point the link at something that exists, or remove it")
        return real, "dir" if os.path.isdir(real) else "file"

    def list(self, folder: str) -> dict[str, Kind]:
        self.stamp(folder)
        try:
            with os.scandir(folder) as entries:
                return {
                    entry.name: "link" if entry.is_symlink() else "dir" if entry.is_dir() else "file"
                    for entry in islice(entries, MAX_ENTRIES + 1)
                }
        except OSError as error:
            raise self._unreadable(error) from None

    def stamp(self, path: str) -> Hashable:
        signature = _signature(path)
        self._seen.setdefault(path, signature)
        if signature:
            # Git's racy-timestamp rule: a file changed within the clock's current tick can change again unseen.
            changed = signature[0 if os.name == "posix" else 1]
            if time.time_ns() - changed < (50_000_000 if changed % 10_000_000 else 2_500_000_000):
                self._racy = True
                return None
        return signature

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for path in paths:
            try:
                yield self._read(path, limit)
            except OSError as error:
                yield self._unreadable(error)

    def show(self, path: str) -> str:
        return path

    def unchanged(self) -> bool:
        return not self._racy and list(map(_signature, self._seen)) == list(self._seen.values())

    def _read(self, path: str, limit: int) -> bytes | BadFile:
        status = os.lstat(path)  # Before opening, which blocks on a pipe and can set a device off.
        if not stat.S_ISREG(status.st_mode):
            return BadFile("not-a-file", "replace it with a regular file")
        if status.st_size > limit:
            return too_large(limit)
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
        return data if len(data) <= limit else too_large(limit)

    def _unreadable(self, error: OSError) -> BadFile:
        self._racy = True  # The cause, such as too many open files, may pass without a change on disk.
        return BadFile("unreadable", f"make it readable: {error.strerror}")


def _signature(path: str) -> tuple[int, int, int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino
