"""The last pass over each source, kept so that a rebuild repeats only what changed."""

import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from resolvers.trees import Tree

MAX_SOURCES = 512
MAX_BYTES = 256_000_000


class Parsed(NamedTuple):
    stamp: Hashable
    checksum: int
    size: int
    items: Sequence[Any]


@dataclass
class Pass:
    """What one reading of a source found. `size` is roughly the memory that it holds."""

    tree: Tree
    items: list[Any] = field(default_factory=list)
    parsed: dict[Hashable, Parsed] = field(default_factory=dict)
    size: int = 0


_passes: dict[Hashable, Pass] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def cached(key: Hashable, tree: Tree, scan: Callable[[Pass, Pass], None]) -> tuple[Any, ...]:
    """The last pass's items if nothing has changed, or else those of `scan(new, last)`."""
    current = last = _passes.get(key)
    if current is None or not current.tree.unchanged():
        current = Pass(tree)
        scan(current, last or Pass(tree))
    with _lock:
        _passes.pop(key, None)
        _passes[key] = current
        while current is not last and (len(_passes) > MAX_SOURCES or sum(p.size for p in _passes.values()) > MAX_BYTES):
            del _passes[next(iter(_passes))]
    return tuple(current.items)
