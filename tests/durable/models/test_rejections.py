"""What a provider's refusal means, however it is worded, and how a run gets past it."""

import asyncio
import json
import random
from dataclasses import replace

import pytest

from durable import (
    AccessDenied,
    Compacted,
    ContextOverflow,
    FileRejected,
    HarnessError,
    ModelError,
    ModelUnavailable,
    Remedy,
    RequestRejected,
    Retrying,
    Spent,
    Tuning,
    Usage,
    Withheld,
)
from tests.durable.kit import stored
from tests.support.provider import Turn, fail, say, streamed
from tests.support.provider_talk import PNG, Talk

LONG = "word " * 2000


async def failure(provider, turn, *inputs, api="openai-chat"):
    provider.script = [turn]
    with pytest.raises(ModelError) as caught:
        await Talk(provider.model(api)).ask(*inputs or ["Go."])
    assert len(provider.requests) == 1
    return caught.value


def bare(status, body):
    return Turn(status=status, raw=json.dumps(body).encode())


@pytest.mark.parametrize(
    "turn",
    [
        fail(400, "The prompt (length 9001) is longer than the maximum model length of 8192."),
        fail(400, "The input (9001 tokens) is longer than the model's context length (8192 tokens)."),
        fail(400, "Input length (9001 tokens) exceeds the maximum allowed length (8192 tokens)."),
        fail(400, "'max_tokens' is too large: 99. This model's maximum context length is 8192 tokens"),
        fail(422, "`inputs` tokens + `max_new_tokens` must be <= 4097"),
        fail(400, "Too many tokens in this conversation"),
        fail(400, "Your history does not fit"),
        fail(500, "the input length exceeds the context length"),
        bare(400, {"message": "Input is too long for requested model."}),
        streamed({"error": "Context size has been exceeded."}),
        streamed({"error": "Trying to keep the first 9001 tokens when context the overflows."}),
        streamed({"error": {"message": "Your history does not fit"}}),
        fail(500, "The sequence is too long for this model"),
        fail(429, "Request too large for gpt in organization o on tokens per min (TPM): Limit 30000, Requested 45000."),
        fail(413, "Request too large for model `m` on tokens per minute (TPM): Limit 6000, Requested 9000"),
    ],
)
async def test_an_overflow_is_known_by_what_it_says_and_blames_no_image(provider, turn):
    assert type(await failure(provider, turn, PNG)) is ContextOverflow


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (fail(500, "context deadline exceeded"), ModelUnavailable),
        (fail(500, "reading the prompt: deadline exceeded"), ModelUnavailable),
        (fail(503, "Too many prompts"), ModelUnavailable),
        (streamed({"error": "Too many tokens, please wait before trying again."}), ModelUnavailable),
        (streamed({"error": "You have exceeded the token rate limit."}), ModelUnavailable),
        (fail(429, "Too many tokens, please wait before trying again."), ModelUnavailable),
        (fail(429, "Rate limit reached on tokens per min (TPM): Limit 900, Used 800, Requested 200"), ModelUnavailable),
        (fail(400, "max_tokens is too large: 9000. This model supports at most 99 completion tokens"), RequestRejected),
        (bare(422, {"detail": [{"msg": "Field required", "input": "Why is my prompt too long?"}]}), RequestRejected),
    ],
)
async def test_what_only_sounds_like_an_overflow_is_none(provider, turn, expected):
    assert type(await failure(provider, turn)) is expected


@pytest.mark.parametrize("refusal", [fail(400, "Die Anfrage sprengt den Rahmen."), Turn(status=400, raw=b"")])
async def test_an_overflow_in_unknown_words_is_compacted_and_every_call_is_charged(build, provider, api, refusal):
    def script(seen):
        if len(seen.raw) > 25_000:
            return refusal
        answered.append(seen)
        return say("Ok.", think="Hm.", usage=(10, 1))

    answered = []
    provider.script = script
    model = provider.model(api, "unheard-of")
    agent = build(model).agent("s")
    results = [await agent.run(LONG) for _ in range(3)]
    assert [result.text for result in results] == ["Ok."] * 3
    assert len(await stored(agent, Compacted)) == 1
    assert sum((result.usage for result in results), Usage()) == Usage(10 * len(answered), len(answered))


