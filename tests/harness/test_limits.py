import asyncio
import time

import pytest

from durable import Message, ModelError, Reply, ToolResult, Usage, UsageError
from harness import AgentDef, Harness, Limits, tool
from harness.testing import ScriptedModel, call
from resolvers import code, fs
from tests.support.crash import die, exit_code, note, notes

NOTHING = Usage()
PRICED = "anthropic/claude-sonnet-4-5"
WORKER = [code.agents(AgentDef(name="worker", description="Works.", prompt="I am the worker."))]


@tool(parallel=True)
async def work(seconds: float = 0) -> str:
    await asyncio.sleep(seconds)
    return "done"


def tireless(*calls, usage=NOTHING):
    def script(request):
        return Reply("so far", usage=usage) if request.tool_choice == "none" else Reply("", calls, usage=usage)

    return script


def delegating(children=1, child=None):
    async def script(request):
        await asyncio.sleep(0.005)
        if "I am the worker." in request.system:
            return (child or tireless(call("work")))(request)
        return tireless(*[call("agent", name="worker", task="Go.")] * children)(request)

    return script


def build(model, *middleware, **options):
    options = {"store": "memory://", "tools": [work]} | options
    return Harness.new(model=model, middleware=middleware, **options).agent("s")


def warned(request):
    return any(isinstance(turn, Message) and "close to the limit" in turn.text for turn in request.messages)


async def test_the_model_is_warned_one_step_early_then_answers_without_tools():
    model = ScriptedModel(tireless(call("work")))
    result = await build(model, Limits(steps=4)).run("Go.")
    assert (result.status, result.text, result.reason) == ("limit", "so far", "the run reached its limit of 4 steps")
    assert [warned(request) for request in model.requests] == [False, False, True, True]
    assert [request.tool_choice for request in model.requests] == ["auto"] * 3 + ["none"]
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert (after.messages[: len(before.messages)], after.tools) == (before.messages, before.tools)


async def test_calls_in_the_last_reply_are_not_run_and_the_next_run_has_a_new_budget():
    agent = build(ScriptedModel([call("work"), ["Stubborn.", call("work")], "Fresh."]), max_steps=2)
    assert (await agent.run("Go.")).text == "Stubborn."
    assert [entry.is_error for entry in await agent.transcript() if isinstance(entry, ToolResult)] == [False, True]
    assert (await agent.run("Again.")).status == "completed"


async def test_calls_past_the_budget_are_refused_within_one_reply():
    agent = build(ScriptedModel(tireless(call("work"), call("work"))), Limits(tool_calls=3))
    assert (await agent.run("Go.")).status == "limit"
    results = [entry.text for entry in await agent.transcript() if isinstance(entry, ToolResult)]
    assert sorted(results) == ["Not run: the limit of 3 tool calls is used up.", "done", "done", "done"]


@pytest.mark.parametrize("limits", [Limits(tokens=250_000), Limits(cost=0.75)])
async def test_tokens_and_cost_warn_then_stop(limits):
    model = ScriptedModel(tireless(call("work"), usage=Usage(100_000, 0)), name=PRICED)
    assert (await build(model, limits).run("Go.")).status == "limit"
    assert [warned(request) for request in model.requests] == [False, False, True, True]


async def test_a_batch_of_calls_that_would_use_up_the_budget_is_warned():
    model = ScriptedModel(tireless(*[call("work")] * 4))
    await build(model, Limits(tool_calls=8)).run("Go.")
    assert [warned(request) for request in model.requests] == [False, True, True]


async def test_an_unknown_price_is_an_error_before_anything_is_spent():
    model = ScriptedModel(["Hi."])
    with pytest.raises(UsageError, match="price of scripted is unknown"):
        await build(model, Limits(cost=1)).run("Go.")
    assert not model.requests


async def test_time_counts_work_and_not_pauses(monkeypatch):
    skew, real = [0], time.time
    monkeypatch.setattr(time, "time", lambda: real() + skew[0])

    @tool(approval=True)
    def slow() -> None:
        skew[0] += 40

    agent = build(ScriptedModel(tireless(call("slow"))), Limits(seconds=100), tools=[slow])
    result, pauses = await agent.run("Go."), 0
    while result.status == "paused":
        pauses, skew[0] = pauses + 1, skew[0] + 86_400
        await agent.approve(result.pending[0].call_id)
        skew[0] += 86_400
        result = await agent.resume()
    assert (pauses, result.reason) == (3, "the run reached its limit of 100 seconds")


