"""Skills, their functions and agents, called by their own names as if they were tools."""

import pytest

from durable import OUTCOME_UNKNOWN, CallStarted, PrefixChanged, Suspended, ToolResult
from harness import AgentDef, Harness, Limits, Skill, Tuning, tool
from harness.policies.permissions import Permissions, ask, deny
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, stored
from tests.harness.tools.mcp import servers
from tests.support import provider as wire


def skill(name, **fields):
    return Skill(name=name, description="About.", body=f"Body of {name}.", **fields)


def scout(name="scout", **fields):
    return AgentDef(name=name, description="Looks.", prompt="role:scout", **fields)


def total(amounts: list[int] | None = None, scale: int = 1):
    return sum(amounts or ()) * scale


def new(*turns, skills=(), agents=(), child=lambda request: f"did {request.messages[-1].text}", **options):
    turns = [*turns, "Done."]
    model = ScriptedModel(lambda request: child(request) if request.system.startswith("role:") else turns.pop(0))
    sources = {"skills": [code.skills(*skills)], "agents": [code.agents(*agents)]}
    return Harness.new(model=model, **{"store": "memory://"} | sources | options)


async def told(*turns, **options):
    agent = new(*turns, **options).agent("s")
    await agent.run("Go.")
    return [(result.name, result.text) for result in await stored(agent, ToolResult)]


@pytest.mark.parametrize("api", wire.APIS)
async def test_each_call_by_name_becomes_one_of_the_real_tool(api):
    script = [wire.call("cash_flow", month=3), wire.call("total", amounts="[1, 2]", scale=None)]
    script += [wire.Turn(calls=(wire.Call("scout", {"prompt": "Find x."}),), think="hm"), "Found.", "Done."]
    with wire.Provider(script) as provider:
        sources = {"skills": [code.skills(skill("cash-flow", functions=(total,)))], "agents": [code.agents(scout())]}
        agent = Harness.new(model=provider.model(api), store="memory://", **sources).agent("s")
        assert (await agent.run("Go.")).text == "Done."
    body, *others = provider.requests[-1].results
    assert "Body of cash-flow." in body and others == ["3", "Found."]
    assert provider.requests[-2].last.text.endswith("Find x.") and not provider.rejections
    assert [entry.name for entry in await stored(agent, CallStarted)] == ["skill", "total", "agent"]
    assert not await stored(agent, PrefixChanged)


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ({"task": "Find x.", "name": "scout", "extra": None}, "did Find x."),
        ({"city": "Oslo"}, 'did {"city": "Oslo"}'),
        ({"task": "Find x.", "name": "Ada"}, 'did {"task": "Find x.", "name": "Ada"}'),
        ({}, "The task is empty. Say what the agent should do."),
    ],
)
async def test_an_agent_is_given_all_that_the_call_says(arguments, answer):
    assert await told(call("scout", **arguments), agents=[scout()]) == [("agent", answer)]


@pytest.mark.parametrize(
    ("options", "start"),
    [
        ({"skills": [skill("x", scope="web"), skill("x", scope="api")]}, "There is no tool"),
        ({"skills": [skill("a"), skill("x", disable_model_invocation=True)]}, "There is no tool"),
        ({"skills": [skill("a", disable_model_invocation=True, functions=(tool(total, name="x"),))]}, "There is no"),
        ({"skills": [skill("a", functions=(tool(total, name="x"),))], "allow_tools": []}, "There is no tool"),
        ({"skills": [skill("a", functions=(tool(total, name="x"),))]}, "Load the skill 'a'"),
        ({"skills": [skill("x")], "agents": [scout("x")]}, "'x' is not a tool. Reach it through skill or agent."),
        ({"agents": [scout("x")], "max_depth": 0}, "There is no tool"),
        ({"skills": [skill("x")], "tools": [tool(lambda: "the host's", name="x")]}, "the host's"),
    ],
)
async def test_a_name_reaches_nothing_that_is_unclear_or_that_the_real_tool_would_not(options, start):
    [(name, text)] = await told(call("x"), **options)
    assert name == "x" and text.startswith(start)


async def test_a_skill_and_its_function_may_share_a_name():
    loaded, called = await told(call("total"), call("total", amounts=[2]), skills=[skill("total", functions=(total,))])
    assert (loaded[0], called) == ("skill", ("total", "2"))