async def test_an_overflow_in_unknown_words_is_compacted_in_a_window_of_4096(build, provider, api):
    provider.script = lambda seen: fail(400, "Nein.") if seen.tokens > 4096 else "Ok."
    agent = build(provider.model(api, "unheard-of")).agent("s")
    assert [(await agent.run("word " * 800)).text for _ in range(5)] == ["Ok."] * 5
    assert len(await stored(agent, Compacted)) == 1


async def test_a_small_request_in_a_known_window_is_not_taken_for_an_overflow(build, provider):
    provider.script = ["Ok.", fail(400, "Nein."), "Ok."]
    agent = build(provider.model("anthropic")).agent("s")
    await agent.run("word " * 3200)
    with pytest.raises(RequestRejected):
        await agent.run("More.")
    assert len(provider.requests) == 2


async def test_a_history_too_large_to_summarise_at_once_is_summarised_in_smaller_pieces(build, provider):
    provider.script = lambda _: "Ok."
    agent = build(provider.model("openai-chat")).agent("s")
    for _ in range(4):
        await agent.run(LONG)
    provider.script = lambda seen: fail(400, "Nein.") if len(seen.raw) > 15_000 else "Ok."
    assert (await agent.run("Last.")).text == "Ok."


async def test_a_rejection_that_a_shorter_request_also_meets_compacts_nothing_and_costs_nothing(build, provider, api):
    provider.script = lambda seen: fail(400) if "poison" in seen.text else "Ok."
    agent = build(provider.model(api)).agent("s")
    await agent.run(LONG * 3)
    with pytest.raises(RequestRejected) as caught:
        await agent.run("poison")
    assert [len(seen.raw) > len(LONG) for seen in provider.requests] == [True, True, False]
    assert caught.value.remedy is Remedy.WITHHOLD
    assert await stored(agent, Compacted | Spent) == []


@pytest.mark.parametrize(
    "turn",
    [
        fail(404, "File not found"),
        Turn(status=404, raw=b"<h1>404: the requested document or image was not found</h1>"),
        fail(405, "Cannot POST to a static file"),
        fail(400, "Invalid config file"),
        fail(400, "Invalid request. See https://docs.example/guides/image for more."),
        fail(400, "gpt-image-1 is not supported here"),
        fail(400, "Tool read_file has an invalid name"),
        fail(500, "failed to load model from file"),
        bare(422, {"detail": [{"msg": "Invalid role", "input": {"type": "image_url"}}]}),
        fail(413),
    ],
)
async def test_an_error_that_is_no_fault_of_an_image_withholds_none(build, provider, turn):
    provider.script = lambda _: turn
    agent = build(provider.model("openai-chat")).agent("s")
    with pytest.raises(HarnessError) as caught:
        await agent.run(["What is in this picture, and where was it taken?", PNG])
    assert not isinstance(caught.value, FileRejected)
    assert await stored(agent, Withheld) == []


