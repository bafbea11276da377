"""The local disk as a `Workspace`. Each path that is opened here is real, and has been judged already."""

import os
import platform
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

from harness.workdir import locks, saving
from harness.workdir.command import Command, Exit, OnOutput, ShouldStop
from harness.workdir.process import run_here
from harness.workdir.workspace import MAX_BYTES, NOT_THE_USERS, Identity, OpenFile, too_large
from resolvers import Listing, open_below, repository

_CHUNK_BYTES = 262_144


class _LocalFile:
    """An `OpenFile` that is read a piece at a time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._has_been_read = False
        status = os.fstat(descriptor)
        self.size = status.st_size
        self.shared_identity = _shared_identity(status)
        fault = _fault_in(status)
        if fault:
            os.close(descriptor)
            raise OSError(fault)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def chunks(self) -> Iterator[bytes]:
        """The file from its start, a piece at a time. What has been added since it was opened is left out."""
        if self._has_been_read:
            os.lseek(self._descriptor, 0, os.SEEK_SET)
        self._has_been_read = True
        left = self.size
        while left > 0:
            chunk = os.read(self._descriptor, min(left, _CHUNK_BYTES))
            if not chunk:
                return
            left -= len(chunk)
            yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def excerpt(self, line: int) -> None:
        return None


class Disk:
    """The files in and around one workdir. Only `real` follows links, so one that is put in later leads nowhere."""

    def __init__(self, workdir: str | Path) -> None:
        self.workdir = Path(os.path.realpath(workdir))
        self.named_workdir = Path(workdir)
        self._top = str(self.workdir)

    @cached_property
    def repository(self) -> Path:
        return repository(self.workdir)

    @property
    def shell(self) -> str:
        return shutil.which("bash") or "/bin/sh"

    @property
    def platform(self) -> str:
        return f"{platform.system()} {platform.machine()}"

    def run(self, command: Command, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
        return run_here(command, self.named_workdir, on_output, should_stop)

    # Looking

    def expect(self, paths: Iterable[Path]) -> None:
        pass

    def with_home(self, path: Path) -> Path:
        return Path(os.path.expanduser(path))

    def real(self, path: str | Path) -> Path:
        return Path(os.path.realpath(self.workdir / path))

    def exists(self, path: Path) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: Path) -> bool:
        return os.path.isdir(path)

    def listing(self, folder: Path) -> Listing | None:
        if not stat.S_ISDIR(folder.stat().st_mode):
            return None
        return Listing.of(folder, self.workdir)

    def shared_identity(self, file: str | Path) -> Identity | None:
        try:
            return _shared_identity(os.lstat(file))
        except OSError:
            return None

    def own_files(self) -> Iterator[str]:
        """Each file in the workdir, ignored or not, apart from git's and those of installed packages."""
        for folder, folders, names in os.walk(self._top):
            folders[:] = [name for name in folders if name not in NOT_THE_USERS]
            for name in names:
                yield os.path.join(folder, name)

    # Reading

    def open(self, file: str | Path) -> OpenFile:
        return _LocalFile(open_below(self._top, str(file), os.O_RDONLY))

    @contextmanager
    def opener(self) -> Iterator[Callable[[str], OpenFile]]:
        """Like `open`, but quicker for many files, as it keeps the folder of the last one open."""
        folders: dict[str, int] = {}

        def close_folder() -> None:
            if folders:
                _, descriptor = folders.popitem()
                os.close(descriptor)

        def open_file(file: str) -> OpenFile:
            folder, _, name = file.rpartition("/")
            if folder not in folders:
                close_folder()
                folders[folder] = open_below(self._top, folder or "/", os.O_RDONLY | os.O_DIRECTORY)
            return _LocalFile(os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folders[folder]))

        try:
            yield open_file
        finally:
            close_folder()

    def read_ahead(self, files: Iterable[str], is_wanted: Callable[[str], bool], /) -> Iterator[str]:
        return iter(files)

    # Writing

    def locked(self, file: Path) -> AbstractContextManager[None]:
        return locks.locked(file)

    def save(self, file: Path, data: bytes, *, keeps_links: bool = False) -> None:
        folder = self._made_folder(file.parent)
        try:
            saving.save(folder, file.name, data, keeps_links=keeps_links)
        finally:
            os.close(folder)

    def append(self, file: Path, data: bytes) -> None:
        """In one write, so that processes never overwrite each other."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        with open(open_below(self._top, str(file), flags, make_folders=True), "ab", buffering=0) as stream:
            stream.write(data)
            os.fsync(stream.fileno())

    def _made_folder(self, folder: Path) -> int:
        inside_it = os.path.join(folder, ".")
        return open_below(self._top, inside_it, os.O_RDONLY | os.O_DIRECTORY, make_folders=True)


def _fault_in(status: os.stat_result) -> str | None:
    if not stat.S_ISREG(status.st_mode):
        return "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a regular file"
    if status.st_size > MAX_BYTES:
        return too_large(status.st_size)
    return None


def _shared_identity(status: os.stat_result) -> Identity | None:
    if status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
        return Identity(status.st_dev, status.st_ino, status.st_nlink)
    return None
