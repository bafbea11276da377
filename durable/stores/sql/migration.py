"""Bringing a database up to the current format, in one transaction. No entry is changed."""

from collections import defaultdict
from contextlib import suppress

from durable.entries import Entry, Reply, Setup, Spent
from durable.errors import StoreError
from durable.log import codec
from durable.log.fold import Log
from durable.stores.facts import charges_in, waiting_in
from durable.stores.sql import landmarks, ledger, listing, schema, snapshots
from durable.stores.sql.rows import Transaction, as_bytes

PATIENCE = 3600
"""The seconds that a process waits for another's migration, which takes longer than any other write."""
_BATCH = 200
_WORTH_PARSING = [codec.row_start(kind) for kind in (Reply, Spent, Setup)]  # These are of one length.


def bring_up_to_date(db: Transaction, found: int, words: schema.Words) -> None:
    """`found` is the database's format, or 0 if it is empty."""
    if found == 0:
        for statement in schema.creating(words):
            db.execute(statement)
    elif found < schema.FORMAT:
        for statement in schema.extending(words, found):
            db.execute(statement)
        if found == 1:
            _fill_in_from_the_logs(db, words)
        _index_the_compacted(db, words)


def _index_the_compacted(db: Transaction, words: schema.Words) -> None:
    start = landmarks.COMPACTION
    sql = f"SELECT session, max(seq) FROM entries WHERE substr(CAST(body AS {words.bytes}), 1, ?) = ? GROUP BY session"
    for n, last in db.query(sql, len(start), start):
        landmarks.index_up_to(db, n, last)


def _fill_in_from_the_logs(db: Transaction, words: schema.Words) -> None:
    """A damaged session gives what it can, and keeps no other from opening."""
    sql = "SELECT n, status, created FROM sessions WHERE n > ? ORDER BY n LIMIT ?"
    last = -1
    while batch := db.query(sql, last, _BATCH):
        first, last = batch[0][0], batch[-1][0]
        entries = _entries_worth_parsing(db, first, last, words)
        charges = []
        for n, status, created in batch:
            used = {entry.snapshot for entry in entries[n] if isinstance(entry, Setup) and entry.snapshot}
            snapshots.keep_for(db, n, sorted(used))
            charges += charges_in(entries[n], created)
            if status == "paused":
                _note_what_waits(db, n)
        ledger.charge(db, 0, "", charges)


def _entries_worth_parsing(db: Transaction, first: int, last: int, words: schema.Words) -> dict[int, list[Entry]]:
    """By the number of their session."""
    sql = f"""SELECT session, body FROM entries WHERE session BETWEEN ? AND ?
        AND substr(CAST(body AS {words.bytes}), 1, ?) IN (?, ?, ?) ORDER BY session, seq"""
    entries = defaultdict(list)
    for n, body in db.query(sql, first, last, len(_WORTH_PARSING[0]), *_WORTH_PARSING):
        with suppress(StoreError):
            entries[n].append(codec.decode(as_bytes(body)))
    return entries


def _note_what_waits(db: Transaction, n: int) -> None:
    rows = db.query("SELECT body FROM entries WHERE session = ? ORDER BY seq", n)
    try:
        pending, wake = waiting_in(Log(as_bytes(body) for (body,) in rows))
    except StoreError:
        return
    sql = "UPDATE sessions SET pending = ?, wake = now() + ? WHERE n = ?"
    db.execute(sql, listing.pending_as_text(pending), wake, n)
