import json
import traceback

import pytest

from durable import (
    AccessDenied,
    ContextOverflow,
    FileRejected,
    ModelError,
    ModelUnavailable,
    Refused,
    Reply,
    RequestRejected,
    StaleReasoning,
)
from tests.support.provider import APIS, KEY, Call, Provider, Turn, fail, say
from tests.support.provider_talk import PNG, Talk

every_api = pytest.mark.parametrize("api", APIS)
CALLS = (Call("look", {"what": "a"}),)


async def failure(api, turn, *inputs, **options):
    with Provider([turn, "A second attempt."]) as provider, pytest.raises(ModelError) as caught:
        await Talk(provider.model(api, **options)).ask(*inputs or ["Go."])
    assert len(provider.requests) == 1
    return caught.value


@every_api
@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (fail(500), ModelUnavailable),
        (fail(529), ModelUnavailable),
        (fail(429, "Too many tokens: input is too long for this minute"), ModelUnavailable),
        (Turn(calls=CALLS, cut=True), ModelUnavailable),
        (Turn(calls=CALLS, end_early=True), ModelUnavailable),
        (Turn(calls=CALLS, error="Overloaded"), ModelUnavailable),
        (Turn(calls=CALLS, stop="schema_enforcement_failed"), ModelUnavailable),
        (Turn(calls=CALLS, stop="something_new"), ModelUnavailable),
        (Turn(raw=b"data: {broken\n\n", headers={"content-type": "text/event-stream"}), ModelUnavailable),
        (Turn(raw=b"[]"), ModelUnavailable),
        (Turn(raw=b"<h1>Bad gateway</h1>", status=502), ModelUnavailable),
        (Turn(raw=b"<h1>Welcome</h1>", headers={"content-type": "text/html"}), ModelError),
        (fail(404, "model: nope"), ModelError),
        (fail(401), AccessDenied),
        (fail(429, {"message": "No.", "code": "insufficient_quota"}), AccessDenied),
        (fail(429, {"message": "No.", "details": {"error_code": "enforced_spend_limit_reached"}}), AccessDenied),
        (fail(400, "Your credit balance is too low"), AccessDenied),
        (Turn(calls=CALLS, stop="refusal"), Refused),
        (Turn("Half", stop="model_context_window_exceeded"), ContextOverflow),
        (Turn(error={"message": "No.", "code": "context_length_exceeded"}), ContextOverflow),
        (fail(400, {"message": "No.", "type": "exceed_context_size_error"}), ContextOverflow),
        (fail(400, {"message": "No.", "metadata": {"raw": "maximum context length is 8"}}), ContextOverflow),
        (Turn(status=400, raw=b'[{"error": {"message": "input token count (9) exceeds"}}]'), ContextOverflow),
        (fail(413), ContextOverflow),
        (fail(400, {"message": "No.", "code": "invalid_encrypted_content"}), StaleReasoning),
        (fail(400, "Could not process image"), RequestRejected),
    ],
)
async def test_a_fault_raises_its_own_error_after_one_attempt(api, turn, expected):
    assert type(await failure(api, turn)) is expected


@every_api
async def test_a_stalled_stream_is_given_up(provider, api, slow_clock):
    provider.script = [say("Half", stall=True), "A second attempt."]
    talk = Talk(provider.model(api, idle_timeout=0.2))
    slow_clock(unless=lambda: bool(talk.deltas))
    with pytest.raises(ModelUnavailable, match="idle_timeout"):
        await talk.ask("Go.")
    assert len(provider.requests) == 1


@every_api
async def test_a_server_that_is_gone_is_named(api):
    with Provider() as provider:
        model = provider.model(api)
    with pytest.raises(ModelUnavailable, match=provider.url.removeprefix("http://")):
        await Talk(model).ask("Go.")


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Mon, 01 Jan 2001 00:00:00 GMT", 0), ("soon", None)])
async def test_retry_after_is_passed_on(header, seconds):
    assert (await failure("openai", fail(429, retry_after=header))).retry_after == seconds


@every_api
async def test_a_request_over_the_window_is_an_overflow(api):
    with Provider(window=200) as provider, pytest.raises(ContextOverflow):
        await Talk(provider.model(api)).ask("word " * 200)


async def test_a_rejection_names_the_entries_at_fault():
    history = (PNG, Reply(text="Nice."), PNG, "Both?")
    details = {"error_code": "image_dimensions_too_large", "paths": ["messages.0.content.0"]}
    for turn, kind, ids in [
        (fail(400, {"message": "Too large.", "details": details}), FileRejected, (1,)),
        (fail(413), FileRejected, (3,)),
        (fail(500, "image input is not supported"), FileRejected, (3,)),
        (fail(400, "messages.3: not allowed"), RequestRejected, (4,)),
        (fail(400, "Not allowed; see the documentation."), RequestRejected, (3, 4)),
        (fail(400, "This model does not support effort level 'xhigh'"), RequestRejected, ()),
    ]:
        error = await failure("anthropic", turn, *history)
        assert (type(error), error.entry_ids) == (kind, ids)


@every_api
async def test_a_key_that_the_server_echoes_is_in_no_error(api):
    with Provider(key="another") as provider, pytest.raises(AccessDenied, match="_API_KEY") as caught:
        await Talk(model := provider.model(api, api_key=KEY)).ask("Go.")
    assert KEY not in "".join(traceback.format_exception(caught.value)) + repr(caught.value) + repr(model)
    assert caught.value.__context__ is None and caught.value.__cause__ is None


async def test_calls_with_no_index_and_no_id_stay_apart():
    pieces = [{"function": {"name": name, "arguments": "{}"}, "id": ""} for name in ("a", "b")]
    chunks = [{"choices": [{"delta": {"tool_calls": [piece]}, "finish_reason": "stop"}]} for piece in pieces]
    raw = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]"
    with Provider([Turn(raw=raw.encode(), headers={"content-type": "text/event-stream"})]) as provider:
        reply = await Talk(provider.model("openai-chat")).ask("Go.")
    assert [call.name for call in reply.calls] == ["a", "b"]


async def test_a_reply_is_the_same_however_the_bytes_arrive(provider):
    stream = (
        ': comment\r\n\r\nevent: a\r\ndata: {"choices": [{"delta": {"content": "x\u2028y"}}]}\r\n\r\n'
        'data:{"choices": [{"delta": {"content": "z"},\ndata: "finish_reason": "stop"}]}\n\ndata:\n\ndata: [DONE]\n\n'
    ).encode()
    model, headers = provider.model("openai-chat"), {"content-type": "text/event-stream"}
    for size in range(1, len(stream) + 1):
        provider.script = [Turn(raw=stream, piece=size, headers=headers)]
        talk = Talk(model)
        assert (await talk.ask("Go.")).text == "x\u2028yz"
        assert [delta.text for delta in talk.deltas] == ["x\u2028y", "z"]
