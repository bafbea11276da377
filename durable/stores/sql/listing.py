"""Lists of sessions: by filter, those that wait for a person, and those that can go on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from durable.entries import Pending
from durable.stores.base import SessionInfo
from durable.stores.directory import Filter, Waiting
from durable.stores.sql import labels
from durable.stores.sql.rows import COLUMNS, SELECT_SESSIONS, Session, Transaction, escape

_NO_LIMIT = 2**62
_AFTER_ALL_ESCAPED = "\x7f"
_FEW = 2000  # So many sessions are quickly sorted. With more, it is quicker to go through all in order.
_NEWEST_FIRST = "ORDER BY updated DESC, n DESC"


class _Condition(NamedTuple):
    sql: str
    values: tuple[object, ...] = ()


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
    """Sessions with a rare label are looked up by it. Those with common ones are first sought among the newest."""
    wanted = [_Condition(labels.HAS_LABEL, label) for label in labels.of(filter.where)]
    others = _conditions(filter, also)
    in_order = [_Condition("head > 0 AND parent = ?", (escape(filter.parent or ""),)), *others]
    page = (_NO_LIMIT if limit is None else limit, offset)

    def walk(*conditions: _Condition) -> list[Any]:
        where = _all_of(*in_order, *wanted, *conditions)
        sql = f"SELECT {columns} FROM sessions WHERE {where.sql} {_NEWEST_FIRST} LIMIT ? OFFSET ? {locking}"
        return db.query(sql, *where.values, *page)

    if not wanted or filter.parent:
        return walk()
    count, rarest = min((labels.count(db, label, _FEW), label) for label in labels.of(filter.where))
    if count == _FEW:
        is_short_list = filter.status in ("paused", "running")
        since = None if is_short_list else _start_of_the_newest(db, _all_of(*in_order))
        if since is None:
            return walk()
        rows = walk(_Condition("updated >= ?", (since,)))
        if len(rows) == limit:
            return rows
    rest = _all_of(*others, *(condition for condition in wanted if condition.values != rarest))
    chosen = f"SELECT n FROM {labels.SESSIONS_WITH_LABEL} AND {rest.sql} {_NEWEST_FIRST} LIMIT ? OFFSET ? {locking}"
    sql = f"SELECT {columns} FROM sessions WHERE n IN ({chosen}) {_NEWEST_FIRST}"
    return db.query(sql, *rarest, *rest.values, *page)


def _start_of_the_newest(db: Transaction, where: _Condition) -> float | None:
    """When the last of the newest few of these sessions was updated, or None if there are no more than a few."""
    sql = f"SELECT updated FROM sessions WHERE {where.sql} ORDER BY updated DESC LIMIT 1 OFFSET ?"
    rows = db.query(sql, *where.values, _FEW)
    return rows[0][0] if rows else None


def _conditions(filter: Filter, also: str) -> list[_Condition]:
    conditions = [_Condition(also)] if also else []
    if filter.prefix:
        prefix = escape(filter.prefix)
        conditions.append(_Condition("id >= ? AND id < ?", (prefix, prefix + _AFTER_ALL_ESCAPED)))
    if filter.status:
        conditions.append(_Condition("status = ?", (filter.status,)))
    if filter.before is not None:
        conditions.append(_Condition("updated < ?", (filter.before,)))
    return conditions


def _all_of(*conditions: _Condition) -> _Condition:
    sql = " AND ".join(condition.sql for condition in conditions) or "true"
    return _Condition(sql, tuple(value for condition in conditions for value in condition.values))
