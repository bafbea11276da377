"""Reading a file where SQLite cannot write the index that it keeps beside it: read-only, or on a full disk."""

import os
import sqlite3
from pathlib import Path
from typing import TypeVar

from durable.errors import StoreError
from durable.stores.sqlite.connection import Connection, Work, patiently
from durable.stores.sqlite.wal import wal_size

T = TypeVar("T")
_ATTEMPTS = 20
# A file of format 1 cannot be migrated here. These show its sessions as they are: with no meta, title or notes.
_AS_FORMAT_2 = (
    """CREATE TEMP VIEW sessions AS
        SELECT *, expires AS lease_ends, '' AS meta, '' AS kin, '' AS title, '' AS origin, 0 AS deaths,
            NULL AS wake
        FROM main.sessions""",
    "CREATE TEMP TABLE labels(name, value, kin)",
    "CREATE TEMP TABLE notes(session, entry, body)",
)


def read(path: Path, work: Work[T]) -> T:
    if wal_size(path) > 0 and os.access(path, os.W_OK):  # The disk is full, but the file can be locked.
        return patiently(lambda: _read_once(path, work, "mode=rw", private_index=True))
    # Without a lock, a read counts only if nobody changed the file during it.
    for _ in range(_ATTEMPTS):
        before = _version(path)
        try:
            result = _read_unlocked(path, work)
        except (sqlite3.DatabaseError, StoreError):
            if _version(path) == before:
                raise
        else:
            if _version(path) == before:
                return result
    raise StoreError(f"{path} is read-only here, and keeps changing: read a backup of it instead")


def _read_unlocked(path: Path, work: Work[T]) -> T:
    if wal_size(path) == 0:
        return _read_once(path, work, "mode=ro&immutable=1")
    if Path(f"{path}-shm").exists():
        return patiently(lambda: _read_once(path, work, "mode=ro"))
    # A private index needs a lock that a read-only file cannot be given, unless SQLite takes no locks at all.
    return _read_once(path, work, "mode=ro&vfs=unix-none", private_index=True)


def _read_once(path: Path, work: Work[T], options: str, *, private_index: bool = False) -> T:
    with Connection(f"{path.as_uri()}?{options}", busy_seconds=0) as connection:
        if private_index:
            connection.execute("PRAGMA locking_mode=EXCLUSIVE")
        found = connection.stored_format(str(path))
        if found in (1, 2):  # With an empty index, each session is read whole.
            connection.execute("PRAGMA temp_store=MEMORY")
            connection.execute("CREATE TEMP TABLE landmarks(session, type, name, seq)")
        if found == 1:
            return _read_format_1(connection, path, work)
        return connection.transact(work, write=False)


def _read_format_1(connection: Connection, path: Path, work: Work[T]) -> T:
    for statement in _AS_FORMAT_2:
        connection.execute(statement)
    try:
        return connection.transact(work, write=False)
    except sqlite3.OperationalError as error:
        if not str(error).startswith("no such "):
            raise
        raise StoreError(
            f"{path} has format 1, which keeps no inbox or bill, and is read-only or on a full disk: "
            "open it, or a copy of it, where it can be upgraded"
        ) from error


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_mtime_ns, status.st_size
