"""Where a session's files are and its commands run: the one seam between the tools and any machine."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from durable import ToolError
from harness.workdir.command import Command, Exit, OnOutput, ShouldStop
from resolvers import Listing

MAX_BYTES = 64_000_000
SPARE_ENDING = ".unsaved"
NOT_THE_USERS = (".git", "node_modules", "site-packages")


class Unreachable(ToolError):
    """A remote workspace did not answer. If it was to change something, the message says that it may have."""


class Identity(NamedTuple):
    """What all the names of a hard-linked file have in common."""

    device: int
    inode: int
    names: int


class Excerpt(NamedTuple):
    """Some whole lines of a file, and how many lines come before and after them."""

    before: int
    data: bytes
    after: int


class OpenFile(Protocol):
    """A regular file, open for reading, of `size` bytes. Close it with `with`."""

    size: int
    shared_identity: Identity | None

    def __enter__(self) -> Self: ...

    def __exit__(self, *error: object) -> None: ...

    def close(self) -> None: ...

    def chunks(self) -> Iterator[bytes]:
        """The file from its start, a piece at a time."""

    def read(self) -> bytes:
        """All of the file."""

    def excerpt(self, line: int) -> Excerpt | None:
        """At least a page from this line on, or None if that would be no quicker than `chunks`."""


class Workspace(Protocol):
    """The files in and around one workdir, and commands beside them. It judges nothing: `Places` does that.

    Its methods block, and raise `OSError` as a disk does. Only `real` follows links. The rest take the real paths that
    it gives, so a link that is put in after a path was judged leads nowhere.
    """

    @property
    def workdir(self) -> Path:
        """Its real path."""

    @property
    def named_workdir(self) -> Path:
        """As the host wrote it, and as the model is told."""

    @property
    def repository(self) -> Path:
        """The real top of the repository that the workdir is in, or else the workdir."""

    @property
    def shell(self) -> str:
        """The path of bash, or of `sh` if there is none."""

    @property
    def platform(self) -> str:
        """Its system and processor, as `uname -sm` prints them."""

    def run(self, command: Command, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
        """Run a command in the workdir, once. Only a daemon outlives it, and only if it was not stopped."""

    # Looking

    def expect(self, paths: Iterable[Path]) -> None:
        """Forget what was seen before: these are about to be looked at. This alone never blocks."""

    def real(self, path: str | Path) -> Path:
        """Where a path leads from the workdir, whether or not anything is there."""

    def with_home(self, path: Path) -> Path:
        """The path with a leading `~` expanded."""

    def exists(self, path: Path) -> bool:
        """Also for a link that leads nowhere."""

    def is_folder(self, path: Path) -> bool: ...

    def listing(self, folder: Path) -> Listing | None:
        """None if it is no folder. Raises `OSError` if nothing is there."""

    def shared_identity(self, file: str | Path) -> Identity | None:
        """None unless the file has several names."""

    def own_files(self) -> Iterator[str]:
        """At least the workdir's files that have several names, apart from git's and those of installed packages."""

    # Reading

    def open(self, file: str | Path) -> OpenFile:
        """Anything but a regular file is an `OSError`, and never a wait."""

    def opener(self) -> AbstractContextManager[Callable[[str], OpenFile]]:
        """Like `open`, but quicker for many files."""

    def read_ahead(self, files: Iterable[str], is_wanted: Callable[[str], bool], /) -> Iterator[str]:
        """The same files, each of which is quick to open when it is given, if it `is_wanted`."""

    # Writing

    def locked(self, file: Path) -> AbstractContextManager[None]:
        """No other thread of this process gets the same file's lock meanwhile."""

    def save(self, file: Path, data: bytes, *, keeps_links: bool = False) -> None:
        """Create the file and its folders, or replace it at one stroke, keeping its owner, mode and attributes.

        Where a new file cannot keep those, or its hard links, it is overwritten while a `spare` holds the new content.
        """

    def append(self, file: Path, data: bytes) -> None:
        """Add to the end of the file, which is created if need be."""


def spare(name: str) -> str:
    """The name under which a file's new content is safe while it is overwritten."""
    return name + SPARE_ENDING


def cut_off(name: str) -> str:
    return (
        f"a save was cut off. Compare the file with {spare(name)}, which has all that was to be saved, and remove that"
    )


def too_large(size: int) -> str:
    return f"it has {size:,} bytes, and file tools take up to {MAX_BYTES:,}"
