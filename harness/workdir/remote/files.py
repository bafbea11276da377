"""Reading and writing files on the far side. Each script first goes to the file's folder, by a path with no link."""

import io
import os
import posixpath
import secrets
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Self

from harness.workdir.remote.facts import Status
from harness.workdir.remote.link import Link
from harness.workdir.remote.quoting import printing, word, words
from harness.workdir.workspace import MAX_BYTES, Excerpt, Identity, cut_off, spare, too_large

_CHUNK_BYTES = 262_144
_MOST_IN_A_BATCH = 1_000_000  # Bytes of one file.

_REGULAR = """
[ ! -L "$file" ] || fail 'Too many levels of symbolic links'
[ ! -d "$file" ] || fail 'it is a folder'
[ ! -e "$file" ] || [ -f "$file" ] || fail 'it is not a regular file'
"""
# Where the system can tell, what was opened is compared with the name, in case a link took its place just then.
_READ = f"""
{_REGULAR}
[ -e "$file" ] || fail 'No such file or directory'
[ -r "$file" ] || fail 'Permission denied'
exec <"$file"
if [ -e /proc/self/fd/0 ]; then
    [ ! -L "$file" ] && [ "$file" -ef /proc/self/fd/0 ] || fail 'it was replaced while it was opened'
fi
status=$(ls -dlin "$file") || exit
printf '%s' "$status"; part
set -f; set -- $status
[ "$6" -le {MAX_BYTES} ] && [ "$6" != 0 ] || return 0
"""
_START = 'head -c "$(($6 < {most} ? $6 : {most}))"'
# These programs end a line only at a line feed, so a file in which a carriage return ends one is passed over.
_EXCERPT = """
grep -q "$(printf '\\r')." "$file" 2>/dev/null; [ $? = 1 ] || return 0
grep -c '' "$file"; part
tail -n +{line} 2>/dev/null | head -c {most}
"""
_SAVE = """
{regular}
draft=./.{name}.tmp spare={spare} in_place={in_place}
trap 'rm -f "$draft"' EXIT
owner() {{ set -f; set -- $(ls -dln "$1"); echo "$3:$4"; }}
if [ -e "$file" ]; then
    [ -w "$file" ] || fail 'the file is read-only'
    (umask 077; cp -a "$file" "$draft" 2>/dev/null || cp -p "$file" "$draft") || exit
    [ "$(owner "$file")" = "$(owner "$draft")" ] || in_place=yes
fi
{content} >"$draft" || exit
sync "$draft" 2>/dev/null
{regular}
if [ -n "$in_place" ]; then
    [ ! -e "$spare" ] && [ ! -L "$spare" ] || fail {cut_off}
    mv "$draft" "$spare" || exit
    sync . 2>/dev/null
    (trap '' HUP PIPE; cat "$spare" >"$file" || exit; sync "$file"; rm -f "$spare") 2>/dev/null || fail {cut_off}
else
    mv -f "$draft" "$file" || exit
fi
sync . 2>/dev/null || :
"""


class FetchedFile:
    """An `OpenFile` that is in memory."""

    def __init__(self, data: bytes, shared_identity: Identity | None = None) -> None:
        self._data = data
        self.size = len(data)
        self.shared_identity = shared_identity

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def close(self) -> None:
        pass

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, _CHUNK_BYTES):
            yield self._data[start : start + _CHUNK_BYTES]

    def read(self) -> bytes:
        return self._data

    def excerpt(self, line: int) -> Excerpt | None:
        return None


