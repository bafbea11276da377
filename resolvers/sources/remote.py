"""Files at any fsspec URL."""

import hashlib
import posixpath
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from resolvers.diagnostics import BadFile, SourceError
from resolvers.secrets import without_credentials
from resolvers.sources.tree import Found, Kind, too_large

BATCH = 64
_CONTENT_MARKS = ("md5Hash", "ETag", "etag", "CRC", "sha", "size")  # What listings tell of content, best first.


class RemoteTree:
    """An fsspec filesystem, listed in one sweep and read in batches. Paths start at the URL's last part, `root`."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        from fsspec.core import url_to_fs

        self._shown = without_credentials(url)
        self._has_credentials = bool(options) or self._shown != url
        self._prefix, self.root, self._suffix = _split(self._shown)
        self._files: dict[str, Mapping[str, Any]] = {}
        self._folders: dict[str, dict[str, Kind]] = {}
        with self._reaching():
            self._fs, path = url_to_fs(url, **options)
            self._full_root: str = path.rstrip("/")
            self._fs.invalidate_cache()  # fsspec shares instances, and their listings never expire.
            self._fs.dircache.clear()

    def locate(self, path: str) -> Found | None:
        if not path:
            return Found(path, "dir")
        if path.startswith(("/", "../")):
            return None
        with self._reaching():
            info = self._root_info if path == self.root else self._info(path)
        if info is None:
            return None
        is_index_page = info.get("mimetype") == "text/html" and ".md" not in path.lower()
        if info["type"] == "directory" or is_index_page:
            return Found(path, "dir")
        self._files[path] = info
        return Found(path, "file")

    def list(self, folder: str) -> dict[str, Kind]:
        if folder not in self._folders:
            self._sweep(folder)
        return self._folders[folder]

    def stamp(self, path: str) -> Hashable:
        # Only an object store's content tag will do: times, and a web server's ETag, can miss a quick edit.
        info = self._files.get(path, {})
        is_on_a_web_server = "url" in info
        if is_on_a_web_server:
            return None
        tag: str | None = info.get("ETag") or info.get("etag")
        return tag

    def marks_below(self, folder: str) -> Iterator[tuple[str, str]]:
        """The relative path of each file in a folder that has been listed, and what the listing says of its content."""
        for name, kind in self._folders[folder].items():
            path = posixpath.join(folder, name)
            if kind == "dir":
                yield from ((f"{name}/{below}", mark) for below, mark in self.marks_below(path))
            elif self._fs.protocol == "memory":  # It has no tags, and costs nothing to read.
                yield name, hashlib.sha256(self._fs.cat_file(self._full(path))).hexdigest()
            else:
                yield name, str(next(filter(None, map(self._files[path].get, _CONTENT_MARKS)), ""))

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for start in range(0, len(paths), BATCH):
            yield from self._read_batch(paths[start : start + BATCH], limit)

    def show(self, path: str) -> str:
        return self._prefix + path + self._suffix

    def path_of(self, url: str) -> str | None:
        """The path that is shown as this URL, if there is one."""
        path = url.removeprefix(self._prefix).removesuffix(self._suffix)
        return path if self.show(path) == url else None

    def unchanged(self) -> bool:
        return False

    @cached_property
    def _root_info(self) -> Mapping[str, Any] | None:
        return self._info(self.root)

    def _info(self, path: str) -> Mapping[str, Any] | None:
        try:
            info: Mapping[str, Any] = self._fs.info(self._full(path))
        except FileNotFoundError as error:
            if error.__cause__ and _is_http_failure(error.__cause__):
                raise error.__cause__ from None
            return None
        return info

    def _sweep(self, folder: str) -> None:
        """List the folder and all those below it."""
        base = self._full(folder)
        options = {"on_error": "raise"} if _has_generic_find(self._fs) else {}
        with self._reaching():
            found = self._fs.find(base, detail=True, **options)
        self._folders[folder] = {}
        for full, info in found.items():
            names = full.lstrip("/").removeprefix(base.lstrip("/")).lstrip("/").split("/")
            is_a_path = {"", ".", ".."}.isdisjoint(names)  # An object's key can be anything.
            if is_a_path and info["type"] != "directory":
                self._add_file(folder, names, info)

    def _add_file(self, folder: str, names: Sequence[str], info: Mapping[str, Any]) -> None:
        *between, name = names
        for child in between:
            self._folders.setdefault(folder, {})[child] = "dir"
            folder = posixpath.join(folder, child)
        self._folders.setdefault(folder, {})[name] = "file"
        self._files[posixpath.join(folder, name)] = info

    def _read_batch(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        sizes = {path: self._files.get(path, {}).get("size") for path in paths}
        wanted = [path for path, size in sizes.items() if size is None or 0 < size <= limit]
        fetched = self._fetch(wanted, limit + 1)
        for path in paths:
            data = fetched.get(path, b"")
            if isinstance(data, Exception):
                yield BadFile("unreadable", f"make it readable: {type(data).__name__}")
            elif max(sizes[path] or 0, len(data)) > limit:
                yield too_large(limit)
            else:
                yield data

    def _fetch(self, paths: Sequence[str], most_bytes: int) -> dict[str, bytes | Exception]:
        """The start of each file, or the error if it is missing or forbidden. Any other error is the source's."""
        if not paths:
            return {}
        with self._reaching():
            # Not cat(), which takes a "[" in a name for a glob.
            starts = [0] * len(paths)
            ends = [most_bytes] * len(paths)
            blobs = self._fs.cat_ranges([self._full(path) for path in paths], starts, ends)
            for blob in blobs:
                if isinstance(blob, Exception) and not isinstance(blob, FileNotFoundError | PermissionError):
                    raise blob
        return dict(zip(paths, blobs, strict=True))

    def _full(self, path: str) -> str:
        """The filesystem's own name for a path that is in the root, or beside it."""
        if path == self.root or path.startswith(self.root + "/"):
            return self._full_root + path.removeprefix(self.root)
        parent, slash, _ = self._full_root.rpartition("/")
        return parent + slash + path

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = type(error).__name__
            # A driver's message may quote a credential in any encoding, so with one in play only its type is told.
            if not self._has_credentials or isinstance(error, ImportError):
                cause += f": {error}"
            raise SourceError(f"cannot read {self._shown} ({cause}): check the URL and storage_options") from None


def _split(url: str) -> tuple[str, str, str]:
    """`zip://app/skills/::/srv/a.zip` is `zip://app/`, `skills` and `::/srv/a.zip`."""
    scheme, separator, rest = url.partition("://")
    path, chain, outer = rest.partition("::")
    parent, slash, name = path.rstrip("/").rpartition("/")
    return scheme + separator + parent + slash, name, chain + outer


def _is_http_failure(cause: BaseException) -> bool:
    """The HTTP filesystem reports a refused connection or a 403 as a missing file, with this as its cause."""
    if not type(cause).__module__.startswith("aiohttp"):
        return False
    return vars(cause).get("status") != 404


def _has_generic_find(filesystem: Any) -> bool:
    """fsspec's own `find` passes over a folder that it fails to list, unless told to raise. Drivers' raise."""
    driver = type(filesystem)
    find = driver._find if driver.async_impl else driver.find
    return find.__module__ in ("fsspec.spec", "fsspec.asyn")
