"""The far side's folders as a source tree, listed in sweeps."""

import os
import posixpath
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness.workdir.remote import files
from harness.workdir.remote.facts import KINDS, Fact, Facts
from harness.workdir.remote.link import Link
from harness.workdir.remote.quoting import word, words
from harness.workdir.workspace import Unreachable
from resolvers import BadFile, Found, Kind

_BATCH = 500
_SELDOM_ENTERED = (".git", ".hg", ".venv", "node_modules", "__pycache__", "target")
# A record is a letter and a path. After an ignore file's "i" comes its text. "p" is a folder that was not entered,
# and "h" a file that has other names.
_IGNORE_FILES = r"""
for file; do
    [ -f "$file" ] && [ ! -L "$file" ] || continue
    printf 'i%s\0' "$file"; head -c 4000000 "$file" | tr -d '\000'; printf '\0'
done
"""
# BusyBox's `find` would drop an "-exec +" that is in parentheses.
_SWEEP = r"""
enter {folder}
sh -c {ignore_files} sh {above}
find . -name . -exec printf '%s\0' {{}} + \
    -o -type d {not_entered} -prune -exec printf 'p%s\0' {{}} + \
    -o -type d -exec printf 'd%s\0' {{}} + \
    -o -type f -links +1 -exec printf 'h%s\0' {{}} + \
    -o -type f -name .gitignore -exec sh -c {ignore_files} sh {{}} + \
    -o -type f -exec printf 'f%s\0' {{}} + \
    -o -type l -exec printf 'l%s\0' {{}} + \
    -o -exec printf 'o%s\0' {{}} + || :
"""


class SweptTree:
    """A `resolvers.Tree`, for one pass. It follows no link unless it is asked to `locate` one."""

    def __init__(self, link: Link, facts: Facts) -> None:
        self._link = link
        self._facts = facts
        self._folders: dict[str, dict[str, Kind]] = {}
        self.ignore_files: dict[str, bytes] = {}
        self._only_glanced_at: set[str] = set()
        self._hard_linked: set[str] = set()

    def glance(self, folder: str, ignore_files: Sequence[Path]) -> None:
        """Fetch one folder's own entries, which may be all that is wanted, and these ignore files with them."""
        with suppress(OSError):
            self._sweep(folder, not_entered="", above=ignore_files)
            self._only_glanced_at.add(folder)

    def fact_at(self, path: str) -> Fact | None:
        """What the sweeps so far tell of a path that has no link on its way, unless that is only a part of it."""
        folder, name = posixpath.split(path)
        if not name:
            return None
        if folder not in self._folders:
            above = self.fact_at(folder)
            return Fact(None) if above and above.kind != "dir" else None
        kind = self._folders[folder].get(name)
        may_be_shut = self._folders.get(path) == {}
        return None if kind == "link" or may_be_shut or path in self._hard_linked else Fact(kind)

    def locate(self, path: str) -> Found | None:
        if path in self.ignore_files:
            return Found(path, "file")
        first = self._facts.at(path)
        if first.kind is None:
            return None
        real = self._facts.real(Path(path))
        return Found(str(real), self._facts.at(real).kind or "link", through_link=first.kind == "link")

    def list(self, folder: str) -> dict[str, Kind]:
        if folder not in self._folders:
            parent = posixpath.dirname(folder)
            if parent in self._only_glanced_at:  # The walk goes deeper, so the folder's siblings will be wanted too.
                self._only_glanced_at.remove(parent)
                self._sweep_deep(parent)
        if folder not in self._folders:
            self._sweep_deep(folder)
        return self._folders[folder]

    def stamp(self, path: str) -> Hashable:
        return None

    def read(self, paths: Sequence[str], limit: int) -> Iterator[bytes | BadFile]:
        for start in range(0, len(paths), _BATCH):
            batch = paths[start : start + _BATCH]
            fetched = files.fetch_small(self._link, (path for path in batch if path not in self.ignore_files))
            for path in batch:
                yield self._content(path, self.ignore_files.get(path, fetched.get(path)), limit)

    def show(self, path: str) -> str:
        return path

    def unchanged(self) -> bool:
        return False

    def _content(self, path: str, fetched: bytes | None, limit: int) -> bytes | BadFile:
        try:
            data = files.fetch(self._link, Path(path)).read() if fetched is None else fetched
        except OSError as error:
            return _unreadable(error)
        return within_limit(data, limit)

    def _sweep_deep(self, folder: str) -> None:
        names = " -o ".join(f"-name {name}" for name in _SELDOM_ENTERED)
        try:
            self._sweep(folder, not_entered=rf"\( {names} \)")
        except OSError as error:
            raise _unreadable(error) from None

    def _sweep(self, folder: str, *, not_entered: str, above: Sequence[Path] = ()) -> None:
        script = _SWEEP.format(
            folder=word(folder), ignore_files=word(_IGNORE_FILES), above=words(above), not_entered=not_entered
        )
        (answer,) = self._link.ask(script)
        found: dict[str, dict[str, Kind]] = {folder: {}}
        fields = answer.split(b"\0")[:-1]
        if b"." not in fields:
            raise Unreachable("The workspace cannot be listed: it has no find program that works.")
        records = iter(fields)
        for record in records:
            letter, written = record[:1], os.fsdecode(record[1:])
            path = posixpath.join(folder, written.removeprefix("./"))
            if letter == b"i":
                self.ignore_files[path] = next(records)
            if letter == b"h":
                self._hard_linked.add(path)
            if letter == b"d":
                found.setdefault(path, {})
            if written.startswith("./"):
                parent, name = posixpath.split(path)
                found.setdefault(parent, {})[name] = KINDS[{b"i": b"f", b"h": b"f", b"p": b"d"}.get(letter, letter)]
        self._folders.update(found)


def within_limit(data: bytes, limit: int) -> bytes | BadFile:
    return data if len(data) <= limit else BadFile("too-large", f"keep the file under {limit:,} bytes")


def _unreadable(error: OSError) -> BadFile:
    return BadFile("unreadable", f"make it readable: {error}")
