"""Calls that wait, late results and runs with no input, together with the other features."""

import pytest
from pydantic import BaseModel

from durable import ToolContext, tool
from harness import AgentDef, Harness, Limits, Skill
from harness.gates import Failure, Gates
from harness.memory import Todo
from harness.policies.bounds import inject
from harness.policies.concealing import ForEndUser
from harness.policies.convergence import MinToolCalls, StopRepeats, Timeouts
from harness.policies.permissions import Permissions, Unattended, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.workflow import Workflow
from resolvers import code
from tests.durable.kit import results, seen
from tests.support.jobs import Jobs

DONE = {"url": "orders.csv"}
CLERK = [code.agents(AgentDef(name="clerk", description="Exports.", prompt="You are the clerk."))]


@pytest.fixture
def jobs():
    return Jobs()


@pytest.fixture
def build(tmp_path, jobs):
    def build(script, tools=(), **options):
        model = ScriptedModel(script)
        return Harness.new(model=model, tools=[*jobs.tools, *tools], store="memory://", workdir=tmp_path, **options)

    return build


async def wake(h, jobs, data=DONE, **options):
    assert await h.signal(jobs.address, data) == "accepted"
    return await (await h.open("s", **options)).resume()


async def test_a_bound_holds_a_background_call_to_the_settings_of_the_run_that_made_it(build, jobs):
    @tool(resumable=True)
    @inject("customer")
    async def statement(ctx: ToolContext, customer: str) -> str:
        await ctx.step("start", jobs.start, ctx.address("done"))
        await ctx.wait("done")
        return f"The statement of {customer}."

    h = build([call("statement"), "Not yet.", "Here."], [statement])
    agent = h.agent("s")
    await agent.run("Send it.", settings={"customer": "ann"})
    await agent.run("Now for Bob.", settings={"customer": "bob"})
    await wake(h, jobs)
    assert (await results(agent))[-1] == "The statement of ann."


@pytest.mark.parametrize("steering", [[], ["Hurry."]])
async def test_a_woken_run_stays_in_the_mode_that_the_session_has_come_to(build, jobs, steering):
    modes = Permissions(allow("export"), modes={"build": [], "plan": []})
    script = [call("export"), call("switch_mode", mode="plan", plan="Think."), "Planning.", "Here."]
    h = build(script, middleware=[modes])
    agent = h.agent("s")
    await agent.run("Export.")
    result = await agent.run("Plan.", settings={"mode": "build"})
    await agent.approve(result.pending[-1].call_id)
    await agent.resume()
    for words in steering:
        await agent.steer(words)
    assert (await wake(h, jobs)).text == "Here."
    assert (await agent.log()).state("mode") == "plan"
    assert [turn.text for turn in await agent.transcript() if turn.role == "user"] == ["Export.", "Plan.", *steering]


async def test_the_exception_of_a_late_result_is_kept_from_an_end_users_model(build, jobs):
    h = build([call("export"), "Not yet.", "It failed."])
    agent = h.agent("s", middleware=[ForEndUser()])
    await agent.run("Export.")
    await agent.run("Well?")
    await wake(h, jobs, {"error": "password=hunter2"}, allow_changes=True)
    told = seen(h.options.model.requests[-1])
    assert "hunter2" not in told
    assert "internal error (RuntimeError)" in told


async def test_a_rule_that_asks_asks_once_however_often_the_call_is_entered(build, jobs):
    h = build([call("export"), "Not yet.", "Here."], middleware=[Permissions(ask("export"))])
    agent = h.agent("s")
    await agent.approve((await agent.run("Export.")).pending[0].call_id)
    assert [item.kind for item in (await agent.resume()).pending] == ["signal"]
    await agent.run("Well?")
    assert ((await wake(h, jobs)).text, jobs.mailed) == ("Here.", ["orders"])


async def test_a_rule_that_comes_while_a_call_waits_stops_it_and_the_model_learns_how_far_it_came(build, jobs):
    h = build([call("export"), "Not yet.", "Stopped."])
    agent = h.agent("s")
    await agent.run("Export.")
    await agent.run("Well?")
    await wake(h, jobs, middleware=[Permissions(deny("export"))])
    assert "Steps that finished: 'start'" in (await results(agent))[-1]
    assert jobs.mailed == []


