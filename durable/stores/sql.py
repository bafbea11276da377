"""The `Store` protocol in SQL. A subclass brings a connection and runs each function here as one transaction."""

import secrets
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, unquote

from durable.entries import SessionStatus
from durable.errors import LeaseLost, Remedy, SessionBusy, SessionNotFound, StoreError
from durable.stores import owner
from durable.stores.base import Commit, Lease, Mail, SessionInfo, Stored

T = TypeVar("T")
FORMAT = 1
SCHEMA = (
    """CREATE TABLE sessions(
        n {serial}, id {text} NOT NULL UNIQUE, parent {text} NOT NULL, status TEXT NOT NULL DEFAULT 'idle',
        workdir TEXT NOT NULL DEFAULT '', head BIGINT NOT NULL DEFAULT 0,
        created DOUBLE PRECISION NOT NULL, updated DOUBLE PRECISION NOT NULL,
        token TEXT NOT NULL, owner TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
        posted BIGINT NOT NULL DEFAULT 0, taken BIGINT NOT NULL DEFAULT 0)""",
    "CREATE INDEX sessions_recent ON sessions(parent, updated)",
    "CREATE INDEX sessions_status ON sessions(parent, status, updated)",
    "CREATE TABLE entries(session BIGINT, seq BIGINT, body {bytes} NOT NULL, PRIMARY KEY(session, seq))",
    """CREATE TABLE mail(session BIGINT, seq BIGINT, body {bytes} NOT NULL, token TEXT NOT NULL,
        PRIMARY KEY(session, seq), UNIQUE(session, token))""",
    "CREATE TABLE blobs(digest TEXT PRIMARY KEY, body {bytes} NOT NULL)",
)
_COLUMNS = "n, id, status, workdir, head, created, updated, parent, token, owner, expires - now(), taken, posted"


class Connection(Protocol):
    """Inside a transaction. Statements use `?` for a parameter and `now()` for the database's time in seconds."""

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Iterable[Any]: ...

    def executemany(self, sql: str, parameters: Iterable[Sequence[Any]], /) -> object: ...


def check_format(found: int, where: str) -> None:
    """Refuse data that a later version wrote."""
    if found > FORMAT:
        raise StoreError(f"{where} has format {found}, and this version reads up to {FORMAT}: upgrade pigo-harness")


