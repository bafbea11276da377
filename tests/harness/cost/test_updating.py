"""A changed snapshot is appended to a session, and rewritten only when that is asked for, free or necessary."""

import pytest

from durable import PrefixChanged, Tool, tool
from durable.stores import transfer
from harness import AgentDef, Instructions, Skill
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, results, seen, stored
from tests.support import provider as wire

OPENING = "[Your configuration has been updated. What follows takes the place of anything that it contradicts.]"


def skills(**bodies):
    return [code.skills(Skill(name=name, description=f"How to {name}.", body=body)) for name, body in bodies.items()]


def rules(content, **more):
    return [code.instructions(Instructions(content=content, **more))]


def notes(request):
    return [turn.text.removeprefix(f"{OPENING}\n") for turn in request.messages if turn.text.startswith(OPENING)]


async def test_an_added_skill_keeps_the_prefix_and_the_reasoning_across_processes(build, provider, api):
    provider.script = [wire.say("One.", think="hm"), wire.call("skill", name="b"), "Two.", "Three."]
    await build(provider.model(api), skills=skills(a="A.")).agent("s").run("1")
    for words in "23":
        agent = await build(provider.model(api), skills=skills(a="A.", b="B.")).open("s")
        await agent.run(words)
    assert len({request.system for request in provider.requests}) == 1
    assert await stored(agent, PrefixChanged) == []
    note = "This is new in the system prompt under '# Skills':\n<passage>\n- b: How to b.\n</passage>"
    assert provider.requests[-1].text.count(f"{OPENING}\n{note}") == 1
    assert await results(agent) == ['<skill name="b">\nB.\n</skill>']


@pytest.mark.parametrize("by", ["user", "model"])
async def test_a_loaded_skill_is_replaced_with_its_arguments_and_again_after_a_rollback(build, by):
    model = ScriptedModel([*[call("skill", name="a", arguments="x")] * (by == "model"), "1", "2", "3", "4"])
    h = build(model)
    good, bad = (h.agent("s", skills=skills(a=f"{word} $ARGUMENTS.")) for word in ("Good", "Bad"))
    await good.run(good.skill("a", "x") if by == "user" else "Go.")
    await bad.run("Edited.")
    await good.run("Rolled back.")
    texts = [turn.text for turn in model.requests[-1].messages]
    stop = f"{OPENING}\nStop following the text of the skill 'a' that you were given earlier."
    assert texts[-7:] == [
        *(stop, '<skill name="a">\nBad x.\n</skill>', "Edited.", "2"),
        *(stop, '<skill name="a">\nGood x.\n</skill>', "Rolled back."),
    ]
    await good.rewrite()
    await good.run("Again.")
    assert [seen(model.requests[-1]).count(words) for words in ("Bad", "Good x.", OPENING)] == [0, 1, 0]


async def test_a_withdrawn_skill_and_folder_rule_do_not_outlast_compaction(build):
    @tool(paths=["path"], read_only=True)
    def look(path: str) -> str:
        return "ok"

    first = [call("skill", name="a"), call("look", path="web/x")]
    model = ScriptedModel([first, "Long. " * 900, "Short.", "Summary.", "Done."])
    h = build(model, tools=[look])
    await h.agent("s", skills=skills(a="SECRET", b="B."), instructions=rules("RULE", dir="web")).run("Go.")
    agent = h.agent("s", skills=skills(b="B."))
    await agent.run("Next.")
    assert [turn.text for turn in model.requests[-1].messages[-3:-1]] == [
        "The skill 'a' has been withdrawn.",
        "No instructions apply to web now.",
    ]
    await agent.compact()
    await agent.run("Last.")
    request = model.requests[-1]
    assert (request.system, notes(request)) == (agent.snapshot.system_prompt, [])
    assert "SECRET" not in seen(request) and "RULE" not in seen(request)


