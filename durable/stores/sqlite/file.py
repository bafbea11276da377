"""A database in a file: opening it, keeping everything in that one file, and keeping the file small."""

import os
import shutil
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from durable.content.secrets import get_logger
from durable.errors import StoreError
from durable.stores.sql import migration, schema
from durable.stores.sqlite import readonly, rewrite
from durable.stores.sqlite.connection import (
    BUSY_SECONDS,
    Connection,
    Work,
    is_busy,
    is_full,
    is_no_database,
    patiently,
)
from durable.stores.sqlite.database import Database
from durable.stores.sqlite.wal import wal_size

T = TypeVar("T")
logger = get_logger(__name__)
_SETTINGS = (
    "PRAGMA synchronous=FULL",
    "PRAGMA fullfsync=ON",
    "PRAGMA secure_delete=ON",
    "PRAGMA page_size=2048",  # Small pages waste less room around each entry.
    "PRAGMA wal_autocheckpoint=4000",
)
_QUICK_VACUUM_BYTES = 128 * 2**20
_BEARABLE_VACUUM_BYTES = 2**30
_SECONDS_FOR_OTHERS_TO_LEAVE = 10
_SECONDS_FOR_ANOTHER_CHECKPOINT = 0.5
# Closing any descriptor of a file drops all this process's locks on it, those of other connections too. So whoever
# opens the file without SQLite holds its lock here, and so does whoever connects.
_opening: dict[Path, threading.Lock] = {}


class FileDatabase(Database):
    """Commits go to SQLite's write-ahead log, the WAL, and `tidy` moves them from there into the file itself."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._named_path = path
        self._connection: Connection | None = None

    @property
    def _path(self) -> Path:
        """SQLite puts the WAL beside the file that a link leads to."""
        return Path(os.path.realpath(self._named_path))

    def transact(self, work: Work[T], *, write: bool) -> T:
        try:
            connection = self._connected()
        except (sqlite3.OperationalError, PermissionError) as error:
            if write or is_busy(error) or not self._path.is_file():
                raise
            return readonly.read(self._path, work)
        try:
            return connection.transact(work, write=write)
        except sqlite3.OperationalError as error:
            if is_full(error):  # Closing may free the WAL's room, and lets another process rewrite the file.
                self._close()
            raise

    def tidy(self) -> bool:
        if wal_size(self._path) == 0:
            return True
        try:
            return self._empty_wal()
        except (sqlite3.Error, OSError, StoreError):  # The commits are safe where they are. The next write reports it.
            self._close()
            return True

    def prepare_for_exit(self) -> None:
        if self._connection is None:
            return
        deadline = time.monotonic() + _SECONDS_FOR_ANOTHER_CHECKPOINT
        with suppress(sqlite3.Error):  # The commits are safe where they are.
            while time.monotonic() < deadline:
                [(another_is_moving, _, _)] = self._connection.query("PRAGMA wal_checkpoint(PASSIVE)")
                if not another_is_moving:
                    return
                time.sleep(0.002)  # The other may have begun before our last commit.

    def disconnect(self) -> None:
        if self._connection:
            # Closing does these too, but only if nobody else has the file open.
            self.prepare_for_exit()
            self.tidy()
            self._close()

    # Deleting

    def erase(self, work: Work[T], *, thoroughly: bool) -> T:
        try:
            result = self.transact(work, write=True)
        except sqlite3.OperationalError as error:
            if not is_full(error):
                raise
            return self._erase_on_a_full_disk(work)
        try:
            self._shrink(thoroughly)
        except (sqlite3.Error, OSError, StoreError) as error:
            if thoroughly:
                logger.warning("%s may keep scraps of what was erased until you run VACUUM on it: %s", self.name, error)
            else:
                logger.warning("%s could not be made smaller, and will reuse its free room: %s", self.name, error)
        return result

    def _erase_on_a_full_disk(self, work: Work[T]) -> T:
        try:
            return patiently(lambda: self._rewrite(work), _SECONDS_FOR_OTHERS_TO_LEAVE)
        except sqlite3.OperationalError as error:
            if not is_busy(error):
                raise
            raise StoreError(
                f"{self.name} is on a full disk, where deleting needs the file to itself: "
                "stop the other programs that have it open, or make some room"
            ) from error

    def _shrink(self, thoroughly: bool) -> None:
        try:
            is_being_read = not self._empty_wal()
            if not thoroughly and (is_being_read or self._connected().pragma("auto_vacuum")):
                return
            has_room = self._vacuum(thoroughly)
        except sqlite3.OperationalError as error:
            if not is_full(error):
                raise
            has_room = False
        if not has_room:
            self._rewrite(lambda db: None)

    def _vacuum(self, thoroughly: bool) -> bool:
        """Rebuild the file from its rows. It shrinks by itself from now on. False if the disk is too full."""
        connection = self._connected()
        used = rewrite.used_bytes(connection)
        most = _BEARABLE_VACUUM_BYTES if thoroughly else _QUICK_VACUUM_BYTES  # Every writer waits for it.
        if thoroughly and used > most:
            raise StoreError("it is too large to rebuild while it is in use")
        if shutil.disk_usage(self._path).free < 3 * min(used, most):
            return False
        if used <= most:
            connection.execute("PRAGMA auto_vacuum=FULL")
            connection.execute("VACUUM")
            self._empty_wal()
        return True

    def _rewrite(self, work: Work[T]) -> T:
        self._close()
        with self._opening_lock():
            return rewrite.apply(self._path, work)

    def _empty_wal(self) -> bool:
        """Move the commits into the file and cut the WAL, where deleted text lingers. False if it is in use."""
        connection = self._connected()
        [(another_is_moving, frames, moved)] = connection.query("PRAGMA wal_checkpoint(PASSIVE)")
        if another_is_moving or moved < frames:
            return False
        connection.execute("PRAGMA busy_timeout=0")  # While this waited for a reader, it would lock every writer out.
        try:
            [(in_use, _, _)] = connection.query("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            connection.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
        return not in_use

    # Connecting

    def _connected(self) -> Connection:
        if self._connection is None:
            with self._opening_lock():
                self._create_if_missing()
                try:
                    self._connection = self._connect()
                except sqlite3.DatabaseError as error:
                    if not is_no_database(error):
                        raise
                    rewrite.finish(self._path)
                    self._connection = self._connect()
        return self._connection

    def _opening_lock(self) -> threading.Lock:
        return _opening.setdefault(self._path, threading.Lock())

    def _create_if_missing(self) -> None:
        path = self._path
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))

    def _connect(self) -> Connection:
        path = self._path
        if not os.access(path, os.W_OK):  # SQLite would leave read-only files beside it, which block later writers.
            raise PermissionError("the file is read-only")
        connection = Connection(path.as_uri())
        try:
            for setting in _SETTINGS:
                connection.execute(setting)
            found = connection.stored_format(self.name)
            if not found:
                connection.execute("PRAGMA synchronous=OFF")  # The change of journal below syncs this page anyway.
                patiently(lambda: connection.execute("PRAGMA auto_vacuum=FULL"))
                connection.execute("PRAGMA synchronous=FULL")
            patiently(lambda: connection.execute("PRAGMA journal_mode=WAL"))
            if not found:
                connection.bring_up_to_date(self.name)
            elif found < schema.FORMAT:
                logger.info("%s is being upgraded to format %d", self.name, schema.FORMAT)
                patiently(lambda: connection.bring_up_to_date(self.name), migration.PATIENCE)
        except BaseException:
            connection.close()
            raise
        return connection

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
