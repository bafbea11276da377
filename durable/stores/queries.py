"""What a store does, in SQL that both databases run. A session's row has a number `n`, by which other rows name it."""

import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote

from durable.entries import SessionStatus
from durable.errors import LeaseLost, Remedy, SessionBusy, SessionNotFound
from durable.log.tree import damaged
from durable.stores import owner
from durable.stores.base import Commit, Lease, Mail, SessionInfo, Stored

_MOST_PARAMETERS = 500
_NO_LIMIT = 2**62
_RENEW_BELOW = 0.8  # Of a lease's length. Most renewals therefore write nothing.
_UNESCAPED = string.punctuation.replace("%", "") + " "
_AFTER_ALL_ESCAPED = "\x7f"


class Transaction(Protocol):
    """Statements use `?` for a parameter and `now()` for the database's time in seconds."""

    skip_locked: str
    """What ends a SELECT that locks its rows, and leaves out those that someone else has locked."""

    def query(self, sql: str, *parameters: object) -> list[Any]:
        """Run a statement, and return its rows."""

    def execute(self, sql: str, *parameters: object) -> None:
        """Run a statement that has no rows, at the latest before the next query or the commit."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        """The same, once for each row of parameters."""


class _Session(NamedTuple):
    """A row of `_SELECT_SESSIONS`. Its id, workdir and parent are still escaped."""

    n: int
    id: str
    status: SessionStatus
    workdir: str
    head: int
    created: float
    updated: float
    parent: str
    token: str
    owner: str
    seconds_left: float
    taken: int
    posted: int


_COLUMNS = "n, id, status, workdir, head, created, updated, parent, token, owner, expires - now(), taken, posted"
_SELECT_SESSIONS = f"SELECT {_COLUMNS} FROM sessions"


# Reading


def read(db: Transaction, session_id: str, after: int | None) -> Stored | None:
    session = _find(db, session_id)
    if session is None or session.head == 0:
        return None
    return _stored(db, session, after)


def sessions(
    db: Transaction, status: SessionStatus | None, prefix: str, parent: str | None, limit: int | None, offset: int
) -> list[SessionInfo]:
    where = "head > 0 AND parent = ?"
    values = [_escape(parent or "")]
    if prefix:
        where += " AND id >= ? AND id < ?"
        values += [_escape(prefix), _escape(prefix) + _AFTER_ALL_ESCAPED]
    if status:
        where += " AND status = ?"
        values.append("running" if status == "interrupted" else status)
    if limit is None:
        limit = _NO_LIMIT
    sql = f"{_SELECT_SESSIONS} WHERE {where} ORDER BY updated DESC, n DESC"
    if status in ("running", "interrupted"):  # Only the owner's health tells these two apart.
        either = [_info(row) for row in db.query(sql, *values)]
        matching = [info for info in either if info.status == status]
        return matching[offset : offset + limit]
    return [_info(row) for row in db.query(f"{sql} LIMIT ? OFFSET ?", *values, limit, offset)]


def _find(db: Transaction, session_id: str) -> _Session | None:
    rows = db.query(f"{_SELECT_SESSIONS} WHERE id = ?", _escape(session_id))
    return _Session(*rows[0]) if rows else None


def _info(row: Sequence[Any]) -> SessionInfo:
    _, session_id, status, workdir, head, created, updated, parent, token, holder, seconds_left, _, _ = row
    if status == "running" and (seconds_left <= 0 or owner.is_dead(holder, token)):
        status = "interrupted"
    parent = _unescape(parent) or None
    return SessionInfo(_unescape(session_id), status, _unescape(workdir), head, created, updated, parent)


def _stored(db: Transaction, session: _Session, after: int | None) -> Stored:
    """With no `after`, this checks nothing, so that a damaged session can still be found and deleted."""
    info = _info(session)
    mail = _mail(db, session.n, session.taken, session.posted)
    if after is None or after > session.head:
        return Stored(info, [], mail)
    if len(mail) < session.posted - session.taken:
        raise damaged(f"session {info.id!r} lacks some of the steering that was left for it")
    rows = []
    if after < session.head:
        found = db.query("SELECT body FROM entries WHERE session = ? AND seq > ? ORDER BY seq", session.n, after)
        rows = [_as_bytes(body) for (body,) in found]
    stored = Stored(info, rows, mail)
    stored.check_whole(after)
    return stored


def _mail(db: Transaction, n: int, taken: int, posted: int) -> list[Mail]:
    if posted <= taken:
        return []
    found = db.query("SELECT seq, body FROM mail WHERE session = ? AND seq > ? ORDER BY seq", n, taken)
    return [Mail(number, _as_bytes(body)) for number, body in found]


# Leases


def acquire(db: Transaction, lease: Lease, after: int, parent: str | None) -> Stored:
    return _stored(db, _claim(db, lease, parent), after)


def _claim(db: Transaction, lease: Lease, parent: str | None) -> _Session:
    """Take the lease, and create the session if need be. Raises `SessionBusy`."""
    before = _find(db, lease.session_id)
    replaceable = lease.token
    if before and owner.is_dead(before.owner, before.token):
        replaceable = before.token
    sql = f"""INSERT INTO sessions(id, parent, created, updated, token, owner, expires)
        VALUES(?, ?, now(), now(), ?, ?, now() + ?)
        ON CONFLICT(id) DO UPDATE SET token = excluded.token, owner = excluded.owner, expires = excluded.expires
        WHERE sessions.expires <= now() OR sessions.token = ? RETURNING {_COLUMNS}"""
    claimed = db.query(
        sql, _escape(lease.session_id), _escape(parent or ""), lease.token, lease.owner, lease.seconds, replaceable
    )
    if not claimed:
        retry_after = lease.seconds
        if before and before.seconds_left > 0:
            retry_after = before.seconds_left
        raise SessionBusy(
            f"session {lease.session_id!r} is held by another run: wait for it, or steer or cancel it", retry_after
        )
    session = _Session(*claimed[0])
    if before is None and session.head == 0:
        return _clear_of_orphans(db, session)
    return session


def _clear_of_orphans(db: Transaction, new: _Session) -> _Session:
    """SQLite gives out the number of a lost row again, though that session's entries may still bear it."""
    sql = """UPDATE sessions SET n = (SELECT max(session) + 1 FROM entries)
        WHERE n = ? AND EXISTS (SELECT 1 FROM entries WHERE session = ?) RETURNING n"""
    for (n,) in db.query(sql, new.n, new.n):
        return new._replace(n=n)
    return new


