"""An index of the entries that are looked for, so that a session can be read from its last compaction.

It is written at each compaction, for all that came before. A session that is never compacted pays nothing for it.
"""

from collections.abc import Iterator, Sequence
from hashlib import blake2b

from durable.entries import Compacted, Entry
from durable.errors import StoreError
from durable.log import codec
from durable.log.past import LANDMARKS, name_of
from durable.log.tree import damaged, parse
from durable.stores.sql.rows import Transaction, as_bytes, query_among

COMPACTION = codec.row_start(Compacted)
_OTHER_STARTS = tuple(codec.row_start(kind) for kind in codec.TYPES if kind not in LANDMARKS)
_UNREADABLE = "?"  # Such a row may have been of any type, so every search finds it.
_BATCH = 2000


def index_up_to(db: Transaction, n: int, head: int) -> None:
    """Index the entries of a session that has just been compacted."""
    earlier = last_compaction(db, n)
    done = earlier.id if earlier else 0
    db.execute("DELETE FROM landmarks WHERE session = ? AND seq > ?", n, done)
    for first in range(done + 1, head + 1, _BATCH):
        rows = _rows_between(db, n, first, min(first + _BATCH - 1, head))
        db.execute_many("INSERT INTO landmarks VALUES(?, ?, ?, ?)", [(n, *mark) for mark in _marks(rows)])


def _marks(rows: dict[int, bytes]) -> Iterator[tuple[str, str, int]]:
    for seq, row in rows.items():
        if row.startswith(_OTHER_STARTS):
            continue
        try:
            entry = codec.decode(row)
        except StoreError:
            yield _UNREADABLE, "", seq
        else:
            yield entry.type, _digest(name_of(entry)), seq


def last_compaction(db: Transaction, n: int) -> Compacted | None:
    """That of any branch. None if it cannot be read, for then the whole session is, and any damage shows there."""
    sql = """SELECT seq, body FROM entries WHERE session = ?
        AND seq = (SELECT max(seq) FROM landmarks WHERE session = ? AND type = ? AND name = '')"""
    for seq, body in db.query(sql, n, n, Compacted.type):
        try:
            entry = parse(as_bytes(body), seq)
        except StoreError:
            return None
        if isinstance(entry, Compacted):
            return entry
    return None


def kept_by(db: Transaction, n: int, compaction: Compacted) -> dict[int, bytes]:
    """The rows from before a compaction that it leaves the model."""
    # The tail is read as a range: for a long list, a PostgreSQL that has no statistics yet scans the whole session.
    first = max(min(compaction.tail, default=compaction.id), compaction.id - 2 * len(compaction.tail))
    kept = {*compaction.keep, *compaction.tail, *compaction.set_aside.values()}
    earlier = sorted(entry_id for entry_id in kept if entry_id < first)
    return _rows_among(db, n, earlier) | between(db, n, first, compaction.id - 1)


def find(db: Transaction, n: int, kind: type[Entry], name: str | None, last: int) -> dict[int, bytes]:
    """The rows up to `last` that may be of this type, and have this name if one is given."""
    sql = "SELECT seq FROM landmarks WHERE session = ? AND seq <= ? AND type = ?"
    found = db.query(sql, n, last, _UNREADABLE)
    if name is None:
        found += db.query(sql, n, last, kind.type)
    else:
        found += db.query(f"{sql} AND name = ?", n, last, kind.type, _digest(name))
    return _rows_among(db, n, [seq for (seq,) in found])


def between(db: Transaction, n: int, first: int, last: int) -> dict[int, bytes]:
    return _checked(_rows_between(db, n, first, last), range(first, last + 1))


def _rows_between(db: Transaction, n: int, first: int, last: int) -> dict[int, bytes]:
    found = db.query("SELECT seq, body FROM entries WHERE session = ? AND seq BETWEEN ? AND ?", n, first, last)
    return {seq: as_bytes(body) for seq, body in found}


def _rows_among(db: Transaction, n: int, ids: Sequence[int]) -> dict[int, bytes]:
    found = query_among(db, "SELECT seq, body FROM entries WHERE session = ? AND seq IN ({})", ids, n)
    return _checked({seq: as_bytes(body) for seq, body in found}, ids)


def _checked(rows: dict[int, bytes], ids: Sequence[int]) -> dict[int, bytes]:
    if len(rows) < len(ids):
        raise damaged(f"the session lacks its entry {min(set(ids).difference(rows))}")
    return rows


def _digest(name: str | None) -> str:
    """A key may be too long for an index."""
    if name is None:
        return ""
    return blake2b(name.encode(errors="surrogatepass"), digest_size=8).hexdigest()
