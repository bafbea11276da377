"""Rare, common and dormant labels are looked up in different ways, which must give the same pages."""

from itertools import product

from durable import Pending
from durable.stores import Commit, Filter, Lease
from tests.durable.stores.conftest import on_disk
from tests.durable.stores.kit import multiply

COPIES = 210  # A label is common from 2,000 sessions on, and dormant if the newest 2,000 lack it.


@on_disk
async def test_every_way_to_a_label_gives_the_same_page(store, store_url):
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
    multiply(store_url, COPIES)
    made = [(f"{name}+{k}" if k else name, *rest) for k in reversed(range(COPIES)) for name, *rest in made]
    made.sort(key=lambda session: -session[-1])
    labels = [{"user": 3}, {"plan": "legacy"}, {"plan": "free"}, {"plan": "free", "odd": 1}, {"user": 3, "odd": 1}]
    pages = [(None, 2000), (2, 0), (2, 5 * COPIES), (0, 0)]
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
    legacy = [name for name, meta, *_ in made if meta["plan"] == "legacy"]
    erased = []
    while batch := await store.erase(Filter(where={"plan": "legacy"}), []):
        erased += batch
    assert erased == legacy
