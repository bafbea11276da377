"""Blobs, and which sessions use them. A session uses a snapshot, and that names its parts by their digests."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from durable.stores.base import digests_in
from durable.stores.sql.rows import Transaction, as_bytes, query_among

_BATCH = 100


def save(db: Transaction, blobs: Mapping[str, bytes]) -> None:
    # In order, so that two who save the same blobs cannot deadlock.
    db.execute_many("INSERT INTO blobs VALUES(?, ?) ON CONFLICT DO NOTHING", sorted(blobs.items()))


def load(db: Transaction, digests: Sequence[str]) -> dict[str, bytes]:
    found = query_among(db, "SELECT digest, body FROM blobs WHERE digest IN ({})", digests)
    return {digest: as_bytes(body) for digest, body in found}


def keep_for(db: Transaction, n: int, digests: Sequence[str]) -> None:
    """Record that a session uses these. This comes before they are saved, so that no delete can drop them."""
    db.execute_many("INSERT INTO uses VALUES(?, ?) ON CONFLICT DO NOTHING", [(n, digest) for digest in digests])


def let_go(db: Transaction, sessions: Sequence[int]) -> set[str]:
    """Forget what these sessions used, and give those snapshots."""
    return {
        digest for (digest,) in query_among(db, "DELETE FROM uses WHERE session IN ({}) RETURNING digest", sessions)
    }


def hold_still(db: Transaction) -> None:
    """From here on, nobody can start to use a blob that is about to go."""
    db.lock("uses", "blobs")


def drop_if_unused(db: Transaction, digests: Collection[str]) -> None:
    """Delete those of these snapshots that no session uses, with the parts that no other snapshot has."""
    sql = "SELECT 1 FROM uses WHERE digest = ? LIMIT 1"
    unused = [digest for digest in digests if not db.query(sql, digest)]
    if unused:
        _drop_unless_needed(db, set(_with_parts(db, unused)))


def drop_all_unused(db: Transaction) -> None:
    _drop_unless_needed(db, {digest for (digest,) in db.query("SELECT digest FROM blobs")})


def _drop_unless_needed(db: Transaction, digests: set[str]) -> None:
    in_use = [digest for (digest,) in db.query("SELECT DISTINCT digest FROM uses")]
    digests.difference_update(_with_parts(db, in_use))
    db.execute_many("DELETE FROM blobs WHERE digest = ?", [(digest,) for digest in sorted(digests)])


def _with_parts(db: Transaction, digests: Sequence[str]) -> Iterator[str]:
    yield from digests
    for start in range(0, len(digests), _BATCH):
        for body in load(db, digests[start : start + _BATCH]).values():
            yield from digests_in(body)
