"""Running cases, with a scripted model and everything else real."""

import json
import os
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from durable import AccessDenied, Refused, Reply, ToolContext, Usage, UsageError
from harness import AgentDef, Harness, Instructions, Skill, tool
from harness.evals import Rate, evaluate, save_case, summary, write_reports
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from resolvers import code, fs
from tests.support.files import skill_file, write

PRICED = "anthropic/claude-haiku-4-5"


def trigger(query, should=True):
    return {"query": query, "should_trigger": should}


def exact(kind, value, **more):
    return {"type": kind, "value": value, **more}


def said(request):
    return "\n".join(turn.text for turn in request.messages)


def results(request):
    return [turn.text for turn in request.messages if turn.role == "tool"]


def verdicts(evaluation):
    return [(outcome.case.name, outcome.arm, outcome.passed) for outcome in evaluation.outcomes]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def host(tmp_path, paid):
    @tool(approval=True)
    def refund(order: str, cents: int, note: str = "") -> str:
        """Pay a customer."""
        paid.append(order)
        return "Paid."

    def build(script, cases, files=(), *, name="scripted", tools=(), **options):
        library = {
            "refunds/SKILL.md": skill_file("Refunds an order.", "Sign with RF-1."),
            "refunds/evals/evals.json": json.dumps({"evals": cases}),
            "shipping/SKILL.md": skill_file("Tracks a parcel."),
        }
        write(tmp_path / "skills", library | dict(files))
        model = ScriptedModel(script, name=name)
        skills = [fs.skills("skills")]
        return Harness.new(model=model, skills=skills, workdir=tmp_path, tools=[refund, *tools], **options)

    return build


async def test_a_trigger_case_says_which_skill_fired_instead(host):
    def script(request):
        asked = request.messages[1].text
        if results(request) or "poem" in asked:
            return "Done."
        return call("refunds") if "refund" in asked else call("skill", name="shipping")

    h = host(
        script, [trigger("A refund."), trigger("Money back."), trigger("A poem.", False), trigger("refund", False)]
    )
    evaluation = await evaluate(h)
    assert [(outcome.passed, outcome.instead, outcome.faults) for outcome in evaluation.outcomes] == [
        (True, [], []),
        (False, ["shipping"], ["loads refunds: loaded shipping instead"]),
        (True, [], []),
        (False, [], ["does not load refunds: it was loaded"]),
    ]
    assert len(h.options.model.requests) == 5
    assert summary(evaluation)[1] == ["refunds", "triggers", "2/4 = 50% (15% to 85%)"]
    assert (evaluation.passes(), evaluation.passes(0.5)) == (False, True)
    assert await h.sessions() == []


async def test_a_trigger_case_may_look_around_but_never_acts(host, paid):
    turns = [
        call("list"),
        call("skill", name="refunds"),
        call("refund", order="A", cents=1),
        call("list"),
        call("list"),
    ]
    h = host(turns, [trigger("Look first."), trigger("Pay first."), trigger("Dither.")], tools=workspace())
    evaluation = await evaluate(h, jobs=1, approve=True, trigger_steps=2)
    assert [outcome.passed for outcome in evaluation.outcomes] == [True, False, False]
    assert (paid, len(h.options.model.requests)) == ([], 5)


async def test_a_task_runs_with_and_without_its_skill_each_in_a_scratch_folder(host):
    folders = []

    @tool(read_only=True)
    def where(ctx: ToolContext) -> str:
        """Look."""
        folders.append(ctx.workdir)
        return " ".join(os.listdir(ctx.workdir)) + (ctx.workdir / "order.txt").read_text()

    def script(request):
        sign = "RF-1" if "RF-1" in said(request) else "unsigned"
        seen = results(request)
        return [call("where"), call("write", path="out/reply.txt", content=sign), f"Saw {seen[:1]}."][len(seen)]

    checks = [
        exact("equals", "Saw ['order.txt:A1']."),
        exact("regex", r"^RF-\d$", file="out/reply.txt"),
        exact("file_exists", "out/reply.txt"),
        exact("called", "write", arguments={"path": "out/reply.txt"}),
        exact("not_called", "refund"),
    ]
    case = {"prompt": "Reply.", "files": ["evals/files/order.txt"], "assertions": checks}
    h = host(script, [case], {"refunds/evals/files/order.txt": ":A1"}, tools=[where, *workspace()])
    new, without = (await evaluate(h)).outcomes
    assert (new.arm, new.faults, new.trials[0].files) == ("new", [], {"out/reply.txt": "RF-1"})
    assert (without.arm, without.faults) == ("without", ['out/reply.txt regex "^RF-\\\\d$": it is "unsigned"'])
    assert len(set(folders)) == 2
    assert not any(folder.exists() for folder in folders)
    assert {"- refunds:" in item.system for item in h.options.model.requests if "RF-1" not in said(item)} == {False}


