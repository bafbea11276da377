"""The last pass over each source, kept so that a rebuild repeats only what changed."""

import os
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from resolvers.sources import machine
from resolvers.sources.tree import Tree

MAX_SOURCES = 2048
MAX_BYTES = 256_000_000


class Parsed(NamedTuple):
    """What came of one artifact's files. `stamp` is None if they must be read again, `checksum` if parsed again."""

    stamp: Hashable
    checksum: int | None
    size: int
    items: Sequence[Any]


@dataclass
class Pass:
    """The artifacts and diagnostics that one reading of a source found. `size` is roughly the memory that it holds."""

    tree: Tree
    items: list[Any] = field(default_factory=list)
    parsed: dict[Hashable, Parsed] = field(default_factory=dict)
    size: int = 0


_passes: dict[Hashable, Pass] = {}  # The least recently used is first.
_lock = threading.Lock()
if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def cached(key: Hashable, scan: Callable[[Pass | None], Pass]) -> tuple[Any, ...]:
    """The last pass's items if nothing has changed, or else those of `scan(last)`."""
    if machine.current():  # The same path may be another session's next time.
        return tuple(scan(None).items)
    last = _passes.get(key)
    if last is not None and last.tree.unchanged():
        current = last
    else:
        current = scan(last)
    with _lock:
        _passes.pop(key, None)
        _passes[key] = current
        if current is not last:
            _make_room()
    return tuple(current.items)


def _make_room() -> None:
    while len(_passes) > MAX_SOURCES or sum(kept.size for kept in _passes.values()) > MAX_BYTES:
        oldest = next(iter(_passes))
        del _passes[oldest]
