from dataclasses import replace

import pytest

from durable.stores import MemoryStore, conformance


async def test_every_built_in_store_conforms(store):
    await conformance.verify(store)


class NeverReleases(MemoryStore):
    async def release(self, lease):
        pass


class IgnoresTheHead(MemoryStore):
    async def append(self, lease, commit):
        stored = await self.read(lease.session_id, None)
        return await super().append(lease, replace(commit, head=stored.info.head if stored else 0))


@pytest.mark.parametrize(("faulty", "promise"), [(NeverReleases, "a_released_lease"), (IgnoresTheHead, "wrong_head")])
async def test_a_faulty_store_is_told_which_promise_it_breaks(faulty, promise):
    with pytest.raises(ExceptionGroup, match=promise):
        await conformance.verify(faulty())
