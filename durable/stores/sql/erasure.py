"""Deleting a session, and erasing all that is kept of someone."""

import json
from collections.abc import Collection, Sequence

from durable.errors import LeaseLost, SessionBusy
from durable.stores.base import Lease
from durable.stores.directory import Filter
from durable.stores.sql import labels, ledger, listing, sessions, snapshots
from durable.stores.sql.labels import Label
from durable.stores.sql.rows import SELECT_SESSIONS, Session, Transaction, as_text, query_among, unescape

_BATCH = 500  # Other writers wait for one transaction, so a large erasure takes several.


def delete(db: Transaction, lease: Lease) -> None:
    try:
        root = sessions.claim(db, lease, parent=None)
    except SessionBusy:
        raise LeaseLost(f"session {lease.session_id!r} is held by another writer, and was not deleted") from None
    family = _with_descendants(db, [root])
    numbers = [session.n for session in family]
    if query_among(db, "SELECT 1 FROM uses WHERE session IN ({}) LIMIT 1", numbers):
        snapshots.hold_still(db)
    snapshots.drop_if_unused(db, _remove(db, family))


def erase(db: Transaction, filter: Filter, keep: Collection[str]) -> list[str]:
    roots = listing.to_erase(db, filter, _BATCH)
    if roots:
        _remove(db, _with_descendants(db, roots))
        kins = {root.kin: labels.of(json.loads(root.meta)) for root in roots if root.meta}
        _forget_kins(db, kins, _kept(filter, keep))
    return [unescape(root.id) for root in roots]


def erase_traces(db: Transaction, filter: Filter, keep: Collection[str]) -> None:
    """Erase what remains of sessions that went earlier, in this erasure or by a delete."""
    kept = _kept(filter, keep)
    wanted = labels.of(filter.where)
    _forget_kins(db, _kins_with(db, wanted), kept)
    _forget_labels(db, wanted, kept)
    snapshots.hold_still(db)
    snapshots.drop_all_unused(db)


def _kept(filter: Filter, keep: Collection[str]) -> set[str]:
    """The keys of meta whose values stay in the bill.

    A tenant's name goes when the whole tenant is erased, but not when one of its users or its old sessions are.
    """
    names = set(keep)
    if filter.before is None and names.issuperset(filter.where):
        names.difference_update(filter.where)
    return set(map(as_text, names))


def _with_descendants(db: Transaction, roots: Sequence[Session]) -> list[Session]:
    family: dict[int, Session] = {}
    generation = list(roots)
    while generation:
        family.update((session.n, session) for session in generation)
        rows = query_among(db, f"{SELECT_SESSIONS} WHERE parent IN ({{}})", [session.id for session in generation])
        children = [Session(*row) for row in rows]
        generation = [child for child in children if child.n not in family]
    return sorted(family.values())


def _remove(db: Transaction, family: Sequence[Session]) -> set[str]:
    """Returns the snapshots that these sessions used."""
    numbers = [(session.n,) for session in family]
    db.execute_many("DELETE FROM sessions WHERE n = ?", numbers)
    for table in ("entries", "mail", "notes", "landmarks"):
        db.execute_many(f"DELETE FROM {table} WHERE session = ?", numbers)
    ledger.note_billed(db, family)
    return snapshots.let_go(db, [session.n for session in family])


def _kins_with(db: Transaction, wanted: Sequence[Label]) -> dict[str, list[Label]]:
    """The labels of each kin that has all of these."""
    if not wanted:
        return {}
    having = " INTERSECT ".join(["SELECT kin FROM labels WHERE name = ? AND value = ?"] * len(wanted))
    values = [part for label in wanted for part in label]
    kins: dict[str, list[Label]] = {}
    for kin, name, value in db.query(f"SELECT kin, name, value FROM labels WHERE kin IN ({having})", *values):
        kins.setdefault(kin, []).append((name, value))
    return kins


def _forget_kins(db: Transaction, kins: dict[str, list[Label]], kept: Collection[str]) -> None:
    """Forget each of these kins that has no session left, and the labels that were its alone."""
    db.lock("labels")  # A session that is just joining a kin counts on the labels that it finds.
    sql = f"SELECT DISTINCT kin FROM sessions WHERE kin IN ({{}}) AND {labels.HAS_KIN}"
    living = {kin for (kin,) in query_among(db, sql, list(kins))}
    rows = [(*label, kin) for kin, its_labels in kins.items() if kin not in living for label in its_labels]
    db.execute_many("DELETE FROM labels WHERE name = ? AND value = ? AND kin = ?", rows)
    _forget_labels(db, {(name, value) for name, value, _ in rows}, kept)


def _forget_labels(db: Transaction, candidates: Collection[Label], kept: Collection[str]) -> None:
    sql = "SELECT 1 FROM labels WHERE name = ? AND value = ? LIMIT 1"
    unkept = [(name, value) for name, value in sorted(candidates) if name not in kept]
    ledger.forget(db, [label for label in unkept if not db.query(sql, *label)])