async def test_skill_call_takes_its_arguments_as_text_as_null_or_not_at_all():
    forms = [{"arguments": '{"amounts": "[4]"}', "skill": None}, {"arguments": None}, {}]
    calls = [call("skill_call", function="total", **form) for form in forms]
    _, *got = await told(call("skill", name="a"), calls, skills=[skill("a", functions=(total,))])
    assert got == [("total", "4"), ("total", "0"), ("total", "0")]


async def test_no_call_by_name_gets_past_a_rule():
    rules = Permissions(deny("skill", name="secret-plan"), deny("agent", name="scout"), deny("total", amounts=13))
    calls = [call("Secret_Plan"), call("scout", task="Go."), call("total", amounts="[13]")]
    skills = [skill("secret-plan"), skill("a", functions=(total,))]
    _, *got = await told(call("a"), calls, skills=skills, agents=[scout(scope="web")], middleware=[rules])
    assert [(name, "not permitted" in text) for name, text in got] == [
        ("skill", True),
        ("agent", True),
        ("total", True),
    ]


async def test_a_sub_agents_slip_is_approved_at_the_root_under_its_real_name_and_within_the_budget():
    def child(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("total", amounts="[1, 2]")

    h = new(
        call("scout", task="Add."),
        child=child,
        skills=[skill("a", functions=(total,))],
        agents=[scout(skills=("a",))],
        middleware=[Permissions(ask("total")), Limits(tool_calls=5)],
    )
    [pending] = (await h.agent("s").run("Go.")).pending
    assert (pending.name, pending.arguments) == ("total", {"amounts": [1, 2]})
    agent = await h.open("s")
    await agent.approve(pending.call_id)
    assert (await agent.resume()).status == "completed"
    assert [result.text for result in await stored(agent, ToolResult)] == ["3"]


@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_by_name_that_was_cut_off_recovers_by_the_real_functions_flags(tmp_path, idempotent):
    desk = Desk()
    hang = tool(desk.tools[-1].function, idempotent=idempotent)
    options = {"skills": [skill("a", functions=(hang,))], "store": f"sqlite:///{tmp_path}/s.db"}
    await cut_off(new(call("a"), call("hang", label=None), tuning=Tuning(grace_seconds=0), **options), desk)
    desk.go.set()
    async with new(**options) as h:
        await h.agent("s").resume()
        assert (await stored(h.agent("s"), ToolResult))[-1].text == ("did " if idempotent else OUTCOME_UNKNOWN)


async def test_a_call_that_was_cut_off_is_not_handed_to_an_agent_that_now_has_its_name(tmp_path):
    desk, store = Desk(), f"sqlite:///{tmp_path}/s.db"
    await cut_off(new(call("hang", label="a"), tools=desk.tools, store=store, tuning=Tuning(grace_seconds=0)), desk)
    async with new(agents=[scout("hang")], store=store) as h:
        await h.agent("s").resume(allow_changes=True)
        assert [result.text for result in await stored(h.agent("s"), ToolResult)] == [OUTCOME_UNKNOWN]


async def cut_off(h, desk):
    async with h:
        run = h.agent("s").run("Go.")
        await anext(aiter(run))
        await desk.entered.wait()
        await run.suspend()
        with pytest.raises(Suspended):
            await run


async def test_what_a_sub_agent_had_reported_outlives_its_own_silence_and_its_parents():
    def child(request):
        return "" if any(turn.role == "tool" for turn in request.messages) else ["Tide: 06:00.", call("total")]

    h = new(call("agent", name="scout", task="Go."), "", "", "", "", child=child, agents=[scout()], tools=[total])
    result = await h.agent("s").run("Go.")
    assert result.status == "limit"
    assert result.text == (
        "[A sub-agent reported:]\nTide: 06:00.\n"
        "[The agent stopped early: the model gave an empty reply 4 times in a row.]"
    )


async def test_an_mcp_server_gets_the_repaired_arguments():
    properties = {"tags": {"type": "array"}, "count": {"type": "integer"}, "note": {"type": "string"}}
    properties |= {"filter": {"$ref": "#/$defs/filter"}, "page": {"type": "integer"}}
    schema = {
        "properties": properties,
        "$defs": {"filter": {"type": "object", "properties": {"open": {"type": "boolean"}}}},
    }
    async with await servers.mcp.connect(servers.legacy({"find": schema})) as connected:
        asked = call("old_find", tags='["a"]', count="2", note="[3]", filter='{"open": "true"}', page=None)
        [result] = await servers.results(connected, asked)
    assert result.text == '{"find":{"tags":["a"],"count":2,"note":"[3]","filter":{"open":true}}}'