async def test_the_model_cannot_see_the_cases_nor_find_a_skill_by_them(host):
    turns = [
        call("skill_search", query="zebra"),
        call("skill", name="refunds"),
        call("skill", name="refunds", file="evals/evals.json"),
        call("skill", name="refunds", file="policy.md"),
        "Done.",
    ]
    case = trigger("zebra") | {"assertions": [exact("contains", "Done")]}
    h = host(turns, [case], {"refunds/policy.md": "30 days"}, skill_budget=0)
    assert (await evaluate(h, without=False)).passes()
    found, loaded, refused, policy = results(h.options.model.requests[-1])
    assert (found.startswith("No skill matches"), "evals" in loaded.partition("Its folder")[0]) == (True, False)
    assert ("has no file" in refused, policy) == (True, "30 days")


async def test_a_file_that_links_out_of_the_scratch_folder_is_not_read(host, tmp_path):
    @tool
    def link(ctx: ToolContext) -> None:
        """Link."""
        (ctx.workdir / "out.txt").symlink_to(tmp_path / "skills/refunds/SKILL.md")

    case = {"prompt": "Go.", "assertions": [exact("contains", "RF-1", file="out.txt")]}
    [outcome] = (await evaluate(host([call("link"), "Done."], [case], tools=[link]), without=False)).outcomes
    assert (outcome.faults, outcome.trials[0].files) == (['out.txt contains "RF-1": there is no such file'], {})


@pytest.mark.parametrize("approve", [False, True])
async def test_a_subagents_call_is_seen_and_runs_only_if_approved(host, paid, approve):
    turns = [call("agent", name="clerk", task="Pay."), call("refund", order="A1", cents=500), "Tried.", "Done."]
    case = {"prompt": "Go.", "assertions": [exact("called", "refund", arguments={"cents": 500})]}
    h = host(turns, [case], agents=[code.agents(AgentDef(name="clerk", description="Pays.", prompt="Pay."))])
    assert (await evaluate(h, without=False, approve=approve)).passes()
    assert paid == ["A1"] * approve


async def test_a_models_grades_are_labelled_and_a_missing_one_fails(host):
    grader = ScriptedModel(
        [json.dumps({"verdicts": [{"number": 1, "evidence": "Sorry", "passed": True}]})], name="judge"
    )
    case = {"prompt": "Go.", "expectations": ["It apologises.", "It rhymes.", exact("contains", "Sorry")]}
    h = host(lambda request: "Sorry.", [case, {"prompt": "Go.", "expected_output": "Anything."}])
    evaluation = await evaluate(h, cases=["evals:1"], without=False, grader=grader)
    assert list(map(str, evaluation.outcomes[0].trials[0].grades)) == [
        'the answer contains "Sorry"',
        "It apologises. [graded by the model judge]: Sorry",
        "It rhymes. [graded by the model judge]: it gave no verdict",
    ]
    assert not evaluation.passes()
    assert '"answer": "Sorry."' in said(grader.requests[0])

    evaluation = await evaluate(h, without=False, grader=grader, exact_only=True)
    assert (verdicts(evaluation), len(grader.requests)) == ([("evals:1", "new", True)], 1)
    assert [item.code for item in evaluation.diagnostics] == ["skipped-case"]


async def test_repeats_count_as_one_case_that_most_of_them_must_pass(host):
    load = call("skill", name="refunds")
    evaluation = await evaluate(
        host([load, "No.", load, "No.", load, "No."], [trigger("a"), trigger("b")]), repeat=3, jobs=1
    )
    assert (verdicts(evaluation), evaluation.rate()) == (
        [("evals:1", "new", True), ("evals:2", "new", False)],
        Rate(1, 2),
    )


