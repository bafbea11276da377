"""Reading, holding and writing one session."""

from collections.abc import Sequence

from durable.errors import LeaseLost, Remedy, SessionBusy, SessionNotFound
from durable.log.tree import damaged
from durable.stores import owner
from durable.stores.base import Commit, Lease, Mail, Recent, SessionInfo, Stored
from durable.stores.sql import labels, landmarks, ledger, listing, snapshots
from durable.stores.sql.rows import COLUMNS, Session, Transaction, as_bytes, as_text, escape, find

_RENEW_BELOW = 0.8  # Of a lease's length. Most renewals therefore write nothing.
_MOST_RENEWED_AT_ONCE = 1000
_FEW_ENTRIES = 256  # It takes no longer to read so many than to find out which can be left.
_IS_A_DEATH = "sessions.status = 'running' AND sessions.lease_ends > 0 AND sessions.token <> excluded.token"
# Mail that the writer has not seen may be a signal that came during this very commit. Sub-agents wake with their root.
_WAKE = "CASE WHEN parent <> '' THEN NULL WHEN posted > taken AND posted > ? THEN now() ELSE now() + ? END"


# Reading


def read(db: Transaction, session_id: str, after: int | None) -> Stored | None:
    session = find(db, session_id)
    if session is None or session.head == 0:
        return None
    return _stored(db, session, after)


def read_recent(db: Transaction, session_id: str) -> Recent | None:
    session = find(db, session_id)
    if session is None or session.head == 0:
        return None
    return _recent(db, session)


def number_of(db: Transaction, known: SessionInfo) -> int:
    """Raises `SessionNotFound` if the session has been deleted, even if another has its id by now."""
    session = find(db, known.id)
    if session is None or session.created != known.created:
        raise SessionNotFound(f"session {known.id!r} was deleted before its older entries were read")
    return session.n


def _recent(db: Transaction, session: Session) -> Recent:
    compaction = landmarks.last_compaction(db, session.n) if session.head > _FEW_ENTRIES else None
    if compaction is None or compaction.id > session.head:
        return Recent(_stored(db, session, 0))
    after = compaction.id - 1
    return Recent(_stored(db, session, after), after, landmarks.kept_by(db, session.n, compaction))


def _stored(db: Transaction, session: Session, after: int | None) -> Stored:
    """With no `after`, this checks nothing, so that a damaged session can still be found and deleted."""
    info = session.info()
    mail = _mail(db, session.n, session.taken, session.posted)
    if after is None or after > session.head:
        return Stored(info, [], mail)
    if len(mail) < session.posted - session.taken:
        raise damaged(f"session {info.id!r} lacks some of the steering that was left for it")
    rows = []
    if after < session.head:
        found = db.query("SELECT body FROM entries WHERE session = ? AND seq > ? ORDER BY seq", session.n, after)
        rows = [as_bytes(body) for (body,) in found]
    stored = Stored(info, rows, mail)
    stored.check_whole(after)
    return stored


def _mail(db: Transaction, n: int, taken: int, posted: int) -> list[Mail]:
    if posted <= taken:
        return []
    found = db.query("SELECT seq, body FROM mail WHERE session = ? AND seq > ? ORDER BY seq", n, taken)
    return [Mail(number, as_bytes(body)) for number, body in found]


# Leases


def acquire(db: Transaction, lease: Lease, after: int, parent: str | None) -> Stored:
    session = claim(db, lease, parent)
    snapshots.keep_for(db, session.n, lease.snapshots)
    return _stored(db, session, after)


def acquire_recent(db: Transaction, lease: Lease, parent: str | None) -> Recent:
    session = claim(db, lease, parent)
    snapshots.keep_for(db, session.n, lease.snapshots)
    return _recent(db, session)


def claim(db: Transaction, lease: Lease, parent: str | None) -> Session:
    """Take the lease, and create the session if need be. Raises `SessionBusy`."""
    before = find(db, lease.session_id)
    replaceable = lease.token
    if before and owner.is_dead(before.owner, before.token):
        replaceable = before.token
    sql = f"""INSERT INTO sessions(id, parent, created, updated, token, owner, lease_ends)
        VALUES(?, ?, now(), now(), ?, ?, now() + ?)
        ON CONFLICT(id) DO UPDATE SET token = excluded.token, owner = excluded.owner, lease_ends = excluded.lease_ends,
            deaths = sessions.deaths + CASE WHEN {_IS_A_DEATH} THEN 1 ELSE 0 END
        WHERE sessions.lease_ends <= now() OR sessions.token = ? RETURNING {COLUMNS}"""
    claimed = db.query(
        sql, escape(lease.session_id), escape(parent or ""), lease.token, lease.owner, lease.seconds, replaceable
    )
    if not claimed:
        retry_after = lease.seconds
        if before and before.seconds_left > 0:
            retry_after = before.seconds_left
        raise SessionBusy(
            f"session {lease.session_id!r} is held by another run: wait for it, or steer or cancel it", retry_after
        )
    session = Session(*claimed[0])
    if before is None and session.head == 0:
        return _clear_of_orphans(db, session)
    return session


def _clear_of_orphans(db: Transaction, new: Session) -> Session:
    """SQLite gives out the number of a lost row again, though that session's entries may still bear it."""
    sql = """UPDATE sessions SET n = (SELECT max(session) + 1 FROM entries)
        WHERE n = ? AND EXISTS (SELECT 1 FROM entries WHERE session = ?) RETURNING n"""
    for (n,) in db.query(sql, new.n, new.n):
        return new._replace(n=n)
    return new


