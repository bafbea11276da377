"""The local disk."""

import os
import stat
import time
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

from resolvers.diagnostics import BadFile
from resolvers.sources import machine
from resolvers.sources.below import open_below
from resolvers.sources.machine import DiskTree, FarTree
from resolvers.sources.screening import Answers
from resolvers.sources.tree import MAX_ENTRIES, Found, Kind, too_large

# The times of the last change and the last write, in nanoseconds; the size; the inode.
Signature = tuple[int, int, int, int]

_MILLISECOND = 1_000_000


class LocalTree(DiskTree):
    """It remembers the signature of all that it looks at. `project` is the real folder that may be a stranger's."""

    def __init__(self, project: str | None = None) -> None:
        self.answers = Answers()
        self._project = project
        self._seen: dict[str, Signature | None] = {}
        self._may_miss_a_change = False

    def locate(self, path: str) -> Found | None:
        self.stamp(path)
        if not os.path.lexists(path):
            return None
        real = os.path.realpath(path)
        kind: Kind
        if os.path.isdir(real):
            kind = "dir"
        elif os.path.exists(real):
            kind = "file"
        else:
            kind = "link"
        return Found(real, kind, through_link=os.path.islink(path))

    def list(self, folder: str) -> dict[str, Kind]:
        self.stamp(folder)
        try:
            with os.scandir(folder) as entries:
                return {entry.name: _kind(entry) for entry in islice(entries, MAX_ENTRIES + 1)}
        except OSError as error:
            raise self._unreadable(error) from None

    def stamp(self, path: str) -> Hashable:
        signature = _signature(path)
        self._seen.setdefault(path, signature)
        if signature and _just_changed(signature):
            self._may_miss_a_change = True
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
        if self._may_miss_a_change:
            return False
        return list(map(_signature, self._seen)) == list(self._seen.values()) and self.answers.still_hold()

    def _open(self, path: str) -> int:
        return open_below(self._project or path, path, os.O_RDONLY)

    def _read(self, path: str, limit: int) -> bytes | BadFile:
        status = os.lstat(path)  # Before opening, which can set a device off.
        if not stat.S_ISREG(status.st_mode):
            return BadFile("not-a-file", "replace it with a regular file")
        if status.st_size > limit:
            return too_large(limit)
        with open(self._open(path), "rb", buffering=0) as file:
            data = file.readall() or b""
        return data if len(data) <= limit else too_large(limit)

    def _unreadable(self, error: OSError) -> BadFile:
        self._may_miss_a_change = True  # The cause, such as too many open files, may pass without a change on disk.
        return BadFile("unreadable", f"make it readable: {error.strerror}")


class LiveTree(LocalTree):
    """For a walk that is not cached, and whose names are shown. It lists all of a folder, and never through a link."""

    def list(self, folder: str) -> dict[str, Kind]:
        try:
            descriptor = self._open(folder)
            try:
                with os.scandir(descriptor) as entries:
                    return {entry.name: _kind(entry) for entry in entries}
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self._unreadable(error) from None


def disk_tree(project: str | None = None) -> LocalTree | FarTree:
    """A fresh tree on the machine that is being looked at."""
    far = machine.current()
    return FarTree(far.tree) if far else LocalTree(project)


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.is_symlink():
        return "link"
    if entry.is_file():
        return "file"
    return "dir" if entry.is_dir() else "other"


def _signature(path: str) -> Signature | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def _just_changed(signature: Signature) -> bool:
    """Git's racy-timestamp rule: a file that changed within the clock's current tick can change again unseen."""
    changed, written, _, _ = signature
    if os.name != "posix":
        changed = written  # On Windows, ctime is when the file was made.
    is_coarse_clock = changed % (10 * _MILLISECOND) == 0
    tick = 2500 * _MILLISECOND if is_coarse_clock else 50 * _MILLISECOND
    return time.time_ns() - changed < tick
