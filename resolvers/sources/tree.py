"""What a reader needs of a filesystem."""

import os
from collections.abc import Hashable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from resolvers.diagnostics import BadFile

MAX_FILE = 4_000_000
MAX_TOTAL = 256_000_000
MAX_ENTRIES = 250_000
SKIPPED = frozenset({".git", ".hg", ".venv", "node_modules", "__pycache__", "__MACOSX", ".DS_Store"})

Kind = Literal["file", "dir", "link", "other"]


class Found(NamedTuple):
    """Where a path really is, and what is there: still a "link" if that leads nowhere."""

    path: str
    kind: Kind
    through_link: bool = False


class Tree(Protocol):
    """One pass over a source's files. Paths are joined with "/".

    A fault in one file is a `BadFile`; in the whole source, a `SourceError`.
    """

    def locate(self, path: str) -> Found | None:
        """None if nothing is there. It follows any link, so readers go through `Guard.follow`."""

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


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def read_one(tree: Tree, path: str, limit: int = MAX_FILE) -> bytes:
    """Raises `BadFile`."""
    (data,) = tree.read([path], limit)
    if isinstance(data, BadFile):
        raise data
    return data


def too_large(limit: int) -> BadFile:
    return BadFile("too-large", f"keep the file under {limit:,} bytes")
