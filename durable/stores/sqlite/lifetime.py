"""Keeping SQLite sound when the process forks or exits.

No thread may be inside SQLite during a fork: the child would inherit one of the library's global mutexes locked, and
hang. And no file may be open: the child's connection would believe that it holds locks which stayed with the parent.
"""

import atexit
import os
import threading
import weakref
from typing import Protocol

from durable.stores import process
from durable.stores.sqlite.connection import Connection


class Member(Protocol):
    """Something that enters SQLite."""

    def before_fork(self) -> None:
        """Leave SQLite, close the file, and stay out."""

    def after_fork(self, *, in_child: bool) -> None:
        """Carry on."""

    def at_exit(self) -> None:
        """Close the file."""


_members: weakref.WeakSet[Member] = weakref.WeakSet()
_paused: list[Member] = []
_discarded: list[Connection] = []
_no_fork = threading.Lock()  # A fork holds it from start to end.
_forker: int | None = None
_exiting = threading.Event()


def register(member: Member) -> None:
    with _no_fork:
        _members.add(member)


def will_close_at_exit() -> bool:
    """Whether our exit handler can be counted on to run after whatever is happening now."""
    return not _exiting.is_set() and not process.is_worker()


def discard(connection: Connection) -> None:
    """Close a connection whose owner is gone: now, or after the fork that is under way."""
    _discarded.append(connection)
    _close_discarded()


def _close_discarded() -> None:
    # The garbage collector gets here in any thread, perhaps one with a lock that the fork needs, so this never waits.
    if _no_fork.acquire(blocking=False):
        try:
            while _discarded:
                _discarded.pop().close()
        finally:
            _no_fork.release()


def _before_fork() -> None:
    global _forker
    _no_fork.acquire()
    _forker = threading.get_ident()
    for member in list(_members):
        member.before_fork()
        _paused.append(member)


def _after_fork(*, in_child: bool) -> None:
    global _forker
    if _forker != threading.get_ident():  # The fork began before this module was imported, or Ctrl-C cut its wait.
        return
    while _paused:
        _paused.pop().after_fork(in_child=in_child)
    _forker = None
    _no_fork.release()
    _close_discarded()


@atexit.register
def _at_exit() -> None:
    _exiting.set()
    with _no_fork:
        members = list(_members)
    for member in members:
        member.at_exit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
