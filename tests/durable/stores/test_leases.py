"""A live run keeps its lease, whatever holds up its event loop."""

import asyncio
import threading
import time

import pytest

from durable import Agent, Handle, Op, Tuning, tool
from durable.stores import MemoryStore, open_store, thread_safe
from harness.testing import ScriptedModel, call
from tests.durable.stores.kit import until

LEASE = 1


def agent(store, session_id, act):
    model = ScriptedModel([call("act"), "Done."])
    return Agent(
        session_id, model=model, store=store, tools=[tool(act, name="act")], tuning=Tuning(lease_seconds=LEASE)
    )


def statuses(store):
    """As another thread finds them."""
    return {info.id: info.status for info in Op(store.sessions()).wait()}


def outlast_the_lease(store, *session_ids):
    """Block until these sessions are held although the leases that they had have ended."""
    time.sleep(LEASE)
    until(lambda: statuses(store) == dict.fromkeys(session_ids, "running"))
    return session_ids


class Marked(MemoryStore):
    @thread_safe
    async def renew(self, leases):
        return await super().renew(leases)


async def block_the_loop_beside_another_run(store):
    waiting, done, found = asyncio.Event(), asyncio.Event(), []

    async def wait():
        waiting.set()
        await done.wait()

    async def block():
        try:
            found.extend(outlast_the_lease(store, "blocker", "neighbour"))
        finally:
            done.set()

    neighbour = asyncio.create_task(agent(store, "neighbour", wait).run("Go."))
    await waiting.wait()
    results = await asyncio.gather(agent(store, "blocker", block).run("Go."), neighbour)
    assert found == ["blocker", "neighbour"]
    assert [result.text for result in results] == ["Done.", "Done."]


@pytest.mark.parametrize("store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True)
async def test_a_tool_that_blocks_the_event_loop_costs_no_session_its_lease(store):
    await block_the_loop_beside_another_run(store)


async def test_nor_does_it_on_a_hosts_store_that_is_marked_thread_safe():
    await block_the_loop_beside_another_run(Marked())


async def test_a_lease_is_kept_from_its_grant_even_if_the_loop_is_blocked_before_it_hears():
    class Slow(MemoryStore):
        async def acquire(self, *arguments):
            stored = await super().acquire(*arguments)
            if entered.is_set():
                found.extend(outlast_the_lease(self, "s"))
            return stored

    async def hang():
        entered.set()
        await asyncio.Event().wait()

    store, found, entered = Slow(), [], asyncio.Event()
    first = asyncio.create_task(agent(store, "s", hang).run("Go."))
    await entered.wait()
    first.cancel()
    await asyncio.wait([first])
    async with Handle("s", store, Tuning(lease_seconds=LEASE)).edit():
        assert found == ["s"]


async def test_a_store_that_is_bound_to_the_hosts_loop_is_renewed_in_good_time_and_only_there():
    class Bound(MemoryStore):
        async def renew(self, leases):
            loops.add(asyncio.get_running_loop())
            return await super().renew(leases)

    async def outlast():
        await asyncio.sleep(LEASE / 2)  # However late they are, the loop's timers fire in order.
        found.extend(loops)

    store, loops, found = Bound(), set(), []
    assert (await agent(store, "s", outlast).run("Go.")).text == "Done."
    assert found == list(loops) == [asyncio.get_running_loop()]


def test_a_run_on_a_loop_that_was_stopped_loses_its_lease():
    async def stop_the_loop():
        loop.stop()
        await asyncio.sleep(0)

    store, loop = open_store("memory://"), asyncio.new_event_loop()
    run = loop.create_task(agent(store, "s", stop_the_loop).run("Go."))
    loop.run_forever()
    until(lambda: statuses(store) == {"s": "interrupted"})
    assert loop.run_until_complete(run).text == "Done."
    loop.close()


async def test_a_host_that_fills_the_default_executor_holds_no_store_up(store):
    loop, free = asyncio.get_running_loop(), threading.Event()
    hogs = [loop.run_in_executor(None, free.wait, 60) for _ in range(40)]
    try:
        async with asyncio.timeout(30):
            ours = agent(store, "s", lambda: "acted")
            assert (await ours.run("Go.")).text == "Done."
            await ours.delete()
            assert await store.sessions() == []
            await store.close()
    finally:
        free.set()
        await asyncio.gather(*hogs)
