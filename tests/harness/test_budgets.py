"""Skills, agents and tools past their budgets."""

import json
import math
import re

import pytest

from durable import ToolResult, UsageError
from harness import AgentDef, Harness, Limits, Middleware, Skill, Tool, ToolContext, lint, tool
from harness.policies.permissions import Permissions, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.tools import ask_user, workspace
from resolvers import code, fs

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}


def filler(count=60):
    about = "Look a record up in one of the ledgers. " * 10
    return [Tool(f"ledger_{n}", about, SCHEMA, lambda id: f"record {id}") for n in range(count)]


def refund(order: str, cents: int = 100) -> str:
    """Pay a customer back."""
    return f"refunded {order} {cents}"


def through(name, /, **arguments):
    return call("tool_call", name=name, arguments=arguments)


def new(script, *tools, **options):
    model = ScriptedModel([*script, "Done."])
    return Harness.new(model=model, tools=[*filler(), *tools], **{"store": "memory://", **options}), model


async def results(agent):
    return [entry for entry in await agent.entries() if isinstance(entry, ToolResult)]


async def answers(script, *tools, **options):
    h, _ = new(script, *tools, **options)
    agent = h.agent("s")
    await agent.run("Go.")
    return [entry.text for entry in await results(agent)]


def described(request):
    return [spec.name for spec in request.tools]


def test_tools_within_the_budget_add_nothing():
    snap = Harness.new(tools=filler(20)).snapshot()
    assert list(snap.described_tools) == [*(f"ledger_{n}" for n in range(20)), "read_result"]
    assert "More tools" not in snap.system_prompt


async def test_a_tool_past_the_budget_is_named_then_found_then_called_as_itself():
    seen = []

    class Watch(Middleware):
        async def wrap_tool(self, run, call, next):
            seen.append((call.name, call.values))
            return await next(call)

    script = [call("tool_search", query="Can you pay my customer?"), through("refund", order="A1")]
    h, model = new(script, refund, middleware=[Watch()])
    agent = h.agent("s")
    await agent.run("Go.")
    found, paid = await results(agent)
    first = model.requests[0]
    assert described(first)[:2] == ["ledger_0", "ledger_1"]
    assert "refund" not in described(first)
    assert first.system.endswith("- ledger_59\n- refund")
    assert '- refund: Pay a customer back.\n  Arguments: {"additionalProperties":false' in found.text
    assert (paid.name, paid.text) == ("refund", "refunded A1 100")
    assert seen[1] == ("refund", {"order": "A1", "cents": 100})
    assert all(request.tools == first.tools for request in model.requests)


def test_built_in_pinned_and_first_tools_stay_in_view_among_thousands():
    h = Harness.new(tools=[*filler(3000), *workspace(), ask_user, refund], pin_tools=["refund", "ledger_299?"])
    snap = h.snapshot()
    kept = {"ledger_0", "ledger_2995", "refund", "ask_user", *(item.name for item in workspace())}
    assert kept <= snap.described_tools.keys()
    assert re.search(r"\n\d+ more are not listed here.$", snap.system_prompt)
    assert sum(lint.check(h).tokens.values()) < 6000


def test_a_host_can_defer_one_tool_or_none():
    snap = Harness.new(tools=[*filler(2), tool(refund, deferred=True)]).snapshot()
    assert list(snap.described_tools) == ["ledger_0", "ledger_1", "tool_search", "tool_call", "read_result"]
    assert len(Harness.new(tools=filler(), tool_budget=float("inf")).snapshot().described_tools) == 61


def test_bad_options_are_refused():
    with pytest.raises(UsageError, match="no tool 'refnud': did you mean 'refund'"):
        Harness.new(tools=[refund], pin_tools=["refnud"]).snapshot()
    with pytest.raises(UsageError, match="tool_budget= takes a number of bytes"):
        Harness.new(tool_budget="large")


async def test_a_wrong_call_is_answered_with_the_schema():
    script = [through("refund", id="A1"), call("refund"), through("ledger_59"), through("refnd")]
    wrong, direct, unchecked, unknown = await answers(script, refund)
    assert all('"required":["order"]' in text for text in (wrong, direct))
    assert unchecked.startswith("Invalid arguments for ledger_59: it needs id.")
    assert unchecked.endswith(json.dumps(SCHEMA, separators=(",", ":")))
    assert unknown == "There is no tool 'refnd'. The nearest are: refund."


async def test_exact_names_give_just_those_tools_and_arguments_may_come_as_text():
    script = [
        call("tool_search", query="ledger_58, ledger_59"),
        call("tool_call", name="refund", arguments='{"order": "A1"}'),
        through("tool_call", name="ledger_0", arguments={"id": "7"}),
    ]
    found, paid, nested = await answers(script, refund)
    assert re.findall(r"^- (\w+):", found, re.MULTILINE) == ["ledger_58", "ledger_59"]
    assert (paid, nested) == ("refunded A1 100", "record 7")


