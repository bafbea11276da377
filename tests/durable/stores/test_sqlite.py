import asyncio

from durable import StoreError
from durable.stores import SQLiteStore


async def test_one_bad_call_does_not_fail_those_committed_with_it(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    calls = [store.sessions(offset=2**70) if n % 10 == 5 else store.save_blobs({f"{n}": b"x"}) for n in range(50)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, StoreError)] == [5, 15, 25, 35, 45]
    assert len(await store.load_blobs([f"{n}" for n in range(50)])) == 45