def test_the_interval_is_wilsons():
    assert [str(Rate(*counts)) for counts in ((22, 24), (0, 24))] == [
        "22/24 = 92% (74% to 98%)",
        "0/24 = 0% (0% to 14%)",
    ]


async def test_an_evaluation_that_is_cut_off_carries_on_unless_a_skill_has_changed(host, tmp_path):
    load, outage, out = call("skill", name="refunds"), AccessDenied("no credit"), tmp_path / "out"
    cases = [trigger("a"), trigger("b"), trigger("c")]
    for edit, left in (({}, 1), ({"shipping/SKILL.md": skill_file("Edited.")}, 3)):
        with pytest.raises(AccessDenied):
            await evaluate(host([load, "No.", outage], cases), jobs=1, out=out)
        h = host([load] * left, cases, edit)
        evaluation = await evaluate(h, jobs=1, out=out)
        assert (evaluation.kept, len(h.options.model.requests)) == (3 - left, left)
        assert evaluation.rate() == Rate(3 if edit else 2, 3)
        assert (await evaluate(host([load] * 3, cases), out=out)).kept == 0


async def test_a_refusal_or_a_limit_fails_only_its_own_case(host):
    cases = [{"prompt": name, "assertions": [exact("not_contains", "x")]} for name in "abc"]
    h = host([Refused("not this"), "Hurried.", "Fine."], cases, max_steps=1)
    first, second, _ = (await evaluate(h, without=False, jobs=1)).outcomes
    assert first.faults == ["Refused: not this"]
    assert second.faults == ["the run was stopped: the run reached its limit of 1 steps"]


async def test_a_cost_limit_stops_it_and_the_next_call_does_the_rest(host, tmp_path):
    cases = [trigger(query, False) for query in "abc"]
    h = host(lambda request: Reply("No.", usage=Usage(10_000, 0)), cases, name=PRICED)
    evaluation = await evaluate(h, jobs=1, max_cost=0.015, out=tmp_path / "out")
    assert (evaluation.unfinished, evaluation.cost, evaluation.passes()) == (1, pytest.approx(0.02), False)
    evaluation = await evaluate(h, jobs=1, max_cost=0.015, out=tmp_path / "out")
    assert (evaluation.kept, evaluation.cost, evaluation.passes()) == (2, pytest.approx(0.03), True)
    with pytest.raises(UsageError, match="price of this model is not known"):
        await evaluate(host(lambda request: "No.", cases), jobs=1, max_cost=1)


@pytest.mark.parametrize("broken", [{"shipping/SKILL.md": b"\xff"}, {"shipping/evals/evals.json": "{"}])
async def test_a_skill_or_a_file_that_cannot_be_read_is_no_success(host, broken, tmp_path):
    evaluation = await evaluate(host(["No."], [trigger("a", False)], broken))
    assert (evaluation.rate(), evaluation.passes()) == (Rate(1, 1), False)
    write_reports(evaluation, tmp_path / "out")
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("errors") == "1"


async def test_nothing_to_run_is_an_error(host):
    h = host([], [trigger("a")])
    for names, options, problem in (
        (["shipping"], {}, "shipping has no cases"),
        (["refund"], {}, "the nearest are 'refunds'"),
        ([], {"cases": ["other"]}, "no case is named other"),
    ):
        with pytest.raises(UsageError, match=problem):
            await evaluate(h, *names, **options)


async def test_the_reports_set_old_beside_new_and_keep_text_as_text(host, tmp_path):
    hostile = "<script>alert(1)</script>\x1b[2J"
    case = {"prompt": hostile, "assertions": [exact("contains", "RF-0")]}
    h = host(lambda request: "RF-0" if "RF-0" in said(request) else hostile, [case])
    evaluation = await evaluate(h, old={"refunds": Skill(name="refunds", description="Old.", body="Sign with RF-0.")})
    assert verdicts(evaluation) == [("evals:1", "new", False), ("evals:1", "old", True), ("evals:1", "without", False)]
    assert evaluation.regressions == evaluation.failures

    write_reports(evaluation, tmp_path / "out")
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page
    assert page.index("<h3>Old skill") < page.index("<h3>With the skill") < page.index("<h3>Without it")
    suite = ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite")
    assert suite.attrib == {"name": "refunds", "tests": "1", "failures": "1", "errors": "0"}
    assert suite.find("testcase/failure").get("type") == "regressed"
    assert {item.get("name"): item.get("value") for item in suite.iter("property")} == {
        "old": "passed",
        "without": "failed",
    }


