"""Moving sessions between stores, directly or through a JSON Lines file."""

import json
import os
import re
import secrets
import shutil
import tempfile
import zlib
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import IO, TypeAlias

from pydantic import TypeAdapter

from durable.calling.op import verb
from durable.entries import Setup
from durable.errors import Remedy, SessionExists, SessionNotFound, UsageError
from durable.log.fold import Log
from durable.stores import Commit, Lease, SessionInfo, Store, owner

__all__ = ["copy", "export", "restore"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
_NAME, _VERSION = "pigo-harness sessions", 1
_DIGEST = re.compile(rb'"([0-9a-f]{64})"')
_INFO = TypeAdapter(SessionInfo)


@dataclass(frozen=True)
class _Session:
    info: SessionInfo
    rows: list[bytes]
    mail: list[bytes]


_Record: TypeAlias = _Session | dict[str, bytes]


@verb
async def copy(source: Store, target: Store, ids: Iterable[str] | None = None) -> list[str]:
    """Copy sessions (all by default) with their sub-agents, mail and snapshots. Returns the top-level ids.

    Safe to repeat. If an id names a different session in `target`, the rest are copied and `SessionExists` is raised.
    """
    return await _write(target, _read(source, ids))


@verb
async def export(store: Store, file: File, ids: Iterable[str] | None = None) -> list[str]:
    """Write what `copy` would copy to a binary stream, or to a path, which is private and appears only when whole."""
    if not isinstance(file, str | os.PathLike):
        return await _dump(_read(store, ids), file)
    path = Path(os.path.realpath(os.path.expanduser(file)))
    if path.exists() and not path.is_file():  # Such as a pipe, which must not be replaced.
        with path.open("wb") as stream:
            return await export(store, stream, ids)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        with open(os.open(draft := Path(folder, "draft"), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as stream:
            exported = await export(store, stream, ids)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    return exported


@verb
async def restore(store: Store, file: File) -> list[str]:
    """Add an export's sessions to a store, by the rules of `copy`. From a damaged file nothing is added."""
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            file = stack.enter_context(open(os.path.expanduser(file), "rb"))
        name = str(getattr(file, "name", "the export"))
        shutil.copyfileobj(file, spool := stack.enter_context(tempfile.TemporaryFile()))  # A pipe reads only once.
        for _ in _parse(spool, name):
            pass

        async def records() -> AsyncIterator[_Record]:
            for record in _parse(spool, name):
                yield record

        return await _write(store, records())


async def _read(store: Store, ids: Iterable[str] | None) -> AsyncIterator[_Record]:
    """Snapshots come before the sessions that use them, and parents before their children."""
    named = [] if ids is None else [ids] if isinstance(ids, str) else list(ids)
    for session_id in named:
        if not await store.read(session_id, None):
            raise SessionNotFound(f"there is no session {session_id!r}", remedy=Remedy.LIST_SESSIONS)
    waiting = [info.id for info in await store.sessions()] if ids is None else named[::-1]
    seen, saved = set[str](), set[str]()
    while waiting:
        if (session_id := waiting.pop()) in seen or not (stored := await store.read(session_id)):
            continue
        seen.add(session_id)
        digests = {setup.snapshot for setup in Log(stored.rows).everywhere(Setup) if setup.snapshot}
        blobs: dict[str, bytes] = {}
        while digests := digests - saved:  # A blob names the blobs that it needs.
            saved |= digests
            blobs |= (found := await store.load_blobs(sorted(digests)))
            digests = {digest.decode() for body in found.values() for digest in _DIGEST.findall(body)}
        if blobs:
            yield dict(sorted(blobs.items()))
        info = replace(stored.info, status="running") if stored.info.status == "interrupted" else stored.info
        yield _Session(info, list(stored.rows), [item.body for item in stored.mail])
        waiting += [child.id for child in await store.sessions(parent=session_id)]


async def _write(store: Store, records: AsyncIterator[_Record]) -> list[str]:
    done, clashes, skipped = list[str](), list[str](), set[str]()
    async for record in records:
        if isinstance(record, dict):
            await store.save_blobs(record)
        elif record.info.parent in skipped:
            skipped.add(record.info.id)
        elif not await _place(store, record):
            skipped.add(record.info.id)
            clashes.append(record.info.id)
        elif record.info.parent is None:
            done.append(record.info.id)
    if clashes:
        raise SessionExists(
            f"the target has different sessions under {len(clashes)} of the ids ({str(clashes[:10])[1:-1]}) and keeps "
            f"them; {len(done)} others were copied: delete those there, or fork these to new ids, and try again"
        )
    return done


async def _place(store: Store, session: _Session) -> bool:
    """Write what the store lacks of a session, unless the two have parted ways."""
    info, lease = session.info, Lease(session.info.id, secrets.token_hex(12), owner.me(), 60)
    there = await store.acquire(lease, 0, info.parent)
    try:
        head, mail = there.info.head, [item.body for item in there.mail]
        if list(there.rows[: info.head]) != session.rows[:head]:
            return False
        if head > info.head:
            return True
        if mail != session.mail[: len(mail)]:  # Either the target's own, or read since: there is no telling which.
            return head == info.head
        for body in session.mail[len(mail) :]:
            await store.post(info.id, body)
        if rows := session.rows[head:]:
            await store.append(lease, Commit(head, rows, info.status, info.workdir, times=(info.created, info.updated)))
        return True
    finally:
        await store.release(lease)


async def _dump(records: AsyncIterator[_Record], stream: IO[bytes]) -> list[str]:
    def line(**fields: object) -> None:
        stream.write(json.dumps(fields, separators=(",", ":")).encode() + b"\n")

    exported, count = [], 0
    line(format=_NAME, version=_VERSION)
    async for record in records:
        count += 1
        if isinstance(record, dict):
            line(blobs=list(record), bodies=_texts(record.values()), crc=_crc(record.values()))
        else:
            rows, mail = record.rows, record.mail
            line(session=asdict(record.info), entries=_texts(rows), mail=_texts(mail), crc=_crc(rows + mail))
            exported += [] if record.info.parent else [record.info.id]
    line(end=count)
    return exported


def _parse(stream: IO[bytes], name: str) -> Iterator[_Record]:
    """Exports that were joined end to end read as one."""
    stream.seek(0)
    number, count, whole = 0, None, False
    for number, text in enumerate(stream, 1):
        if not text.strip():
            continue
        try:
            match json.loads(text.decode("utf-8-sig")):
                case {"format": str(kind), "version": int(version)} if kind == _NAME and count is None:
                    if version > _VERSION:
                        raise UsageError(f"{name}:{number}: this export has version {version}: upgrade pigo-harness")
                    count, whole = 0, False
                case _ if count is None:
                    raise ValueError("this is not the first line of an export")
                case {"end": end}:
                    if end != count:
                        raise ValueError(f"{end} records were exported, and {count} are here")
                    count, whole = None, True
                case fields:
                    count += 1
                    yield _record(fields)
        except UsageError:
            raise
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{name}:{number}: damaged, or no export ({error}): export it again") from None
    if not whole:
        raise UsageError(f"{name}:{number + 1}: the file ends early: export it again")


def _record(fields: object) -> _Record:
    match fields:
        case {"blobs": list(digests), "bodies": list(bodies), "crc": crc} if _crc(_bytes(bodies)) == crc:
            return dict(zip(map(str, digests), _bytes(bodies), strict=True))
        case {"session": dict(info), "entries": list(rows), "mail": list(mail), "crc": crc}:
            session = _Session(_INFO.validate_python(info), _bytes(rows), _bytes(mail))
            if _crc(session.rows + session.mail) == crc and session.info.head == len(rows):
                return session
    raise ValueError("a field is missing, or the content does not match its checksum")


def _texts(bodies: Iterable[bytes]) -> list[str]:
    return [body.decode(errors="surrogateescape") for body in bodies]


def _bytes(texts: Sequence[str]) -> list[bytes]:
    return [text.encode(errors="surrogateescape") for text in texts]


def _crc(bodies: Iterable[bytes]) -> int:
    return zlib.crc32(b"\n".join(bodies))
