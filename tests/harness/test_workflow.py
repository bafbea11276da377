import pytest

from durable import Reply, ToolContext, ToolResult, Usage, UsageError
from harness import AgentDef, Harness, tool
from harness.gates import Failure, command
from harness.testing import ScriptedModel, call
from harness.workflow import Workflow, WorkflowError
from resolvers import code
from tests.support.crash import die, exit_code, note, notes

FLOW = """\
name: essay
brief: Be plain.
stages:
  - id: draft
    brief: Draft it.
    gates:
      - length: {least: 3}
    limits: {steps: 3}
  - id: publish
    brief: Publish it.
    gates:
      - command: test -f published
"""
DRAFT, PUBLISH = ["one two three"], [call("publish"), "Out."]


def length(run, least: int):
    """The answer has enough words."""
    if len(run.text.split()) < least:
        yield Failure("short", "answer", f"write {least} words")


def publish(ctx: ToolContext) -> None:
    note(ctx.workdir / "published", ctx.run.settings.get("tenant"))


@pytest.fixture
def load(tmp_path):
    def load(text=FLOW):
        (path := tmp_path / "flow.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Workflow(path, gates={"length": length, "command": command})

    return load


@pytest.fixture
def build(tmp_path, load):
    def build(script, text=FLOW, **flags):
        flow, store = load(text), f"sqlite:///{tmp_path}/s.db"
        h = Harness.new(model=ScriptedModel(script), store=store, tools=[tool(publish, **flags)], middleware=[flow])
        return flow, h.agent("s", tmp_path)

    return build


async def test_stages_run_in_order_under_their_own_gates_and_only_once(build):
    flow, agent = build(["one", *DRAFT, "Not yet.", *PUBLISH])
    result = await flow.run(agent, "On owls.")
    assert (result.status, result.stage, result.text) == ("completed", "publish", "Out.")
    assert await flow.run(agent, "On owls.") == result and len(agent.model.requests) == 5
    assert [turn.text for turn in await agent.transcript()].count("On owls.") == 1
    with pytest.raises(UsageError, match="another task"):
        await flow.run(agent, "On bats.")


async def test_one_number_in_the_file_changes_both_the_brief_and_the_gate(build):
    flow, agent = build([*DRAFT, *DRAFT], FLOW.replace("least: 3", "least: 4"))
    result = await flow.run(agent)
    shown = "\n".join(turn.text for turn in agent.model.requests[0].messages)
    assert '- The answer has enough words. {"least":4}' in shown and "Publish it." not in shown
    assert (result.status, result.stage) == ("limit", "draft") and "write 4 words" in result.reason


async def test_a_stage_that_met_its_limit_is_tried_again_with_a_new_budget(build):
    flow, agent = build([call("check"), call("check"), "so far", *DRAFT, *PUBLISH])
    assert (await flow.run(agent)).reason == "the run reached its limit of 3 steps"
    assert flow.progress(await agent.log()) == {"draft": "limit", "publish": "waiting"}
    assert (await flow.run(agent)).status == "completed"


async def test_a_stage_pauses_for_approval_and_keeps_its_settings(build, tmp_path):
    flow, agent = build([*DRAFT, PUBLISH[0]], approval=True)
    paused = await flow.run(agent, "On owls.", settings={"tenant": "a"})
    assert (paused.status, paused.stage, await flow.run(agent)) == ("paused", "publish", paused)
    flow, agent = build(["Out."], approval=True)
    await agent.approve(paused.pending[0].call_id)
    assert (await flow.run(agent)).status == "completed"
    assert notes(tmp_path / "published") == [("a",)]


@pytest.mark.parametrize("turns", range(3))
def test_a_killed_workflow_continues_at_its_unfinished_stage(build, tmp_path, turns):
    def start():
        flow, agent = build([*[*DRAFT, *PUBLISH][:turns], lambda _: die()])
        flow.run(agent, "On owls.", settings={"tenant": "a"}).wait()

    assert exit_code(start) == -9
    flow, agent = build([*DRAFT, *PUBLISH][turns:])
    assert flow.run(agent).wait().status == "completed"
    assert (len(agent.model.requests), notes(tmp_path / "published")) == (3 - turns, [("a",)])


DELEGATING = """\
name: errand
stages:
  - {id: first, brief: Say so.}
  - {id: second, brief: Delegate., limits: {%s}}
"""


@pytest.fixture
def errand(tmp_path, load):
    """In the second stage a helper publishes twice, with approval. Each reply costs 100 tokens, and is noted."""

    def build(limits="", dies_at=None):
        def script(request):
            if len(notes(tmp_path / "replies")) == dies_at:
                die()
            note(tmp_path / "replies", "reply")
            if "HELPER" in request.system:
                published = sum(isinstance(turn, ToolResult) for turn in request.messages)
                calls = (call("publish"),) if published < 2 else ()
            else:
                is_starting = request.messages[-1].text.endswith("the stage second.")
                calls = (call("agent", name="helper", task="Go."),) if is_starting else ()
            return Reply("Done.", () if request.tool_choice == "none" else calls, usage=Usage(100, 0))

        flow = load(DELEGATING % limits)
        h = Harness.new(
            model=ScriptedModel(script),
            store=f"sqlite:///{tmp_path}/s.db",
            tools=[tool(publish, approval=True)],
            agents=[code.agents(AgentDef(name="helper", description="Helps.", prompt="HELPER"))],
            middleware=[flow],
        )
        return flow, h.agent("s", tmp_path)

    return build


def approve_to_the_end(flow, agent, replies):
    while True:
        result = flow.run(agent, "An errand.").wait()
        assert result.usage == Usage(100 * len(notes(replies)), 0)
        if result.status != "paused":
            return result
        agent.approve(result.pending[0].call_id).wait()


@pytest.mark.parametrize("dies_at", [None, 1, 2, 3, 4])
@pytest.mark.parametrize(
    ("limits", "status", "replies", "published"),
    [("", "completed", 6, 2), ("steps: 4", "limit", 5, 1), ("tokens: 200", "limit", 5, 1)],
)
def test_usage_and_a_stages_limits_hold_across_pauses_kills_and_sub_agents(
    errand, tmp_path, dies_at, limits, status, replies, published
):
    if dies_at is not None:
        assert exit_code(lambda: approve_to_the_end(*errand(limits, dies_at), tmp_path / "replies")) == -9
    flow, agent = errand(limits)
    if dies_at is not None:
        assert flow.progress(agent.log().wait()) == {"first": "completed", "second": "unfinished"}
    result = approve_to_the_end(flow, agent, tmp_path / "replies")
    assert (result.status, result.usage.total_tokens) == (status, 100 * replies)
    assert len(notes(tmp_path / "published")) == published


def test_usage_includes_an_attempt_that_was_killed_in_a_sub_agent_and_then_cancelled(errand, tmp_path):
    assert exit_code(lambda: approve_to_the_end(*errand(dies_at=3), tmp_path / "replies")) == -9
    flow, agent = errand()
    agent.cancel().wait()
    assert approve_to_the_end(flow, agent, tmp_path / "replies").usage == Usage(800, 0)


async def test_a_workflow_that_a_sub_agent_runs_has_its_gates(load, tmp_path):
    flow = load()

    @tool(idempotent=True, delegates=True)
    async def commission(ctx: ToolContext) -> str:
        child = await h.open(ctx.subagent_id, create=True, caller=ctx.run, middleware=[flow])
        return (await flow.run(child)).status

    model = ScriptedModel([call("commission"), "one", "two", lambda request: request.messages[-1].text])
    h = Harness.new(model=model, store="memory://", tools=[commission])
    assert (await h.agent("s", tmp_path).run("Go.")).text == "limit"


async def test_a_branch_reopens_the_later_stages(build):
    flow, agent = build([*DRAFT, *PUBLISH, "Out again."])
    await flow.run(agent)
    await agent.branch(next(turn.id for turn in await agent.transcript() if turn.text == DRAFT[0]))
    assert (await flow.run(agent)).text == "Out again."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("    gates:\n      - length", "    gate:\n      - length", "6: unknown-key: replace 'gate' with gates"),
        ("- length", "- lenght", "7: unknown-gate: replace 'lenght' with length"),
        ("least: 3", "least: many", "7: bad-value: least: Input should be a valid integer"),
        (": {least: 3}", "", "7: missing-key: add `least:`"),
        (": {least: 3}", ":\n        least: 3", "7: bad-value: give each gate its own - line"),
        ("steps: 3", "step: 3", "8: unknown-key: replace 'step' with steps"),
        ("steps: 3", "steps: 0", "8: bad-value"),
        ("steps: 3", "steps: yes", "8: bad-value"),
        ("id: publish", "id: draft", "9: duplicate-stage"),
        ("    brief: Publish it.\n", "", "9: missing-key: add `brief:`"),
        ("    limits: {steps: 3}", "    gates: []", "8: duplicate-key"),
        ("Draft it.", "Draft: it", "5: bad-yaml"),
        ("    brief: Draft", "\tbrief: Draft", "5: bad-yaml"),
        (FLOW, "", "1: bad-value"),
        (FLOW, "a: &a [*a]", "1: too-large"),
        (FLOW, "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "too-large"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_reported_with_file_line_and_fix(load, old, new, message):
    with pytest.raises(WorkflowError, match=r"flow\.yaml:") as error:
        load(FLOW.replace(old, new))
    assert message in str(error.value)


@pytest.mark.parametrize("written", ['"3"', "3e0", "3.0"])
def test_a_number_may_be_spelled_otherwise(load, written):
    assert load(FLOW.replace("steps: 3", f"steps: {written}")).projection("draft") == load().projection("draft")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load(FLOW.replace("\n", "\r\n").encode(encoding)).projection("draft") == load().projection("draft")
