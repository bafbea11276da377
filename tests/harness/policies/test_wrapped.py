"""Each policy does the same inside other middleware that forwards its hooks, and when steering enters it again."""

import asyncio

import pytest

from durable import Middleware, Reply, UsageError
from harness import Harness, Limits, tool
from harness.gates import Failure, Gates, Report
from harness.memory import Todo
from harness.policies.convergence import MinToolCalls, StopRepeats, Timeouts
from harness.policies.permissions import READ_ONLY, Permissions, Unattended, ask, deny
from harness.testing import ScriptedModel, call
from harness.workflow import Workflow
from tests.support.calling import results

FLOW = "name: w\nstages: [{id: a, brief: A., gates: [good], limits: {steps: 4}}, {id: b, brief: B.}]"


class Forwarding(Middleware):
    def __init__(self, inner):
        self._inner = inner
        self.tools = list(inner.tools)

    async def wrap_run(self, run, next):
        return await self._inner.wrap_run(run, next)

    async def wrap_model(self, run, request, next):
        return await self._inner.wrap_model(run, request, next)

    async def wrap_tool(self, run, call, next):
        return await self._inner.wrap_tool(run, call, next)

    async def veto_stop(self, run):
        return await self._inner.veto_stop(run)


def work() -> str:
    return "worked"


async def hang() -> None:
    await asyncio.Event().wait()


@tool(read_only=True)
def look() -> str:
    return "looked"


def good(run):
    return [] if run.text == "good" else [Failure("bad", "answer", "say good")]


@pytest.fixture(params=["bare", "wrapped"])
def steered(request, tmp_path):
    """An agent that is steered while its first call runs, and then follows the script."""

    def build(script, *middleware):
        async def steer(_):
            await agent.steer("Also this.")
            return call("look")

        if request.param == "wrapped":
            middleware = list(map(Forwarding, middleware))
        options = {"store": "memory://", "tools": [work, hang, look], "middleware": middleware}
        agent = Harness.new(model=ScriptedModel([steer, *script]), **options).agent("s", tmp_path)
        return agent

    return build


async def test_steering_does_not_undo_a_change_of_mode_or_repeat_its_note(steered):
    async def steer_again(_):
        await agent.steer("And this.")
        return call("look")

    script = [call("work"), call("switch_mode", mode="edit", plan="p"), steer_again, call("work"), "Done."]
    agent = steered(script, Permissions(modes={"edit": [], "plan": [READ_ONLY]}))
    await agent.approve((await agent.run("Go.", settings={"mode": "plan"})).pending[0].call_id)
    await agent.resume()
    assert [result.is_error for result in await results(agent)] == [False, True, False, False, False]
    told = [turn.text[:15] for turn in agent.model.requests[-1].messages if turn.text.startswith("You are in")]
    assert told == ["You are in plan", "You are in edit"]


async def test_an_idle_rule_is_logged_once(steered, caplog):
    await steered(["Done."], Permissions(deny("wrok")), Timeouts(tools={"wrok": 1})).run("Go.")
    assert caplog.text.count("did you mean 'work'?") == 2


@pytest.mark.parametrize("order", [1, -1])
async def test_unattended_refuses_and_the_steering_goes_in_once(steered, order):
    agent = steered([call("work"), "Done."], *[Unattended(), Permissions(ask("work", "look"))][::order])
    assert (await agent.run("Go.")).status == "completed"
    assert ["nobody is here" in result.text for result in await results(agent)] == [True, True]
    assert [turn.text for turn in await agent.transcript()].count("Also this.") == 1


async def test_steering_refills_no_budget(steered):
    agent = steered([call("work"), "So far."], Limits(steps=3))
    assert (await agent.run("Go.")).reason == "the run reached its limit of 3 steps"


async def test_timeouts_and_repeats_hold(steered):
    agent = steered([call("hang")] * 3 + ["Stuck."], Timeouts(tools={"hang": 0.5}), StopRepeats(2))
    assert (await agent.run("Go.")).reason == "the same hang call gave the same result 3 times"


async def test_calls_from_before_the_steering_count_and_a_to_do_list_does_not(steered):
    todo = Todo()
    agent = steered([call("todo", items=[{"text": "a"}]), "Guess."], todo, MinToolCalls(2, retries=0))
    assert (await agent.run("Go.")).reason.endswith("and had 1")
    assert [item.text for item in todo.get(await agent.log()).items] == ["a"]


async def test_several_gates_make_one_count(steered):
    agent = steered([call("check"), "bad", "good"], Gates(good), Gates(good))
    assert (await agent.run("Go.")).status == "completed"
    assert (await results(agent))[1].text.startswith("2 to fix")
    assert Report.last(await agent.log()).count == 0


@pytest.fixture
def flow(tmp_path):
    (tmp_path / "flow.yaml").write_text(FLOW)
    return Workflow(tmp_path / "flow.yaml", gates={"good": good})


async def test_a_workflow_keeps_its_gates_and_limits_and_briefs_each_stage_once(steered, flow):
    agent = steered(["bad", call("work"), "So far.", "good", "Done."], flow)
    assert (await flow.run(agent, "Go.")).reason == "the run reached its limit of 4 steps"
    assert (await flow.run(agent)).status == "completed"
    assert sum(turn.text.startswith("Workflow w") for turn in agent.model.requests[-1].messages) == 2


async def test_a_workflow_runs_no_stage_on_an_agent_that_lacks_it(steered, flow):
    agent = steered(["Done."], Gates())
    with pytest.raises(UsageError, match="does not have this workflow"):
        await flow.run(agent, "Go.")
    assert flow.progress(await agent.log()) == {"a": "waiting", "b": "waiting"}
    await agent.run("Go.")
    assert sum(isinstance(turn, Reply) for turn in await agent.transcript()) == 2
