"""Moving sessions between stores, directly or through a file."""

import os
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, TypeAlias

from durable.calling.op import verb
from durable.calling.threads import in_thread
from durable.content.secrets import get_logger
from durable.errors import SessionExists, SessionNotFound, StoreError
from durable.log.fold import Log
from durable.log.tree import Tree
from durable.stores import Commit, Directory, Lease, Store, Stored, archive, owner
from durable.stores.archive import Blobs, Record, Session
from durable.stores.base import digests_in
from durable.stores.facts import snapshots_in, with_facts

__all__ = ["copy", "export", "restore"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
logger = get_logger(__name__)
_LEASE_SECONDS = 60
_CLASHES_NAMED = 10


@verb
async def copy(source: Store, target: Store, ids: Iterable[str] | None = None) -> list[str]:
    """Copy sessions (all by default) with their sub-agents, mail, notes and snapshots. Returns the top-level ids.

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
        with await in_thread(path.open, "wb") as pipe:
            return await export(store, pipe, ids)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".export-") as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        with draft.open("wb") as stream:
            exported = await export(store, stream, ids)
            stream.flush()
            await in_thread(os.fsync, stream.fileno())
        draft.replace(path)
    return exported


@verb
async def restore(store: Store, file: File) -> list[str]:
    """Add an export's sessions to a store, by the rules of `copy`. From a damaged file nothing is added."""
    with ExitStack() as stack:
        if isinstance(file, str | os.PathLike):
            stream: IO[bytes] = stack.enter_context(open(os.path.expanduser(file), "rb"))
        else:
            stream = file
        name = str(getattr(stream, "name", "the export"))
        spool = stack.enter_context(tempfile.TemporaryFile())  # It is read twice, and a pipe can be read only once.
        await in_thread(shutil.copyfileobj, stream, spool)
        await in_thread(_check_export, spool, name)
        spool.seek(0)
        return await _write(store, _off_the_loop(archive.records_in(spool, name)))


# From a store


async def _read(store: Store, ids: Iterable[str] | None) -> AsyncIterator[Record]:
    """Snapshots come before the sessions that use them, and parents before their children."""
    waiting = await _roots(store, ids)
    seen: set[str] = set()
    seen_blobs: set[str] = set()
    while waiting:
        session_id = waiting.pop()
        if session_id in seen:
            continue
        seen.add(session_id)
        stored = await store.read(session_id)
        if stored is None:  # It was deleted after it was listed.
            continue
        blobs = await _load_new_blobs(store, await in_thread(_check_and_find_snapshots, stored), seen_blobs)
        if blobs:
            yield Blobs(dict(sorted(blobs.items())))
        info = stored.info
        if info.status == "interrupted":  # That is how a store reports "running" when nobody holds the lease.
            info = replace(info, status="running")
        notes = await store.notes(session_id) if isinstance(store, Directory) else {}
        yield Session(info, list(stored.rows), [item.body for item in stored.mail], notes)
        waiting += [child.id for child in await store.sessions(parent=session_id)]


async def _roots(store: Store, ids: Iterable[str] | None) -> list[str]:
    """The sessions to start from, with the first at the end."""
    if ids is None:
        return [info.id for info in await store.sessions()]
    named = [ids] if isinstance(ids, str) else list(ids)
    for session_id in named:
        if await store.read(session_id, None) is None:
            raise SessionNotFound.of(session_id)
    return named[::-1]


def _check_and_find_snapshots(stored: Stored) -> set[str]:
    """Every entry is parsed, on every branch: a backup must not pass damage on in silence."""
    stored.check_whole(0)
    tree = Tree(stored.rows)
    try:
        list(tree)
    except StoreError as error:
        raise StoreError(f"session {stored.info.id!r} cannot be copied: {error}") from error
    return set(snapshots_in(tree))


async def _load_new_blobs(store: Store, digests: set[str], seen: set[str]) -> dict[str, bytes]:
    """These blobs and those that they name, without any in `seen`, to which they are added."""
    blobs: dict[str, bytes] = {}
    wanted = digests - seen
    while wanted:
        seen.update(wanted)
        found = await store.load_blobs(sorted(wanted))
        blobs.update(found)
        named = {digest for body in found.values() for digest in digests_in(body)}
        wanted = named - seen
    return blobs


# To a store


async def _write(store: Store, records: AsyncIterator[Record]) -> list[str]:
    done: list[str] = []
    clashes: list[str] = []
    skipped: set[str] = set()
    unsaved: dict[str, bytes] = {}
    async for record in records:
        if isinstance(record, Blobs):
            unsaved |= record.by_digest
        elif record.info.parent in skipped:
            skipped.add(record.info.id)
        elif not await _place(store, record, unsaved):
            skipped.add(record.info.id)
            clashes.append(record.info.id)
        elif record.info.parent is None:
            done.append(record.info.id)
    if clashes:
        named = ", ".join(map(repr, clashes[:_CLASHES_NAMED]))
        raise SessionExists(
            f"the target has different sessions under {len(clashes)} of the ids ({named}) and keeps them; "
            f"{len(done)} others were copied: delete those there, or fork these to new ids, and try again"
        )
    return done


async def _place(store: Store, session: Session, unsaved: dict[str, bytes]) -> bool:
    """Write what the store lacks of a session, unless the two have parted ways."""
    info = session.info
    log = await in_thread(Log, session.rows)
    lease = Lease(info.id, secrets.token_hex(12), owner.me(), _LEASE_SECONDS, snapshots_in(log))
    there = await store.acquire(lease, 0, info.parent)
    try:
        if unsaved:  # Only now, since an erasure takes away the blobs that no session uses.
            await store.save_blobs(unsaved)
            unsaved.clear()
        head = there.info.head
        mail = [item.body for item in there.mail]
        if list(there.rows[: info.head]) != session.rows[:head]:
            return False
        if head > info.head:
            return True
        if mail != session.mail[: len(mail)]:  # Either the target's own, or read since: there is no telling which.
            return head == info.head
        for body in session.mail[len(mail) :]:
            await store.post(info.id, body)
        if head < info.head:
            commit = Commit(head, session.rows[head:], info.status, info.workdir, times=(info.created, info.updated))
            await store.append(lease, await in_thread(with_facts, commit, log))
        await _add_missing_notes(store, session, there.info.title)
        return True
    finally:
        await store.release(lease)


async def _add_missing_notes(store: Store, session: Session, title_there: str) -> None:
    info = session.info
    if not info.title and not session.notes:
        return
    if not isinstance(store, Directory):
        logger.warning("session %r was copied without its title and notes: the target is no Directory", info.id)
        return
    if info.title and not title_there:
        await store.rename(info.id, info.title)
    if session.notes:
        await store.annotate(info.id, session.notes | await store.notes(info.id))


# To and from a file


async def _dump(records: AsyncIterator[Record], stream: IO[bytes]) -> list[str]:
    def write(record: Record) -> None:
        stream.write(archive.line_of(record))

    exported = []
    count = 0
    stream.write(archive.first_line())
    async for record in records:
        await in_thread(write, record)
        count += 1
        if isinstance(record, Session) and record.info.parent is None:
            exported.append(record.info.id)
    stream.write(archive.last_line(count))
    return exported


def _check_export(spool: IO[bytes], name: str) -> None:
    spool.seek(0)
    for _ in archive.records_in(spool, name):
        pass


async def _off_the_loop(records: Iterator[Record]) -> AsyncIterator[Record]:
    while record := await in_thread(lambda: next(records, None)):
        yield record
