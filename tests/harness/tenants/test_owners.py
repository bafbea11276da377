"""A session knows whose it is, and its id gives the same agent again or none."""

import threading
import uuid

import pytest

from durable import Middleware, Remedy, UsageError
from harness import AgentDef, BuildChanged, Instructions, Limits, ToolContext, Tuning, WrongOwner
from harness.policies.permissions import Permissions, deny
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, results

ANN = {"tenant": "acme", "user": "ann"}
HELPER = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))


def whose(ctx: ToolContext) -> str:
    return f"{ctx.deps} {dict(ctx.meta)}"


def by_tenant(session):
    return {"deps": f"deps of {session.meta['tenant']}"}


async def test_a_session_is_stored_with_its_meta_when_it_is_opened(build, store_url, tmp_path):
    await build(store=store_url).open("s", create=True, meta=ANN)
    [info] = await build(store=store_url).sessions()
    assert (info.id, info.status, info.meta, info.workdir) == ("s", "idle", ANN, str(tmp_path))


async def test_an_id_restores_the_tenants_model_rules_instructions_and_deps(build):
    desk = Desk()
    tenants_model = ScriptedModel([call("pay"), call("send"), call("whose"), "Done."])

    async def configure(session):
        return {
            **by_tenant(session),
            "model": tenants_model,
            "instructions": [code.instructions(Instructions(content="Acme's way."))],
            "middleware": [Permissions(deny("send"))],
        }

    def restarted():
        return build([], tools=[*desk.tools, whose], configure=configure)

    paused = await (await restarted().open("s", create=True, meta=ANN)).run("Go.")
    agent = await restarted().open("s")
    await agent.approve(paused.pending[0].call_id)
    assert (await agent.resume()).text == "Done."
    assert await results(agent) == [
        "did ",
        "Not carried out: this call of send is not permitted.",
        f"deps of acme {ANN}",
    ]
    assert ["Acme's way." in request.system for request in tenants_model.requests] == [True] * 4


async def test_a_sync_hook_runs_off_the_loop_and_is_told_the_id_meta_and_workdir(build, tmp_path):
    told = []

    def configure(session):
        told.append((session.id, session.meta, session.workdir, threading.current_thread() is threading.main_thread()))
        return {}

    h = build(configure=configure)
    await h.open("s", create=True, meta=ANN)
    await h.open("s", meta={"tenant": "acme"})
    await h.session("s")
    assert told == [("s", ANN, tmp_path, False)] * 2


async def test_forks_and_sub_agents_inherit_meta_and_options(build):
    delegating = [call("agent", name="helper", task="Go."), call("whose"), lambda r: r.messages[-1].text, "Done."]
    h = build(delegating * 2, tools=[whose], agents=[HELPER], configure=by_tenant)
    original = await h.open("s", create=True, meta=ANN)
    await original.run("Go.")
    await original.fork("copy")
    fork = await h.open("copy")
    await fork.run("Again.")
    assert await results(fork) == [f"deps of acme {ANN}"] * 2
    assert ((await fork.info()).origin, (await original.info()).origin) == ("s", None)
    assert [child.meta for child in await h.store.sessions(parent="copy")] == [ANN]


async def test_meta_outlasts_a_branch_to_the_start_and_a_compaction(build):
    h = build(["One. " * 400, "Two. " * 400, "Three.", "Summary."], configure=by_tenant)
    agent = await h.open("s", create=True, meta=ANN)
    await agent.run("Go.")
    await agent.branch(0)
    await agent.run("Again.")
    await agent.run("More.")
    await agent.compact()
    assert (await (await h.open("s")).log()).meta == ANN


@pytest.mark.parametrize("other", [{"tenant": "globex"}, {**ANN, "team": "a"}, {"user": "bob"}])
async def test_anothers_session_is_refused_and_the_error_does_not_name_its_owner(build, other):
    asked = []
    h = build(["One."], configure=lambda session: asked.append(session.meta) or {})
    await (await h.open("s", create=True, meta=ANN)).run("Go.", key="k")
    with pytest.raises(WrongOwner) as refused:
        await h.open("s", create=True, meta=other)
    assert asked == [ANN]
    assert "acme" not in str(refused.value)
    with pytest.raises(WrongOwner):
        await h.agent("s", meta=other).run("Go.", key="k")


async def test_a_plain_build_applies_the_hook_for_the_stored_meta_or_refuses(build):
    h = build([call("whose"), "One."], tools=[whose], configure=by_tenant)
    agent = h.agent("s", meta=ANN)
    await agent.run("Go.")
    assert await results(agent) == [f"deps of acme {ANN}"]
    before = await agent.entries()

    with pytest.raises(UsageError, match="looked for 'tenant', and was given no meta"):
        h.agent("s")
    with pytest.raises(BuildChanged, match="configure= for its own meta"):
        await h.agent("s", meta={"tenant": "acme"}).run("Again.")
    with pytest.raises(BuildChanged, match="configure= for its own meta"):
        await build(configure=lambda session: {}).agent("s").run("Again.")
    for without_hook in (build().agent("s"), await build().open("s")):
        with pytest.raises(BuildChanged, match="a harness that has configure="):
            await without_hook.run("Again.")
    assert await agent.entries() == before


async def test_a_plain_build_cannot_await_a_hook_and_a_hook_must_return_options(build):
    async def configure(session):
        pass

    with pytest.raises(UsageError, match=r"use await h\.open"):
        build(configure=configure).agent("s", meta=ANN)
    with pytest.raises(UsageError, match="must return a dict"):
        await build(configure=configure).open("s", create=True, meta=ANN)
    assert await build().sessions() == []


