"""What the hosted services are known to refuse, and that a run gets past it."""

from dataclasses import replace

import pytest

from durable import Compacted, File, FileRejected, Withheld, tool
from durable.models import Request, ToolSpec
from tests.support.provider import Call, Turn, call, fail, say
from tests.support.provider_talk import PNG, Talk
from tests.support.provider_types import misfits

TEXT = {"type": "string"}


async def sent_schema(provider, api, spec):
    provider.script = ["Ok."]
    talk = Talk(provider.model(api))
    talk.settings["tools"] = (spec,)
    await talk.ask("Go.")
    [sent] = provider.requests[0].body["tools"]
    return sent.get("input_schema") or sent.get("function", sent)["parameters"]


async def test_a_tool_may_take_a_tuple(provider, api):
    @tool
    def crop(corner: tuple[int, int], boxes: list[tuple[int, str]] | None = None) -> None: ...

    corner = (await sent_schema(provider, api, crop.spec))["properties"]["corner"]
    assert corner["prefixItems"] == [{"type": "integer"}] * 2
    assert "items" not in crop.parameters["properties"]["corner"]


@pytest.mark.parametrize(
    ("written", "properties", "required"),
    [
        (
            {"$ref": "#/definitions/A", "definitions": {"A": {"properties": {"a": TEXT}, "required": ["a"]}}},
            {"a": TEXT},
            ["a"],
        ),
        ({"allOf": [True, {"properties": {"a": TEXT}, "required": ["a"]}]}, {"a": TEXT}, ["a"]),
        ({"anyOf": [{"oneOf": [{"properties": {"a": TEXT}, "required": ["a"]}]}, {"$ref": "#"}]}, {"a": TEXT}, None),
        (
            {"oneOf": [{"properties": {"do": {"const": "add"}}}, {"properties": {"do": {"const": "drop"}}}]},
            {"do": {"anyOf": [{"const": "add"}, {"const": "drop"}]}},
            None,
        ),
    ],
)
async def test_flattening_a_schema_hides_no_parameter_and_no_choice(provider, written, properties, required):
    sent = await sent_schema(provider, "anthropic", ToolSpec("act", "", written))
    assert (sent["properties"], sent.get("required")) == (properties, required)


async def test_a_schema_whose_subtypes_and_base_refer_to_each_other_is_flattened(provider):
    base = {"$ref": "#/$defs/Base"}
    kinds = {f"K{n}": {"allOf": [base], "properties": {f"p{n}": TEXT}} for n in range(40)}
    written = base | {"$defs": kinds | {"Base": {"oneOf": [{"$ref": f"#/$defs/{kind}"} for kind in kinds]}}}
    assert len((await sent_schema(provider, "anthropic", ToolSpec("act", "", written)))["properties"]) == 40


async def test_a_failed_call_may_show_claude_an_image(provider):
    provider.script = [call("look"), "Seen."]
    talk = Talk(provider.model("anthropic"))
    await talk.ask("Go.")
    talk.answer("No such button.", PNG, is_error=True)
    await talk.ask()
    result = provider.requests[1].last
    assert (result.text, result.files) == ("This call failed.\nNo such button.", ["image/png"])


async def test_an_image_goes_as_what_it_is_whatever_it_is_called(provider, api):
    provider.script = ["Seen."]
    webp = File(b"RIFF\0\0\0\0WEBP", "application/octet-stream", "b.webp")
    await Talk(provider.model(api)).ask(File(b"\xff\xd8\xff\xe0", "image/png", "a.png"), webp)
    assert [kind for said in provider.requests[0].messages for kind in said.files] == ["image/jpeg", "image/webp"]


async def test_mistral_gets_no_user_message_straight_after_a_result(provider):
    provider.script = [call("look"), "Seen."]
    talk = Talk(provider.model("openai-chat", "mistral-large"))
    await talk.ask("Go.")
    talk.answer(PNG)
    assert (await talk.ask("Well?")).text == "Seen."


async def test_a_session_can_move_to_a_model_that_does_not_reason(build, provider):
    provider.script = [say("One.", think="Hm."), "Two."]
    await build(provider.model("openai")).agent("s").run("Go.")
    assert (await build(provider.model("openai", "gpt-4.1")).agent("s").run("Again.")).text == "Two."
    assert "Reasoning input items" in provider.rejections.pop()


async def test_a_summary_is_not_written_to_the_cache(provider):
    provider.script = ["Notes.", "Notes."]
    for extra in ({}, {"cache_control": {"ttl": "1h"}}):
        model = provider.model("anthropic", extra=extra)
        await model.complete(Request(model, "Sum up.", Talk(model, "Text.").turns, purpose="summary"), lambda _: None)
    assert b"cache_control" not in provider.requests[0].raw
    assert misfits("anthropic", provider.requests[1].body) == []


def screenshot() -> File:
    return PNG


@pytest.mark.parametrize(
    "refusal",
    [
        fail(413, "Request exceeds the maximum size"),
        fail(400, "Too much media: 0 document pages + 21 images > 20"),
        fail(400, "messages.2.content.0: image dimensions exceed max allowed size for many-image requests"),
        fail(400, {"details": {"error_code": "image_dimensions_too_large", "max_side_length_pixels": 2000}}),
    ],
)
async def test_images_that_pile_up_past_a_limit_are_compacted_and_the_run_goes_on(build, provider, refusal):
    turns = [call("screenshot")] * 23 + ["Done."]

    def script(seen):
        if sum(len(said.files) for said in seen.messages) > 20:
            return refusal
        return turns.pop(0) if seen.tools else "Notes."

    provider.script = script
    agent = build(provider.model("anthropic"), tools=[screenshot]).agent("s")
    assert (await agent.run("Go.")).text == "Done."
    assert [type(e) for e in await agent.entries() if isinstance(e, Compacted | Withheld)] == [Compacted]
    assert provider.requests[-1].last.files == ["image/png"]


async def test_one_bad_image_among_parallel_results_costs_no_other(provider):
    provider.script = [Turn(calls=(Call("look"),) * 3), fail(400, "messages.2.content.1.content.0: bad image")]
    talk = Talk(provider.model("anthropic"))
    await talk.ask("Go.")
    talk.answer(PNG)
    with pytest.raises(FileRejected) as caught:
        await talk.ask()
    assert caught.value.entry_ids == (4,)


async def test_one_huge_file_is_blamed_though_small_ones_came_before(provider):
    provider.script = ["Seen.", fail(413)]
    talk = Talk(provider.model("anthropic"))
    await talk.ask(*[PNG] * 5)
    with pytest.raises(FileRejected) as caught:
        await talk.ask(replace(PNG, data=PNG.data * 100))
    assert caught.value.entry_ids == (7,)


def test_the_check_against_the_sdks_types_finds_what_is_missing_unknown_or_wrong():
    body = {"model": "m", "stream": True, "top_k": 1, "messages": [{"role": "robot", "content": "Hi."}]}
    found = [misfit.partition(":")[0] for misfit in misfits("anthropic", body)]
    assert found == ["body.max_tokens", "body.top_k", "body.messages.0.role"]