async def test_a_compaction_in_the_middle_of_a_run_rewrites_for_free(build):
    @tool(preview=False)
    def dump() -> str:
        return "x" * 4000

    def script(request):
        if request.purpose == "summary":
            return "Summary."
        return call("dump") if request.messages[-1].text != "1" and "Summary." not in seen(request) else "Done."

    model = ScriptedModel(script, window=4000)
    h = build(model, tools=[dump])
    await h.agent("s", instructions=rules("Old.")).run("1")
    await h.agent("s", instructions=rules("New.")).run("2")
    first_summary = [request.purpose for request in model.requests].index("summary")
    before, after = model.requests[first_summary - 1], model.requests[-1]
    assert ("Old." in before.system, len(notes(before))) == (True, 1)
    assert ("Old." in after.system, "New." in after.system, notes(after)) == (False, True, [])


async def test_a_removed_tool_stays_described_and_is_refused_at_once(build):
    desk = Desk()
    model = ScriptedModel(["1", call("send"), "2", "3"])
    h = build(model, tools=desk.tools)
    await h.agent("s").run("1")
    agent = h.agent("s", allow_tools=["pay"])
    await agent.run("2")
    assert notes(model.requests[1]) == ["These tools are gone, and calls of them are refused: send, hang."]
    assert (desk.done, await results(agent)) == ([], ["There is no tool 'send'. The tools are: pay, read_result."])
    await h.agent("s").run("3")
    assert notes(model.requests[-1])[-1].startswith("The tool send is now as follows.")
    assert {tuple(spec.name for spec in request.tools) for request in model.requests} == {
        ("send", "pay", "hang", "read_result")
    }


async def test_an_added_tool_is_appended_only_if_the_model_can_reach_it(build):
    send, pay, _ = Desk().tools
    many = [Tool(f"t{n}", "Words. " * 200, {"type": "object"}, str) for n in range(100)]
    for session, others in (("few", []), ("many", many)):
        model = ScriptedModel(["1", "2"])
        await build(model, tools=[send, *others]).agent(session).run("1")
        await build(model, tools=[send, pay, *others]).agent(session).run("2")
        can_reach = "tool_call" in [spec.name for spec in model.requests[0].tools]
        assert (model.requests[0].tools == model.requests[1].tools) == can_reach
        assert ("The tool pay is now as follows, called through tool_call." in seen(model.requests[1])) == can_reach


@pytest.mark.parametrize(
    "change", [{"role": "critic"}, {"instructions": rules("Many words. " * 500)}], ids=["role", "rules"]
)
async def test_another_role_or_a_very_different_prompt_is_rewritten(build, change):
    model = ScriptedModel(["1", "2"])
    h = build(model, agents=[code.agents(AgentDef(name="critic", description="Judges.", prompt="You judge."))])
    await h.agent("s").run("1")
    agent = h.agent("s", **change)
    await agent.run("2")
    assert (model.requests[1].system, notes(model.requests[1])) == (agent.snapshot.system_prompt, [])


async def test_withdrawn_text_does_not_come_back_on_an_older_branch(build):
    model = ScriptedModel(lambda request: "Ok.")
    h = build(model)
    await h.agent("s", instructions=rules("SECRET")).run("1")
    agent = h.agent("s", instructions=rules("Public."))
    await agent.run("2")
    assert "SECRET" in model.requests[-1].system
    await agent.rewrite()
    await agent.run("3")
    await agent.branch((await agent.transcript())[3].id)
    await agent.run("4")
    assert ["SECRET" in request.system + seen(request) for request in model.requests[2:]] == [False, False]


async def test_a_change_during_a_pause_comes_after_the_results_and_holds_in_a_copy_and_a_fork(build, provider, api):
    desk = Desk()
    provider.script = [wire.call("pay"), "Paid.", "Copied."]
    h = build(provider.model(api), tools=desk.tools)
    [pending] = (await h.agent("s", instructions=rules("Old.")).run("Go.")).pending
    agent = h.agent("s", instructions=rules("New."))
    await agent.approve(pending.call_id)
    await agent.resume()
    assert provider.requests[1].last.text == (
        f"{OPENING}\nThis no longer holds in the system prompt under '# Instructions':\n<passage>\nOld.\n</passage>\n"
        "This is new in the system prompt under '# Instructions':\n<passage>\nNew.\n</passage>"
    )
    await agent.fork("twin")
    elsewhere = h.overlaid(store="memory://")
    await transfer.copy(h.store, elsewhere.store, ["twin"])
    await elsewhere.agent("twin", instructions=rules("New.")).run("More.")
    assert len({request.system for request in provider.requests}) == 1