def release(db: Transaction, lease: Lease) -> None:
    sql = "UPDATE sessions SET expires = 0 WHERE id = ? AND token = ? RETURNING n, head, posted"
    for n, head, posted in db.query(sql, _escape(lease.session_id), lease.token):
        if head == 0 and posted == 0:
            db.execute("DELETE FROM sessions WHERE n = ?", n)


def renew(db: Transaction, leases: Sequence[Lease]) -> dict[str, list[Mail]]:
    seconds = {lease.token: lease.seconds for lease in leases}
    ids = [_escape(lease.session_id) for lease in leases]
    sql = "SELECT n, token, expires - now(), taken, posted FROM sessions WHERE expires > 0 AND id IN ({})"
    mail = {}
    due = []
    for n, token, seconds_left, taken, posted in _query_among(db, sql, ids):
        if token not in seconds:
            continue
        mail[token] = _mail(db, n, taken, posted)
        if seconds_left < seconds[token] * _RENEW_BELOW:
            due.append((seconds[token], n, token))
    # Waiting for one locked row would cost all the leases. If it is locked for a commit, that commit renews it.
    sql = f"""UPDATE sessions SET expires = now() + ?
        WHERE n = (SELECT n FROM sessions WHERE n = ? AND token = ? AND expires > 0 {db.skip_locked})"""
    db.execute_many(sql, due)
    return mail


# Writing


def append(db: Transaction, lease: Lease, commit: Commit) -> list[Mail]:
    changes, values = _changes(lease, commit)
    sql = f"""UPDATE sessions SET {changes}
        WHERE id = ? AND token = ? AND head = ? AND expires > 0 RETURNING n, taken, posted"""
    updated = db.query(sql, *values, _escape(lease.session_id), lease.token, commit.head)
    if not updated:
        return _recognise_repeat(db, lease, commit)
    [(n, taken_before, posted)] = updated
    entries = [(n, seq, body) for seq, body in enumerate(commit.rows, commit.head + 1)]
    db.execute_many("INSERT INTO entries VALUES(?, ?, ?)", entries)
    taken = max(taken_before, min(commit.taken, posted))
    if taken > taken_before:
        # The emptied row stays, so that a post which is repeated late is still known.
        db.execute("UPDATE mail SET body = ? WHERE session = ? AND seq > ? AND seq <= ?", b"", n, taken_before, taken)
        db.execute("UPDATE sessions SET taken = ? WHERE n = ?", taken, n)
    return _mail(db, n, taken, posted)


