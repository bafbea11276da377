"""Pages on disk, one file each. A cache that fails costs a download and nothing more."""

import hashlib
import logging
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from harness.tools.fetch.page import Page

logger = logging.getLogger(__name__)
MAX_BYTES = 200_000_000
MAX_PAGES = 2000


class Cache:
    """Private to the user, and bounded: the oldest pages go first."""

    def __init__(self, folder: str | os.PathLike[str] | None, lifetime: float) -> None:
        self._folder = Path(folder or user_cache_path("pigo-harness") / "fetch").expanduser().absolute()
        self._lifetime = lifetime

    def get(self, key: str) -> Page | None:
        with suppress(OSError, ValueError), self._path(key).open("rb") as file:
            if hasattr(os, "getuid") and os.fstat(file.fileno()).st_uid != os.getuid():
                return None  # In a shared folder, another user could have planted it.
            page = Page.model_validate_json(file.read())
            if 0 <= time.time() - page.fetched_at.timestamp() < self._lifetime:
                return page
        return None

    def put(self, key: str, page: Page) -> None:
        if not self._lifetime:
            return
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            # The suffix lets a killed writer's leftovers be evicted like any page.
            descriptor, temporary = tempfile.mkstemp(".fetched", dir=self._folder)
            with open(descriptor, "wb") as file:
                file.write(page.model_dump_json().encode())
            os.replace(temporary, self._path(key))
            self._evict()
        except OSError as error:
            logger.warning("a page was not cached in %s: %s", self._folder, error)

    def _path(self, key: str) -> Path:
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()}.fetched"

    def _evict(self) -> None:
        files, total = [], 0
        for path in self._folder.glob("*.fetched"):
            with suppress(FileNotFoundError):
                files.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
        for count, (_, size, path) in enumerate(sorted(files, reverse=True), 1):
            if (total := total + size) > MAX_BYTES or count > MAX_PAGES:
                path.unlink(missing_ok=True)
