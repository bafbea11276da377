"""A stream that breaks or stalls gives no reply, runs no call, and is charged."""

import asyncio

import pytest

from durable import ModelError, ModelUnavailable, Refused, Spent, Usage
from tests.durable.kit import Desk, stored
from tests.support.provider import Call, Turn, fail, say, streamed
from tests.support.provider_talk import Talk
from tests.support.waiting import until

SEND = {"index": 0, "id": "a", "function": {"name": "send", "arguments": '{"label": "whole"}'}}
CALLED = {"choices": [{"delta": {"tool_calls": [SEND]}}]}
COUNTS = {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}
ITEM = {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "send", "arguments": "{}"}


@pytest.mark.parametrize(
    ("api", "turn"),
    [
        ("openai-chat", streamed(CALLED, "[DONE]")),
        ("openai-chat", streamed(CALLED | COUNTS, "[DONE]")),
        ("openai-chat", streamed(CALLED, {"choices": []} | COUNTS)),
        ("openai-chat", streamed({"choices": [{"delta": {"content": "Half"}}]}, "[DONE]")),
        (
            "openai",
            streamed(
                {"type": "response.output_item.added", "output_index": 0, "item": ITEM},
                {"type": "response.output_item.done", "output_index": 0, "item": ITEM},
                {"type": "response.output_item.added", "output_index": 1, "item": ITEM | {"id": "fc_2"}},
                {"type": "response.completed", "response": {"output": []}},
            ),
        ),
        (
            "anthropic",
            streamed(
                {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "send"}},
                {"type": "message_stop"},
            ),
        ),
    ],
)
async def test_a_cut_stream_that_a_gateway_rounds_off_is_asked_for_again_and_runs_no_call(build, provider, api, turn):
    desk = Desk()
    provider.script = [turn, "Whole."]
    assert (await build(provider.model(api), tools=desk.tools).agent("s").run("Go.")).text == "Whole."
    assert desk.done == []


async def test_a_chat_stream_with_a_finish_reason_and_a_count_needs_no_done(provider):
    provider.script = [streamed({"choices": [{"delta": {"content": "Hi."}, "finish_reason": "stop"}]} | COUNTS)]
    assert (await Talk(provider.model("openai-chat")).ask("Go.")).text == "Hi."


@pytest.mark.parametrize(
    "keep_alive",
    [
        b": processing\n\n",
        b"\n",
        b'event: ping\ndata: {"type": "ping"}\n\n',
        b'data: {"type": "response.in_progress", "response": {}}\n\n',
        b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n',
    ],
)
async def test_keep_alives_count_as_silence(provider, api, keep_alive, slow_clock):
    slow_clock(unless=provider.stalled.is_set)
    provider.script = [say("Half", stall=True, keep_alive=keep_alive)]
    with pytest.raises(ModelUnavailable, match="idle_timeout"):
        await Talk(provider.model(api, idle_timeout=0.2)).ask("Go.")


async def test_blank_lines_before_a_whole_body_count_as_silence(provider, slow_clock):
    slow_clock(unless=provider.stalled.is_set)
    provider.script = [say(stall=True, keep_alive=b"\n", headers={"content-type": "application/json"})]
    with pytest.raises(ModelUnavailable, match="idle_timeout"):
        await Talk(provider.model("openai-chat", idle_timeout=0.2)).ask("Go.")


async def test_a_reply_that_keeps_coming_may_take_longer_than_the_idle_timeout(provider, skip_time):
    provider.script = [say(stall=True, keep_alive=b'data: {"choices": [{"delta": {"content": "."}}]}\n\n')]
    talk = Talk(provider.model("openai-chat", idle_timeout=1000))
    asking = asyncio.create_task(talk.ask("Go."))
    for _ in range(10):
        heard = len(talk.deltas)
        await until(lambda heard=heard: len(talk.deltas) > heard or asking.done())
        skip_time(400)
    provider.release()
    assert (await asking).text == "." * len(talk.deltas)


async def test_a_refusal_carries_what_the_provider_counted(provider, api):
    provider.script = [Turn("I will", stop="refusal", usage=(500, 3), cached=100)]
    with pytest.raises(Refused) as caught:
        await Talk(provider.model(api)).ask("Go.")
    assert caught.value.usage == Usage(500, 3, 100)


@pytest.mark.parametrize(
    ("api", "turn", "usage"),
    [
        ("anthropic", Turn("Half", usage=(500, 3), cut=True), Usage(500, 1)),
        ("anthropic", Turn("Half", usage=(500, 3), error="Overloaded"), Usage(500, 1)),
        ("anthropic", fail(529), None),
        ("openai", Turn(error="Overloaded"), None),
        ("openai-chat", streamed({"error": {"message": "No."}} | COUNTS), Usage(9, 2)),
        (
            "openai",
            streamed({"type": "response.failed", "response": {"error": {"code": "x"}, "usage": {"input_tokens": 9}}}),
            Usage(9),
        ),
    ],
)
async def test_a_failure_carries_what_the_provider_had_counted(provider, api, turn, usage):
    provider.script = [turn]
    with pytest.raises(ModelError) as caught:
        await Talk(provider.model(api)).ask("Go.")
    assert caught.value.usage == usage


async def test_a_broken_stream_is_charged_its_counted_input_and_the_output_that_came(build, provider):
    provider.script = [Turn("word" * 100, usage=(500, 100), cut=True), say("Whole.", usage=(500, 2))]
    assert (await build(provider.model("anthropic")).agent("s").run("Go.")).usage == Usage(1000, 102)


@pytest.mark.parametrize("api", ["openai", "openai-chat"])
async def test_a_stream_that_breaks_in_a_call_before_any_count_is_still_charged(build, provider, api):
    provider.script = [Turn(calls=(Call("send"),), cut=True), "Whole."]
    agent = build(provider.model(api)).agent("s")
    await agent.run("word" * 1000)
    [spent] = await stored(agent, Spent)
    assert spent.usage.input_tokens // 1000 == 1
