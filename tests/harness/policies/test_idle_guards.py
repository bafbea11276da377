"""A guard takes effect as its author meant, or the build says that it does not."""

import inspect
import re
from collections.abc import Iterable
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Literal

import pytest

from durable import Agent, UsageError
from harness import AgentDef, Harness, Skill, lint, tool
from harness.memory import Todo
from harness.policies.convergence import MinToolCalls, StopRepeats, Timeouts
from harness.policies.permissions import READ_ONLY, Permissions, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.tool_names import ServerTool
from harness.tools import ask_user, workspace
from resolvers import code, fs
from tests.support.calling import answer, fate
from tests.support.files import write

LONG = "a" * 70
SERVED = ["bank_pay", "bank_list__all", "my_db_query", f"bank_{LONG}"[:55] + "_0123abcd"]
ORIGINS = [("bank", "pay"), ("bank", "list__all"), ("my.db", "query"), ("bank", LONG)]


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


def ship(
    order: str = "5",
    cents: int = 1,
    weight: Decimal = Decimal("0.1"),
    force: bool = True,
    speed: Speed = Speed.FAST,
    zone: Literal["EU", "US"] | None = "EU",
    label: str = "secret/a",
    reason: str = "",
) -> None: ...


def named(name):
    return tool(lambda: "ran", name=name)


def served(name, origin):
    server, original = origin
    return ServerTool(name, "", {}, lambda: "ran", server=server, original=original)


def define(name="a", **fields):
    return code.agents(AgentDef(name=name, description="D.", prompt="P.", **fields))


def new(*middleware, **options):
    options = {"tools": [*workspace(), ship], **options}
    return Harness.new(store="memory://", middleware=middleware, **options)


def reported(*middleware, **options):
    return [item.fix for item in new(*middleware, **options).snapshot().diagnostics]


def tools_as(**fields):
    h = new(tools=[*map(served, SERVED, ORIGINS), named("banker"), named("shell"), ask_user], agents=[define(**fields)])
    return set(h.snapshot(role="a").tools) - {"read_result"}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *(
            (whole, {SERVED[0], SERVED[1], SERVED[3]})
            for whole in ("mcp__bank", "MCP__Bank__*", "mcp__bank__", "bank/*")
        ),
        ("mcp__bank__list__all", {"bank_list__all"}),
        (f"mcp__bank__{LONG}", {SERVED[3]}),
        ("mcp__my.db", {"my_db_query"}),
        ("my/db/query", {"my_db_query"}),
    ],
)
def test_a_server_or_its_tool_is_granted_and_forbidden_by_the_same_name(written, meant):
    assert tools_as(tools=(written,)) == meant
    assert tools_as() - tools_as(disallowed_tools=(written,)) == meant


@pytest.mark.parametrize(("written", "meant"), [("mcp__*", set(SERVED)), ("mcp__my", {"my_db_query"})])
def test_a_name_in_doubt_forbids_and_does_not_grant(written, meant):
    assert tools_as(tools=(written,)) == set()
    assert tools_as() - tools_as(disallowed_tools=(written,)) == meant


def test_an_agent_that_disallows_skills_is_offered_none():
    skills = [code.skills(*(Skill(name=name, description="Does it.", body="B.") for name in ("one", "two")))]
    h = new(tools=[], skills=skills, skill_budget=20, agents=[define(disallowed_tools=("Skill",))])
    assert {"skill", "skill_search"} <= set(h.snapshot().tools)
    snapshot = h.snapshot(role="a")
    assert (dict(snapshot.tools), snapshot.diagnostics) == ({}, ())
    assert "skill" not in snapshot.system_prompt


def test_check_reports_each_fault_of_an_agent_file_once_and_at_its_line(tmp_path):
    fields = "description: D.\nallowed-tools: raed\ndenied_tools: shipp\nmaxTurns: ten\nlimits:\n  token: 5"
    write(tmp_path, {"team/a.md": f"---\n{fields}\n---\nP."})
    findings = lint.check(new(agents=[fs.agents("team")]), tmp_path).findings
    expected = [(3, "unknown-tool"), (4, "matches-nothing"), (5, "bad-limit"), (6, "bad-limit")]
    assert [(item.line, item.code) for item in findings] == expected


