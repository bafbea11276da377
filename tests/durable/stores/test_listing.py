"""Rare, common and dormant labels are looked up in different ways, which must give the same pages."""

from itertools import product

from durable import Pending
from durable.stores import Commit, Filter, Lease
from durable.stores.sql import listing


async def test_every_way_to_a_label_gives_the_same_page(store, monkeypatch):
    monkeypatch.setattr(listing, "_FEW", 6)
    made = []
    for n in range(30):
        meta = {"user": n % 10, "plan": "legacy" if n < 10 else "free", "odd": n % 2}
        status = "paused" if n % 3 == 0 else "completed"
        pending = [Pending("c", "pay", {})] if status == "paused" else []
        await store.acquire(lease := Lease(f"s{n}", "token", "unknown 0 0", 60))
        await store.append(
            lease, Commit(0, [b"1"], status, release=True, times=(0, n // 2), meta=meta, pending=pending)
        )
        made.insert(0, (f"s{n}", meta, status, n // 2))
    labels = [{"user": 3}, {"plan": "legacy"}, {"plan": "free"}, {"plan": "free", "odd": 1}, {"user": 3, "odd": 1}]
    pages = [(None, 0), (2, 0), (2, 5), (0, 0)]
    for where, status, before, (limit, offset) in product(labels, (None, "paused", "completed"), (None, 7), pages):
        expected = [
            name
            for name, meta, its_status, updated in made
            if where.items() <= meta.items() and status in (None, its_status) and updated < (before or 99)
        ][offset:][:limit]
        chosen = Filter(where=where, status=status, before=before)
        assert [info.id for info in await store.find(chosen, limit, offset)] == expected
        if status == "paused":
            assert [item.session_id for item in await store.pending(chosen, limit, offset)] == expected
    assert await store.erase(Filter(where={"plan": "legacy"}), []) == [f"s{n}" for n in range(9, -1, -1)]
