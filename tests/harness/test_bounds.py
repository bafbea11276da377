import json
from dataclasses import dataclass
from datetime import UTC, date, datetime

import pytest

from durable import ToolResult, UsageError
from harness import AgentDef, Harness, Skill, ToolContext, tool
from harness.policies.bounds import clamp, filter_rows, inject
from harness.testing import ScriptedModel, call
from resolvers import code


async def outcome(function, settings, **arguments):
    model = ScriptedModel([call("query", **arguments), "Done."])
    await Harness.new(model=model, store="memory://", tools=[function]).agent("s").run("Go.", settings=settings)
    return model.requests[-1].messages[-1]


def returning(rows, **rule):
    @filter_rows("day", **rule or {"at_most": "as_of"})
    def query():
        return rows

    return query


@pytest.mark.parametrize("tool_first", [True, False])
@pytest.mark.parametrize("is_async", [True, False])
async def test_bounds_stack_in_either_order_on_sync_and_async_tools(tool_first, is_async):
    def plain(tenant: int, ctx: ToolContext, until: date | None = None):
        return [{"day": day, "got": f"{tenant!r} {until!r} {ctx.session_id}"} for day in ("2025-01-31", "2025-02-01")]

    async def awaited(tenant: int, ctx: ToolContext, until: date | None = None):
        return plain(tenant, ctx, until)

    made = awaited if is_async else plain
    steps = [inject("tenant"), clamp("until", at_most="as_of"), filter_rows("day", at_most="as_of")]
    steps.insert(0 if tool_first else 3, tool(name="query", description="Rows.", read_only=True))
    for step in steps:
        made = step(made)
    assert ([*made.parameters["properties"]], made.description, made.read_only) == (["until"], "Rows.", True)
    result = await outcome(made, {"tenant": "7", "as_of": date(2025, 1, 31)}, until="2030-01-01")
    assert json.loads(result.text) == [{"day": "2025-01-31", "got": "7 datetime.date(2025, 1, 31) s"}]


@pytest.mark.parametrize(
    ("settings", "arguments"),
    [({"org": "a"}, {"tenant": "b"}), ({}, {}), ({"org": None}, {}), ({"org": ""}, {}), ({"org": [1]}, {})],
)
async def test_the_tool_does_not_run_on_a_forged_argument_or_an_unusable_setting(settings, arguments):
    ran = []

    @inject("tenant", setting="org")
    def query(tenant: str = "all") -> None:
        ran.append(tenant)

    assert (await outcome(query, settings, **arguments)).is_error
    assert not ran


@pytest.mark.parametrize(
    ("kind", "rule", "bound", "sent", "got"),
    [
        (int, "at_most", 10, 99, "10"),
        (int, "at_most", 10, 3, "3"),
        (int, "at_least", 0, -5, "0"),
        (int | None, "at_most", 10, None, "10"),
        (str, "at_most", "2025-01-31", "2025-02-01", "2025-01-31"),
        (datetime, "at_most", "2025-01-31", "2025-03-01T00:00", "2025-01-31 23:59:59.999999"),
        (datetime, "at_least", "2025-01-31", "2020-03-01T00:00", "2025-01-31 00:00:00"),
        (date, "at_most", "2025-01-31T12:00:00Z", "2025-01-31", "2025-01-30"),
        (date, "at_least", "2025-01-31T12:00:00Z", "2025-01-31", "2025-02-01"),
        (str, "at_most", "2025-01-31", "next year", "Refused"),
    ],
)
async def test_an_argument_is_clamped_to_the_nearest_value_of_its_type(kind, rule, bound, sent, got):
    @clamp("value", **{rule: "edge"})
    def query(value: kind) -> str:
        return str(value)

    assert (await outcome(query, {"edge": bound}, value=sent)).text.partition(": ")[0] == got


@pytest.mark.parametrize("bound", ["2025-01-31", date(2025, 1, 31), datetime(2025, 1, 31, 23, 59, 59, 999999, UTC)])
async def test_dates_times_and_iso_strings_compare_by_meaning(bound):
    @dataclass
    class Row:
        day: object
        kept: bool

    inside = [date(2025, 1, 31), datetime(2025, 1, 31, 23), "2025-01-31T23:00:00Z", "2025-02-01T01:00+09:00"]
    past = [date(2025, 2, 1), datetime(2025, 2, 1), "2025-01-31T23:00-08:00", "2025-02-01 00:00", None]
    rows = iter([Row(day, True) for day in inside] + [Row(day, False) for day in past])
    assert [row["kept"] for row in json.loads((await outcome(returning(rows), {"as_of": bound})).text)] == [True] * 4


@pytest.mark.parametrize(
    "rows", ["SECRET", {"day": "SECRET"}, [{"other": "SECRET"}], [("SECRET",)], [{"day": "SECRET"}], [{"day": 5}], None]
)
async def test_rows_that_cannot_be_checked_are_withheld_whole(rows):
    result = await outcome(returning(rows), {"as_of": "2025-01-31"})
    assert result.is_error and "SECRET" not in result.text


async def test_rows_of_other_tenants_are_dropped():
    query = returning([{"day": "a"}, {"day": "b"}, {"day": None}], equals="tenant")
    assert (await outcome(query, {"tenant": "a"})).text == '[{"day":"a"}]'


async def test_a_bound_holds_on_a_skill_function_in_a_sub_agent_after_a_pause():
    @tool(approval=True)
    @inject("as_of")
    def today(as_of: date) -> str:
        return repr(as_of)

    script = [call("agent", name="a", task="Go."), call("skill", name="k")]
    model = ScriptedModel([*script, call("skill_call", skill="k", function="today", arguments={}), "Child.", "Done."])
    h = Harness.new(
        model=model,
        store="memory://",
        skills=[code.skills(Skill(name="k", description="x", body="x", functions=[today]))],
        agents=[code.agents(AgentDef(name="a", description="x", prompt="x"))],
    )
    paused = await h.agent("s").run("Go.", settings={"as_of": date(2025, 1, 31)})
    await h.agent("s").approve(paused.pending[0].call_id)
    await h.agent("s").resume()
    last = model.requests[3].messages[-1]
    assert isinstance(last, ToolResult) and last.text == "datetime.date(2025, 1, 31)"


async def test_a_method_can_be_bound():
    class Books:
        @inject("tenant")
        def query(self, tenant: str) -> str:
            return tenant

    assert (await outcome(Books().query, {"tenant": "a"})).text == "a"


def test_mistakes_of_the_host_are_named():
    with pytest.raises(UsageError, match="no parameter 'tenat'"):
        inject("tenat")(lambda tenant: None)
    with pytest.raises(UsageError, match="one of at_most="):
        clamp("n")
    with pytest.raises(UsageError, match="only an agent can call it"):
        returning([])()
