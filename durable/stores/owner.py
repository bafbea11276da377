"""Naming a lease's owner, so that a neighbour can prove it dead and need not wait for the lease to end."""

import os
from functools import cache
from pathlib import Path

from durable.stores.process import status_of

# Tokens that this process failed to release: it knows that nobody is writing with them.
abandoned: set[str] = set()


def me() -> str:
    """This process as "machine pid start-time"; the machine is one boot and one PID namespace."""
    return _describe(os.getpid())


def is_dead(owner: str, token: str) -> bool:
    """True only with proof. Without /proc there is none."""
    if token in abandoned:
        return True
    machine, _, pid_and_start = owner.partition(" ")
    my_machine, _, my_pid_and_start = me().partition(" ")
    if machine == "unknown" or machine != my_machine or pid_and_start == my_pid_and_start:
        return False
    pid, started = pid_and_start.split()
    try:
        os.kill(int(pid), 0)
        return _started(int(pid)) != started
    except ProcessLookupError:
        return True
    except OSError:  # It may be alive, but is another user's and hidden from us.
        return False


@cache
def _describe(pid: int) -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.stat("/proc/self/ns/pid").st_ino
        return f"{boot}/{namespace} {pid} {_started(pid)}"
    except OSError:
        return f"unknown {pid} 0"


def _started(pid: int) -> str | None:
    """The start time tells a process from a later one with its number. A zombie has none."""
    status = status_of(pid)
    if status.state in ("Z", "X"):
        return None
    return status.started
