"""Loaded skills that fill the window."""

import re

import pytest

from durable import Compacted, Retrying, ToolResult
from harness import AgentDef, Harness, Skill, tool
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import seen, stored
from tests.support import provider as wire

WINDOW = 10_000


def jobs(count, size=6000, **fields):
    body = "For $ARGUMENTS. " + "x" * size
    return [Skill(name=f"job{number}", description="A job.", body=body, **fields) for number in range(count)]


def in_view(text):
    return re.findall(r'<skill name="job(\d+)">', text)


def number_of(name, text):
    return int(re.search(rf"- skill:{name}: read_result\(result=(\d+), offset=0\)", text)[1])


def obeying():
    """A script that does once what the user says: "load NAME", "reread NAME" or "use FUNCTION"."""
    obeyed = set()

    def script(request):
        if request.purpose == "summary":
            return "NOTES"
        said = [turn for turn in request.messages if turn.role == "user" and not turn.injection]
        if not said or said[-1].id in obeyed:
            return "Done."
        obeyed.add(said[-1].id)
        verb, _, name = said[-1].text.partition(" ")
        if verb == "reread":
            return call("read_result", result=number_of(name, seen(request)), offset=0)
        return {"load": call("skill", name=name), "use": call(name)}.get(verb, "Hello.")

    return script


def new(skills, script=None, **options):
    model = ScriptedModel(script or obeying(), window=WINDOW)
    return Harness.new(model=model, store="memory://", skills=[code.skills(*skills)], **options), model


@pytest.mark.parametrize("api", wire.APIS)
@pytest.mark.parametrize("window", [WINDOW, None], ids=["known window", "unknown window"])
async def test_the_oldest_skills_make_room_and_can_be_loaded_again(api, window):
    turns = []

    def script(request):
        return "NOTES" if "Write the notes now." in request.last.text else turns.pop(0)

    with wire.Provider(script, window=WINDOW) as provider:
        h = Harness.new(
            model=provider.model(api, id="unlisted", window=window), store="memory://", skills=[code.skills(*jobs(12))]
        )
        for number in [*range(12), 0]:
            turns += [wire.Turn(calls=(wire.Call("skill", {"name": f"job{number}"}),), think="hm"), "Done."]
            assert (await h.agent("s").run("Next.")).text == "Done."
            assert str(number) in in_view(provider.requests[-1].text)
    last = provider.requests[-1].text
    assert "1" not in in_view(last) and number_of("job1", last)
    assert not provider.rejections and bool(provider.overflows) == (window is None)


async def test_a_skill_that_only_the_user_can_load_comes_back_with_their_arguments():
    h, model = new([*jobs(8, disable_model_invocation=True), Skill(name="open", description="O.", body="O.")])
    agent = h.agent("s")
    for number in range(7):
        await agent.run(agent.skill(f"job{number}", f"v{number}"))
    assert {"skill:job0", "skill:job1", "skill:job2"} <= (await agent.log()).set_aside.keys()
    for words in ("load job0", "reread job1", "load job7"):
        await agent.run(words)
    by_name, by_number, never_loaded = await stored(agent, ToolResult)
    assert ("For v0." in by_name.text, "For v1." in by_number.text, never_loaded.is_error) == (True, True, True)
    await agent.run(agent.skill("job2", "v2"))
    assert "2" in in_view(seen(model.requests[-1]))


async def test_preloaded_skills_that_do_not_fit_are_set_aside_once_and_can_be_read():
    role = AgentDef(name="all", description="All.", prompt="P.", skills=[f"job{number}" for number in range(8)])
    h, model = new(jobs(8), agents=[code.agents(role)], role="all", tools=[tool(lambda: "", name="idle")])
    for _ in range(3):
        run = h.agent("s").run("Hi.")
        assert not [event async for event in run if isinstance(event, Retrying)]
        assert in_view(seen(model.requests[-1])) == ["3", "4", "5", "6", "7"]
    assert len(model.requests) == 3 and len(await stored(h.agent("s"), Compacted)) == 1
    await h.agent("s").run("reread job0")
    assert "0" in in_view(seen(model.requests[-1]))


async def test_an_agent_with_no_tools_has_its_oldest_skills_summarised():
    h, model = new(jobs(8, disable_model_invocation=True))
    agent = h.agent("s")
    for number in range(8):
        assert (await agent.run(agent.skill(f"job{number}"))).text == "Hello."
    assert "read_result" not in seen(model.requests[-1]) and "0" not in in_view(seen(model.requests[-1]))
    assert "0" in in_view("".join(seen(request) for request in model.requests if request.purpose == "summary"))


async def test_a_function_of_a_skill_that_was_set_aside_still_runs_once_it_is_approved():
    first, *others = jobs(5)
    pay = tool(lambda: "paid", name="pay", approval=True)
    h, _ = new([first.model_copy(update={"functions": (pay,)}), *others])
    agent = h.agent("s")
    for number in range(4):
        await agent.run(f"load job{number}")
    [pending] = (await agent.run("use pay")).pending
    assert "skill:job0" in (await agent.compact()).set_aside
    await agent.approve(pending.call_id)
    await h.agent("s").resume()
    assert (await stored(agent, ToolResult))[-1].text == "paid"


async def test_one_skill_that_takes_most_of_the_window_stays_and_one_that_exceeds_it_bricks_nothing():
    large, huge = jobs(1, 26_000)[0], jobs(2, 50_000)[1]
    h, model = new([large, huge])
    agent = h.agent("s")
    for words in ("load job0", "y" * 5000, "y" * 5000, "load job1", "Hi."):
        assert (await agent.run(words)).status == "completed"
    assert list((await agent.log()).set_aside) == ["skill:job1"] and in_view(seen(model.requests[-1])) == ["0"]
    await agent.run("reread job1")
    assert (await stored(agent, ToolResult))[-1].text.endswith("offset=40000).]")


async def test_a_sub_agent_makes_room_in_its_own_window():
    turns = [call("skill", name=f"job{number}") for number in range(10)]

    def script(request):
        if request.purpose == "summary":
            return "NOTES"
        if request.system.startswith("Work."):
            return turns.pop(0) if turns else "All done."
        return request.messages[-1].text if request.messages[-1].role == "tool" else call("worker", task="Go.")

    h, _ = new(jobs(10), script, agents=[code.agents(AgentDef(name="worker", description="W.", prompt="Work."))])
    assert (await h.agent("s").run("Go.")).text == "All done."
