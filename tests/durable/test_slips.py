"""What models get slightly wrong: arguments in another form, and replies with nothing in them."""

import json
from itertools import pairwise

import pytest
from pydantic import BaseModel

from durable import ModelError, PrefixChanged, Reply, Tool, ToolResult
from harness import Limits
from harness.memory import Todo
from harness.policies.permissions import Permissions, ask, deny
from harness.testing import call
from tests.durable.kit import Desk, results, stored
from tests.support import provider as wire


class Box(BaseModel):
    sizes: tuple[int, int] = (1, 1)
    label: str = "plain"
    inner: "list[Box]" = []


def pack(
    boxes: list[Box] | None = None,
    weights: dict[str, int] | None = None,
    note: str = "none",
    either: str | list[str] = "",
    anything="unset",
    limit: int | None = 10,
):
    given = locals()
    defaults = {"boxes": None, "weights": None, "note": "none", "either": "", "anything": "unset", "limit": 10}
    return {name: value for name, value in given.items() if value != defaults[name]}


def box(sizes=(1, 1), label="plain", inner=()):
    return {"sizes": list(sizes), "label": label, "inner": list(inner)}


async def outcome(build, asked, **options):
    agent = build([asked, "Done."], **options).agent("s")
    await agent.run("Go.")
    [result] = await stored(agent, ToolResult)
    return result


@pytest.mark.parametrize(
    ("sent", "got"),
    [
        ({"weights": '{"a": 2}'}, {"weights": {"a": 2}}),
        ({"boxes": '[{"label": "x"}]'}, {"boxes": [box(label="x")]}),
        ({"boxes": ['{"inner": "[{\\"sizes\\": \\"[2, 3]\\"}]"}']}, {"boxes": [box(inner=[box(sizes=(2, 3))])]}),
        ({"boxes": "null"}, {}),
        ({"note": None, "unknown": None}, {}),
        ({"boxes": [{"label": None}]}, {"boxes": [box()]}),
        ({"note": None, "limit": None, "anything": None}, {"limit": None, "anything": None}),
        ({"note": "[1]", "either": '["a"]', "anything": "{}"}, {"note": "[1]", "either": '["a"]', "anything": "{}"}),
        ({"note": "null", "either": None}, {"note": "null"}),
    ],
)
async def test_arguments_with_one_safe_reading_are_read_so(build, sent, got):
    assert json.loads((await outcome(build, call("pack", **sent), tools=[pack])).text) == got


@pytest.mark.parametrize(
    "sent",
    [
        {"boxes": "{}"},
        {"boxes": "[{'label': 'x'}]"},
        {"boxes": '[{"label": "x"}'},
        {"boxes": [None]},
        {"weights": {"a": None}},
        {"weights": '{"a": NaN}'},
        {"boxes": '[{"extra": 1e999}]'},
        {"boxes": '[{"extra": ' + "[" * 150 + "]" * 150 + "}]"},
        {"unknown": 1},
    ],
)
async def test_anything_else_goes_back_to_the_model(build, sent):
    result = await outcome(build, call("pack", **sent), tools=[pack])
    assert result.is_error and result.text.startswith("Invalid arguments for pack")


@pytest.mark.parametrize("reference", ["#", "#/properties/a", "#/nowhere/at/all", "other.json"])
async def test_a_schema_with_an_odd_reference_changes_nothing(build, reference):
    schema = {"type": "object", "properties": {"a": {"$ref": reference}, "b": True}}
    echo = Tool("echo", "", schema, lambda **arguments: arguments)
    assert (await outcome(build, call("echo", a="[1]", b="[2]"), tools=[echo])).text == '{"a":"[1]","b":"[2]"}'


async def test_a_tool_that_gives_null_a_meaning_still_gets_it(build):
    script = [call("todo", items='[{"text": "Sail", "status": null}]'), call("todo", items=None), "Done."]
    agent = build(script, middleware=[Todo()]).agent("s")
    await agent.run("Go.")
    assert await results(agent) == [
        'Your todo is now: {"items":[{"text":"Sail","status":"pending"}]}',
        'Your todo is now: {"items":[]}',
    ]


async def test_rules_and_people_judge_the_repaired_arguments_and_a_restart_finds_the_same(build, provider, api):
    removed = []

    def remove(names: list[str], scope: str = "everything"):
        removed.append((names, scope))

    rules = Permissions(deny("remove", names="ledger"), ask("remove", scope="everything"))
    calls = (wire.Call("remove", {"names": '["a", "ledger"]'}), wire.Call("remove", {"names": '["a"]', "scope": None}))
    provider.script = [wire.Turn(calls=calls, think="hm"), "Done."]
    [pending] = (await build(provider.model(api), tools=[remove], middleware=[rules]).agent("s").run("Go.")).pending
    assert pending.arguments == {"names": ["a"]}

    agent = build(provider.model(api), tools=[remove], middleware=[rules]).agent("s")
    await agent.approve(pending.call_id)
    assert (await agent.resume()).text == "Done." and removed == [(["a"], "everything")]
    assert "not permitted" in provider.requests[-1].results[0]
    assert not await stored(agent, PrefixChanged)


async def test_a_blank_reply_is_asked_for_again_in_requests_that_only_grow(build, provider, api):
    blanks = [wire.say(""), wire.say(" \n", think="hm"), wire.say("", think="so")]
    provider.script = [*blanks, wire.call("send"), *blanks, "Sent."]
    agent = build(provider.model(api), tools=Desk().tools).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.text) == ("completed", "Sent.")
    assert provider.requests[-1].last.text.startswith("Your last reply was empty.")
    for earlier, later in pairwise(provider.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))
    assert [turn.text for turn in await agent.transcript() if turn.role == "user"] == ["Go."]


async def test_a_model_that_stays_blank_ends_as_a_limit_with_what_it_had_said(build):
    script = [["It is 4.", call("send")], ["Noting that.", call("send")], "", "", ModelError("down")]
    with pytest.raises(ModelError):
        await build(script, tools=Desk().tools).agent("s").run("Go.", output=int)
    agent = build(lambda _: Reply("", reasoning="Hm."), tools=Desk().tools).agent("s")
    result = await agent.resume(output=int)
    assert (result.status, result.text, result.output) == ("limit", "It is 4.\n\nNoting that.", None)
    assert result.reason == "the model gave an empty reply 4 times in a row"
    assert len(agent.model.requests) == 2 and await agent.resume(output=int) == result


async def test_asking_again_stays_within_the_limits(build):
    agent = build(lambda _: "", middleware=[Limits(steps=2)]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.reason) == ("limit", "the run reached its limit of 2 steps")
    assert len(agent.model.requests) == 2


async def test_a_blank_reply_uses_up_none_of_a_typed_answers_corrections(build):
    agent = build(["", "", "", "x", "", "", "", "4"]).agent("s")
    assert (await agent.run("Go.", output=int)).output == 4
