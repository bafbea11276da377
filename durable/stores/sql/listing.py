"""Lists of sessions: by filter, those that wait for a person, and those that can go on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from durable.entries import Pending
from durable.stores.base import SessionInfo
from durable.stores.directory import Filter, Waiting
from durable.stores.sql import labels
from durable.stores.sql.rows import COLUMNS, SELECT_SESSIONS, Session, Transaction, escape

_NO_LIMIT = 2**62
_AFTER_ALL_ESCAPED = "\x7f"
_FEW = 3000  # So many sessions are quickly sorted. With more, it is quicker to go through all in order.
_NEWEST_FIRST = "ORDER BY updated DESC, n DESC"


def find(db: Transaction, filter: Filter, limit: int | None, offset: int) -> list[SessionInfo]:
    if filter.status not in ("running", "interrupted"):
        return [Session(*row).info() for row in _select(db, COLUMNS, filter, limit, offset)]
    # Only the owner's health tells these two apart.
    either = [Session(*row).info() for row in _select(db, COLUMNS, replace(filter, status="running"), None, 0)]
    return [info for info in either if info.status == filter.status][offset:][:limit]


def pending(db: Transaction, filter: Filter, limit: int | None, offset: int) -> list[Waiting]:
    waiting = []
    paused = replace(filter, status="paused")
    for text, *row in _select(db, f"pending, {COLUMNS}", paused, limit, offset, also="pending <> ''"):
        info = Session(*row).info()
        waiting += [Waiting(**{**item, "session_id": info.id}, session=info) for item in json.loads(text)]
    return waiting


def pending_as_text(items: Sequence[Pending]) -> str:
    return json.dumps([asdict(item) for item in items]) if items else ""


def due(db: Transaction) -> list[SessionInfo]:
    rows = db.query(f"{SELECT_SESSIONS} WHERE parent = '' AND status = 'running' AND head > 0 ORDER BY updated")
    rows += db.query(f"{SELECT_SESSIONS} WHERE wake IS NOT NULL AND wake <= (SELECT now()) ORDER BY wake")
    sessions = [Session(*row) for row in rows]
    return [session.info() for session in sessions if not session.parent and not session.is_held]


def to_erase(db: Transaction, filter: Filter, most: int) -> list[Session]:
    """Matching sessions that nobody holds, locked until the transaction ends."""
    sessions = [Session(*row) for row in _select(db, COLUMNS, filter, most, 0, locking=db.skip_locked)]
    return [session for session in sessions if not session.is_held]


def _select(
    db: Transaction, columns: str, filter: Filter, limit: int | None, offset: int, also: str = "", locking: str = ""
) -> list[Any]:
    conditions, values = _conditions(db, filter)
    if also:
        conditions.append(also)
    sql = f"SELECT {columns} FROM sessions WHERE {' AND '.join(conditions)} {_NEWEST_FIRST} LIMIT ? OFFSET ? {locking}"
    return db.query(sql, *values, _NO_LIMIT if limit is None else limit, offset)


def _conditions(db: Transaction, filter: Filter) -> tuple[list[str], list[object]]:
    wanted = labels.of(filter.where)
    few = None if filter.parent else _few_that_may_match(db, wanted)
    conditions = ["head > 0"]
    values: list[object] = []
    if few is None:
        conditions.append("parent = ?")
        values.append(escape(filter.parent or ""))
    else:
        conditions.append(f"n IN ({','.join(map(str, few)) or 'NULL'})")
    for label in wanted:
        conditions.append(labels.HAS_LABEL)
        values += label
    if filter.prefix:
        conditions.append("id >= ? AND id < ?")
        values += [escape(filter.prefix), escape(filter.prefix) + _AFTER_ALL_ESCAPED]
    if filter.status:
        conditions.append("status = ?")
        values.append(filter.status)
    if filter.before is not None:
        conditions.append("updated < ?")
        values.append(filter.before)
    return conditions, values


def _few_that_may_match(db: Transaction, wanted: Sequence[labels.Label]) -> list[int] | None:
    """The top-level sessions with the rarest of these labels, unless each label is common."""
    rarest = min((labels.sessions_with(db, label, _FEW) for label in wanted), key=len, default=None)
    return rarest if rarest is not None and len(rarest) < _FEW else None
