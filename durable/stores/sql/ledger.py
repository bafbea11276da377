"""What has been spent: in all, and under each label. It names no session, so deleting one takes nothing from it.

Each charge is added to its quarter of an hour and to its day. A long period is then a few rows for each label.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import add, sub
from typing import TypeAlias

from durable.entries import Json
from durable.stores.base import Charge, Commit
from durable.stores.directory import Bill
from durable.stores.sql import labels
from durable.stores.sql.rows import Session, Transaction, as_text, escape, query_among

Amounts: TypeAlias = tuple[int, ...]
_QUARTER = 900
_DAY = 86_400
_FOR_EVER = _DAY * 10**7
_TOTAL = ""  # The name of the rows that have all spending.
_TOTAL_ROWS = 16  # Sessions are spread over these, so that their commits do not all wait for one row.
_NANO = 10**9
_AMOUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "nanodollars",
    "unpriced_tokens",
)
_NOTHING: Amounts = (0,) * len(_AMOUNTS)
_ADD = f"""INSERT INTO spending VALUES(?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT(name, span, start, value)
    DO UPDATE SET {", ".join(f"{name} = spending.{name} + excluded.{name}" for name in _AMOUNTS)}"""
_SUM = f"""SELECT value, {", ".join(f"sum({name})" for name in _AMOUNTS)} FROM spending
    WHERE name = ? AND span = ? AND start >= ? AND start < ? GROUP BY value"""


# Charging


def charge(db: Transaction, n: int, meta: str, charges: Sequence[Charge]) -> None:
    """`n` and `meta` are from the session's row."""
    if not charges:
        return
    total = (_TOTAL, str(n % _TOTAL_ROWS))
    owners = labels.of(json.loads(meta)) if meta else []
    rows: dict[tuple[str, int, int, str], Amounts] = defaultdict(lambda: _NOTHING)
    for item in charges:
        amounts = _amounts_of(item)
        accounts = [total] if item.before_meta else [total, *owners]
        for span in (_QUARTER, _DAY):
            for name, value in accounts:
                key = (name, span, _floor(item.at, span), value)
                rows[key] = tuple(map(add, rows[key], amounts))
    db.execute_many(_ADD, [(*key, *rows[key]) for key in sorted(rows)])  # In order, so that two cannot deadlock.


def _amounts_of(charge: Charge) -> Amounts:
    usage = charge.usage
    tokens = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    if charge.cost is None:
        return (*tokens, 0, usage.total_tokens)
    return (*tokens, round(charge.cost * _NANO), 0)


def note_billed(db: Transaction, deleted: Sequence[Session]) -> None:
    """Remember how far these sessions were billed, in case a backup brings them back."""
    rows = [(_mark(session.id, session.created), session.head) for session in deleted if session.head]
    sql = """INSERT INTO billed VALUES(?, ?) ON CONFLICT(session)
        DO UPDATE SET head = excluded.head WHERE billed.head < excluded.head"""
    db.execute_many(sql, rows)


def not_yet_billed(db: Transaction, session_id: str, commit: Commit) -> Sequence[Charge]:
    """The commit's charges, less those of a copied session that this store has had before."""
    if commit.times is None or not commit.charges:
        return commit.charges
    for (head,) in db.query("SELECT head FROM billed WHERE session = ?", _mark(escape(session_id), commit.times[0])):
        return [item for item in commit.charges if item.entry_id > head]
    return commit.charges


def _mark(escaped_id: str, created: float) -> str:
    return hashlib.sha256(f"{escaped_id} {created:.4f}".encode()).hexdigest()[:24]


def forget(db: Transaction, names: Sequence[labels.Label]) -> None:
    """What was spent under these labels then counts in the total alone."""
    values: dict[str, list[str]] = defaultdict(list)
    for name, value in names:
        values[name].append(value)
    for name, forgotten in values.items():  # No index leads to a value, so each pass over a name takes many.
        query_among(db, "DELETE FROM spending WHERE name = ? AND value IN ({}) RETURNING 1", forgotten, name)


# Reading


def usage(db: Transaction, by: str | None, since: float | None, before: float | None) -> dict[Json, Bill]:
    periods = list(_periods(since, before))
    rest = _NOTHING
    for amounts in _sums(db, _TOTAL, periods).values():
        rest = tuple(map(add, rest, amounts))
    sums: dict[Json, Amounts] = defaultdict(lambda: _NOTHING)
    named = {} if by is None else _sums(db, as_text(by), periods)
    for value, amounts in sorted(named.items()):
        key = json.loads(value)  # The labels 1, 1.0 and true are one key of a dict.
        sums[key] = tuple(map(add, sums[key], amounts))
        rest = tuple(map(sub, rest, amounts))
    if rest != _NOTHING:
        sums[None] = rest
    return {key: _bill(amounts) for key, amounts in sums.items()}


def _periods(since: float | None, before: float | None) -> Iterator[tuple[int, int, int]]:
    """Whole days, and quarters at either end: the span of their rows, their start and their end."""
    start = 0 if since is None else _floor(since, _QUARTER)
    end = _FOR_EVER if before is None else _floor(before, _QUARTER)
    first_day = math.ceil(start / _DAY) * _DAY
    end_of_days = _floor(end, _DAY)
    if first_day >= end_of_days:
        yield _QUARTER, start, end
    else:
        yield _QUARTER, start, first_day
        yield _DAY, first_day, end_of_days
        yield _QUARTER, end_of_days, end


def _sums(db: Transaction, name: str, periods: Sequence[tuple[int, int, int]]) -> dict[str, Amounts]:
    sums: dict[str, Amounts] = defaultdict(lambda: _NOTHING)
    for span, start, end in periods:
        if start < end:
            for value, *amounts in db.query(_SUM, name, span, start, end):
                sums[value] = tuple(map(add, sums[value], map(int, amounts)))
    return sums


def _bill(amounts: Amounts) -> Bill:
    input_tokens, output_tokens, cache_read, cache_write, nanodollars, unpriced = amounts
    return Bill(input_tokens, output_tokens, cache_read, cache_write, nanodollars / _NANO, unpriced)


def _floor(time: float, span: int) -> int:
    return int(min(max(time, 0), _FOR_EVER) // span) * span
