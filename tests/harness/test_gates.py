import asyncio
import functools
import json
import os
import shutil
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from durable import ModelError, ToolContext, ToolResult, UsageError
from harness import AgentDef, Harness, tool
from harness.gates import Failure, Gates, Report, command
from harness.testing import ScriptedModel, call
from harness.tools import workspace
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


async def test_a_gate_that_returns_text_and_a_bad_pattern_get_errors_that_quote_them(build):
    with pytest.raises(UsageError, match="not 'it is broken'"):
        await build(["Done."], Gates(lambda _: "it is broken")).run("Go.")
    with pytest.raises(UsageError, match=r"'\(' is none"):
        command("pytest", pattern="(")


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


async def test_a_command_that_hangs_fails_and_its_children_end(build, tmp_path, slow_clock):
    slow_clock(unless=(tmp_path / "pid").exists)
    (failure,) = await failures(build, command("sleep 60 & echo $! > draft; mv draft pid; wait", timeout=0.3))
    assert failure.code == "command-unfinished"
    status = os.popen(f"ps -o stat= -p {int((tmp_path / 'pid').read_text())}").read().strip()
    assert status[:1] in ("", "Z")


async def counted(build, gate):
    agent = build(lambda _: "Done.", Gates(gate))
    await agent.run("Go.")
    report = Report.last(await agent.log())
    return report.count, report.is_exact


async def test_progress_on_a_long_report_counts_to_the_end(build, tmp_path):
    script = [turn for left in (3000, 2999, 0) for turn in (call("write", path="n", content=str(left)), "Ok.")]
    agent = build(script, Gates(command("seq -f 'src/f%g.py:1:1: E501 line too long' $(cat n) | grep . && exit 1; :")))
    assert (await agent.run("Go.")).status == "completed"
    refusals = [turn.text.split("\n") for turn in agent.model.requests[-1].messages if "not accepted" in turn.text]
    assert [lines[1] for lines in refusals] == ["3000 to fix:", "2999 to fix:"]
    assert "Not listed: 2900 more." in refusals[0]


async def test_a_huge_report_is_counted_whole_and_stored_in_part(build):
    agent = build(lambda _: "Done.", Gates(command("seq -f 'é%g.py:1: wrong' 60000; exit 1")))
    assert "(60000, then 60000)" in (await agent.run("Go.")).reason
    *listed, rest = Report.last(await agent.log()).failures
    assert [item.subject for item in listed] == [f"é{n}.py" for n in range(1, 10_001)]
    assert (rest.fix, rest.count) == ("fix the 50,000 further findings", 50_000)


async def test_a_pattern_that_spans_lines_counts_each_match_once_in_long_output(build):
    gate = command("seq -f $'error\\n  at %g' 40000; exit 1", pattern=r"^error\n  at (?P<subject>\d+)$")
    assert await counted(build, gate) == (40_000, True)


@pytest.mark.parametrize(
    ("output", "count"),
    [
        ("\x1b[1ma.py\x1b[0m\x1b[36m:\x1b[0m1:2: F401\n" * 2, 2),
        ("FAIL: test_a (m.T.test_a)\r\nFAIL: test_b (m.T.test_b) [one]\r\nFAILED (failures=2)\r\n", 2),
        ("In file included from a.c:1:\na.h:2:3: error: no\na.h:9:1: note: see\nb.py:4:5: note: see\n", 1),
        ("my dir/a.py:1:1: E501\nsrc/a.ts(3,1): error TS2304\n --> src/a.rs:3:1\n3 | f('x y.py:3: z')\n", 3),
        ("ERROR could not read the cache\nERROR db - lost\na.py:1: no\na.py:1: no\nb.py:2: no\n", 3),
    ],
    ids=["colours", "unittest", "notes", "other forms", "log lines"],
)
async def test_each_finding_counts_once_and_nothing_else_does(build, tmp_path, output, count):
    (tmp_path / "output").write_bytes(output.encode())
    assert await counted(build, command("cat output; exit 1")) == (count, True)


SUITE = """
import unittest
from it import *

class Case(unittest.TestCase):
    def test_parts(self):
        print("ERROR db - lost")
        for part in range(2):
            with self.subTest(part=part):
                self.assertEqual(A, 1)

    def test_whole(self):
        self.assertEqual(B, 1)
"""