def _changes(lease: Lease, commit: Commit) -> tuple[str, list[object]]:
    """A commit's SET clause and its values. Indexed columns are set only when they change, which is twice a run."""
    changes = ["head = ?"]
    values: list[object] = [commit.head + len(commit.rows)]
    if commit.release:
        changes.append("expires = 0")
    elif commit.rows:
        changes.append("expires = now() + ?")
        values.append(lease.seconds)
    if commit.status:
        changes.append("status = ?")
        values.append(commit.status)
    if commit.times:
        changes.append("created = ?, updated = ?")
        values += commit.times
    elif commit.status:
        changes.append("updated = now()")
    if commit.workdir is not None:
        changes.append("workdir = ?")
        values.append(_escape(commit.workdir))
    return ", ".join(changes), values


def _recognise_repeat(db: Transaction, lease: Lease, commit: Commit) -> list[Mail]:
    """A commit whose acknowledgement was lost finds its rows in place. Any other has lost its lease."""
    session = _find(db, lease.session_id)
    last = commit.head + len(commit.rows)
    if session and session.head >= last:
        sql = "SELECT body FROM entries WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq"
        in_place = [body for (body,) in db.query(sql, session.n, commit.head, last)] == list(commit.rows)
        # After a commit that released the lease, someone else may hold it by now.
        could_be_ours = commit.release or (session.token == lease.token and len(commit.rows) > 0)
        if in_place and could_be_ours:
            return _mail(db, session.n, session.taken, session.posted)
    raise LeaseLost(f"session {lease.session_id!r} was taken over by another writer: open it again to see its state")


def post(db: Transaction, session_id: str, body: bytes, token: str) -> None:
    # Changes nothing, but locks the row: an earlier attempt at this post has then either landed or failed.
    locked = db.query("UPDATE sessions SET posted = posted WHERE id = ? RETURNING n, posted", _escape(session_id))
    if not locked:
        raise SessionNotFound(f"there is no session {session_id!r}", remedy=Remedy.START_RUN)
    [(n, posted)] = locked
    if not db.query("SELECT 1 FROM mail WHERE session = ? AND token = ?", n, token):
        db.execute("INSERT INTO mail VALUES(?, ?, ?, ?)", n, posted + 1, body, token)
        db.execute("UPDATE sessions SET posted = ? WHERE n = ?", posted + 1, n)


def delete(db: Transaction, lease: Lease) -> None:
    try:
        root = _claim(db, lease, parent=None)
    except SessionBusy:
        raise LeaseLost(f"session {lease.session_id!r} is held by another writer, and was not deleted") from None
    sql = """WITH RECURSIVE family(n, id) AS (
        SELECT n, id FROM sessions WHERE n = ?
        UNION SELECT s.n, s.id FROM sessions s JOIN family ON s.parent = family.id) SELECT n FROM family ORDER BY n"""
    family = db.query(sql, root.n)
    db.execute_many("DELETE FROM sessions WHERE n = ?", family)
    db.execute_many("DELETE FROM entries WHERE session = ?", family)
    db.execute_many("DELETE FROM mail WHERE session = ?", family)


# Blobs


def save_blobs(db: Transaction, blobs: Mapping[str, bytes]) -> None:
    # In order, so that two who save the same blobs cannot deadlock.
    db.execute_many("INSERT INTO blobs VALUES(?, ?) ON CONFLICT DO NOTHING", sorted(blobs.items()))


def load_blobs(db: Transaction, digests: Sequence[str]) -> dict[str, bytes]:
    found = _query_among(db, "SELECT digest, body FROM blobs WHERE digest IN ({})", digests)
    return {digest: _as_bytes(body) for digest, body in found}


# Values


def _query_among(db: Transaction, sql: str, values: Sequence[str]) -> list[Any]:
    """The rows of a query that has `IN ({})` in it, for any number of values."""
    rows = []
    for start in range(0, len(values), _MOST_PARAMETERS):
        batch = values[start : start + _MOST_PARAMETERS]
        placeholders = ",".join("?" * len(batch))
        rows += db.query(sql.format(placeholders), *batch)
    return rows


def _as_bytes(body: object) -> bytes:
    """SQLite keeps any type in any column, so a row that was edited by hand is often text."""
    if isinstance(body, bytes):
        return body
    return str(body).encode()


def _escape(text: str) -> str:
    """Any string, NUL and lone surrogates included, as ASCII that keeps its prefixes."""
    return quote(text, safe=_UNESCAPED, errors="surrogatepass")


def _unescape(text: str) -> str:
    return unquote(text, errors="surrogatepass")
