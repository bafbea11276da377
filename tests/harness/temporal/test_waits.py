"""Tools that wait, on a fleet."""

import asyncio
import threading
import time
from pathlib import Path

import pytest
import temporalio.client
from temporalio.plugin import SimplePlugin
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from durable import ModelUnavailable, Refused, RunEnded, RunResumed, ToolResult
from harness import AgentDef, Harness, ToolContext, tool
from harness.temporal import RunFailed, serve
from harness.testing import call
from resolvers import code
from tests.durable.kit import stored
from tests.harness.temporal.site import Site
from tests.support.crash import Tapped
from tests.support.waiting import until

HELPER = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))


class Waits:
    """The site's further tools, and what Temporal says of the session "s"."""

    def __init__(self, site):
        self.site, self.addresses = site, []

        @tool(resumable=True)
        async def export(ctx: ToolContext) -> str:
            await ctx.step("start", self.addresses.append, ctx.address("done"))
            return await ctx.wait("done")

        @tool(resumable=True)
        async def nap(ctx: ToolContext, seconds: float) -> str:
            await ctx.sleep(seconds)
            return "rested"

        self.options = {"tools": [export, nap], "agents": [HELPER]}

    async def start(self, *calls):
        """Submit input with the key "k", to which the model answers with these calls, and wait until it pauses."""
        self.site.next_answers.append(list(calls))
        return await self.site.client.result("s", await self.site.client.submit("s", "go", key="k"))

    async def signal(self):
        async with Harness.new(store=f"sqlite:///{self.site.folder}/sessions.db") as elsewhere:
            assert await elsewhere.signal(self.addresses[0], "the report") == "accepted"

    async def until_asleep(self):
        while not (await self.site.histories())[0][-1].HasField("timer_started_event_attributes"):
            await asyncio.sleep(0.05)

    async def followed(self):
        return [entry async for entry in self.site.client.follow("s")]


@pytest.fixture
def waits(site):
    return Waits(site)


@pytest.fixture
def start_the_clock(monkeypatch):
    """The time of day stands still in this process until this is called, so no sleep can end before its run pauses."""
    real, stopped_at, is_going = time.time, time.time(), threading.Event()
    monkeypatch.setattr(time, "time", lambda: real() if is_going.is_set() else stopped_at)
    return is_going.set


async def until_status(agent, status):
    while (await agent.state()).status != status:
        await asyncio.sleep(0.05)


async def test_a_timer_wakes_a_sleep_even_if_the_store_cannot_list_what_is_due(
    site, waits, monkeypatch, start_the_clock
):
    async def no_tap(when, commit):
        pass

    plain = site.harness
    monkeypatch.setattr(site, "harness", lambda **more: plain(**more).overlaid(store=Tapped(site.h.store, no_tap)))
    async with site.worker(**waits.options):
        await waits.start(call("nap", seconds=2))
        start_the_clock()
        await until_status(site.h.agent("s"), "completed")
        await (await site.workflow()).result()
    assert (await site.client.result("s", "k")).text == "rested"
    [events] = await site.histories()
    assert any(event.HasField("timer_fired_event_attributes") for event in events)


async def test_a_sleeping_session_holds_no_activity_and_cancel_ends_its_workflow(site, waits):
    async with site.worker(**waits.options):
        [pending] = (await waits.start(call("nap", seconds=1e12))).pending
        assert (pending.kind, (await waits.followed())[-1].status) == ("time", "paused")
        await waits.until_asleep()
        workflow = await site.workflow()
        assert list((await workflow.describe()).raw_description.pending_activities) == []
        await site.client.cancel("s")
        await workflow.result()
    assert (await site.client.result("s", "k")).status == "cancelled"


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_a_plain_signal_wakes_a_session_that_has_no_workflow(site, waits, in_a_sub_agent):
    async with site.worker(**waits.options):
        site.next_answers += [call("export")] * in_a_sub_agent
        first = call("agent", name="helper", task="Export.") if in_a_sub_agent else call("export")
        assert [item.kind for item in (await waits.start(first)).pending] == ["signal"]
        await (await site.workflow()).result()
    await waits.signal()
    async with site.worker(**waits.options), site.worker(**waits.options):
        assert (await site.client.result("s", "k")).text == "the report"
    assert (len(waits.addresses), len(await stored(site.h.agent("s"), RunResumed))) == (1, 1)


