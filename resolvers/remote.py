"""Trees that are not on the local disk: any fsspec URL, and files inside a package."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import truediv
from typing import TYPE_CHECKING, Any

from resolvers.diagnostics import BadFile, SourceError
from resolvers.trees import Kind, too_large

if TYPE_CHECKING:
    from importlib.resources.abc import Traversable

BATCH = 64


def redact(url: str) -> str:
    """A URL, chained or not, without its user, password or query."""
    links = re.split(r"::(?=[\w+.-]+://|/)", url)
    return "::".join(re.sub(r"(?s)(?<=://)(?:[^/]*:.*@|[^/]*@)|\?.*", "", link) for link in links)


class RemoteTree:
    """An fsspec filesystem, listed in one sweep and read in batches. Paths start at the URL's last part, `root`."""

    def __init__(self, url: str, options: Mapping[str, object]) -> None:
        from fsspec.core import url_to_fs

        self._shown, self._secret = redact(url), bool(options) or redact(url) != url
        head, chain, tail = re.fullmatch(r"(?s)(.*?://.*?)/*(?:(::)(.*))?", self._shown).groups("")  # type: ignore[union-attr]
        self.root = head.rpartition("/")[2]
        self._head, self._tail = head.removesuffix(self.root), chain + tail
        self._files: dict[str, Mapping[str, Any]] = {}
        self._folders: dict[str, dict[str, Kind]] = {}
        with self._reaching():
            self._fs, path = url_to_fs(url, **options)
            self._path = path.rstrip("/")
            self._fs.invalidate_cache()  # fsspec shares instances, and their listings never expire.
            self._fs.dircache.clear()

    def follow(self, path: str) -> tuple[str, Kind] | None:
        if not path:
            return path, "dir"
        if path.startswith(("/", "../")):
            return None
        with self._reaching():
            try:
                info = self._fs.info(self._full(path))
            except FileNotFoundError as error:
                # The HTTP filesystem reports a refused connection or a 403 as a missing file.
                cause = error.__cause__
                if cause and type(cause).__module__.startswith("aiohttp") and getattr(cause, "status", 0) != 404:
                    raise cause from None
                return None
        if info["type"] == "directory" or (info.get("mimetype") == "text/html" and ".md" not in path.lower()):
            return path, "dir"
        self._files[path] = info
        return path, "file"

    def list(self, folder: str) -> dict[str, Kind]:
        if folder not in self._folders:
            base = self._full(folder)
            # fsspec's generic find passes over a folder that it fails to list; drivers' own take no such option.
            generic = getattr(type(self._fs), "_find", type(self._fs).find).__module__ in ("fsspec.spec", "fsspec.asyn")
            with self._reaching():
                found = self._fs.find(base, detail=True, **({"on_error": "raise"} if generic else {}))
            self._folders[folder] = {}
            for full, info in found.items():
                parts = full.lstrip("/").removeprefix(base.lstrip("/")).lstrip("/").split("/")
                if info["type"] == "directory" or {"", ".", ".."} & set(parts):  # An object's key can be anything.
                    continue
                path = folder
                for left, part in enumerate(parts, 1 - len(parts)):
                    self._folders.setdefault(path, {})[part] = "dir" if left else "file"
                    path = f"{path}/{part}" if path else part
                self._files[path] = info
        return self._folders[folder]

    def stamp(self, path: str) -> Hashable:
        # Only an object store's content tag will do: times, and a web server's ETag, can miss a quick edit.
        info = self._files.get(path, {})
        return None if "url" in info else info.get("ETag") or info.get("etag")

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for start in range(0, len(paths), BATCH):
            sizes = {path: self._files.get(path, {}).get("size") for path in paths[start : start + BATCH]}
            wanted = [path for path, size in sizes.items() if size is None or 0 < size <= limit]
            with self._reaching():
                # Not cat(), which takes a "[" in a name for a glob.
                ends = [limit + 1] * len(wanted)
                blobs = self._fs.cat_ranges([*map(self._full, wanted)], [0] * len(wanted), ends) if wanted else []
                for blob in blobs:
                    if isinstance(blob, Exception) and not isinstance(blob, FileNotFoundError | PermissionError):
                        raise blob
            got = dict(zip(wanted, blobs, strict=True))
            for path in paths[start : start + BATCH]:
                data = got.get(path, b"")
                if isinstance(data, Exception):
                    yield BadFile("unreadable", f"make it readable: {type(data).__name__}")
                else:
                    yield data if max(sizes[path] or 0, len(data)) <= limit else too_large(limit)

    def show(self, path: str) -> str:
        return self._head + path + self._tail

    def unchanged(self) -> bool:
        return False

    def _full(self, path: str) -> str:
        if path == self.root or path.startswith(self.root + "/"):
            return str(self._path + path.removeprefix(self.root))
        return "".join(self._path.rpartition("/")[:2]) + path

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # A driver's message may quote a credential in any encoding, so with one in play only its type is told.
            safe = not self._secret or isinstance(error, ImportError)
            cause = f"{type(error).__name__}: {error}" if safe else type(error).__name__
            raise SourceError(f"cannot read {self._shown} ({cause}): check the URL and storage_options") from None


class PackageTree:
    """An `importlib.resources` Traversable that is not a plain path."""

    def __init__(self, top: "Traversable") -> None:
        self.root, self._top = top.name, top

    def follow(self, path: str) -> tuple[str, Kind] | None:
        if path.partition("/")[0] != self.root:
            return None
        node = self._node(path)
        return (path, "dir") if node.is_dir() else (path, "file") if node.is_file() else None

    def list(self, folder: str) -> dict[str, Kind]:
        return {node.name: "dir" if node.is_dir() else "file" for node in self._node(folder).iterdir()}

    def stamp(self, path: str) -> Hashable:
        return None

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for path in paths:
            with self._node(path).open("rb") as file:
                data = file.read(limit + 1)
            yield data if len(data) <= limit else too_large(limit)

    def show(self, path: str) -> str:
        return f"package://{path}"

    def unchanged(self) -> bool:
        return False

    def _node(self, path: str) -> "Traversable":
        return reduce(truediv, path.split("/")[1:], self._top)
