"""Where pages are kept for a while: in memory for each session, or in a folder that the host has chosen to share."""

import hashlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Hashable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from durable import Store, get_logger, in_thread, on_delete
from harness.tools.fetch.page import Page

logger = get_logger(__name__)
MAX_PAGES = 2000
MAX_BYTES = 200_000_000
MAX_CHARS_IN_MEMORY = 30_000_000
# By key and session, oldest first. It is the process's, so that the host finds what a tool has read.
_in_memory: dict[tuple[str, Hashable], Page] = {}
_lock = threading.Lock()


class Session(NamedTuple):
    """Whose pages they are. `root` is the id of the session that a person started."""

    store: int
    root: str
    id: str
    created: float


@on_delete
def _forget(store: Store, roots: Collection[str]) -> None:
    with _lock:
        for key, session in list(_in_memory):
            if isinstance(session, Session) and session.store == id(store) and session.root in roots:
                del _in_memory[key, session]


class MemoryCache:
    """A session finds only the pages that it fetched itself. The host, whose session is None, finds the newest."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime

    async def get(self, key: str, session: Hashable) -> Page | None:
        with _lock:
            page = _newest_copy(key) if session is None else _in_memory.get((key, session))
        if page and _is_fresh(page, self._lifetime):
            return page
        return None

    async def put(self, key: str, session: Hashable, page: Page) -> None:
        with _lock:
            _in_memory.pop((key, session), None)  # So that it goes in at the end, as the newest.
            _in_memory[key, session] = page
            total = sum(_chars(kept) for kept in _in_memory.values())
            # The newest page always stays, however long it is.
            while len(_in_memory) > 1 and (total > MAX_CHARS_IN_MEMORY or len(_in_memory) > MAX_PAGES):
                oldest = next(iter(_in_memory))
                total -= _chars(_in_memory.pop(oldest))


class FolderCache:
    """One file for each page, shared by all sessions and private to the user. A failure only costs a download."""

    def __init__(self, folder: str | os.PathLike[str], lifetime: float) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._lifetime = lifetime

    async def get(self, key: str, session: Hashable) -> Page | None:
        with suppress(OSError, ValueError):
            page = await in_thread(self._read, key)
            if page and _is_fresh(page, self._lifetime):
                return page
        return None

    async def put(self, key: str, session: Hashable, page: Page) -> None:
        try:
            await in_thread(self._write, key, page)
        except OSError as error:
            logger.warning("a page was not cached in %s: %s", self._folder, error)

    def _read(self, key: str) -> Page | None:
        with self._path(key).open("rb") as file:
            if sys.platform != "win32" and os.fstat(file.fileno()).st_uid != os.getuid():
                return None  # Another user could have planted it.
            return Page.model_validate_json(file.read())

    def _write(self, key: str, page: Page) -> None:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        # The suffix lets a killed writer's leftovers be evicted like any page.
        descriptor, temporary = tempfile.mkstemp(".fetched", dir=self._folder)
        with open(descriptor, "wb") as file:
            file.write(page.model_dump_json().encode())
        os.replace(temporary, self._path(key))
        self._evict_oldest()

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.fetched"

    def _evict_oldest(self) -> None:
        files = {}
        for path in self._folder.glob("*.fetched"):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
        newest_first = sorted(files, key=lambda path: files[path].st_mtime_ns, reverse=True)
        total = 0
        for count, path in enumerate(newest_first, 1):
            total += files[path].st_size
            if total > MAX_BYTES or count > MAX_PAGES:
                path.unlink(missing_ok=True)


def _newest_copy(wanted: str) -> Page | None:
    for (key, _session), page in reversed(_in_memory.items()):
        if key == wanted:
            return page
    return None


def _chars(page: Page) -> int:
    return len(page.text) + len(page.full_text)


def _is_fresh(page: Page, lifetime: float) -> bool:
    age = time.time() - page.fetched_at.timestamp()
    return 0 <= age < lifetime


def _renew_lock() -> None:
    """A thread that held the lock at a fork does not exist in the child."""
    global _lock
    _lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
