"""Changing a file whose disk is full, where SQLite has no room to journal even a delete.

The change is made in a copy on another disk, and that copy is written over the file. Meanwhile the file begins with a
note that names the copy. So nothing takes it for a database, and after a crash the next to open it finishes the job.
"""

import hashlib
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from durable.errors import StoreError
from durable.stores.sql.schema import FORMAT
from durable.stores.sqlite.connection import Connection, Work, patiently
from durable.stores.sqlite.wal import wal_of, wal_size

T = TypeVar("T")
_OTHER_DISKS = ("/var/tmp", "/tmp")  # Not /dev/shm, which a restart empties while the copy may be all that there is.
_NOTE_TITLE = b"pigo-harness is rewriting this store from the copy with this SHA-256 and path:"
_NOTE_BYTES = 2048


def apply(path: Path, work: Work[T]) -> T:
    """Run `work` on the file. If anyone else has it open, this fails as a busy database does, and changes nothing."""
    with ExitStack() as closed_last, Connection(path.as_uri(), busy_seconds=0) as original:
        original.execute("PRAGMA locking_mode=EXCLUSIVE")
        original.execute("BEGIN EXCLUSIVE")
        original.execute("COMMIT")
        original.stored_format(str(path))
        copy = _new_file_elsewhere(path, used_bytes(original))
        try:
            result = _change_a_copy(original, copy, work, _room_for(path))
            _check_that_it_fits(copy, path)
            file = closed_last.enter_context(open(path, "r+b"))  # Closing it drops the connection's lock.
            file.write(_Note(_digest(copy), copy).as_bytes())
            file.flush()
        except BaseException:
            copy.unlink()
            raise
        _sync(file)
        _drop_wal(path)
    finish(path)
    return result


def finish(path: Path) -> None:
    """Write the copy that the file's note names over the file. With no such note, do nothing."""
    patiently(lambda: _finish_unless_locked(path))


def used_bytes(connection: Connection) -> int:
    """The size of a database without its free pages."""
    return (connection.pragma("page_count") - connection.pragma("freelist_count")) * connection.pragma("page_size")


# The copy


def _new_file_elsewhere(path: Path, size: int) -> Path:
    needed = size + size // 10 + 2**20
    for folder in (os.environ.get("TMPDIR", ""), *_OTHER_DISKS):
        with suppress(OSError):
            if shutil.disk_usage(folder).free >= needed:
                descriptor, name = tempfile.mkstemp(prefix="pigo-store-", suffix=".db", dir=folder)
                os.close(descriptor)
                return Path(name)
    raise StoreError(
        f"{path} is on a full disk, where deleting needs {needed // 2**20} MB on another: "
        "set TMPDIR to a folder that has them, or make some room"
    )


def _change_a_copy(original: Connection, copy: Path, work: Work[T], room: int) -> T:
    if not original.pragma("auto_vacuum"):
        original.execute("PRAGMA auto_vacuum=FULL")  # This writes nothing. It takes effect in the copy.
    original.execute("VACUUM INTO ?", copy.as_uri())
    with Connection(copy.as_uri()) as connection:
        connection.execute("PRAGMA journal_mode=OFF")  # If anything fails, the copy is thrown away.
        connection.execute("PRAGMA secure_delete=ON")
        found = connection.stored_format(str(copy))
        connection.bring_up_to_date(str(copy))
        result = connection.transact(work, write=True)
        if 0 < found < FORMAT and used_bytes(connection) > room:  # New tables may take more than a delete frees.
            connection.revert_to(found)
        connection.execute("PRAGMA journal_mode=WAL")
    _sync_path(copy)
    _sync_path(copy.parent)
    return result


def _room_for(path: Path) -> int:
    return path.stat().st_size + wal_size(path) + shutil.disk_usage(path).free


def _check_that_it_fits(copy: Path, path: Path) -> None:
    if copy.stat().st_size > _room_for(path):
        raise StoreError(f"{path} is on a full disk, and this would not make it smaller: delete a larger session first")


# The note


class _Note(NamedTuple):
    digest: bytes
    copy: Path

    def as_bytes(self) -> bytes:
        return b"\n".join([_NOTE_TITLE, self.digest, bytes(self.copy)]).ljust(_NOTE_BYTES, b"\0")


def _read_note(path: Path) -> _Note | None:
    with open(path, "rb") as file:
        lines = file.read(_NOTE_BYTES).rstrip(b"\0").split(b"\n", 2)
    match lines:
        case [title, digest, name] if title == _NOTE_TITLE:
            return _Note(digest, Path(os.fsdecode(name)))
    return None


def _digest(copy: Path) -> bytes:
    with open(copy, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


# Writing it back


def _finish_unless_locked(path: Path) -> None:
    note = _read_note(path)
    if note is None:
        return
    import fcntl

    try:
        with open(path, "r+b") as file:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # This keeps out other processes' connections too.
            if file.read(_NOTE_BYTES) != note.as_bytes():  # Another process has just finished.
                return
            if not note.copy.is_file() or _digest(note.copy) != note.digest:
                raise StoreError(f"{path} was being rewritten from {note.copy}, which is gone: restore a backup")
            _drop_wal(path)
            _overwrite(file, note.copy)
    except BlockingIOError:
        raise
    except OSError as error:
        raise StoreError(
            f"{path} is being rewritten from {note.copy}: {error}: keep that file, and make room"
        ) from error
    note.copy.unlink()


def _overwrite(file: BinaryIO, copy: Path) -> None:
    """The note is replaced last."""
    with open(copy, "rb") as source:
        beginning = source.read(_NOTE_BYTES)
        file.seek(_NOTE_BYTES)
        shutil.copyfileobj(source, file)
    file.truncate()
    _sync(file)
    file.seek(0)
    file.write(beginning)
    _sync(file)


def _drop_wal(path: Path) -> None:
    """The copy has all that was in it, and may need its room."""
    with suppress(FileNotFoundError):
        os.truncate(wal_of(path), 0)
        _sync_path(wal_of(path))


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