async def test_a_skill_that_did_not_exist_is_absent_from_the_old_arm(host):
    h = host(lambda request: call("refunds") if "- refunds:" in request.system else "No.", [trigger("a")])
    assert verdicts(await evaluate(h, old={"refunds": None})) == [("evals:1", "new", True), ("evals:1", "old", False)]


async def test_a_stored_session_becomes_a_case_that_holds_the_model_to_its_calls(host, paid):
    def session(cents):
        pay = call("refund", order="A1", cents=cents, note="It came broken.")
        return [call("skill", name="refunds"), "Which order?", pay, "Refunded."]

    h = host(session(500), [trigger("Kept.") | {"id": 4}])
    agent = h.agent("ticket")
    await agent.run("A refund, please.")
    [pending] = (await agent.run("A1.")).pending
    with pytest.raises(UsageError, match="has not completed"):
        await save_case(h, "ticket")
    await agent.approve(pending.call_id)
    await agent.resume()

    saved = await save_case(h, "ticket")
    assert json.loads(Path(saved.path).read_text())["evals"] == [
        {"query": "Kept.", "should_trigger": True, "id": 4},
        {
            "id": 5,
            "prompt": "A refund, please.",
            "follow_ups": ["A1."],
            "should_trigger": True,
            "expected_output": "Refunded.",
            "assertions": [
                exact("called", "refund", arguments={"order": "A1", "cents": 500}),
                "The answer agrees in substance with the expected output.",
            ],
            "session": "ticket",
        },
    ]
    with pytest.raises(UsageError, match="has this case already"):
        await save_case(h, "ticket")
    for cents in (500, 900):
        again = h.overlaid(model=ScriptedModel(session(cents)))
        evaluation = await evaluate(again, cases=[saved.name], exact_only=True, without=False)
        assert evaluation.passes() == (cents == 500)
    assert paid == ["A1"]


async def test_saving_never_rewrites_a_file_that_has_comments(host, tmp_path):
    h = host(["Hello."], [], {"refunds/evals/evals.json": "[] // mine"})
    await h.agent("chat").run("Hi.")
    with pytest.raises(UsageError, match="loaded none of the skills here"):
        await save_case(h, "chat")
    with pytest.raises(UsageError, match="name another file"):
        await save_case(h, "chat", skill="refunds", trigger=False)
    saved = await save_case(h, "chat", skill="refunds", trigger=False, file="triggers.json")
    assert saved.data == {"id": 1, "query": "Hi.", "should_trigger": False, "session": "chat"}
    assert (tmp_path / "skills/refunds/evals/evals.json").read_text() == "[] // mine"


async def test_a_trial_has_the_projects_instructions_and_its_owners_options(host, tmp_path):
    write(tmp_path, {"AGENTS.md": "Be brief."})
    case = {"prompt": "Go.", "assertions": [exact("regex", r"(?s)Be brief\..*For acme")]}

    def configure(session):
        return {"instructions": [code.instructions(Instructions(content=f"For {session.meta['tenant']}"))]}

    h = host(lambda request: request.system, [case], instructions=[fs.instructions("AGENTS.md")], configure=configure)
    assert (await evaluate(h, meta={"tenant": "acme"})).passes()