def release(db: Transaction, lease: Lease) -> None:
    sql = "UPDATE sessions SET lease_ends = 0 WHERE id = ? AND token = ? RETURNING n, head, posted"
    for n, head, posted in db.query(sql, escape(lease.session_id), lease.token):
        if head == 0 and posted == 0:
            db.execute("DELETE FROM sessions WHERE n = ?", n)
            snapshots.let_go(db, [n])


def renew(db: Transaction, leases: Sequence[Lease]) -> dict[str, list[Mail]]:
    """In a busy process each statement and each row waits for the interpreter's lock, so this makes do with few."""
    mail: dict[str, list[Mail]] = {}
    for seconds in {lease.seconds for lease in leases}:
        alike = [lease for lease in leases if lease.seconds == seconds]
        for start in range(0, len(alike), _MOST_RENEWED_AT_ONCE):
            mail |= _renew_alike(db, alike[start : start + _MOST_RENEWED_AT_ONCE], seconds)
    return mail


def _renew_alike(db: Transaction, leases: Sequence[Lease], seconds: float) -> dict[str, list[Mail]]:
    places = ",".join("?" * len(leases))
    held = f"FROM sessions WHERE id IN ({places}) AND token IN ({places}) AND lease_ends > 0"
    names = [*(escape(lease.session_id) for lease in leases), *(lease.token for lease in leases)]
    # Waiting for one locked row would cost all the leases. If it is locked for a commit, that commit renews it.
    due = f"SELECT n {held} AND lease_ends < now() + ? {db.skip_locked}"
    db.execute(
        f"UPDATE sessions SET lease_ends = now() + ? WHERE n IN ({due})", seconds, *names, seconds * _RENEW_BELOW
    )
    [(tokens, with_mail)] = db.query(f"SELECT group_concat(token, ?), max(posted - taken) {held}", "\n", *names)
    mail: dict[str, list[Mail]] = {token: [] for token in tokens.split("\n")} if tokens else {}
    if with_mail:
        for n, token, taken, posted in db.query(f"SELECT n, token, taken, posted {held} AND posted > taken", *names):
            mail[token] = _mail(db, n, taken, posted)
    return mail


# Writing


def append(db: Transaction, lease: Lease, commit: Commit) -> list[Mail]:
    changes, values = _changes(lease, commit)
    sql = f"""UPDATE sessions SET {changes}
        WHERE id = ? AND token = ? AND head = ? AND lease_ends > 0 RETURNING n, taken, posted, meta"""
    updated = db.query(sql, *values, escape(lease.session_id), lease.token, commit.head)
    if not updated:
        return _recognise_repeat(db, lease, commit)
    [(n, taken_before, posted, meta)] = updated
    entries = [(n, seq, body) for seq, body in enumerate(commit.rows, commit.head + 1)]
    db.execute_many("INSERT INTO entries VALUES(?, ?, ?)", entries)
    if any(row.startswith(landmarks.COMPACTION) for row in commit.rows):
        landmarks.index_up_to(db, n, commit.head + len(commit.rows))
    if commit.meta:
        labels.add(db, commit.meta)
    ledger.charge(db, n, meta, ledger.not_yet_billed(db, lease.session_id, commit))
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
        changes.append("lease_ends = 0")
    elif commit.rows:
        changes.append("lease_ends = now() + ?")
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
        values.append(escape(commit.workdir))
    if commit.meta:
        changes.append("meta = ?, kin = CASE WHEN parent = '' THEN ? ELSE '' END")
        values += [as_text(commit.meta), labels.kin_of(commit.meta)]
    if commit.origin is not None:
        changes.append("origin = ?")
        values.append(escape(commit.origin))
    if commit.pending is not None:
        changes.append("pending = ?")
        values.append(listing.pending_as_text(commit.pending))
        if commit.wake is None:
            changes.append("wake = NULL")
        else:
            changes.append(f"wake = {_WAKE}")
            values += [max(commit.seen, commit.taken), commit.wake]
    if commit.progress:
        changes.append("deaths = 0")
    return ", ".join(changes), values


def _recognise_repeat(db: Transaction, lease: Lease, commit: Commit) -> list[Mail]:
    """A commit whose acknowledgement was lost finds its rows in place. Any other has lost its lease."""
    session = find(db, lease.session_id)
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
    locked = db.query("UPDATE sessions SET posted = posted WHERE id = ? RETURNING n, posted", escape(session_id))
    if not locked:
        raise SessionNotFound(f"there is no session {session_id!r}", remedy=Remedy.START_RUN)
    [(n, posted)] = locked
    if not db.query("SELECT 1 FROM mail WHERE session = ? AND token = ?", n, token):
        db.execute("INSERT INTO mail VALUES(?, ?, ?, ?)", n, posted + 1, body, token)
        sql = "UPDATE sessions SET posted = ?, wake = CASE WHEN wake > now() THEN now() ELSE wake END WHERE n = ?"
        db.execute(sql, posted + 1, n)


def postpone(db: Transaction, session_id: str, head: int, seconds: float) -> None:
    db.execute("UPDATE sessions SET wake = now() + ? WHERE id = ? AND head = ?", seconds, escape(session_id), head)