def test_a_definitions_denial_that_forbids_nothing_is_reported(caplog):
    agents = [define(disallowed_tools=("Bash(rm *)", "shipp", "mcp__github", "Task"))]
    start = "the agent 'a' disallows {!r}, which forbids no tool of this build: "
    assert reported(agents=agents) == [
        start.format("shipp") + "did you mean 'ship'?",
        start.format("mcp__github") + "correct it, unless it is meant for a build with other tools",
    ]
    assert caplog.text.count("matches-nothing") == 2


@pytest.mark.parametrize(
    ("extra", "fault"),
    [
        ({"limits": {"token": 5}}, "replace 'token' with one of steps, tool_calls, tokens, cost, seconds"),
        ({"limits": {"cost": "$5"}}, "give limits.cost a plain number, not '$5'"),
        ({"maxTurns": "ten"}, "give maxTurns a plain number, not 'ten'"),
        ({"limits": 5}, "write its limits as in `limits: {steps: 10}`"),
    ],
)
def test_a_definitions_limit_that_is_not_applied_is_reported(extra, fault):
    assert reported(agents=[define(extra=extra)]) == [f"a limit of the agent 'a' is not applied: {fault}"]


@pytest.mark.parametrize(
    ("written", "name"),
    [
        *((written, "shell") for written in ("Bash", "bash", "Shell", "SH*")),
        ("WebFetch", "fetch"),
        ("mcp__bank", "bank_pay"),
        ("mcp__bank__pay", "bank_pay"),
        ("bank/*", "bank_pay"),
    ],
)
async def test_a_denial_holds_by_any_products_name_and_an_allow_only_by_ours(tmp_path, written, name):
    tools = [named(name)]
    assert await fate(tmp_path, call(name), tools=tools, middleware=[Permissions(deny(written))]) == "refused"
    assert await fate(tmp_path, call(name), tools=tools, middleware=[Permissions(ask(written))]) == "asked"
    assert reported(Permissions(deny(written)), tools=tools) == []
    allowing = Permissions(allow(written), default="deny")
    assert await fate(tmp_path, call(name), tools=tools, middleware=[allowing]) == "refused"
    assert reported(allowing, tools=tools)[0].endswith(f"did you mean {name!r}?")


async def test_a_rule_on_a_hosts_search_tool_spares_grep(tmp_path):
    assert await fate(tmp_path, call("grep", pattern="a"), middleware=[Permissions(deny("search"))]) == "ran"


async def test_another_products_argument_is_an_error_in_the_build_and_in_the_run(tmp_path):
    permissions = Permissions(deny("Write", file_path=".env"))
    (diagnostic,) = new(permissions).snapshot().diagnostics
    assert (diagnostic.code, diagnostic.severity) == ("unknown-argument", "error")
    with pytest.raises(UsageError, match=re.escape(diagnostic.fix)):
        await fate(tmp_path, "Hello.", middleware=[permissions])


@pytest.mark.parametrize(
    "condition",
    [
        {"order": 5},
        {"cents": "1"},
        {"weight": 0.1},
        {"force": "true"},
        {"speed": "FAST"},
        {"zone": "eu"},
        {"label": Path("secret")},
        {"order": {"5": 1}.keys()},
        {"order": (order for order in "45")},
    ],
    ids=lambda condition: next(iter(condition)),
)
async def test_a_denial_holds_however_its_value_is_spelled(tmp_path, condition):
    permissions = Permissions(deny("ship", **condition))
    assert reported(permissions) == []
    assert await fate(tmp_path, call("ship"), tools=[ship], middleware=[permissions]) == "refused"


