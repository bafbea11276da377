"""Bringing a database up to the current format, in one transaction. No entry is changed."""

from contextlib import suppress

from durable.entries import Entry, Reply, Setup, Spent
from durable.errors import StoreError
from durable.log import codec
from durable.log.fold import Log
from durable.stores.base import Commit
from durable.stores.facts import charges_in, with_facts
from durable.stores.sql import ledger, listing, schema, snapshots
from durable.stores.sql.rows import Transaction, as_bytes

_BATCH = 200
_WORTH_PARSING = tuple(codec.row_start(kind) for kind in (Reply, Spent, Setup))


def bring_up_to_date(db: Transaction, found: int, words: schema.Words) -> None:
    """`found` is the database's format, or 0 if it is empty."""
    if found == 0:
        for statement in schema.creating(words):
            db.execute(statement)
    elif found == 1:
        for statement in schema.extending(words):
            db.execute(statement)
        _fill_in_from_the_logs(db)


def _fill_in_from_the_logs(db: Transaction) -> None:
    sql = "SELECT n, status, created FROM sessions WHERE n > ? ORDER BY n LIMIT ?"
    last = -1
    while batch := db.query(sql, last, _BATCH):
        for n, status, created in batch:
            found = db.query("SELECT body FROM entries WHERE session = ? ORDER BY seq", n)
            _fill_in(db, n, status, created, [as_bytes(body) for (body,) in found])
            last = n


def _fill_in(db: Transaction, n: int, status: str, created: float, rows: list[bytes]) -> None:
    """A damaged session gives what it can, and keeps no other from opening."""
    entries: list[Entry] = []
    for row in rows:
        if row.startswith(_WORTH_PARSING):
            with suppress(StoreError):
                entries.append(codec.decode(row))
    used = {entry.snapshot for entry in entries if isinstance(entry, Setup) and entry.snapshot}
    snapshots.keep_for(db, n, sorted(used))
    ledger.charge(db, n, "", charges_in(entries, created))
    if status == "paused":
        with suppress(StoreError):
            facts = with_facts(Commit(0), Log(rows))
            pending = listing.pending_as_text(facts.pending or ())
            db.execute("UPDATE sessions SET pending = ?, wake = now() + ? WHERE n = ?", pending, facts.wake, n)
