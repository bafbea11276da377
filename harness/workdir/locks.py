"""Sessions and sub-agents work side by side, and one's change of a file must not undo another's."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_locks: "weakref.WeakValueDictionary[tuple[str, str], threading.Lock]" = weakref.WeakValueDictionary()
_finding_a_lock = threading.Lock()


def _forget_locks() -> None:
    global _finding_a_lock
    _finding_a_lock = threading.Lock()
    _locks.clear()


if hasattr(os, "register_at_fork"):  # The threads that held them are not in the child.
    os.register_at_fork(after_in_child=_forget_locks)


@contextmanager
def locked(file: Path, machine: str = "") -> Iterator[None]:
    with _finding_a_lock:
        lock = _locks.setdefault((machine, str(file).casefold()), threading.Lock())
    with lock:
        yield
