"""A digest of the files in a skill's local folder. Every build asks for it, so an unchanged one is not read again."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from resolvers.diagnostics import BadFile
from resolvers.formats.cases import is_case_file
from resolvers.sources.local import LocalTree
from resolvers.sources.tree import MAX_FILE, SKIPPED, Kind

MAX_FILES = 20_000
_MAX_KEPT = 50_000


class Digests(NamedTuple):
    """Each is empty if there is no such file. A new test case changes nothing for an agent, so those count apart."""

    files: str = ""
    cases: str = ""


_kept: dict[str, tuple[LocalTree, Digests]] = {}


def folder_digest(folder: str) -> Digests:
    """Of all but its SKILL.md. No link is followed, and a very large file counts by its size."""
    tree, digest = _kept.get(folder, (None, Digests()))
    if tree is not None and tree.unchanged():
        return digest
    tree = LocalTree()
    files = sorted(islice(_files(tree, folder), MAX_FILES))
    marks = [(path.removeprefix(folder), _mark(tree, path, kind)) for path, kind in files]
    digest = digests_of(marks)
    if len(_kept) >= _MAX_KEPT:
        _kept.clear()
    _kept[folder] = (tree, digest)
    return digest


def digests_of(marks: Sequence[tuple[str, object]]) -> Digests:
    """From each file's path in the folder, and something that changes when the file does."""
    cases = [mark for mark in marks if is_case_file(mark[0].lstrip("/"))]
    others = [mark for mark in marks if mark not in cases]
    return Digests(*(hashlib.sha256(repr(part).encode()).hexdigest() if part else "" for part in (others, cases)))


def _files(tree: LocalTree, top: str) -> Iterator[tuple[str, Kind]]:
    pending = [top]
    while pending:
        folder = pending.pop()
        try:
            entries = tree.list(folder)
        except BadFile:
            continue
        for name, kind in sorted(entries.items()):
            if name in SKIPPED or (folder == top and name.lower() == "skill.md"):
                continue
            if kind == "dir":
                pending.append(f"{folder}/{name}")
            else:
                yield f"{folder}/{name}", kind


def _mark(tree: LocalTree, path: str, kind: Kind) -> str:
    tree.stamp(path)
    try:
        if kind == "link":
            return os.readlink(path)
        (data,) = tree.read([path], MAX_FILE)
        return str(os.path.getsize(path)) if isinstance(data, BadFile) else hashlib.sha256(data).hexdigest()
    except OSError:  # It has just gone.
        return ""