async def test_the_note_that_a_call_is_still_running_is_no_successful_call(build, jobs):
    h = build([call("export"), "Done.", "Done."], middleware=[MinToolCalls(retries=1)])
    agent = h.agent("s")
    await agent.run("Export.")
    await agent.steer("Hurry.")
    assert (await agent.resume()).status == "limit"


async def test_a_late_result_is_news_to_a_run_that_has_been_repeating_itself(build, jobs):
    looks = []

    @tool
    async def look() -> str:
        looks.append(1)
        if len(looks) == 3:
            await h.signal(jobs.address, DONE)
        return "nothing"

    h = build([call("export"), *[call("look")] * 4, "Here."], [look], middleware=[StopRepeats()])
    agent = h.agent("s")
    await agent.run("Export.")
    assert (await agent.run("Well?")).status == "completed"


async def test_waiting_counts_towards_no_timeout_or_limit(skip_time, build, jobs):
    h = build([call("export"), "Here."], middleware=[Timeouts(100), Limits(seconds=100, tool_calls=1), Unattended()])
    await h.agent("s").run("Export.")
    skip_time(200)
    await wake(h, jobs)
    assert await results(h.agent("s")) == ["orders.csv"]


async def test_gates_and_memory_hold_in_a_woken_run(build, jobs):
    def polite(run):
        if "please" not in run.text:
            yield Failure("rude", "answer", "say please")

    todo = Todo()
    script = [call("todo", items=[{"text": "Export", "status": "pending"}]), call("export"), "Wait, please."]
    h = build([*script, "Here.", "Take it, please."], middleware=[Gates(polite), todo])
    agent = h.agent("s")
    await agent.run("Export.")
    await agent.run("Well?")
    assert (await wake(h, jobs)).text == "Take it, please."
    assert [item.text for item in todo.get(await agent.log()).items] == ["Export"]


async def test_a_skills_function_waits_in_the_background_across_compaction(build, jobs):
    skill = Skill(name="data", description="Exports.", body="Export.", functions=tuple(jobs.tools))
    script = [call("skill", name="data"), call("export"), "Not yet.", "A summary.", "Here."]
    h = Harness.new(model=ScriptedModel(script), skills=[code.skills(skill)], store="memory://")
    agent = h.agent("s")
    assert (await agent.run("Export.")).pending[0].name == "export"
    await agent.run("Well?")
    await agent.compact()
    assert ((await wake(h, jobs)).text, jobs.mailed) == ("Here.", ["orders"])


async def test_a_typed_run_keeps_its_output_after_a_later_run_is_woken(build, jobs):
    class Answer(BaseModel):
        ready: bool

    h = build([call("export"), '{"ready": false}', "Here."])
    agent = h.agent("s")
    await agent.run("Export.")
    assert (await agent.run("Well?", output=Answer, key="k")).output == Answer(ready=False)
    assert (await agent.resume(output=Answer)).output == Answer(ready=False)
    assert (await wake(h, jobs)).text == "Here."
    assert (await agent.run("Well?", output=Answer, key="k")).output == Answer(ready=False)


async def test_a_workflow_waits_in_a_stage_and_a_woken_run_does_not_reopen_a_finished_one(build, jobs, tmp_path):
    (tmp_path / "flow.yaml").write_text("name: f\nstages:\n- {id: a, brief: A}\n- {id: b, brief: B}\n")
    flow = Workflow(tmp_path / "flow.yaml")
    h = build([call("export"), "A is done.", "B is done.", call("export")], middleware=[flow])
    agent = h.agent("s")
    result = await flow.run(agent, "Go.")
    assert (result.status, result.stage, result.pending[0].kind) == ("paused", "a", "signal")
    await agent.steer("Do not wait.")
    assert (await flow.run(agent)).text == "B is done."
    assert (await wake(h, jobs)).status == "paused"
    assert flow.progress(await agent.log()) == {"a": "completed", "b": "completed"}
    assert (await flow.run(agent)).text == "B is done."


async def test_a_sub_agent_in_the_background_goes_on_within_the_woken_runs_limits(build, jobs):
    script = [call("agent", name="clerk", task="Export."), call("export"), "Not yet.", "Exported.", "Here."]
    h = build(script, agents=CLERK, middleware=[Limits(steps=4)])
    agent = h.agent("s")
    await agent.run("Export.")
    await agent.run("Well?")
    assert ((await wake(h, jobs)).text, jobs.mailed) == ("Here.", ["orders"])
