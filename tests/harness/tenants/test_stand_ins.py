"""Nothing stands in for what an owned session was built with, and an agent for one owner touches no other's."""

import pytest

from durable import UsageError
from harness import BuildChanged, Instructions, WrongOwner
from harness.policies.permissions import Permissions, deny
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk

ANN = {"tenant": "acme", "user": "ann"}
CODE = {
    "deps": object,
    "model": lambda: ScriptedModel(lambda request: "Hello."),
    "middleware": lambda: [Permissions(deny("send"))],
    "instructions": lambda: [code.instructions(Instructions(content="Be brief."))],
}
NEEDS = {"middleware": "middleware Permissions", "instructions": "a source of instructions"}


@pytest.mark.parametrize("option", CODE)
async def test_the_hooks_code_does_not_stand_in_for_a_keyword_that_was_laid_over_it(build, option):
    h = build(lambda request: "Hello.", configure=lambda session: {option: CODE[option]()})
    await (await h.open("s", create=True, meta=ANN, **{option: CODE[option]()})).run("Hi.")
    with pytest.raises(BuildChanged) as refused:
        await (await h.open("s")).run("Again.")
    assert f"built with {NEEDS.get(option, option)} (besides that of configure=), which" in str(refused.value)
    assert (await (await h.open("s", **{option: CODE[option]()})).run("Again.")).text == "Hello."
    await (await h.open("s", allow_changes=True)).run("Without it.")
    assert (await (await h.open("s")).run("Still without it.")).text == "Hello."


async def test_a_remembered_name_does_not_replace_the_hooks_model_for_an_alias(build):
    own = ScriptedModel([])
    await build([]).open("s", create=True, meta=ANN, models={"fast": "anthropic/claude-sonnet-5-6"})
    agent = await build([], configure=lambda session: {"models": {"fast": own}}).open("s")
    assert agent.options.models == {"fast": own}


async def test_agent_does_not_run_an_owned_session_without_its_code(build):
    h = build(lambda request: "Hello.")
    await h.agent("owned", meta=ANN, deps="acme").run("Hi.")
    with pytest.raises(BuildChanged, match="built with deps, which"):
        await h.agent("owned").run("Again.")
    assert (await h.agent("owned", deps="acme").run("Again.")).text == "Hello."

    await h.agent("unowned", deps="acme").run("Hi.")
    assert (await h.agent("unowned").run("Again.")).text == "Hello."


@pytest.mark.parametrize("before", ["assigned", "run"])
async def test_the_first_build_for_an_owner_is_remembered_before_it_runs(build, tmp_path, before):
    (folder := tmp_path / "acme").mkdir()
    h = build(lambda request: "Hello.")
    if before == "assigned":
        await (await h.session("s", missing_ok=True)).assign(ANN)
    else:
        await h.agent("s", folder).run("Hi.")
    await h.open("s", workdir=folder, meta=ANN, deps="acme")
    agent = await h.open("s")
    assert agent.workdir == folder
    with pytest.raises(BuildChanged, match="built with deps, which"):
        await agent.run("Again.")


async def test_taking_an_owner_drops_no_need(build):
    h = build(lambda request: "Hello.")
    await h.agent("s", deps="acme").run("Hi.")
    await h.open("s", meta=ANN, middleware=[Permissions()])
    with pytest.raises(BuildChanged, match="built with deps, which"):
        await (await h.open("s", middleware=[Permissions()])).run("Again.")


async def test_every_verb_of_an_agent_for_another_owner_is_refused(build):
    h = build([call("pay")], tools=Desk().tools)
    anns = h.agent("s", meta=ANN)
    (pending,) = (await anns.run("Pay.")).pending
    before = await anns.state(), await anns.info()
    other = h.agent("s", meta={"tenant": "beta"})
    reading = [other.info(), other.state(), other.log(), other.transcript(), other.entries(), other.notes()]
    deciding = [other.approve(pending.call_id), other.deny(pending.call_id), other.steer("Stop."), other.cancel()]
    reshaping = [other.rename("Mine"), other.annotate(1, "Mine"), other.branch(1), other.fork("t"), other.delete()]
    for verb in (*reading, *deciding, *reshaping):
        with pytest.raises(WrongOwner):
            await verb
    assert (await anns.state(), await anns.info()) == before
    assert [info.id for info in await h.sessions()] == ["s"]


async def test_a_slip_in_a_decision_or_an_erasure_is_named(build):
    h = build([call("pay")], tools=Desk().tools)
    agent = h.agent("s", meta=ANN)
    (pending,) = (await agent.run("Pay.")).pending
    with pytest.raises(UsageError, match="by= takes text that says who decided, not 42"):
        await agent.approve(pending.call_id, by=42)
    with pytest.raises(UsageError, match="edit a call with arguments="):
        await agent.approve(pending.call_id, {"cents": 5})
    with pytest.raises(UsageError, match="keep= takes a list of keys"):
        await h.erase(where=ANN, keep=None)