async def test_input_is_not_held_behind_a_wait_and_the_late_result_wakes_the_finished_session(site, waits):
    async with site.worker(**waits.options):
        await waits.start(call("export"), call("nap", seconds=3600))
        assert (await site.client.result("s", await site.client.submit("s", "meanwhile"))).text == "meanwhile"
        assert (await site.client.result("s", "k")).status == "cancelled"
        await site.h.agent("s").steer("for the next run")
        assert (await waits.followed())[-1].text == "meanwhile"
        await waits.signal()
        entries = await waits.followed()
        await waits.until_asleep()
    assert [entry.text for entry in entries if isinstance(entry, ToolResult) and entry.late] == ["the report"]
    assert [entry.status for entry in entries if isinstance(entry, RunEnded)][-2:] == ["completed", "completed"]


async def test_a_sleep_beside_an_approval_ends_on_time_and_input_waits_for_the_person(site, waits, start_the_clock):
    async with site.worker(**waits.options):
        asked = (await waits.start(call("nap", seconds=1), call("refund"))).pending[-1]
        key = await site.client.submit("s", "next")
        start_the_clock()
        while not await stored(site.h.agent("s"), ToolResult):
            await asyncio.sleep(0.05)
        assert await site.said() == ["go"]
        await site.client.approve("s", asked.call_id)
        assert (await site.client.result("s", key)).text == "next"
    assert site.effects == ["refund"]


async def test_a_decision_that_only_the_store_has_is_acted_on(site):
    async with site.worker():
        [pending] = (await site.client.result("s", await site.client.submit("s", "refund", key="k"))).pending
        await site.h.agent("s").approve(pending.call_id)
        assert (await site.client.result("s", "k")).text == "refunded"


@pytest.mark.parametrize("ending", ["resumed", "cancelled"])
async def test_input_goes_in_once_another_process_has_ended_the_run_that_it_waited_behind(site, waits, ending):
    agent = site.h.agent("s")
    async with site.worker():
        [pending] = (await waits.start(call("refund"))).pending
        key = await site.client.submit("s", "next")
        await waits.until_asleep()
        if ending == "resumed":
            await agent.approve(pending.call_id)
            await agent.resume()
        else:
            await agent.cancel()
        assert (await site.client.result("s", key)).text == "next"


async def test_workers_wake_only_their_own_sessions_and_resume_hands_one_over(site, waits):
    other = Site(site.where["address"], site.folder)  # The same store, and another task queue.
    async with site.harness(**waits.options) as h, other.h, other.worker(**waits.options):
        site.next_answers.append(call("export"))
        await h.agent("outside").run("go")
        async with site.worker(**waits.options):
            await waits.start(call("export"))
        other.next_answers.append(call("export"))
        await other.client.result("theirs", await other.client.submit("theirs", "go", key="k"))
        for address in waits.addresses:
            await h.signal(address, "the report")
        assert (await other.client.result("theirs", "k")).text == "the report"
        assert {info.id for info in await h.store.due()} == {"outside", "s"}

        site.next_answers.append(call("export"))
        await h.agent("handed").run("go")
        await other.client.resume("handed")
        while (await h.agent("handed").log()).state("harness.fleet") is None:
            await asyncio.sleep(0.05)
        await h.signal(waits.addresses[-1], "the report")
        await until_status(h.agent("handed"), "completed")


async def test_a_woken_run_outlasts_an_outage_and_is_not_tried_again_after_a_refusal(site, waits):
    async with site.worker(**waits.options):
        await waits.start(call("export"))
        site.next_answers += [Refused("not that"), ModelUnavailable("down")]
        await waits.signal()
        while site.next_answers:
            await asyncio.sleep(0.05)
        await (await site.workflow()).result()
        with pytest.raises(RunFailed, match="not that"):
            await site.client.result("s", "k")
    assert len(site.model.requests) == 3


async def test_a_workflow_that_version_0_1_began_still_replays(site):
    """It has two letters, of which the second waited for an approval."""
    text = Path(__file__).with_name("history_of_0_1.json").read_text()
    served = []
    watcher = SimplePlugin("watcher", workflows=lambda given: served.extend(given) or given)
    temporal = await temporalio.client.Client.connect(site.where["address"], plugins=[watcher])
    serving = asyncio.create_task(serve(site.h, **site.where | {"address": temporal}))
    await until(lambda: served or serving.done())
    serving.cancel()
    await asyncio.wait([serving])
    replayer = Replayer(workflows=served, workflow_runner=UnsandboxedWorkflowRunner())
    await replayer.replay_workflow(temporalio.client.WorkflowHistory.from_json("s", text))