async def test_time_between_a_crash_and_the_resume_is_free(monkeypatch, tmp_path):
    def agent(script):
        return build(ScriptedModel(script), Limits(seconds=100), store=f"sqlite:///{tmp_path}/s.db")

    exit_code(lambda: agent([call("work"), lambda _: die()]).run("Go.").wait())
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 86_400)
    # The new day makes the seeder add a note ahead of the entry that resumes the run.
    with pytest.raises(ModelError):
        await agent([ModelError("down")]).resume()
    assert (await agent(["Done."]).resume()).status == "completed"


@pytest.mark.parametrize("children", [1, 3])
@pytest.mark.parametrize("steps", range(2, 12))
async def test_steps_hold_exactly_over_a_tree(children, steps):
    model = ScriptedModel(delegating(children))
    result = await build(model, Limits(steps=steps), agents=WORKER).run("Go.")
    assert (result.status, result.text) == ("limit", "so far")
    assert len(model.requests) == steps


async def test_parallel_sub_agents_share_the_tool_calls():
    ran = []

    @tool(name="work")
    def counted() -> None:
        ran.append(1)

    await build(ScriptedModel(delegating(3)), Limits(tool_calls=8), agents=WORKER, tools=[counted]).run("Go.")
    assert len(ran) == 8 - 3


async def test_a_sub_agent_and_then_its_parent_answer_when_the_tokens_run_out():
    spending = tireless(call("work"), usage=Usage(1000, 0))
    model = ScriptedModel(delegating(child=spending))
    result = await build(model, Limits(tokens=3500), agents=WORKER).run("Go.")
    assert [request.tool_choice for request in model.requests] == ["auto"] * 5 + ["none"] * 2
    assert result.usage.input_tokens > 5000


async def test_a_definition_narrows_its_own_limits_and_cannot_widen_them(tmp_path):
    for name, header in {"short": "limits: {tool_calls: 1}", "greedy": "maxTurns: 50"}.items():
        (tmp_path / f"{name}.md").write_text(f"---\nname: {name}\ndescription: x\n{header}\n---\nWork.")
    for role, steps in {"short": 2, "greedy": 5}.items():
        model = ScriptedModel(tireless(call("work")))
        await build(model, agents=[fs.agents(tmp_path)], role=role, max_steps=5).run("Go.")
        assert len(model.requests) == steps


async def test_a_definition_cannot_spend_past_its_limits_through_a_sub_agent(tmp_path):
    (tmp_path / "boss.md").write_text("---\ndescription: x\nlimits: {tool_calls: 3}\n---\nDelegate.")
    model = ScriptedModel(delegating())
    await build(model, agents=[*WORKER, fs.agents(tmp_path)], role="boss").run("Go.")
    assert [request.tool_choice for request in model.requests] == ["auto"] * 3 + ["none"] * 2


async def test_a_failed_last_step_is_tried_again_with_one_note():
    model = ScriptedModel([call("work"), ModelError("down"), "so far"])
    agent = build(model, Limits(steps=2))
    with pytest.raises(ModelError):
        await agent.run("Go.")
    assert (await agent.resume()).status == "limit"
    assert model.requests[-1] == model.requests[-2]


@pytest.mark.parametrize("killed_at", range(1, 7))
def test_a_kill_does_not_refill_the_budget_of_a_tree(tmp_path, killed_at):
    answered = tmp_path / "answered"

    def work_on(kill):
        async def script(request):
            if kill and len(notes(answered)) + 1 == killed_at:
                die()
            note(answered, "step")
            return await delegating()(request)

        agent = build(ScriptedModel(script), Limits(steps=6), agents=WORKER, store=f"sqlite:///{tmp_path}/s.db")
        return agent.run("Go.", key="k").wait()

    assert exit_code(work_on, True) == -9
    assert (work_on(False).status, len(notes(answered))) == ("limit", 6)


@pytest.mark.parametrize("wrong", [{"steps": 0}, {"steps": 2.5}, {"tokens": -1}, {"cost": "1"}, {"seconds": True}])
def test_a_budget_must_be_an_amount(wrong):
    with pytest.raises(UsageError, match="positive"):
        Limits(**wrong)
