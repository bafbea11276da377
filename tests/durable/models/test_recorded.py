"""Real responses, recorded by the pydantic-ai project. Expected values are what the official SDKs make of them."""

import json
import re
from pathlib import Path

import pytest

from durable import ModelError, ModelUnavailable, RequestRejected, StaleReasoning, TextDelta, Usage
from tests.support.provider import Provider, Turn
from tests.support.provider_talk import Talk
from tests.support.provider_types import misfits

RECORDED = Path(__file__).resolve().parents[4] / "shared" / "data" / "recorded"
if not RECORDED.is_dir():
    pytest.skip("the recorded responses are not here", allow_module_level=True)

CASES = {case["file"]: case for case in json.loads((RECORDED / "index.json").read_text())}
API = {"anthropic": "anthropic", "responses": "openai", "chat": "openai-chat"}
ERRORS = {
    "anthropic/error_400_effort.json": RequestRejected,
    "chat/groq_error_mid_stream.sse": ModelUnavailable,
    "chat/openrouter_error_429.json": ModelUnavailable,
    "chat/openrouter_error_mid_stream.sse": RequestRejected,
    "responses/error_400_orphan_reasoning.json": StaleReasoning,
}


def recorded(file):
    case = CASES[file]
    return Turn(
        status=case["status"], raw=(RECORDED / file).read_bytes(), headers={"content-type": case["content_type"]}
    )


def normalised(usage):
    if "total_tokens" not in usage:
        read, written = usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"]
        return Usage(usage["input_tokens"] + read + written, usage["output_tokens"], read, written)
    side = "input" if "input_tokens" in usage else "prompt"
    sent, details = usage[f"{side}_tokens"], usage.get(f"{side}_tokens_details") or {}
    return Usage(
        sent, usage["total_tokens"] - sent, details.get("cached_tokens", 0), details.get("cache_write_tokens", 0)
    )


@pytest.mark.parametrize("file", CASES)
async def test_a_recorded_response_decodes_to_its_expected_values(file):
    expected = CASES[file]["expected"]
    with Provider([recorded(file)]) as provider:
        talk = Talk(provider.model(API[file.partition("/")[0]]))
        if error := expected.get("error"):
            with pytest.raises(ERRORS[file]) as caught:
                await talk.ask("Go.")
            assert error["body"].get("error", error["body"])["message"] in str(caught.value)
            return
        reply = await talk.ask("Go.")
    assert reply.text == expected["text"] == "".join(d.text for d in talk.deltas if isinstance(d, TextDelta))
    assert [{"id": c.provider_id, "name": c.name, "arguments": c.arguments} for c in reply.calls] == expected[
        "tool_calls"
    ]
    assert reply.stop == ("length" if expected["stop_reason"] == "length" else "end")
    assert reply.usage == normalised(expected["usage"])


async def next_request(file):
    with Provider([recorded(file)]) as provider:
        talk = Talk(provider.model(API[file.partition("/")[0]]))
        talk.settings["system"] = ""
        reply = await talk.ask("Go.")
        talk.answer("ok")
        with pytest.raises(ModelError):  # The script is over: only the request matters.
            await talk.ask("More.")
    return reply, provider.requests[1].body


async def replayed(file):
    """The reply, and the wire messages that stand for it in the next request."""
    reply, body = await next_request(file)
    return reply, (body.get("messages") or body["input"])[1 : -1 - len(reply.calls)]


# Left out: blocks of beta features, and search sources of a kind that the service sends and its SDK does not list.
@pytest.mark.parametrize("file", [f for f in CASES if not re.search("^chat|error|advisor|compaction|search_cached", f)])
async def test_a_recorded_reply_goes_back_in_a_form_that_the_sdks_types_allow(file):
    api = API[file.partition("/")[0]]
    assert misfits(api, (await next_request(file))[1]) == []


def events(file):
    lines = (RECORDED / file).read_bytes().splitlines()
    return [json.loads(line.removeprefix(b"data:")) for line in lines if re.match(rb"data: *{", line)]


@pytest.mark.parametrize("file", [f for f in CASES if f.startswith("anthropic") and f.endswith(".sse")])
async def test_claudes_blocks_go_back_in_order_with_their_signatures(file):
    reply, [message] = await replayed(file)
    assert [block["type"] for block in message["content"]] == CASES[file]["expected"]["block_types"]
    deltas = [event["delta"] for event in events(file) if event["type"] == "content_block_delta"]
    for key in ("signature", "thinking", "text"):
        assert "".join(b.get(key, "") for b in message["content"]) == "".join(d.get(key, "") for d in deltas)
    assert reply.reasoning == "".join(delta.get("thinking", "") for delta in deltas)


async def test_responses_items_go_back_with_their_ciphertext_ids_and_phase():
    file = "responses/commentary_phase_tool_call.sse"
    _, (reasoning, message, call) = await replayed(file)
    done = [event["item"] for event in events(file) if event["type"] == "response.output_item.done"]
    assert reasoning == done[0]
    assert (message["id"], message["phase"]) == (done[1]["id"], "commentary")
    assert call | {"status": "completed"} == done[2]


async def test_openrouters_signed_reasoning_goes_back_whole():
    reply, [message] = await replayed("chat/openrouter_reasoning_details.sse")
    [detail] = message["reasoning_details"]
    assert detail["text"] == reply.reasoning == "This is a simple arithmetic question. 2+2 equals 4."
    assert detail["signature"].startswith("Et0B")
