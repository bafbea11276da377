"""Other tests take an accepted request as proof, so the provider has to reject what the real services do."""

import json
from copy import deepcopy

import httpx2
import pytest

from durable import StaleReasoning
from tests.support.provider import KEY, Call, Provider, Turn
from tests.support.provider_talk import Talk

PATHS = {"anthropic": "/v1/messages", "openai": "/v1/responses", "openai-chat": "/v1/chat/completions"}
TEXT = {"type": "text", "text": "Hi."}


def send(provider, api, body):
    headers = {"authorization": f"Bearer {KEY}"}
    return httpx2.post(provider.url + PATHS[api], content=json.dumps(body), headers=headers, verify=False)


async def three_steps(provider, api):
    """A valid body: a user message, then three replies with reasoning and a call, each followed by its result."""
    talk = Talk(provider.model(api), "Go.")
    for _ in range(4):
        await talk.ask()
        talk.answer("ok")
    return deepcopy(provider.requests[-1].body)


def thinker(_):
    return Turn(think="Hm.", calls=(Call("look"),))


def unthink(body, *positions):
    return [body["messages"][at]["content"].pop(0) for at in positions]


BREAKS = {
    "anthropic": [
        (lambda b: b.update(temperature=1), "sampling"),
        (lambda b: b.pop("max_tokens"), "max_tokens"),
        (lambda b: b["messages"].pop(), "prefill"),
        (lambda b: b["messages"][-1].update(content=[TEXT]), "without a result"),
        (lambda b: b["messages"][-1]["content"].insert(0, TEXT), "must come first"),
        (lambda b: b["messages"][-1]["content"][0].update(content=[]), "non-empty"),
        (lambda b: b["messages"][-1]["content"][0].update(tool_use_id="x"), "has no call"),
        (lambda b: b["messages"][0].update(content=" "), "whitespace"),
        (lambda b: b["messages"][0].update(content="\ud83d"), "surrogate"),
        (lambda b: b["messages"][5]["content"][1].update(id="a+b"), "not valid"),
        (lambda b: b["messages"][5]["content"][1].update(id="call_1_0"), "unique"),
        (lambda b: b["messages"][5]["content"][1].update(name="a.b"), "pattern"),
        (lambda b: b["messages"][1]["content"][0].update(thinking="Edited."), "Invalid `signature`"),
        (lambda b: b["messages"][1]["content"][0].update(signature=""), "Invalid `signature`"),
        (lambda b: b.update(system="Other."), "different conversation"),
        (lambda b: b["tools"][0].update(description="Other."), "different conversation"),
        (lambda b: b["messages"][2]["content"][0].update(content="shorter"), "different conversation"),
        (lambda b: unthink(b, 3), "different conversation"),
    ],
    "openai": [
        (lambda b: b["input"].pop(), "without a result"),
        (lambda b: b["input"].pop(2), "required 'reasoning' item"),
        (lambda b: b["input"].pop(3), "required following item"),
        (lambda b: b["input"][2].pop("encrypted_content"), "not found"),
        (lambda b: b["input"][2].update(encrypted_content="other"), "could not be verified"),
        (lambda b: b["input"][3].update(call_id="x" * 65), "not valid"),
        (lambda b: b["tools"][0].pop("strict"), "strict"),
        (lambda b: b.update(input=[]), "at least one"),
    ],
    "openai-chat": [
        (lambda b: b["messages"].insert(3, {"role": "user", "content": "Hi."}), "without a result"),
        (lambda b: b["messages"].pop(2), "has no call"),
        (lambda b: b["messages"][2].pop("tool_calls"), "content or calls"),
        (lambda b: b["messages"][2]["tool_calls"][0].update(id="x" * 41), "not valid"),
        (lambda b: b["messages"][2]["tool_calls"][0]["function"].update(arguments='{"a'), "not valid"),
        (lambda b: b["messages"][3].update(content=[{"type": "image_url"}]), "not allowed"),
        (lambda b: b["messages"].append({"role": "system", "content": "Hi."}), "unexpected role"),
    ],
}


@pytest.mark.parametrize("api", BREAKS)
async def test_each_broken_rule_is_rejected(api):
    with Provider(thinker) as provider:
        valid = await three_steps(provider, api)
        for edit, reason in BREAKS[api]:
            edit(body := deepcopy(valid))
            assert send(provider, api, body).status_code in (400, 404), reason
            assert reason in provider.rejections.pop()
        assert send(provider, api, valid).status_code == 200


@pytest.mark.parametrize("positions", [(1,), (1, 3), (5,), (1, 3, 5)])
async def test_the_oldest_the_newest_or_all_thinking_may_be_removed(positions):
    with Provider(thinker) as provider:
        unthink(body := await three_steps(provider, "anthropic"), *positions)
        assert send(provider, "anthropic", body).status_code == 200


async def test_restoring_thinking_invalidates_what_was_made_in_its_absence():
    with Provider(thinker) as provider:
        talk = Talk(provider.model(), "Go.")
        for mark in (0, 0, 2):
            talk.settings["replay_after"] = mark
            await talk.ask()
            talk.answer("ok")
        talk.settings["replay_after"] = 0
        with pytest.raises(StaleReasoning, match="different conversation"):
            await talk.ask()
