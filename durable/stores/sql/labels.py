"""Finding sessions by their meta. A label is one key with its value, and sessions with equal meta are of one kin.

Labels outlive deleted sessions, so that a later erasure still knows which names in the ledger belong together.
"""

import hashlib
from collections.abc import Mapping
from typing import TypeAlias

from durable.entries import Json
from durable.stores.sql.rows import Transaction, as_text

Label: TypeAlias = tuple[str, str]
HAS_LABEL = "EXISTS (SELECT 1 FROM labels WHERE name = ? AND value = ? AND labels.kin = sessions.kin)"
IS_ROOT_OF_KIN = "sessions.kin <> '' AND parent = ''"
"""What a query must say for the index of kins to serve it."""


def of(meta: Mapping[str, Json]) -> list[Label]:
    return [(as_text(name), as_text(value)) for name, value in sorted(meta.items())]


def kin_of(meta: Mapping[str, Json]) -> str:
    return hashlib.sha256(as_text(meta).encode()).hexdigest()[:24]


def add(db: Transaction, meta: Mapping[str, Json]) -> None:
    kin = kin_of(meta)
    rows = [(*label, kin) for label in of(meta)]
    db.execute_many("INSERT INTO labels VALUES(?, ?, ?) ON CONFLICT DO NOTHING", rows)


def sessions_with(db: Transaction, label: Label, most: int) -> list[int]:
    """The numbers of at most so many top-level sessions that have this label."""
    # CROSS JOIN keeps SQLite from starting at the sessions.
    sql = f"""SELECT n FROM labels CROSS JOIN sessions
        WHERE name = ? AND value = ? AND sessions.kin = labels.kin AND {IS_ROOT_OF_KIN} LIMIT ?"""
    return [n for (n,) in db.query(sql, *label, most)]