async def test_a_session_without_meta_takes_it_and_keeps_its_run(build):
    desk = Desk()
    paused = await build([call("pay")], tools=desk.tools).agent("s").run("Go.")
    h = build(["Done."], tools=desk.tools, configure=by_tenant)
    await (await h.session("s")).assign(ANN)
    assert [(item.session_id, item.call_id) for item in await h.pending(where=ANN)] == [
        ("s", paused.pending[0].call_id)
    ]
    agent = await h.open("s")
    await agent.approve(paused.pending[0].call_id)
    assert (await agent.resume()).text == "Done."


async def test_the_hooks_options_follow_the_hook_and_outrank_a_remembered_model_name(build):
    plan = {"allow_tools": ["send"], "model": ScriptedModel(["One.", "Two."])}
    h = build(tools=Desk().tools, configure=lambda session: plan)
    await h.open("s", create=True, meta=ANN, model="openai/the-companys")
    assert list((await h.open("s")).tools) == ["send", "read_result"]
    await (await h.open("s")).run("Go.")
    plan["allow_tools"] = ["send", "pay"]
    assert list((await h.open("s")).tools) == ["send", "pay", "read_result"]


OWN_CODE = {
    "deps": {"deps": "the tenant's"},
    "tool whose": {"tools": [whose]},
    "middleware Permissions": {"middleware": [Permissions(deny("whose"))]},
    "model": {"model": ScriptedModel(lambda request: "Done.")},
    "a source of instructions": {"instructions": [code.instructions(Instructions(content="Private."))]},
    "prompt_builder": {"prompt_builder": lambda env: "Own."},
}


@pytest.mark.parametrize("name", OWN_CODE)
async def test_with_no_hook_code_must_be_supplied_again_even_where_the_harness_has_its_like(build, name):
    def restarted():
        companys = {"deps": "the company's", "tools": [whose], "middleware": [Permissions()]}
        return build(lambda request: "Done.", **companys)

    await restarted().agent("s", **OWN_CODE[name]).run("Go.")
    lacking = await restarted().open("s")
    assert [turn.text for turn in await lacking.transcript()] == ["Go.", "Done."]
    assert (await lacking.resume()).text == "Done."
    for attempt in (lacking.run("Again."), lacking.compact(), (await lacking.fork("copy")).run("Again.")):
        with pytest.raises(BuildChanged, match=f"was built with {name}, which") as refused:
            await attempt
        assert refused.value.remedy is Remedy.SUPPLY

    assert (await (await restarted().open("s", **OWN_CODE[name])).run("Again.")).status == "completed"
    assert (await (await restarted().open("s", allow_changes=True)).run("More.")).status == "completed"
    assert (await (await restarted().open("s")).run("Last.")).status == "completed"


async def test_a_paused_run_is_decided_with_nothing_and_resumed_only_with_its_deps(build):
    desk = Desk()
    paused = await build([call("pay")], tools=desk.tools).agent("s", deps="own").run("Go.")
    h = build(["Done."], tools=desk.tools)
    agent = await h.open("s")
    await agent.approve(paused.pending[0].call_id)
    with pytest.raises(BuildChanged, match="built with deps"):
        await agent.resume()
    assert desk.done == []
    assert (await (await h.open("s", deps="own")).resume()).text == "Done."


async def test_middleware_that_a_run_can_do_without_is_not_needed_again(build):
    class Watching(Middleware):
        required = False

    await build(["One."]).agent("s", middleware=iter([Watching()])).run("Go.")
    assert (await (await build(["Two."]).open("s")).run("Again.")).text == "Two."


async def test_limits_and_other_plain_data_come_back(build):
    def restarted():
        return build(lambda request: call("send") if request.tool_choice != "none" else "Done.", tools=Desk().tools)

    own = {"middleware": [Limits(steps=2)], "max_steps": 7, "max_depth": 1, "tuning": Tuning(result_chars=999)}
    await restarted().agent("s", **own).run("Go.")
    for _ in range(2):
        agent = await restarted().open("s")
        assert (await agent.run("Again.")).reason == "the run reached its limit of 2 steps"
        assert (agent.max_steps, agent.options.max_depth, agent.tuning.result_chars) == (7, 1, 999)
    wider = await restarted().open("s", middleware=[Limits(steps=3)])
    assert (await wider.run("More.")).reason == "the run reached its limit of 3 steps"


async def test_meta_is_found_as_it_was_given(build, store_url):
    h = build(store=store_url)
    odd = {"user": uuid.UUID(int=7), "n": 5, "名 \0'%": "é\0\ud800'; --", "on": True}
    await h.open("s", create=True, meta=odd)
    await h.open("other", create=True, meta={"n": "5"})
    for key, value in odd.items():
        assert [info.id for info in await h.sessions(where={key: value})] == ["s"]
    await h.open("s", meta=odd)


@pytest.mark.parametrize("meta", ["acme", {1: "a"}, {"a": None}, {"a": ["b"]}, {"a": object()}, {"a": "x" * 2000}])
async def test_meta_that_is_not_plain_is_refused_wherever_it_is_given(build, meta):
    h = build()
    for attempt in (h.open("s", create=True, meta=meta), h.sessions(where=meta), h.erase(where=meta)):
        with pytest.raises(UsageError):
            await attempt


async def test_a_session_that_cannot_even_be_built_without_its_own_code_says_what_it_lacks(build):
    await build(["One."]).agent("s", agents=[HELPER], role="helper").run("Go.")
    with pytest.raises(BuildChanged, match="was built with a source of agents"):
        await build().open("s")
    assert [turn.text for turn in await (await build().session("s")).transcript()] == ["Go.", "One."]
