"""A digest of the files in a skill's local folder. Every build asks for it, so an unchanged one is not read again."""

import hashlib
import os
from collections.abc import Iterator
from itertools import islice

from resolvers.diagnostics import BadFile
from resolvers.sources.local import LocalTree
from resolvers.sources.tree import MAX_FILE, SKIPPED, Kind

MAX_FILES = 20_000
_MAX_KEPT = 50_000
_kept: dict[str, tuple[LocalTree, str]] = {}


def folder_digest(folder: str) -> str:
    """Empty if it holds nothing but its SKILL.md. No link is followed, and a very large file counts by its size."""
    tree, digest = _kept.get(folder, (None, ""))
    if tree is not None and tree.unchanged():
        return digest
    tree = LocalTree()
    files = sorted(islice(_files(tree, folder), MAX_FILES))
    marks = [(path.removeprefix(folder), _mark(tree, path, kind)) for path, kind in files]
    digest = hashlib.sha256(repr(marks).encode()).hexdigest() if marks else ""
    if len(_kept) >= _MAX_KEPT:
        _kept.clear()
    _kept[folder] = (tree, digest)
    return digest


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
