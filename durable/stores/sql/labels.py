"""Finding sessions by their meta. A label is one key with its value, and sessions with equal meta are of one kin.

A sub-agent's session is of no kin: it is found through its parent.
Labels outlive deleted sessions, so that a later erasure still knows which names in the ledger belong together.
"""

import hashlib
from collections.abc import Mapping
from typing import TypeAlias

from durable.entries import Json
from durable.stores.sql.rows import Transaction, as_text

Label: TypeAlias = tuple[str, str]
HAS_LABEL = "EXISTS (SELECT 1 FROM labels WHERE name = ? AND value = ? AND labels.kin = sessions.kin)"
HAS_KIN = "sessions.kin <> ''"
"""What a query must say for the index of kins to serve it."""
# CROSS JOIN keeps SQLite from starting at the sessions.
SESSIONS_WITH_LABEL = f"""labels CROSS JOIN sessions
    WHERE name = ? AND value = ? AND sessions.kin = labels.kin AND {HAS_KIN}"""


def of(meta: Mapping[str, Json]) -> list[Label]:
    return [(as_text(name), as_text(value)) for name, value in sorted(meta.items())]


def kin_of(meta: Mapping[str, Json]) -> str:
    return hashlib.sha256(as_text(meta).encode()).hexdigest()[:24]


def add(db: Transaction, meta: Mapping[str, Json]) -> None:
    kin = kin_of(meta)
    rows = [(*label, kin) for label in of(meta)]
    db.execute_many("INSERT INTO labels VALUES(?, ?, ?) ON CONFLICT DO NOTHING", rows)


def count(db: Transaction, label: Label, most: int) -> int:
    """How many sessions have this label, up to `most`."""
    [(found,)] = db.query(f"SELECT count(*) FROM (SELECT 1 FROM {SESSIONS_WITH_LABEL} LIMIT ?) AS first", *label, most)
    return int(found)
