"""Naming a lease's owner, so that a neighbour can prove it dead and need not wait for the lease to end."""

import os
from functools import cache
from pathlib import Path

# Tokens that this process failed to release: it knows that nobody is writing with them.
abandoned: set[str] = set()


def me() -> str:
    """This process as "machine pid start-time"; the machine is one boot and one PID namespace."""
    return _describe(os.getpid())


def is_dead(owner: str, token: str) -> bool:
    """True only with proof. Without /proc there is none."""
    if token in abandoned:
        return True
    machine, _, process = owner.partition(" ")
    if owner == me() or machine == "unknown" or machine != me().partition(" ")[0]:
        return False
    pid, started = process.split()
    try:
        os.kill(int(pid), 0)
        return _started(int(pid)) != started
    except OSError as error:  # Any other error: it may be alive, but is another user's and hidden from us.
        return isinstance(error, ProcessLookupError)


@cache
def _describe(pid: int) -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.stat('/proc/self/ns/pid').st_ino} {pid} {_started(pid)}"
    except OSError:
        return f"unknown {pid} 0"


def _started(pid: int) -> str | None:
    """The start time tells a process from a later one with its number. A zombie has none."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return None if fields[0] in (b"Z", b"X") else fields[19].decode()