@pytest.mark.parametrize(
    "turn",
    [
        fail(400, "You uploaded an unsupported image."),
        fail(400, "image exceeds 5 MB maximum"),
        fail(400, "The PDF specified is password protected."),
        fail(400, "Invalid content type. image_url is only supported by certain models."),
        fail(400, "local is not a multimodal model: invalid input"),
        fail(400, {"message": "No.", "code": "invalid_file"}),
        fail(400, "Unsupported file type"),
        fail(404, "No endpoints found that support image input"),
    ],
)
async def test_a_real_fault_of_a_file_names_its_entry(provider, turn):
    error = await failure(provider, turn, "Look.", PNG)
    assert (type(error), error.entry_ids) == (FileRejected, (2,))


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        (fail(429, {"message": "No.", "code": "credit_balance_exhausted"}), AccessDenied),
        (fail(429, {"message": "No.", "code": "organization_usage_limit_exceeded"}), AccessDenied),
        (fail(429, {"message": "No.", "type": "exceeded_current_quota_error"}), AccessDenied),
        (streamed({"error": {"message": "No.", "code": "insufficient_quota"}}), AccessDenied),
        (replace(fail(429), headers={"x-should-retry": "false"}), AccessDenied),
        (replace(fail(503), headers={"x-should-retry": "false"}), ModelError),
        (fail(400, {"message": "No.", "code": "model_not_found"}), ModelError),
        (fail(503, {"message": "No.", "code": "model_not_found"}), ModelError),
        (streamed({"error": {"message": "No.", "code": "model_not_found"}}), ModelError),
        (fail(400, "nope is not a valid model ID"), ModelError),
        (bare(400, {"message": "The provided model identifier is invalid."}), ModelError),
        (fail(400, "Unsupported value: 'temperature' must be 1"), RequestRejected),
        (fail(400, "tools.0.name: not valid"), RequestRejected),
        (fail(400, "Unrecognized request argument supplied: seed"), RequestRejected),
    ],
)
async def test_what_can_never_pass_is_not_retried_and_blames_no_entry(build, provider, api, turn, expected):
    provider.script = lambda _: turn
    with pytest.raises(ModelError) as caught:
        await build(provider.model(api)).agent("s").run("Go.")
    assert (type(caught.value), caught.value.remedy, len(provider.requests)) == (expected, None, 1)


@pytest.mark.parametrize(
    ("turn", "seconds"),
    [
        (fail(429, "Please try again in 1.5s. Visit our page."), 1.5),
        (fail(429, "Please try again in 250ms."), 0.25),
        (fail(429, "Please try again in 1m2.5s."), 62.5),
        (fail(429, "Please retry after 20 seconds."), 20),
        (fail(429, "Please retry after 20 seconds.", retry_after=3), 3),
        (fail(429, {"message": "No.", "retry_after": 9}), 9),
        (fail(429, "Try again in 5 steps."), None),
        (bare(429, [{"error": {"code": 429, "details": [{"@type": "RetryInfo", "retryDelay": "41s"}]}}]), 41),
        (streamed({"type": "error", "code": "rate_limit_exceeded", "message": "Try again in 11.2s."}), 11.2),
        (streamed({"type": "error", "code": "429", "message": "Please retry after 20 seconds."}), 20),
    ],
)
async def test_a_wait_is_read_from_the_body_and_from_a_stream(provider, turn, seconds):
    error = await failure(provider, turn, api="openai")
    assert (error.retry_after, error.is_rate_limit) == (seconds, True)


@pytest.mark.parametrize(
    ("turn", "shortest_waits"),
    [
        (fail(429), [0.375, 2.25, 13.5, 67.5]),
        (fail(429, "Try again in 1s."), [1, 2.25, 13.5, 67.5]),
        (fail(429, retry_after=61), [61, 61, 61, 67.5]),
        (fail(500), [0.375, 0.75, 1.5, 3]),
    ],
)
async def test_by_default_the_waits_outlast_a_rate_limit_of_a_minute(
    build, provider, monkeypatch, turn, shortest_waits
):
    sleep = asyncio.sleep
    monkeypatch.setattr(random, "uniform", min)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(0 if seconds in shortest_waits else seconds))
    provider.script = lambda _: turn
    waits = []
    with pytest.raises(ModelUnavailable):
        async for event in build(provider.model(), tuning=Tuning()).agent("s").run("Go."):
            if isinstance(event, Retrying):
                waits.append(event.delay)
    assert waits == shortest_waits