async def test_a_rule_sees_an_argument_that_the_function_gets_in_another_form(tmp_path):
    def total(amounts: Iterable[int]) -> int:
        return sum(amounts)

    options = {"tools": [total], "middleware": [Todo(), Permissions(deny("todo", items="*"), deny("total", amounts=7))]}
    assert await fate(tmp_path, call("todo", items=[{"text": "a"}]), **options) == "refused"
    assert await fate(tmp_path, call("total", amounts=[1, 7]), **options) == "refused"
    assert (await answer(tmp_path, call("total", amounts=[1, 2]), **options)).text == "3"


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        (deny("ship", "shel"), "names 'shel', which matches no tool of this build: did you mean 'shell'?"),
        (ask("github_*"), "names 'github_*', which matches no tool of this build"),
        (deny("*", file_path=".env"), "matches no call, as none of its tools has file_path"),
        (deny("*", path="a", command="b"), "matches no call, as none of its tools has path and command"),
        (deny("write", path=[]), "matches no call, as path= is an empty list"),
        (deny("ship", cents=">500"), "has cents='>500', which never holds: ship takes any integer"),
        (deny("ship", force="yes"), "has force='yes', which never holds: ship takes [True, False]"),
        (deny("ship", zone=["US", "UK"]), "has zone='UK', which never holds: ship takes ['EU', 'US'] or [None]"),
        (ask("ship", speed="quick"), "has speed='quick', which never holds: ship takes ['slow', 'fast']"),
        (deny("ship", order=None), "has order=None, which never holds: ship takes any string"),
        (deny("write", path="!src"), "never holds: a glob cannot be negated"),
        (deny("read", path="$HOME/.ssh"), "never holds: variables are not expanded"),
        (deny("read", path="src\\keys"), "never holds: write / between folders"),
        (allow("ship", reason="damaged"), "takes reason= as its own, and not as a condition"),
    ],
    ids=str,
)
def test_a_rule_that_can_match_nothing_is_reported_in_any_mode(rule, fix):
    for permissions in (Permissions(rule), Permissions(modes={"first": [], "other": [rule]})):
        (found,) = reported(permissions)
        assert fix in found


@pytest.mark.parametrize("condition", [re.compile("a"), range(5)])
def test_a_condition_that_no_value_equals_is_an_error(condition):
    with pytest.raises(UsageError, match="pass a function"):
        deny("ship", order=condition)


@pytest.mark.parametrize(
    "policy", [Timeouts(tools={"Bash": 5, "ship": 1}), StopRepeats(ignore=["Bash"]), MinToolCalls(tools=["Bash"])]
)
def test_a_name_that_is_no_tool_is_reported_by_every_policy(policy):
    (found,) = reported(policy)
    assert found.endswith("=) names 'Bash', which is no tool of this build: did you mean 'shell'?")


async def test_a_rule_for_another_build_is_reported_once_with_its_line_and_stops_nothing(tmp_path, caplog):
    rule, line = deny("refund"), inspect.currentframe().f_lineno
    model = ScriptedModel([call("agent", name="a", task="Go."), "Done.", "Done.", call("refund"), "Done."])
    h = new(Permissions(rule), agents=[define()], model=model)
    assert (await h.agent("s", tmp_path).run("Go.")).status == "completed"
    (record,) = caplog.records
    assert record.getMessage().startswith(f"{__file__}:{line}: matches-nothing: deny('refund') names 'refund'")
    report = lint.check(h, tmp_path)
    assert ([str(item) for item in report.findings], report.errors) == ([record.getMessage()], 0)

    other = h.agent("other", tmp_path, tools=[named("refund")])
    await other.run("Go.")
    assert other.snapshot.diagnostics == () and "not permitted" in model.requests[-1].messages[-1].text


def test_a_guard_on_what_only_other_agents_of_the_build_have_is_not_reported():
    skill = Skill(name="k", description="D.", body="B.", functions=[ship], applies_to=("b",))
    rules = deny("ship", cents=5), ask("write", "agent", "todo"), deny("*", path=".env"), READ_ONLY
    options = {"tools": workspace(), "skills": [code.skills(skill)], "role": "a", "allow_tools": ["read"]}
    agents = [define(tools=("Read",), disallowed_tools=("ship",)), define("b")]
    assert reported(Permissions(*rules), Timeouts(tools={"ship": 1}), Todo(), agents=agents, **options) == []


async def test_an_agent_without_a_harness_logs_its_idle_guards(caplog):
    middleware = [Permissions(deny("shipp")), Timeouts(tools={"shipp": 1})]
    await Agent("s", model=ScriptedModel(["Done."]), store="memory://", tools=[ship], middleware=middleware).run("Go.")
    assert caplog.text.count("did you mean 'ship'?") == 2
