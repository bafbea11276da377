"""Sessions whose calls wait, when they are copied, exported, erased or refused a run."""

import io

import pytest

from durable import Middleware, RunStarted, SessionNotFound
from durable.stores.transfer import copy, export, restore
from harness import AgentDef
from harness.testing import call
from resolvers import code
from tests.durable.kit import stored
from tests.support.jobs import Jobs

CLERK = [code.agents(AgentDef(name="clerk", description="Exports.", prompt="You are the clerk."))]
PLACES = ["foreground", "background", "sub-agent"]


def script(request):
    last = request.messages[-1].text
    calls = {"Export.": call("export"), "Delegate.": call("agent", name="clerk", task="Export.")}
    return calls.get(last, last)


async def start_waiting(h, place):
    agent = await h.open("s", create=True, meta={"user": "ann"})
    await agent.run("Delegate." if place == "sub-agent" else "Export.")
    if place == "background":
        await agent.run("And meanwhile?")


async def due(h):
    return [info.id for info in await h.store.due()]


async def through_a_file(source, target):
    await export(source, stream := io.BytesIO())
    await restore(target, io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("move", [copy, through_a_file])
@pytest.mark.parametrize("signalled", ["before", "between two copies", "after"])
async def test_a_moved_session_is_woken_by_its_signal_whenever_that_came(build, store_url, place, move, signalled):
    jobs = Jobs()
    source = build(script, tools=jobs.tools, agents=CLERK, store="memory://")
    target = build(script, tools=jobs.tools, agents=CLERK, store=store_url)
    await start_waiting(source, place)
    if signalled != "before":
        await move(source.store, target.store)
        assert await due(target) == []
    assert await (target if signalled == "after" else source).signal(jobs.address, {"url": "THE-URL"}) == "accepted"
    await move(source.store, target.store)

    assert await due(target) == ["s"]
    assert await target.signal(jobs.address, {"url": "other"}) == "repeat"
    assert "THE-URL" in (await (await target.open("s")).resume()).text
    await move(source.store, target.store)
    assert (len(jobs.addresses), jobs.mailed, await due(target)) == (1, ["orders"], [])


async def test_a_copy_keeps_the_time_of_a_timeout(build, store_url):
    source, target = build(script, tools=Jobs(timeout=3600).tools, store="memory://"), build([], store=store_url)
    [pending] = (await source.agent("s").run("Export.")).pending
    await copy(source.store, target.store)
    assert (await target.agent("s").info()).wakes == pytest.approx(pending.until, abs=30)


@pytest.mark.parametrize("place", PLACES)
async def test_erasure_takes_an_unread_signal_and_the_address_reaches_no_later_session(build, tmp_path, place):
    def is_on_disk():
        return any(b"PRIVATE" in path.read_bytes() for path in tmp_path.glob("erased.db*"))

    jobs = Jobs()
    h = build(script, tools=jobs.tools, agents=CLERK, store=f"sqlite:///{tmp_path}/erased.db")
    await start_waiting(h, place)
    old_address = jobs.address
    await h.signal(old_address, {"url": "PRIVATE"})
    assert is_on_disk()
    assert await h.erase(where={"user": "ann"}) == ["s"]
    assert (is_on_disk(), await due(h)) == (False, [])
    await start_waiting(h, place)
    with pytest.raises(SessionNotFound):
        await h.signal(old_address, {"url": "PRIVATE"})
    assert await due(h) == []


async def test_a_session_that_is_stopped_as_it_wakes_is_not_woken_for_ever(build):
    class OutOfCredit(Middleware):
        is_spent = False

        async def wrap_run(self, run, next):
            if self.is_spent:
                run.stop("the tenant is out of credit")
            return await next()

    jobs, quota = Jobs(), OutOfCredit()
    h = build(script, tools=jobs.tools, middleware=[quota])
    await start_waiting(h, "background")
    quota.is_spent = True
    await h.signal(jobs.address, {"url": "THE-URL"})
    agent = h.agent("s")
    assert (await agent.resume()).status == "limit"
    assert (await due(h), len(await stored(agent, RunStarted)), jobs.mailed) == ([], 3, [])
    quota.is_spent = False
    await agent.run("I have paid.")
    assert jobs.mailed == ["orders"]
