import asyncio
import itertools
import threading

import pytest

from durable import ModelError, ToolResult, UsageError
from harness import AgentDef, Harness, ToolError, tool
from harness.memory import Todo
from harness.policies.convergence import MinToolCalls, StopRepeats, Timeouts
from harness.testing import ScriptedModel, call
from resolvers import code

SCOUT = [code.agents(AgentDef(name="scout", description="Looks.", prompt="Look."))]
DISPATCH = call("agent", name="scout", task="Look.")


def search(query: str = "") -> str:
    if query == "bad":
        raise ToolError("no")
    return "nothing"


async def nap(seconds: float) -> str:
    await asyncio.sleep(seconds)
    return "rested"


def build(script, *middleware, tools=(search, nap), **options):
    model = ScriptedModel(script)
    return Harness.new(model=model, store="memory://", tools=tools, middleware=middleware, **options).agent("s")


async def results(agent):
    return [entry.text for entry in await agent.transcript() if isinstance(entry, ToolResult)]


async def test_a_slow_call_times_out_and_the_run_goes_on():
    release = threading.Event()

    def stuck() -> None:
        release.wait()

    script = [[call("nap", seconds=60), call("stuck"), call("search")], "Done."]
    agent = build(script, Timeouts(0.05, tools={"search": None}), tools=[nap, stuck, search])
    assert (await agent.run("Go.")).status == "completed"
    release.set()
    napped, blocked, searched = await results(agent)
    assert "timed out after 0.05 seconds and was stopped" in napped
    assert "may still be running. Its outcome is unknown" in blocked
    assert searched == "nothing"


@pytest.mark.parametrize(("named", "expected"), [({}, "Seen."), ({"agent": 0.05}, "This call timed out")])
async def test_a_sub_agent_is_timed_only_when_named(named, expected):
    async def slowly(request):
        if "Look." not in request.system:
            return "Done." if isinstance(request.messages[-1], ToolResult) else DISPATCH
        await asyncio.sleep(0.2)
        return "Seen."

    agent = build(slowly, Timeouts(0.05, tools=named), agents=SCOUT)
    await agent.run("Go.")
    assert (await results(agent))[0].startswith(expected)


async def test_a_timeout_lets_a_pause_through():
    agent = build([call("search"), "Done."], Timeouts(30), tools=[tool(search, approval=True)])
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    await agent.resume()
    assert await results(agent) == ["nothing"]


async def test_a_repeat_is_explained_then_ends_with_an_answer_even_across_a_resume():
    agent = build([call("search")] * 2 + [ModelError("down")] + [call("search")] * 2 + ["I give up."], StopRepeats())
    with pytest.raises(ModelError):
        await agent.run("Go.")
    result = await agent.resume()
    *_, explained, last = agent.model.requests
    assert explained.messages[-1].text.startswith("No progress: the same search call gave the same result 3 times")
    assert (explained.tool_choice, last.tool_choice) == ("auto", "none")
    assert (result.status, result.text) == ("limit", "I give up.")


async def test_steering_forgives_earlier_repeats():
    async def steer(_):
        await agent.steer("Try once more.")
        return call("search")

    agent = build([call("search"), call("search"), steer, call("search"), "Done."], StopRepeats())
    assert (await agent.run("Go.")).status == "completed"


async def test_a_cycle_of_two_calls_is_a_repeat():
    queries = itertools.cycle("ab")
    agent = build(lambda r: "Stuck." if r.tool_choice == "none" else call("search", query=next(queries)), StopRepeats())
    assert "same result 4 times" in (await agent.run("Go.")).reason


@pytest.mark.parametrize(
    "script",
    [
        [call("tick")] * 6,
        [step for n in range(6) for step in (call("search"), call("search", query=str(n)))],
        [[call("search")] * 6],
        [call("nap", seconds=0)] * 6,
    ],
    ids=["new results", "new work between", "twins in one reply", "ignored"],
)
async def test_progress_is_not_a_repeat(script):
    counter = itertools.count()
    tick = tool(lambda: next(counter), name="tick")
    agent = build([*script, "Done."], StopRepeats(ignore=["nap"]), tools=[search, nap, tick])
    assert (await agent.run("Go.")).status == "completed"


async def test_an_answer_waits_for_successful_calls_of_the_named_tools():
    script = [[call("nap", seconds=0), call("search", query="bad")], "Guess.", call("search"), "Known."]
    agent = build(script, MinToolCalls(tools=["search"]))
    assert (await agent.run("Go.")).text == "Known."
    assert "at least 1 successful search call, and has 0" in agent.model.requests[2].messages[-1].text


async def test_keeping_a_to_do_list_is_not_the_work():
    assert (await build([call("todo"), "Guess."], Todo(), MinToolCalls(retries=0)).run("Go.")).status == "limit"


async def test_refusals_are_bounded():
    agent = build(lambda _: "Guess.", MinToolCalls(2, retries=1))
    result = await agent.run("Go.")
    assert (result.status, len(agent.model.requests)) == ("limit", 2)
    assert result.reason == "the answer was refused: it needs 2 successful tool calls, and had 0"


async def test_a_planner_is_credited_with_its_specialists_calls_but_not_with_dispatching():
    script = [DISPATCH, "No idea.", "Guess.", DISPATCH, call("search"), "Found.", "Known."]
    assert (await build(script, MinToolCalls(), agents=SCOUT).run("Go.")).text == "Known."


async def test_named_roles_are_bound_instead_of_the_root():
    agent = build([DISPATCH, "Guess.", call("search"), "Found.", "Ok."], MinToolCalls(roles=["scout"]), agents=SCOUT)
    await agent.run("Go.")
    assert await results(agent) == ["Found."]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: MinToolCalls(tools="search"),
        lambda: StopRepeats(1),
        lambda: Timeouts({"nap": 1}),
        lambda: MinToolCalls(retries="2"),
    ],
)
def test_a_mistaken_option_is_refused(wrong):
    with pytest.raises(UsageError):
        wrong()
