"""Whatever a server sends, the outcome is a `ModelError` or a reply that can be stored and sent back."""

import json

import pytest

from durable import FileRejected, ModelError, ModelUnavailable, Refused, Reply, RequestRejected, Usage, tool
from tests.durable.kit import stored
from tests.support.provider import Call, Turn, fail, streamed
from tests.support.provider_talk import PNG, Talk

DEEP = json.loads("[" * 196 + "]" * 196)
CALL = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "look", "arguments": "{}"}


def claude(*blocks, stop="end_turn", **usage):
    body = json.dumps({"content": blocks, "stop_reason": stop, "usage": usage})
    return Turn(raw=body.replace("Infinity", "1e999").encode())


@pytest.mark.parametrize(
    ("api", "turn"),
    [
        ("anthropic", claude({"type": 1})),
        ("anthropic", claude({"type": "server_tool_use"})),
        ("anthropic", claude({"type": "web_search_tool_result", "tool_use_id": []})),
        ("anthropic", claude({"type": "new", "data": DEEP})),
        ("anthropic", Turn(raw=b'["\\ud83d",' + b"[" * 5000)),
        ("openai", streamed({"type": "response.output_text.delta", "delta": 1})),
        ("openai-chat", streamed({"choices": [{"delta": {"reasoning": ["a"]}}]})),
    ],
)
async def test_a_misshapen_response_is_retried_and_none_of_it_is_shown(provider, api, turn):
    provider.script = [turn]
    talk = Talk(provider.model(api))
    with pytest.raises(ModelUnavailable):
        await talk.ask("Go.")
    assert talk.deltas == []


async def test_odd_numbers_leave_a_reply_that_is_stored_as_it_is(build, provider):
    use = {"type": "tool_use", "id": "a", "name": "look", "input": {"n": float("inf")}, "more": float("inf")}
    provider.script = [claude(use, input_tokens=7.0, output_tokens=-1, cache_read_input_tokens="3")]
    provider.script *= 2
    given = await Talk(provider.model("anthropic")).ask("Go.")
    look = tool(lambda n=None: "seen", name="look", approval=True)
    await build(provider.model("anthropic"), tools=[look]).agent("s").run("Go.")
    [kept] = await stored(build().agent("s"), Reply)
    assert (kept.usage, kept.native, kept.calls[0].arguments) == (Usage(7), given.native, given.calls[0].arguments)


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ("null", "around"),
        (json.dumps('{"what": "up"}'), "up"),
        (
            '"up"',
            'This call did not run, because its arguments were not a JSON object (got "up"). '
            "Make it again with valid JSON.",
        ),
    ],
)
async def test_arguments_that_are_null_or_encoded_twice_are_read(build, provider, api, arguments, result):
    def look(what: str = "around") -> str:
        return what

    provider.script = [Turn(calls=(Call("look", arguments),)), "Done."]
    await build(provider.model(api), tools=[look]).agent("s").run("Go.")
    assert provider.requests[-1].results == [result]


async def test_a_server_call_that_was_cut_off_before_its_arguments_is_not_sent_back(provider):
    search = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    provider.script = [claude({"type": "text", "text": "Searching."}, search, stop="max_tokens")]
    assert (await Talk(provider.model("anthropic")).ask("Go.")).native is None


@pytest.mark.parametrize("before", [[], [{"type": "message", "id": "msg_1", "content": [{"text": "Looking."}]}]])
async def test_a_call_that_the_stream_and_its_end_number_differently_is_made_once(provider, before):
    done = {"type": "response.output_item.done", "output_index": 2, "item": CALL}
    provider.script = [streamed(done, {"type": "response.completed", "response": {"output": [*before, CALL]}})]
    assert len((await Talk(provider.model("openai")).ask("Go.")).calls) == 1


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("server_error", ModelUnavailable),
        ("rate_limit_exceeded", ModelUnavailable),
        ("bio_policy", Refused),
        ("misalignment_policy_violation", Refused),
        ("data_residency_mismatch", RequestRejected),
        ("invalid_base64_image", FileRejected),
        ("image_too_small", FileRejected),
        ("image_content_policy_violation", FileRejected),
        ("unsupported_image_media_type", FileRejected),
    ],
)
async def test_a_failed_response_is_retried_only_if_that_can_help(provider, code, expected):
    provider.script = [streamed({"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}})]
    with pytest.raises(ModelError) as caught:
        await Talk(provider.model("openai")).ask(PNG)
    assert type(caught.value) is expected


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (fail(400, "tools.3.custom.input_schema.properties.file: not valid"), RequestRejected),
        (fail(400, "Invalid schema for function 'send': In context=('properties', 'files')"), RequestRejected),
        (fail(400, "messages." + "9" * 5000), RequestRejected),
        (fail(429, retry_after="Mon, 01 Jan 99999999999 00:00:00 GMT"), ModelUnavailable),
    ],
)
async def test_an_error_that_is_not_about_the_files_leaves_them_alone(provider, turn, expected):
    provider.script = [turn]
    with pytest.raises(ModelError) as caught:
        await Talk(provider.model("anthropic")).ask(PNG)
    assert type(caught.value) is expected