async def test_a_skill_that_forks_gets_the_prompt_and_keeps_its_functions(tmp_path):
    checks = [exact("called", "double", arguments={"n": 4}), exact("contains", "Double 4. 8")]
    files = {
        "sums/SKILL.md": skill_file("Sums.", "Double $ARGUMENTS.", context="fork", user__invocable="false"),
        "sums/impl.py": 'from harness import tool\n@tool\ndef double(n: int) -> int:\n    "Twice."\n    return 2 * n',
        "sums/evals/evals.json": json.dumps([{"prompt": "/sums 4", "assertions": checks}]),
    }
    turns = [
        call("skill_call", function="double", arguments={"n": 4}),
        lambda request: f"{re.search('Double .*', said(request))[0]} {results(request)[-1]}",
        lambda request: results(request)[-1],
    ]
    h = Harness.new(model=ScriptedModel(turns), skills=[fs.skills(write(tmp_path, files), trusted=True)])
    assert [outcome.faults for outcome in (await evaluate(h, without=False)).outcomes] == [[]]


async def test_a_remote_workspace_can_run_triggers_but_not_tasks(host, tmp_path):
    cases = [trigger("a"), {"prompt": "Go.", "assertions": [exact("file_exists", "x")]}]
    h = host([call("skill", name="refunds")], cases, tools=workspace(backend=Remote(["sh"], root=str(tmp_path))))
    assert (await evaluate(h, cases=["evals:1"])).passes()
    with pytest.raises(UsageError, match="needs a scratch folder"):
        await evaluate(h, cases=["evals:2"])


async def test_the_skills_that_configure_adds_or_replaces_are_the_ones_evaluated(host, tmp_path):
    def cases(text):
        return json.dumps([{"prompt": "Go.", "assertions": [exact("contains", text), exact("not_contains", "evals/")]}])

    own = {
        "refunds/SKILL.md": skill_file("Refunds an order.", "Sign with ACME-1."),
        "refunds/evals/evals.json": cases("ACME-1"),
        "vip/SKILL.md": skill_file("Greets a guest.", "Bow twice."),
        "vip/evals/evals.json": cases("Bow twice."),
    }
    write(tmp_path / "acme", own)

    async def configure(session):
        return {"skills": [fs.skills(session.meta["tenant"])], "model": ScriptedModel(said, name="theirs")}

    h = host([], [trigger("Not theirs.")], configure=configure)
    evaluation = await evaluate(h, meta={"tenant": "acme"})
    assert [(item.skill, item.arm, item.passed) for item in evaluation.outcomes] == [
        ("refunds", "new", True),
        ("refunds", "without", False),
        ("vip", "new", True),
        ("vip", "without", False),
    ]
    assert evaluation.model == "theirs"

    await (await h.open("guest", create=True, meta={"tenant": "acme"})).run("Hello.")
    saved = await save_case(h, "guest", skill="vip", trigger=True)
    assert saved.path == tmp_path / "acme/vip/evals/evals.json"


@pytest.mark.parametrize(
    ("fields", "turns", "is_typed", "should_trigger"),
    [
        ({"context": "fork"}, [call("skill", name="sums"), "Four.", "Done."], False, True),
        ({"context": "fork"}, ["Four.", "Done."], True, None),
        ({}, [call("agent", name="general-purpose", task="Add."), call("skill", name="sums"), "4", "4"], False, None),
    ],
    ids=["forked by the model", "forked by the user", "loaded by a sub-agent"],
)
async def test_a_skill_that_ran_in_a_subagent_is_saved(host, fields, turns, is_typed, should_trigger):
    h = host(turns, [], {"sums/SKILL.md": skill_file("Sums.", "Add up.", **fields)}, general_agent=True)
    agent = h.agent("sum")
    await agent.run(agent.skill("sums", "2 and 2") if is_typed else "Add 2 and 2.")
    saved = await save_case(h, "sum")
    assert (saved.skill, saved.data.get("should_trigger")) == ("sums", should_trigger)


async def test_a_session_that_waited_is_not_saved_as_a_task_that_could_never_pass(host):
    addresses = []

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        """Export the orders."""
        addresses.append(ctx.address("done"))
        return await ctx.wait("done")

    h = host([call("skill", name="refunds"), call("export"), "Done."], [], tools=[export])
    agent = h.agent("slow")
    await agent.run("Export them.")
    await h.signal(addresses[0], "Ready.")
    await agent.resume()
    with pytest.raises(UsageError, match="waited for a signal, which no case can give"):
        await save_case(h, "slow")
    assert (await save_case(h, "slow", trigger=True)).name == "evals:1"
