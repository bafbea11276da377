import os
from dataclasses import replace

import pytest

from durable import UsageError
from durable.stores import transfer
from harness import Limits, Middleware, ToolContext, tool
from harness.policies.permissions import Permissions, allow, ask, deny
from harness.replay import rerun
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from harness.workdir import users_trust_file
from resolvers import code
from tests.harness.replay.conftest import OLD


async def faults(h, session="ticket", **options):
    with pytest.raises(AssertionError) as raised:
        await rerun(h, session, **options)
    return str(raised.value).splitlines()[1:]


async def test_recorded_replies_meet_todays_tools_with_no_model_and_no_write(shop):
    agent = await shop.record("Hello.", input=lambda agent: agent.skill("shipping"))
    await shop.record(shop.load, call("agent", name="clerk", task="Pay."), shop.lookup, shop.refund, "Paid.", "Done.")
    before = await agent.entries()
    shop.will()
    await rerun(shop.h, "ticket", **shop.edit)
    assert (shop.effects, shop.model.requests, await agent.entries()) == (["lookup A1", "refund A1 500"], [], before)

    def refund(order: str, cents: int) -> str:
        return f"Paid {cents / 100}."

    changed = shop.h.overlaid(tools=[refund])
    assert await faults(changed) == [
        'refund(order="A1", cents=500) gives another result:',
        "  -Paid 500.",
        "  +Paid 5.0.",
    ]
    await rerun(changed, "ticket", ignore=["refund"])


async def test_an_export_is_a_test_and_files_are_written_in_a_folder_of_its_own(shop):
    h = shop.h.overlaid(tools=workspace())
    await shop.record(call("write", path="a.txt", content="a"), call("shell", command="pwd"), h=h)
    agent = await h.open("ticket")
    await agent.approve((await agent.state()).pending[0].call_id)
    shop.will("Done.")
    await agent.resume()
    (shop.folder / "a.txt").unlink()
    await transfer.export(h.store, shop.folder / "ticket.jsonl")
    await rerun(h.overlaid(store="memory://"), shop.folder / "ticket.jsonl")
    assert not (shop.folder / "a.txt").exists()


async def test_a_policy_that_refuses_asks_or_stops_asking_fails_the_test(shop):
    await shop.record(shop.refund, "Done.")
    refusing, asking = (shop.h.overlaid(middleware=[Permissions(rule("refund"))]) for rule in (deny, ask))
    assert (await faults(refusing))[0] == 'refund(order="A1", cents=500) now fails:'
    assert (await faults(asking))[0].startswith('refund(order="A1", cents=500) now waits for a person')
    assert (await faults(shop.h, middleware=[Limits(tool_calls=0)]))[0] == 'refund(order="A1", cents=500) now fails:'

    agent = await shop.record(call("agent", name="clerk", task="Pay."), shop.refund, id="asked", h=asking)
    await rerun(asking, "asked")
    await agent.approve((await agent.state()).pending[0].call_id, arguments={"cents": 100})
    shop.will("Paid.", "Done.")
    await agent.resume()
    shop.will()
    await rerun(asking, "asked")
    assert shop.effects == ["refund A1 100"]
    assert await faults(shop.h, "asked") == ['refund(order="A1", cents=500) waited for a person, and now does not']


async def test_a_veto_that_is_new_or_gone_fails_the_test(shop):
    class Polite(Middleware):
        async def veto_stop(self, run):
            return None if "please" in run.text else "Say please."

    polite = shop.h.overlaid(middleware=[Polite()])
    await shop.record("Go.")
    await shop.record("Go.", "Go, please.", id="polite", h=polite)
    await rerun(polite, "polite")
    assert await faults(polite) == ["the answer was accepted, and is now sent back: Say please."]
    assert (await faults(shop.h, "polite"))[0].startswith("the run ends as completed before the recorded reply")


async def test_signals_come_as_they_came_and_nothing_sleeps(shop):
    addresses = []

    @tool(resumable=True)
    async def ship(ctx: ToolContext) -> str:
        await ctx.step("tell", addresses.append, ctx.address("arrived"))
        return f"Arrived in {await ctx.wait('arrived')}."

    @tool(resumable=True)
    async def nap(ctx: ToolContext) -> str:
        await ctx.sleep(3600)
        return "Awake."

    h = shop.h.overlaid(tools=[ship, nap])
    agent = await shop.record(call("ship"), h=h)
    await shop.record("Not yet.", input="Is it there?", h=h)
    await h.signal(addresses[0], "Oslo")
    shop.will("It is there.")
    await agent.resume()
    await shop.record(call("nap"), input="Rest.", h=h)
    await shop.record("Resting.", input="Well?", h=h)
    await rerun(h, "ticket")

    async def lost(ctx: ToolContext) -> str:
        return f"Lost in {await ctx.wait('arrived')}."

    assert (await faults(h, tools=[replace(ship, function=lost)]))[1:] == ["  -Arrived in Oslo.", "  +Lost in Oslo."]


async def test_a_compacted_and_steered_session_with_previews_passes(shop):
    @tool
    def report() -> str:
        return "row\n" * 4000

    async def steer(request):
        await (await h.session("ticket")).steer("Quickly.")
        return call("report")

    def read_on(request):
        return call("read_result", result=request.messages[-2].id, offset=2000)

    h = shop.harness(tools=[report], model=ScriptedModel([steer, read_on, "Read.", "Fine.", "Summary.", "Bye."]))
    agent = await shop.record(h=h)
    await agent.run("And?")
    await agent.compact()
    await agent.run("Bye.")
    assert await rerun(h, "ticket") is None


async def test_a_session_with_no_replies_is_refused(shop):
    await shop.h.open("empty", create=True, meta={"tenant": "acme"})
    with pytest.raises(UsageError, match="would test nothing"):
        await rerun(shop.h, "empty")


async def test_a_tenants_fork_runs_with_that_tenants_deps_and_a_skill_that_forks(shop):
    def balance(ctx: ToolContext) -> str:
        return f"{ctx.deps} has 5."

    forking = [code.skills(OLD.model_copy(update={"fork": True}))]
    h = shop.harness(tools=[balance], skills=forking, configure=lambda session: {"deps": session.meta["tenant"]})
    script = call("balance"), "It has 5.", "Done."
    agent = await shop.record(*script, h=h, meta={"tenant": "acme"}, input=lambda agent: agent.skill("refunds"))
    await agent.fork("copy")
    await rerun(h, "copy")
    assert (await faults(h, "copy", deps="bolt"))[1:] == ["  -acme has 5.", "  +bolt has 5."]


async def test_a_rerun_leaves_no_job_and_no_checkpoint_behind(shop, home):
    h = shop.h.overlaid(tools=workspace(checkpoints=True), middleware=[Permissions(allow("shell"))])
    waits = call("shell", command=f"echo $$ >{home}/pid; exec sleep 600", background=True)
    agent = await shop.record(waits, "Started.", h=h)
    await agent.cancel()
    checkpoints = users_trust_file().with_name("checkpoints")
    (of_the_recording,) = checkpoints.glob("*/*")

    await rerun(h, "ticket")
    assert list(checkpoints.glob("*/*")) == [of_the_recording]
    with pytest.raises(ProcessLookupError):
        os.kill(int((home / "pid").read_text()), 0)
