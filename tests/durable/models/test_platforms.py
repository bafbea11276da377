"""The SDKs' clients for cloud platforms and for federated identities, against a transport in this process."""

import json
import struct
from base64 import b64encode
from zlib import crc32

import httpx2
import pytest
from anthropic import AccessToken, AsyncAnthropic, AsyncAnthropicBedrock

from durable import AccessDenied, AnthropicModel, ContextOverflow, ModelError, ModelUnavailable, Usage, redact
from durable.models import resolve
from tests.support.prices import cost
from tests.support.provider import Provider
from tests.support.provider_talk import Talk

SECRET_KEY = "not-a-real-aws-secret-0123456789"
EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 12}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Looking."}},
    {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "t", "name": "look"}},
    {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": '{"what":"a"}'}},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 3}},
    {"type": "message_stop"},
]


def frame(headers, payload):
    """One message in AWS's event stream encoding."""
    encoded = b""
    for name, value in headers.items():
        encoded += bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(encoded) + len(body), len(encoded))
    message = prelude + struct.pack(">I", crc32(prelude)) + encoded + body
    return message + struct.pack(">I", crc32(message))


def chunks(events):
    headers = {":message-type": "event", ":event-type": "chunk", ":content-type": "application/json"}
    return b"".join(frame(headers, {"bytes": b64encode(json.dumps(event).encode()).decode()}) for event in events)


def exception(kind, message):
    return frame({":message-type": "exception", ":exception-type": kind}, {"message": message})


def bedrock(stream, requests):
    def answer(request):
        requests.append(request)
        return httpx2.Response(200, content=stream, headers={"content-type": "application/vnd.amazon.eventstream"})

    def client():
        return AsyncAnthropicBedrock(
            aws_access_key="not-a-real-id",
            aws_secret_key=SECRET_KEY,
            aws_region="us-east-1",
            base_url="http://127.0.0.1",
            http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(answer)),
        )

    return AnthropicModel("us.anthropic.claude-sonnet-5-6", client=client)


async def test_bedrocks_binary_stream_is_read():
    requests = []
    talk = Talk(bedrock(chunks(EVENTS), requests))
    reply = await talk.ask("Go.")
    assert (reply.text, reply.calls[0].arguments, reply.usage) == ("Looking.", {"what": "a"}, Usage(12, 3))
    assert [delta.text for delta in talk.deltas] == ["Looking."]
    assert [request.url.path for request in requests] == [
        "/model/us.anthropic.claude-sonnet-5-6/invoke-with-response-stream"
    ]
    assert redact(SECRET_KEY) == "[API key]"


@pytest.mark.parametrize(
    ("ending", "expected", "is_rate_limit"),
    [
        (b"", ModelUnavailable, False),
        (chunks(EVENTS[3:])[:-9], ModelUnavailable, False),
        (chunks(EVENTS[3:])[:-1] + b"?", ModelUnavailable, False),
        (exception("throttlingException", "Too many tokens, please wait."), ModelUnavailable, True),
        (exception("validationException", "Input is too long for requested model."), ContextOverflow, None),
    ],
    ids=["ended early", "cut in a frame", "damaged", "throttled", "too long"],
)
async def test_a_fault_in_bedrocks_stream_is_typed_and_charged(ending, expected, is_rate_limit):
    with pytest.raises(ModelError) as caught:
        await Talk(bedrock(chunks(EVENTS[:3]) + ending, [])).ask("Go.")
    error = caught.value
    assert (type(error), vars(error).get("is_rate_limit"), error.usage.input_tokens) == (expected, is_rate_limit, 12)


@pytest.mark.parametrize(
    ("id", "window"),
    [
        ("us.anthropic.claude-sonnet-5-6", 1_000_000),
        ("global.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-5-6", 1_000_000),
    ],
)
def test_bedrocks_ids_have_a_window_and_a_price(id, window):
    assert AnthropicModel(id).window() == window
    assert cost(f"anthropic/{id}", Usage(1000, 1000)) > 0


def test_a_local_model_is_not_taken_for_the_hosted_one_of_its_name():
    assert resolve("openai-chat/deepseek-r1:8b").window() is None
    assert cost("openai-chat/deepseek-r1:8b", Usage(1000, 1000)) is None


@pytest.mark.parametrize("accepted", ["token-2", "token-3"])
async def test_a_federated_token_that_is_refused_is_renewed_once(accepted):
    def identity(*, force_refresh=False):
        issued.append(f"token-{len(issued) + 1}")
        return AccessToken(issued[-1], None)

    issued = []
    with Provider(["Hi."], key=accepted) as provider:
        talk = Talk(
            AnthropicModel("claude", client=lambda: AsyncAnthropic(base_url=provider.url, credentials=identity))
        )
        if accepted == "token-2":
            assert (await talk.ask("Go.")).text == "Hi."
        else:
            with pytest.raises(AccessDenied):
                await talk.ask("Go.")
    assert issued == ["token-1", "token-2"]