@pytest.mark.parametrize("runner", [["pytest", "--color=yes"], ["unittest"]], ids=lambda runner: runner[0])
async def test_a_suite_that_could_not_load_does_not_set_the_count_to_beat(build, tmp_path, runner):
    (tmp_path / "test_it.py").write_text(SUITE)
    script = [
        turn for ab in ("(", "0,0", "1,0", "1,1") for turn in (call("write", path="it.py", content=f"A,B={ab}"), "Ok.")
    ]
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    agent = build(script, Gates(command([sys.executable, "-m", *runner], env=env)))
    assert (await agent.run("Go.")).status == "completed"
    refusals = [turn.text.split("\n")[1] for turn in agent.model.requests[-1].messages if "not accepted" in turn.text]
    assert refusals == ["1 to fix:", "3 to fix:", "1 to fix:"]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [("5 ? 4 0", ""), ("5 ? 5", "(5, then 5)"), ("5 ? 4 ?", "(1, then 1)"), ("? ?", "(1, then 1)")],
)
async def test_a_count_is_compared_only_with_one_of_its_kind(build, answers, reason):
    def gate(run):
        if run.text != "0":
            yield Failure("wrong", "answer", "mend it", count=None if run.text == "?" else int(run.text))

    result = await build(answers.split(), Gates(gate)).run("Go.")
    assert result.status == ("limit" if reason else "completed") and reason in result.reason


async def test_an_answer_is_not_held_against_its_own_report_after_a_resume(build):
    class FailsOnce(Gates):
        has_failed = False

        async def veto_stop(self, run):
            veto = await super().veto_stop(run)
            if not self.has_failed:
                self.has_failed = True
                raise OSError("down")
            return veto

    agent = build(["bad1", "good"], FailsOnce(words))
    with pytest.raises(OSError):
        await agent.run("Go.")
    assert (await agent.resume()).text == "good"


async def test_a_gate_that_raised_is_run_again_when_other_middleware_retries(build):
    class Retrying(Gates):
        async def veto_stop(self, run):
            with suppress(ZeroDivisionError):
                return await super().veto_stop(run)
            return await super().veto_stop(run)

    with pytest.raises(ZeroDivisionError):
        await build(["Done."], Retrying(lambda _: 1 / 0)).run("Go.")


async def test_a_failure_takes_a_list_of_causes_and_any_detail(build):
    found = [Failure(404, "a\tb", "fetch it", detail=OSError("gone")), Failure("x", "c", "wait", follows=["404:a\tb"])]
    assert await failures(build, lambda _: found) == (Failure("404", "a b", "fetch it", detail="gone"),)


async def test_slow_sync_gates_hold_up_no_other_session(tmp_path):
    sessions = 40  # More than asyncio's default executor ever has threads.
    all_waiting = threading.Barrier(sessions + 1, timeout=60)
    released = threading.Event()

    def slow(run):
        all_waiting.wait()
        released.wait(60)
        yield from ()

    h = Harness.new(model=ScriptedModel(lambda _: "Done."), store="memory://", workdir=tmp_path)
    runs = asyncio.gather(*(h.agent(f"slow-{n}", middleware=[Gates(slow)]).run("Go.") for n in range(sessions)))
    await asyncio.to_thread(all_waiting.wait)
    other = await h.open("other", create=True, middleware=[Gates(words)])
    assert (await other.run("Go.")).status == "completed" and not runs.done()
    released.set()
    assert {result.status for result in await runs} == {"completed"}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize(
    ("options", "keywords", "escapes"),
    [({}, {}, False), ({"allow_tools": ["write"]}, {}, False), ({}, {"sandbox": False}, True)],
)
async def test_a_command_stays_in_the_sandbox_of_the_agents_shell(tmp_path, options, keywords, escapes):
    (tmp_path / "work").mkdir()
    gates = Gates(command("touch inside ../outside; test -f inside", **keywords))
    h = Harness.new(model=ScriptedModel(["Done."]), store="memory://", tools=workspace(sandbox=True), **options)
    assert (await h.agent("s", tmp_path / "work", middleware=[gates]).run("Go.")).status == "completed"
    assert (tmp_path / "outside").exists() == escapes


def _wrapping(inner):
    @functools.wraps(inner)
    async def audited(*arguments, **keywords):
        return await inner(*arguments, **keywords)

    return audited


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
@pytest.mark.parametrize(
    "change",
    [
        lambda shell: replace(shell, name="bash"),
        lambda shell: replace(shell, function=lambda **arguments: shell.function(**arguments)),
        lambda shell: tool(_wrapping(shell.function), name="audited"),
    ],
    ids=["renamed", "another function", "wrapped"],
)
async def test_a_command_stays_in_the_sandbox_of_a_shell_that_the_host_has_changed(tmp_path, change):
    (tmp_path / "work").mkdir()
    *_, shell = workspace(sandbox=True)
    gates = Gates(command("touch inside ../outside; test -f inside"))
    h = Harness.new(model=ScriptedModel(["Done."]), store="memory://", tools=[change(shell)], middleware=[gates])
    assert (await h.agent("s", tmp_path / "work").run("Go.")).status == "completed"
    assert not (tmp_path / "outside").exists()
