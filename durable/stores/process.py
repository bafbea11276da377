"""What the stores need to know about processes."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40
_importer = os.getpid()


@dataclass(frozen=True)
class Status:
    """Three fields of Linux's /proc/PID/stat."""

    state: str
    flags: int
    started: str


def status_of(pid: int) -> Status:
    """Raises `OSError` if there is no such process, or no /proc."""
    line = Path(f"/proc/{pid}/stat").read_bytes()
    _, _, after_the_name = line.rpartition(b")")
    fields = after_the_name.decode().split()
    return Status(state=fields[0], flags=int(fields[6]), started=fields[19])


def is_worker() -> bool:
    """Whether this process was forked, or started by `multiprocessing`. Those mostly end with no exit handler run."""
    return _is_worker(os.getpid())


@cache
def _is_worker(pid: int) -> bool:
    if pid != _importer:
        return True
    multiprocessing = sys.modules.get("multiprocessing")  # It is slow to import, and its workers have done so.
    if multiprocessing and multiprocessing.parent_process():
        return True
    try:  # The fork may have come before this module was imported.
        return bool(status_of(pid).flags & _FORKED_WITHOUT_EXEC)
    except OSError:
        return False