class _LargeFile(FetchedFile):
    """Only its start is in memory, until more is asked for."""

    def __init__(self, start: bytes, status: Status, link: Link, file: Path) -> None:
        super().__init__(start, status.shared_identity)
        self.size = status.size
        self._link = link
        self._file = file
        self._is_whole = False

    def chunks(self) -> Iterator[bytes]:
        yield self._data[:_CHUNK_BYTES]
        self.read()
        yield from islice(super().chunks(), 1, None)

    def read(self) -> bytes:
        if not self._is_whole:
            self._data = fetch(self._link, self._file).read()
            self.size = len(self._data)
            self._is_whole = True
        return self._data

    def excerpt(self, line: int) -> Excerpt | None:
        _, answer = _ask_about(self._link, self._file, _EXCERPT.format(line=line, most=_CHUNK_BYTES))
        if len(answer) == 1:
            return None
        total, data = int(answer[0]), answer[1]
        before = min(line - 1, total)
        if len(data) < _CHUNK_BYTES:
            return Excerpt(before, data, after=0)
        lines = data[: data.rfind(b"\n") + 1]
        return Excerpt(before, lines, total - before - lines.count(b"\n")) if lines else None


def fetch(link: Link, file: Path) -> FetchedFile:
    status, (data,) = _ask_about(link, file, _START.format(most=MAX_BYTES))
    return FetchedFile(data, status.shared_identity)


def fetch_as_needed(link: Link, file: Path) -> FetchedFile:
    status, (start,) = _ask_about(link, file, _START.format(most=_CHUNK_BYTES))
    if status.size > _CHUNK_BYTES:
        return _LargeFile(start, status, link, file)
    return FetchedFile(start, status.shared_identity)


def _ask_about(link: Link, file: Path, script: str) -> tuple[Status, list[bytes]]:
    """Run a script that has the file as its input, and its size in `$6`."""
    line, *answer = link.ask(f"enter {word(file.parent)}\n{_naming(file)}\n{_READ}\n{script}")
    status = Status.of(line)
    if status.size > MAX_BYTES:
        raise OSError(too_large(status.size))
    return status, answer


def fetch_small(link: Link, files: Iterable[str]) -> dict[str, bytes]:
    """In one round trip, those of the files that are small and regular, and have no other name."""
    folders: dict[str, set[str]] = defaultdict(set)
    for file in files:
        folder, name = posixpath.split(file)
        folders[folder].add(f"./{name}")
    if not folders:
        return {}
    packing = f"-prune -type f -links 1 -size -{_MOST_IN_A_BATCH}c -exec tar cf - {{}} +"
    lines = [f"(enter {word(folder)}; find {words(names)} {packing}); part" for folder, names in folders.items()]
    *archives, _ = link.ask("\n".join(lines))
    return {
        posixpath.join(folder, name.removeprefix("./")): data
        for (folder, names), archive in zip(folders.items(), archives, strict=True)
        for name, data in _unpacked(archive)
        if name in names
    }


def save(link: Link, file: Path, data: bytes, *, keeps_links: bool) -> None:
    body = _SAVE.format(
        regular=_REGULAR,
        name=secrets.token_hex(8),
        content=printing(data),
        in_place="yes" if keeps_links else "",
        spare=word(f"./{spare(file.name)}"),
        cut_off=word(cut_off(file.name)),
    )
    link.ask(f"{_making(file.parent)}\n{_naming(file)}\n{body}", changes=True)


def append(link: Link, file: Path, data: bytes) -> None:
    link.ask(f'{_making(file.parent)}\n{_naming(file)}\n{_REGULAR}\n{printing(data)} >>"$file"', changes=True)


def _naming(file: Path) -> str:
    return f"file={word(f'./{file.name}')}"


def _making(folder: Path) -> str:
    """Enter a folder, and make it if need be: a step at a time, so that none is made beyond a link."""
    lines = ["enter /"]
    for step in reversed((folder, *folder.parents[:-1])):
        name = word(f"./{step.name}")
        lines.append(f"[ -e {name} ] || mkdir {name} || [ -d {name} ] || exit; enter {word(step)}")
    return "\n".join(lines)


def _unpacked(archive: bytes) -> Iterator[tuple[str, bytes]]:
    if not archive:
        return
    try:
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:", ignore_zeros=True) as packed:
            for member in packed:
                if member.isreg() and (content := packed.extractfile(member)):
                    yield os.fspath(member.name), content.read()
    except tarfile.TarError:  # What is missing from a batch is fetched by itself.
        return