async def test_rules_judge_the_real_tool_and_searching_needs_none():
    rules = Permissions(deny("refund", order="B*"), allow("refund"), default="deny")
    script = [
        call("tool_search", query="refund"),
        through("refund", order="A1"),
        through("refund", order="B1"),
        through("ledger_59", id="1"),
    ]
    h, _ = new(script, refund, middleware=[rules])
    agent = h.agent("s")
    await agent.run("Go.")
    assert [entry.is_error for entry in await results(agent)] == [False, False, True, True]


async def test_an_approval_shows_the_real_call_and_survives_a_restart(tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/s.db", "middleware": [Permissions(ask("refund"))]}
    h, _ = new([through("refund", order="A1")], refund, **options)
    [pending] = (await h.agent("s").run("Go.")).pending
    assert (pending.name, pending.arguments) == ("refund", {"order": "A1"})
    later, _ = new([], refund, **options)
    agent = await later.open("s")
    await agent.approve(pending.call_id, arguments={"cents": 5})
    await agent.resume()
    assert (await results(agent))[0].text.endswith("refunded A1 5")


async def test_a_deferred_tool_waits_and_is_previewed_like_any_other():
    addresses = []

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        """Export everything."""
        await ctx.step("start", addresses.append, ctx.address("done"))
        await ctx.wait("done")
        return "row\n" * 5000

    h, model = new([call("tool_call", name="export")], export)
    agent = h.agent("s")
    [pending] = (await agent.run("Go.")).pending
    assert (pending.name, pending.kind) == ("export", "signal")
    await h.signal(addresses[0])
    await agent.resume()
    assert "Call read_result(result=" in model.requests[-1].messages[-1].text


async def test_a_paused_run_goes_on_when_the_budgets_are_lifted():
    many = [{"name": f"number-{n}", "description": "Counts things. " * 20} for n in range(60)]
    skills = [code.skills(*(Skill(**item, body="Count.") for item in many))]
    agents = [code.agents(*(AgentDef(**item, prompt="Count.") for item in many))]
    calls = [through("refund", order="A1"), through("ledger_59", id="7")]
    h, _ = new([calls], refund, middleware=[Permissions(ask("refund"))], skills=skills, agents=agents)
    before = h.agent("s")
    await before.approve((await before.run("Go.")).pending[0].call_id)
    agent = h.agent("s", tool_budget=math.inf, skill_budget=math.inf, agent_budget=math.inf)
    assert set(before.tools) - set(agent.tools) == {"tool_search", "tool_call", "skill_search", "agent_search"}
    assert (await agent.resume()).text == "Done."
    assert [result.text for result in await results(agent)] == ["refunded A1 100", "record 7"]


async def test_a_call_in_the_background_gets_its_signal_when_the_budget_is_lifted():
    addresses = []

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        """Export a table."""
        await ctx.step("start", addresses.append, ctx.address("done"))
        return await ctx.wait("done")

    h, _ = new([through("export"), "Not yet."], export)
    await h.agent("s").run("Go.")
    await h.agent("s").run("Is it done?")
    await h.signal(addresses[0], "the report")
    agent = h.agent("s", tool_budget=math.inf)
    await agent.resume()
    assert (await results(agent))[-1].text == "the report"


async def test_a_role_and_allow_tools_keep_a_deferred_tool_out_of_reach():
    script = [call("tool_search", query="pay customer"), through("refund", order="A1")]
    role = code.agents(AgentDef(name="clerk", description="A clerk.", prompt="Work.", disallowed_tools=("refund",)))
    allowed = [*(item.name for item in filler()), "tool_search"]
    for options in ({"agents": [role], "role": "clerk"}, {"allow_tools": allowed}):
        found, called = await answers(script, refund, **options)
        assert found == "No tool matches. Try other words."
        assert called.startswith("There is no tool 'refund'.")


async def test_limits_count_a_deferred_call_once():
    script = [through("refund", order="A1"), through("refund", order="A2"), through("refund", order="A3")]
    texts = await answers(script, refund, middleware=[Limits(tool_calls=2)])
    assert [text for text in texts if text.startswith("refunded")] == ["refunded A1 100", "refunded A2 100"]


async def test_a_hosts_own_tool_call_and_tool_search_keep_their_names():
    own = [tool(lambda: "the host's", name=name, description="Ours.") for name in ("tool_call", "tool_search")]
    script = [
        call("tool_call"),
        call("harness_tool_search", query="pay"),
        call("harness_tool_call", name="refund", arguments={"order": "A1"}),
    ]
    hosts, found, paid = await answers(script, *own, refund)
    assert (hosts, paid) == ("the host's", "refunded A1 100")
    assert found.startswith("Call these through harness_tool_call")


@pytest.mark.parametrize("has_ours", [True, False])
async def test_only_our_tool_call_lets_a_tool_be_added_without_a_rewrite(has_ours):
    model = ScriptedModel(["One.", "Two."])
    tools = filler() if has_ours else [tool(lambda: "", name="tool_call", description="The host's.")]
    h = Harness.new(model=model, tools=tools, store="memory://")
    await h.agent("s").run("Go.")
    await h.agent("s", tools=[refund]).run("Again.")
    before, after = model.requests
    assert (after.tools == before.tools) == has_ours
    assert any("- refund" in turn.text for turn in after.messages) == has_ours


async def test_a_session_remembers_its_own_budget_and_pins():
    h, _ = new([], refund)
    await h.agent("s", tool_budget=0, pin_tools=["refund"]).run("Go.")
    assert list((await h.open("s")).snapshot.described_tools) == ["refund", "tool_search", "tool_call", "read_result"]


def experts(count):
    about = "Reviews the work of team {} and reports on its quality, its pace and its risks to the plan."
    return [AgentDef(name=f"expert-{n}", description=about.format(n), prompt="Review.") for n in range(count)]


async def test_an_agent_past_the_budget_is_found_and_takes_a_task():
    vet = AgentDef(name="vet", description="Treats sick animals.", prompt="You are a vet.")
    script = [call("agent_search", query="my animal is sick"), call("agent", name="vet", task="Help."), "Rest."]
    h, model = new(script, agents=[code.agents(vet, *experts(1000))])
    agent = h.agent("s")
    await agent.run("Go.")
    assert [entry.text for entry in await results(agent)] == ["- vet: Treats sick animals.", "Rest."]
    assert "vet" not in model.requests[0].system
    assert len(model.requests[0].system) < 12_000
    assert "tool_call" in described(model.requests[2])


def skills(count):
    return [Skill(name=f"job-{n}", description=f"Does job {n}. " * (5 + n % 9), body="Body.") for n in range(count)]


def test_names_are_listed_before_entries_are_dropped_and_check_says_which():
    h = Harness.new(skills=[code.skills(*skills(300))], agents=[code.agents(*experts(900))])
    prompt = h.snapshot().system_prompt
    assert len(re.findall(r"^- job-\d+", prompt, re.MULTILINE)) == 300
    assert "\n- job-299: Does" in prompt
    past = lint.check(h).past_budget
    assert {cost.key for cost in past if cost.shown == "name"} == set(re.findall(r"^- (\S+)$", prompt, re.MULTILINE))
    unlisted = [cost.key for cost in past if cost.shown == "unlisted"]
    assert unlisted[0] == "expert-0"
    assert f"\n{len(unlisted)} more are not listed here." in prompt


@pytest.mark.parametrize("count", [100, 300, 2000])
@pytest.mark.parametrize("at", [0, 50, 2000])
def test_one_more_skill_changes_few_lines(count, at):
    before = skills(count)
    after = [*before[:at], Skill(name="new", description="A new one. " * 9, body="Body."), *before[at:]]
    old, now = (
        set(Harness.new(skills=[code.skills(*s)]).snapshot().system_prompt.split("\n")) for s in (before, after)
    )
    assert len(old ^ now) <= 8


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("Could you please help me with what I need to do about the weather?", ["WeatherLookup"]),
        ("github", ["repos"]),
        ("chargeback", ["refunds"]),
        ("money back", ["refunds"]),
        ("wasps", ["pests"]),
        ("mice", ["pests"]),
        ("poem", []),
        ("how to", ["chatty"]),
    ],
)
async def test_search_skips_stop_words_splits_camel_case_and_reads_examples(tmp_path, query, found):
    cases = [{"query": "wasps in the roof", "should_trigger": True}, {"query": "a poem", "should_trigger": False}]
    files = {
        "chatty/SKILL.md": "description: How to help you with what you need to do, if I could.",
        "weather/SKILL.md": "name: WeatherLookup\ndescription: Forecasts.",
        "repos/SKILL.md": "description: Works on GitHub.",
        "refunds/SKILL.md": "description: Refunds.\nwhen_to_use: On a chargeback.\nexamples: [I want my money back]",
        "pests/SKILL.md": "description: Pest control.",
        "pests/evals/triggers.json": "\ufeff" + json.dumps(cases),
        "pests/evals/evals.json": json.dumps({"evals": [{"prompt": "We have mice."}]}),
        "pests/evals/broken.json": "{",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"---\n{text}\n---\nBody." if name.endswith(".md") else text, "utf-8")
    [text] = await answers([call("skill_search", query=query)], skills=[fs.skills(tmp_path)], skill_budget=0)
    assert re.findall(r"^- (\w+):", text, re.MULTILINE) == found


def last(query, candidates):
    return candidates[-1:]


async def last_later(query, candidates):
    return candidates[-1:]


@pytest.mark.parametrize("ranker", [last, last_later])
async def test_a_hosts_ranker_serves_all_three_searches(ranker):
    script = [call(f"{kind}_search", query="anything") for kind in ("skill", "agent", "tool")]
    sources = {"skills": [code.skills(*skills(300))], "agents": [code.agents(*experts(300))]}
    texts = await answers(script, refund, ranker=ranker, **sources)
    assert [re.findall(r"^- (\S+):", text, re.MULTILINE) for text in texts] == [["job-299"], ["expert-299"], ["refund"]]


async def test_a_ranker_that_fails_is_logged_and_words_take_its_place(caplog):
    [text] = await answers([call("tool_search", query="pay")], refund, ranker=lambda query, candidates: 1 / 0)
    assert "- refund: Pay" in text
    assert "ranker= failed" in caplog.text