class SQLStore(ABC):
    """Everything that SQLite and PostgreSQL share."""

    @abstractmethod
    async def _transact(self, work: Callable[[Connection], T], *, write: bool = True) -> T:
        """Run `work` atomically. It is safe to repeat, and raises a `SessionError` only before any change."""

    @abstractmethod
    async def close(self) -> None: ...

    async def acquire(self, lease: Lease, after: int = 0, parent: str | None = None) -> Stored:
        return await self._transact(lambda db: _acquire(db, lease, after, parent))

    async def append(self, lease: Lease, commit: Commit) -> Sequence[Mail]:
        return await self._transact(lambda db: _append(db, lease, commit))

    async def release(self, lease: Lease) -> None:
        await self._transact(lambda db: _release(db, lease))

    async def renew(self, leases: Sequence[Lease]) -> Mapping[str, Sequence[Mail]]:
        return await self._transact(lambda db: _renew(db, leases))

    async def read(self, session_id: str, after: int | None = 0) -> Stored | None:
        stored = await self._transact(lambda db: _read(db, session_id, after), write=False)
        return stored if stored and stored.info.head else None

    async def post(self, session_id: str, body: bytes) -> None:
        token = secrets.token_hex(12)
        await self._transact(lambda db: _post(db, session_id, body, token))

    async def sessions(
        self,
        *,
        status: SessionStatus | None = None,
        prefix: str = "",
        parent: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[SessionInfo]:
        return await self._transact(lambda db: _list(db, status, prefix, parent, limit, offset), write=False)

    async def delete(self, lease: Lease) -> None:
        await self._transact(lambda db: _delete(db, lease))

    async def save_blobs(self, blobs: Mapping[str, bytes]) -> None:
        sql = "INSERT INTO blobs VALUES(?, ?) ON CONFLICT DO NOTHING"
        await self._transact(lambda db: db.executemany(sql, sorted(blobs.items())))

    async def load_blobs(self, digests: Sequence[str]) -> dict[str, bytes]:
        sql = "SELECT digest, body FROM blobs WHERE digest IN ({})"
        return await self._transact(lambda db: dict(_among(db, sql, digests)), write=False)


def _escape(text: str) -> str:
    """Any string, NUL and lone surrogates included, as ASCII that keeps its prefixes."""
    return quote(text, safe=string.punctuation.replace("%", " "), errors="surrogatepass")


def _unescape(text: str) -> str:
    return unquote(text, errors="surrogatepass")


def _one(db: Connection, sql: str, *parameters: Any) -> Any:
    rows = list(db.execute(sql, parameters))
    return rows[0] if rows else None


def _among(db: Connection, sql: str, values: Sequence[Any], *before: Any) -> Iterator[Any]:
    for start in range(0, len(values), 500):
        batch = values[start : start + 500]
        yield from db.execute(sql.format(",".join("?" * len(batch))), (*before, *batch))


def _info(row: Any) -> SessionInfo:
    _, name, status, workdir, head, created, updated, parent, token, holder, left, _, _ = row
    if status == "running" and (left <= 0 or owner.is_dead(holder, token)):
        status = "interrupted"
    return SessionInfo(_unescape(name), status, _unescape(workdir), head, created, updated, _unescape(parent) or None)


def _mail(db: Connection, n: int, taken: int, posted: int) -> list[Mail]:
    sql = "SELECT seq, body FROM mail WHERE session = ? AND seq > ? ORDER BY seq"
    return [Mail(*row) for row in db.execute(sql, (n, taken))] if posted > taken else []


def _read(db: Connection, session_id: str, after: int | None) -> Stored | None:
    row = _one(db, f"SELECT {_COLUMNS} FROM sessions WHERE id = ?", _escape(session_id))
    if not row:
        return None
    info = _info(row)
    sql = "SELECT body FROM entries WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
    rows = () if after is None or after >= info.head else db.execute(sql, (row[0], after, info.head))
    return Stored(info, [body for (body,) in rows], _mail(db, row[0], *row[-2:]))


def _acquire(db: Connection, lease: Lease, after: int, parent: str | None) -> Stored:
    name = _escape(lease.session_id)
    held = _one(db, "SELECT token, owner, expires - now() FROM sessions WHERE id = ?", name)
    stale = held[0] if held and owner.is_dead(held[1], held[0]) else lease.token
    sql = """INSERT INTO sessions(id, parent, created, updated, token, owner, expires)
        VALUES(?, ?, now(), now(), ?, ?, now() + ?)
        ON CONFLICT(id) DO UPDATE SET token = excluded.token, owner = excluded.owner, expires = excluded.expires
        WHERE sessions.expires <= now() OR sessions.token = ? RETURNING n"""
    if not _one(db, sql, name, _escape(parent or ""), lease.token, lease.owner, lease.seconds, stale):
        raise SessionBusy(
            f"session {lease.session_id!r} is held by another run: wait for it, or steer or cancel it",
            held[2] if held and held[2] > 0 else lease.seconds,
        )
    stored = _read(db, lease.session_id, after)
    assert stored
    return stored


def _append(db: Connection, lease: Lease, commit: Commit) -> list[Mail]:
    name, head = _escape(lease.session_id), commit.head + len(commit.rows)
    # Indexed columns are set only when they change, which is twice a run.
    changes, values = "head = ?", list[Any]([head])
    if commit.status:
        changes += ", status = ?" if commit.times else ", status = ?, updated = now()"
        values.append(commit.status)
    if commit.times:
        changes += ", created = ?, updated = ?"
        values += commit.times
    if commit.workdir is not None:
        changes += ", workdir = ?"
        values.append(_escape(commit.workdir))
    if commit.release:
        changes += ", expires = 0"
    sql = f"UPDATE sessions SET {changes} WHERE id = ? AND token = ? AND head = ? AND expires > 0"
    row = _one(db, sql + " RETURNING n, taken, posted", *values, name, lease.token, commit.head)
    if not row:
        return _repeated(db, lease, commit)
    n, taken, posted = row
    if commit.rows:
        rows = [(n, seq, body) for seq, body in enumerate(commit.rows, commit.head + 1)]
        db.executemany("INSERT INTO entries VALUES(?, ?, ?)", rows)
    if (now_taken := min(commit.taken, posted)) > taken:
        # The emptied row stays, so that a post which is repeated late is still known.
        db.execute("UPDATE mail SET body = ? WHERE session = ? AND seq > ? AND seq <= ?", (b"", n, taken, now_taken))
        db.execute("UPDATE sessions SET taken = ? WHERE n = ?", (now_taken, n))
    return _mail(db, n, max(taken, now_taken), posted)


def _repeated(db: Connection, lease: Lease, commit: Commit) -> list[Mail]:
    """A commit whose acknowledgement was lost finds its rows in place."""
    stored = _read(db, lease.session_id, commit.head)
    ours = _one(db, "SELECT 1 FROM sessions WHERE id = ? AND token = ?", _escape(lease.session_id), lease.token)
    in_place = stored and stored.info.head >= commit.head and stored.rows[: len(commit.rows)] == list(commit.rows)
    if stored and in_place and (commit.release or (ours and commit.rows)):
        return list(stored.mail)
    raise LeaseLost(f"session {lease.session_id!r} was taken over by another writer: open it again to see its state")


def _release(db: Connection, lease: Lease) -> None:
    sql = "UPDATE sessions SET expires = 0 WHERE id = ? AND token = ? RETURNING n, head + posted"
    if (row := _one(db, sql, _escape(lease.session_id), lease.token)) and not row[1]:
        db.execute("DELETE FROM sessions WHERE n = ?", row[:1])


def _renew(db: Connection, leases: Sequence[Lease]) -> dict[str, list[Mail]]:
    ours = {lease.token: lease for lease in leases}
    sql = "SELECT n, token, expires - now(), taken, posted FROM sessions WHERE expires > 0 AND id IN ({})"
    held = sorted(row for row in _among(db, sql, [_escape(lease.session_id) for lease in leases]) if row[1] in ours)
    mail = {token: _mail(db, n, taken, posted) for n, token, _, taken, posted in held}
    # Most calls write nothing. Rows are locked last and in order, so two renewals cannot deadlock.
    due = [(ours[token].seconds, n, token) for n, token, left, *_ in held if left < ours[token].seconds * 0.8]
    db.executemany("UPDATE sessions SET expires = now() + ? WHERE n = ? AND token = ? AND expires > 0", due)
    return mail


def _post(db: Connection, session_id: str, body: bytes, token: str) -> None:
    # Changes nothing, but locks the row: an earlier attempt at this post has then either landed or failed.
    row = _one(db, "UPDATE sessions SET posted = posted WHERE id = ? RETURNING n, posted + 1", _escape(session_id))
    if not row:
        raise SessionNotFound(f"there is no session {session_id!r}", remedy=Remedy.START_RUN)
    n, number = row
    if not _one(db, "SELECT 1 FROM mail WHERE session = ? AND token = ?", n, token):
        db.execute("INSERT INTO mail VALUES(?, ?, ?, ?)", (n, number, body, token))
        db.execute("UPDATE sessions SET posted = ? WHERE n = ?", (number, n))


def _list(
    db: Connection, status: SessionStatus | None, prefix: str, parent: str | None, limit: int | None, offset: int
) -> list[SessionInfo]:
    where, values = "head > 0 AND parent = ?", [_escape(parent or "")]
    if prefix:
        where += " AND id >= ? AND id < ?"
        values += [_escape(prefix), _escape(prefix) + "\x7f"]
    sql = f"SELECT {_COLUMNS} FROM sessions WHERE {where} {{}} ORDER BY updated DESC, n DESC"
    limit = 2**62 if limit is None else limit
    if status in ("running", "interrupted"):  # Only the owner's health tells these two apart.
        running = map(_info, db.execute(sql.format("AND status = 'running'"), values))
        return [info for info in running if info.status == status][offset : offset + limit]
    sql = sql.format("AND status = ?" if status else "") + " LIMIT ? OFFSET ?"
    return [_info(row) for row in db.execute(sql, [*values, *([status] if status else []), limit, offset])]


def _delete(db: Connection, lease: Lease) -> None:
    sql = "UPDATE sessions SET expires = 0 WHERE id = ? AND token = ? RETURNING n"
    if not (root := _one(db, sql, _escape(lease.session_id), lease.token)):
        if _read(db, lease.session_id, None):
            raise LeaseLost(f"session {lease.session_id!r} was taken over by another writer, and was not deleted")
        return
    sql = """WITH RECURSIVE family(n, id) AS (
        SELECT n, id FROM sessions WHERE n = ?
        UNION SELECT s.n, s.id FROM sessions s JOIN family ON s.parent = family.id) SELECT n FROM family ORDER BY n"""
    family = list(db.execute(sql, root))
    for table, column in (("sessions", "n"), ("entries", "session"), ("mail", "session")):
        db.executemany(f"DELETE FROM {table} WHERE {column} = ?", family)
