"""Where the opt-in layers meet."""

import pytest
from pydantic import BaseModel

from durable import Reply, ToolContext, UsageError
from harness import AgentDef, Limits, Skill, tool
from harness.gates import Failure, Gates, Report
from harness.memory import Memory, Notes, Todo
from harness.policies.bounds import clamp
from harness.policies.convergence import Timeouts
from harness.policies.permissions import READ_ONLY, Permissions, Unattended, allow, deny
from harness.testing import call
from harness.workflow import Workflow, WorkflowError
from resolvers import code
from tests.support.calling import fate, results, scripted

HELPER = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
DELEGATE = call("agent", name="helper", task="Go.")


class Count(BaseModel):
    n: int = 0


@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"


BILLING = [code.skills(Skill(name="billing", description="Bills.", body="Bill.", functions=[refund]))]
REFUND = [call("skill", name="billing"), call("skill_call", function="refund", arguments={"cents": 5})]


def no_ones(run):
    return [Failure("one", "answer", "use another number")] * ("1" in run.text)


async def test_a_mode_binds_a_skill_function_in_a_sub_agent(tmp_path):
    modes = Permissions(allow("refund"), modes={"plan": [READ_ONLY], "edit": []})
    script = [DELEGATE, *REFUND, lambda request: request.messages[-1].text, "done"]
    agent = scripted(tmp_path, *script, *script, skills=BILLING, agents=HELPER, middleware=[modes])
    await agent.run("Go.")
    await agent.run("Go.", settings={"mode": "edit"})
    refused, made = await results(agent)
    assert "not permitted in plan mode" in refused.text and made.text == "refunded 5"


async def test_a_rule_that_could_never_match_a_skill_function_is_an_error(tmp_path):
    with pytest.raises(UsageError, match="its own name"):
        deny("skill_call")
    agent = scripted(tmp_path, *REFUND, skills=BILLING, middleware=[Permissions(deny("refund", cent=5))])
    with pytest.raises(UsageError, match="its arguments are"):
        await agent.run("Go.")


async def test_gates_judge_a_typed_answer_after_a_pause(tmp_path):
    script = ["no JSON", '{"n": 1}', call("refund", cents=5), '{"n": 2}']
    agent = scripted(tmp_path, *script, tools=[refund], middleware=[Gates(no_ones)])
    await agent.approve((await agent.run("Go.", output=Count)).pending[0].call_id)
    result = await agent.resume(output=Count)
    assert (result.status, result.output, Report.last(await agent.log()).count) == ("completed", Count(n=2), 0)


async def test_an_answer_that_a_limit_forced_does_not_inherit_a_passing_report(tmp_path):
    agent = scripted(tmp_path, "2", call("check"), "1", middleware=[Gates(no_ones), Limits(steps=2)])
    assert [(await agent.run("Go.")).status for _ in "ab"] == ["completed", "limit"]
    assert Report.last(await agent.log()) is None


async def test_a_misspelt_role_does_not_switch_the_gates_off(tmp_path):
    with pytest.raises(UsageError, match="helpr"):
        await scripted(tmp_path, "1", agents=HELPER, middleware=[Gates(no_ones, roles=["helpr"])]).run("Go.")


async def test_the_newest_memory_is_the_last_that_the_model_reads(tmp_path):
    memory = Memory(Count)

    async def reset(ctx: ToolContext) -> None:
        memory.set(ctx.run, Count(n=1))

    agent = scripted(tmp_path, [call("reset"), call("memory", n=2)], tools=[reset], middleware=[memory])
    await agent.run("Go.")
    assert agent.model.requests[-1].messages[-1].text.endswith('{"n":2}')


async def test_a_to_do_list_is_each_agents_own_and_survives_compaction_and_fork(tmp_path):
    mine, theirs, todo = call("todo", items=[{"text": "mine"}]), call("todo", items=[{"text": "theirs"}]), Todo()
    script = [mine, DELEGATE, theirs, "long " * 2000, "done", "more " * 2000, "summary"]
    agent = scripted(tmp_path, *script, agents=HELPER, middleware=[todo])
    await agent.run("Go.")
    await agent.run("More.")
    await agent.compact()
    log = await (await agent.fork("copy")).log()
    assert [item.text for item in todo.get(log).items] == ["mine"]
    assert any('"mine"' in turn.text for turn in log.view if not isinstance(turn, Reply))


async def test_notes_that_are_a_link_into_git_ask_first(tmp_path):
    (tmp_path / "NOTES.md").symlink_to(".git/config")
    assert await fate(tmp_path, call("remember", note="x"), middleware=[Notes("NOTES.md")]) == "asked"


async def test_an_approval_does_not_lift_a_bound_and_the_wait_is_not_timed(tmp_path, skip_time):
    options = {"tools": [clamp("cents", at_most="most")(refund)], "middleware": [Timeouts(600)]}
    agent = scripted(tmp_path, call("refund", cents=900), **options)
    (pending,) = (await agent.run("Go.", settings={"most": 5})).pending
    skip_time(3600)
    await agent.approve(pending.call_id)
    await agent.resume()
    assert (await results(agent))[0].text == "refunded 5"


async def test_an_unattended_host_finishes_what_paused_in_a_sub_agent(tmp_path):
    script = [DELEGATE, call("refund", cents=5), lambda request: request.messages[-1].text]
    agent = scripted(tmp_path, *script, tools=[refund], agents=HELPER)
    assert (await agent.run("Go.")).status == "paused"
    night = await agent.harness.open("s", middleware=[Unattended()])
    assert (await night.resume()).status == "completed"
    assert "nobody is here" in (await results(night))[0].text


async def test_a_workflow_file_runs_no_program_unless_the_host_says_so_and_the_agent_cannot_rewrite_it(tmp_path):
    (path := tmp_path / "flow.yaml").write_text("name: a\nstages: [{id: a, brief: b, gates: [command: touch ran]}]")
    with pytest.raises(WorkflowError, match="only if the host"):
        Workflow(path)
    path.write_text("name: a\nstages: [{id: a, brief: b}]")
    assert await fate(tmp_path, call("write", path="flow.yaml", content=""), middleware=[Workflow(path)]) == "asked"
