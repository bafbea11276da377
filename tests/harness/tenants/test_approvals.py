"""A person may change a call in approving it. The rules judge it again, and the log says who decided."""

import time

import pytest

from durable import Decision, DecisionConflict, UsageError
from harness import AgentDef, ToolContext, tool
from harness.policies.bounds import clamp
from harness.policies.permissions import Permissions, ask, deny
from harness.testing import call
from harness.tools import ask_user, workspace
from resolvers import code
from tests.durable.kit import results, stored

REFUND = call("refund", order="A1", cents=9000)
HELPER = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))


def echo(request):
    return request.messages[-1].text


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approval=True)
    def refund(order: str, cents: int) -> str:
        paid.append((order, cents))
        return "refunded"

    return refund


async def waiting(agent, **keywords):
    [pending] = (await agent.run("Go.", **keywords)).pending
    return pending.call_id


async def test_an_edit_is_what_runs_and_is_told_and_logged(build, store_url, refund, paid):
    call_id = await waiting(build([REFUND], tools=[refund], store=store_url).agent("s"))
    h = build([echo], tools=[refund], store=store_url)
    began = time.time() - 0.001
    for _ in range(2):
        await (await h.session("s")).approve(call_id, arguments={"order": "A1", "cents": 500}, by="sam")
    agent = await h.open("s")
    told = '[The user changed these arguments of the call: {"cents": 500}]\nrefunded'
    assert ((await agent.resume()).text, await results(agent), paid) == (told, [told], [("A1", 500)])
    [decision] = await stored(agent, Decision)
    assert (decision.by, decision.arguments, decision.pending.arguments["cents"]) == ("sam", {"cents": 500}, 9000)
    assert began <= decision.at <= time.time() + 0.001
    for other in ({"cents": 600}, None):
        with pytest.raises(DecisionConflict, match="with other arguments"):
            await agent.approve(call_id, arguments=other)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [({"cents": "much"}, "cents: Input should be a valid integer"), ({"cent": 5}, "refund has no argument 'cent'")],
)
async def test_an_edit_that_does_not_fit_never_runs(build, refund, paid, edit, problem):
    h = build([REFUND, echo], tools=[refund])
    call_id = await waiting(h.agent("s"))
    for session in (await h.session("s"), await h.open("s")):
        with pytest.raises(UsageError, match=problem):
            await session.approve(call_id, arguments=edit)
    assert [item.call_id for item in await h.pending()] == [call_id]

    await (await build().session("s")).approve(call_id, arguments=edit)  # This harness cannot check it.
    assert problem in (await h.agent("s").resume()).text
    assert paid == []


async def test_the_rules_judge_the_edited_call(build, refund, paid):
    rules = Permissions(deny("refund", cents=lambda cents: cents > 9000), ask("refund", order="B2", reason="Flagged."))
    agent = build([REFUND, REFUND, "Done."], tools=[refund], middleware=[rules]).agent("s")
    await agent.approve(await waiting(agent), arguments={"cents": 9001})
    [second] = (await agent.resume()).pending
    assert (await results(agent))[0].endswith("Not carried out: this call of refund is not permitted.")

    await agent.approve(second.call_id, arguments={"order": "B2"})
    [third] = (await agent.resume()).pending
    assert (third.arguments, "Flagged." in third.reason, paid) == ({"order": "B2", "cents": 9000}, True, [])
    await agent.approve(third.call_id, arguments={"cents": 1})
    await agent.resume()
    assert paid == [("B2", 1)]


async def test_an_edit_cannot_carry_a_write_into_a_guarded_file_unasked(build, tmp_path):
    (tmp_path / "work").mkdir()
    options = {"tools": workspace(), "middleware": [Permissions(ask("write"))], "workdir": tmp_path / "work"}
    agent = build([call("write", path="a.txt", content="x"), "Done."], **options).agent("s")
    await agent.approve(await waiting(agent), arguments={"path": "AGENTS.md"})
    [pending] = (await agent.resume()).pending
    assert (pending.arguments["path"], list((tmp_path / "work").iterdir())) == ("AGENTS.md", [])


async def test_an_edit_that_the_host_undoes_does_not_approve_the_call_as_it_was(build, paid):
    @tool(approval=True)
    @clamp("cents", at_most="most")
    def refund(order: str, cents: int) -> str:
        paid.append(cents)
        return "refunded"

    agent = build([REFUND, echo], tools=[refund]).agent("s")
    await agent.approve(await waiting(agent, settings={"most": 800}), arguments={"cents": 900})
    assert (await agent.resume()).text.endswith("Not carried out: the host does not let those arguments be changed.")
    assert paid == []


async def test_a_sub_agents_call_is_listed_edited_and_decided_at_the_root(build, refund, paid):
    h = build([call("agent", name="helper", task="Go."), REFUND, echo, "Done."], tools=[refund], agents=[HELPER])
    await waiting(h.agent("s"))
    [item] = await h.pending()
    await (await h.session(item.session_id)).approve(item.call_id, arguments={"cents": 5}, by="sam")
    assert ((await (await h.open("s")).resume()).text, item.session_id, paid) == ("Done.", "s", [("A1", 5)])
    [child] = await h.store.sessions(parent="s")
    assert [decision.by for decision in await stored(await h.session(child.id), Decision)] == ["sam"]


async def test_a_tool_that_asks_for_itself_is_entered_again_with_the_edit(build, paid):
    def refund(ctx: ToolContext, order: str, cents: int) -> str:
        ctx.ask("Sure?")
        paid.append(cents)
        return "refunded"

    agent = build([REFUND, "Done."], tools=[refund]).agent("s")
    await agent.approve(await waiting(agent), arguments={"cents": 5})
    assert ((await agent.resume()).status, paid) == ("completed", [5])


async def test_a_question_is_not_edited_and_a_denial_names_who_made_it(build):
    agent = build([call("ask_user", question="Which?")], tools=[ask_user]).agent("s")
    call_id = await waiting(agent)
    with pytest.raises(UsageError, match="asks a question"):
        await agent.approve(call_id, "This.", arguments={"question": "Other?"})
    await agent.deny(call_id, by="sam")
    assert [(decision.approved, decision.by) for decision in await stored(agent, Decision)] == [(False, "sam")]
