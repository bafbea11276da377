import json
import os
import sys

import pytest

from durable import ModelError, ToolContext, ToolResult, UsageError
from harness import AgentDef, Harness
from harness.gates import Failure, Gates, Report, command
from harness.testing import ScriptedModel, call
from resolvers import code


def words(run):
    for word in run.text.split():
        if word.startswith("bad"):
            yield Failure("bad-word", word, "remove it")


def write(ctx: ToolContext, path: str, content: str) -> None:
    (ctx.workdir / path).write_text(content)


@pytest.fixture
def build(tmp_path):
    def build(script, *middleware, **options):
        h = Harness.new(model=ScriptedModel(script), store="memory://", tools=[write], middleware=middleware, **options)
        return h.agent("s", tmp_path)

    return build


async def results(agent):
    return [entry.text for entry in await agent.transcript() if isinstance(entry, ToolResult)]


def test_a_report_groups_puts_causes_first_hides_effects_and_hints_once():
    report = Report.of(
        [
            Failure("long", "a", "shorten it", warning=True),
            *(Failure("untitled", name, "add a title", hint="use the template") for name in "abc"),
            Failure("no-quote", "d", "quote it", follows=("unfetched:src",)),
            Failure("no-page", "d", "give a page", follows=("no-quote",)),
            Failure("typo", "b", "fix\nit", follows=("absent",)),
            Failure("unfetched", "src", "fetch it"),
        ]
    )
    assert report.render().splitlines() == [
        "8 to fix:",
        *("src", "  unfetched: fetch it"),
        *("a", "  untitled: add a title", "  long (warning): shorten it"),
        *("b", "  untitled: add a title", "  typo: fix it"),
        *("c", "  untitled: add a title"),
        "Hidden: 2 that follow from the above.",
        "Hint for untitled: use the template",
    ]
    assert report.render("lines").splitlines()[:2] == ["src: unfetched: fetch it", "a: untitled: add a title"]
    assert [item["code"] for item in json.loads(report.render("json"))["hidden"]] == ["no-quote", "no-page"]


def test_failures_that_blame_each_other_stay_visible_and_two_objects_get_no_hint():
    report = Report.of([Failure("x", "a", "fix", follows=("x:b",)), Failure("x", "b", "fix", follows=("x:a",))])
    assert (len(report.failures), report.hints) == (2, {})


async def test_the_agent_may_stop_only_once_the_gates_pass(build):
    agent = build(["bad1 bad2", "bad1", "good"], Gates(words))
    result = await agent.run("Go.")
    assert (result.status, result.text, Report.last(await agent.log()).count) == ("completed", "good", 0)
    assert "bad2\n  bad-word: remove it" in agent.model.requests[1].messages[-1].text


async def test_a_retry_that_does_not_lower_the_count_ends_the_run_even_after_a_resume(build):
    agent = build(["bad1", ModelError("down"), "bad2", "bad3", "good"], Gates(words))
    with pytest.raises(ModelError):
        await agent.run("Go.")
    result = await agent.resume()
    assert result.status == "limit" and "(1, then 1); first: bad2: bad-word" in result.reason
    assert Report.last(await agent.log()).failures == (Failure("bad-word", "bad2", "remove it"),)
    assert (await agent.run("Again.")).status == "completed"


async def test_steering_starts_a_new_count(build):
    async def steer(_):
        await agent.steer("Do something else.")
        return call("check")

    agent = build(["bad1", steer, "bad2 bad3", "good"], Gates(words))
    assert (await agent.run("Go.")).status == "completed"


async def test_checking_while_working_is_free_and_covers_every_instance(build):
    async def exists(run):
        return None if (run.workdir / "a").exists() else [Failure("missing", "a", "write it")]

    script = [call("check"), call("check"), call("write", path="a", content=""), call("check"), "Done."]
    agent = build(script, Gates(words), Gates(exists))
    assert (await agent.run("Go.")).status == "completed"
    assert await results(agent) == ["1 to fix:\na\n  missing: write it"] * 2 + ["", "All checks pass."]


async def test_only_a_warning_can_be_acknowledged_and_only_with_a_reason(build):
    def gate(run):
        yield Failure("long", "intro", "shorten it", warning=True)
        if run.text != "Done.":
            yield Failure("broken", "intro", "mend it")

    tries = [("broken", "Trust me."), ("long", " "), ("long", "The user asked for detail.")]
    script = [[call("acknowledge", code=code, subject="intro", reason=reason) for code, reason in tries], "Done."]
    agent = build(script, Gates(gate))
    assert (await agent.run("Go.")).status == "completed"
    assert await results(agent) == [
        "Only a warning can be acknowledged. They are: long:intro.",
        "Give a reason.",
        "Acknowledged.",
    ]
    assert Report.last(await agent.log()).acknowledged == {"long:intro": "The user asked for detail."}


@pytest.mark.parametrize(("roles", "answer"), [([], "bad"), (["helper"], "good")])
async def test_sub_agents_are_bound_only_when_named(build, roles, answer):
    agents = [code.agents(AgentDef(name="helper", description="x", prompt="x"))]
    agent = build(
        [call("agent", name="helper", task="Go."), "bad", "good", "good"], Gates(words, roles=roles), agents=agents
    )
    await agent.run("Go.")
    assert await results(agent) == [answer]


@pytest.mark.parametrize(("gate", "error"), [(lambda _: False, UsageError), (lambda _: 1 / 0, ZeroDivisionError)])
async def test_a_broken_gate_does_not_pass(build, gate, error):
    with pytest.raises(error):
        await build(["Done."], Gates(gate)).run("Go.")


async def test_each_failing_test_of_a_real_suite_counts(build, tmp_path):
    (tmp_path / "test_it.py").write_text("from it import *\ndef test_a(): assert A\ndef test_b(): assert B\n")
    script = [
        turn for ab in ("0,0", "1,0", "1,1 ") for turn in (call("write", path="it.py", content=f"A,B={ab}"), "Ok.")
    ]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    agent = build(script, Gates(command([sys.executable, "-m", "pytest", "-q"], env=env)))
    assert (await agent.run("Go.")).status == "completed"
    first = agent.model.requests[2].messages[-1].text
    assert "2 to fix:\ntest_it.py::test_a\n  command-failed: assert 0" in first and "| E " in first


async def failures(build, gate):
    agent = build(lambda _: "Done.", Gates(gate))
    assert (await agent.run("Go.")).status == "limit"
    return Report.last(await agent.log()).failures


async def test_a_linters_lines_and_a_pattern_become_failures(build):
    found = await failures(build, command("echo 'a.py:3:1: F401 unused'; echo 'b.c:9: note: see'; exit 1"))
    assert [(item.subject, item.fix) for item in found] == [("a.py", "3:1: F401 unused")]
    found = await failures(build, command("echo E1 x; echo E2 y; exit 2", pattern=r"^(?P<code>E\d) (?P<subject>.)"))
    assert [item.id for item in found] == ["E1:x", "E2:y"]


async def test_a_command_gets_no_secrets_and_its_output_is_bounded(build, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    (failure,) = await failures(build, command('seq 500000; echo "token=$MY_TOKEN."; exit 1'))
    assert len(failure.detail) <= 4000 and "token=." in failure.detail


async def test_a_command_that_hangs_fails_and_its_children_end(build, tmp_path):
    (failure,) = await failures(build, command("sleep 60 & echo $! > pid; wait", timeout=0.3))
    assert failure.code == "command-unfinished"
    status = os.popen(f"ps -o stat= -p {int((tmp_path / 'pid').read_text())}").read().strip()
    assert status[:1] in ("", "Z")
