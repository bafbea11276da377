"""A session's title, and the host's notes on its entries. No run reads them, so writing them takes no lease."""

import json
from collections.abc import Mapping

from durable.entries import Json
from durable.errors import SessionNotFound
from durable.stores.sql.rows import Transaction, as_text, escape


def rename(db: Transaction, session_id: str, title: str) -> None:
    db.execute("UPDATE sessions SET title = ? WHERE n = ?", escape(title), _locked(db, session_id))


def annotate(db: Transaction, session_id: str, by_entry: Mapping[int, Json]) -> None:
    n = _locked(db, session_id)
    db.execute_many("DELETE FROM notes WHERE session = ? AND entry = ?", [(n, entry_id) for entry_id in by_entry])
    rows = [(n, entry_id, as_text(note)) for entry_id, note in by_entry.items() if note is not None]
    db.execute_many("INSERT INTO notes VALUES(?, ?, ?)", rows)


def read(db: Transaction, session_id: str) -> dict[int, Json]:
    sql = "SELECT entry, body FROM notes WHERE session = (SELECT n FROM sessions WHERE id = ?) ORDER BY entry"
    return {entry_id: json.loads(body) for entry_id, body in db.query(sql, escape(session_id))}


def _locked(db: Transaction, session_id: str) -> int:
    """The session's number. Its row is locked, so that a delete cannot leave a note behind."""
    for (n,) in db.query("UPDATE sessions SET title = title WHERE id = ? AND head > 0 RETURNING n", escape(session_id)):
        return int(n)
    raise SessionNotFound.of(session_id)
