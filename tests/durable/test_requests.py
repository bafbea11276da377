"""What providers are sent, and what their faults do to a session."""

import asyncio
from dataclasses import replace
from itertools import pairwise

import pytest

from durable import (
    AccessDenied,
    Fallback,
    File,
    FileRejected,
    Middleware,
    ModelUnavailable,
    PrefixChanged,
    Refused,
    RequestRejected,
    Retrying,
    StaleReasoning,
    TextDelta,
    Tool,
    Usage,
    text,
)
from harness.testing import ScriptedModel
from tests.durable.kit import Desk, stored, texts
from tests.support import provider as wire
from tests.support.provider import APIS, Call, Turn, fail, say

WORK = Turn(calls=(Call("send"),), think="hm")


def thoughtful(seen):
    return say("Done.", think="so") if seen.last.role == "tool" else WORK


def reasoned(seen):
    """Chat servers are sent reasoning only with calls, so only that is counted."""
    return sum(said.reasoned for said in seen.messages if said.calls)


async def test_each_request_repeats_the_one_before_across_restarts(build, provider, api):
    provider.script = thoughtful
    for _ in range(3):
        agent = build(provider.model(api), tools=Desk().tools).agent("s")
        await agent.run("Go.")
    for earlier, later in pairwise(provider.requests):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))
    assert reasoned(provider.requests[-1]) == 3 and not await stored(agent, PrefixChanged)


class Redact(Middleware):
    async def wrap_model(self, run, request, next):
        turns = [replace(turn, content=("[gone]",)) if turn.text == "Secret." else turn for turn in request.messages]
        return await next(replace(request, messages=turns))


@pytest.mark.parametrize("change", ["prompt", "tools", "ephemeral", "middleware"])
async def test_a_changed_prefix_is_marked_once_and_older_reasoning_never_returns(build, provider, api, change):
    provider.script = thoughtful
    harness = build(provider.model(api), tools=Desk().tools)
    await harness.agent("s").run(text("Secret.", injection="ephemeral" if change == "ephemeral" else None))
    overlay = {
        "prompt": {"prompt_builder": lambda _: "Be brief."},
        "tools": {"tools": [Tool("added", "", {"type": "object"}, str)]},
        "middleware": {"middleware": [Redact()]},
    }.get(change, {})
    for _ in range(2):
        await (agent := harness.agent("s", **overlay)).run("More.")
    assert [reasoned(request) for request in provider.requests] == [0, 1, 0, 1, 1, 2]
    assert len(await stored(agent, PrefixChanged)) == 1


async def test_reasoning_that_a_provider_will_not_take_back_is_dropped_for_good(build):
    agent = build(["One.", StaleReasoning("bound elsewhere"), "Two.", "Three."]).agent("s")
    assert [(await agent.run("Go.")).text for _ in range(3)] == ["One.", "Two.", "Three."]
    [mark] = await stored(agent, PrefixChanged)
    assert [request.replay_after for request in agent.model.requests] == [0, 0, mark.id, mark.id]


@pytest.mark.parametrize("fault", [{"cut": True}, {"end_early": True}, {"stall": True}, {"error": "Overloaded"}])
async def test_a_broken_stream_is_retried_and_readers_drop_its_text(build, provider, api, fault, slow_clock):
    desk = Desk()
    provider.script = [Turn("Half", calls=(Call("send"),), **fault), "Whole."]
    agent = build(provider.model(api, idle_timeout=0.3), tools=desk.tools).agent("s")
    shown = ""
    slow_clock(unless=lambda: "stall" in fault and shown == "Half")
    async for event in agent.run("Go."):
        shown = "" if isinstance(event, Retrying) else shown + (event.text if isinstance(event, TextDelta) else "")
    assert (shown, await texts(agent), desk.done) == ("Whole.", ["Go.", "Whole."], [])


@pytest.mark.parametrize(
    ("turn", "error", "attempts"),
    [
        (fail(500), ModelUnavailable, 5),
        (fail(429, retry_after=3600), ModelUnavailable, 1),
        (fail(401), AccessDenied, 1),
        (fail(400), RequestRejected, 1),
        (Turn("I will", calls=(Call("send"),), think="hm", stop="refusal"), Refused, 1),
    ],
)
async def test_a_failure_is_typed_is_retried_within_bounds_and_bricks_nothing(
    build, provider, api, turn, error, attempts
):
    desk = Desk()
    provider.script = [WORK, *[turn] * attempts, "Resumed.", "Asked."]
    agent = build(provider.model(api), tools=desk.tools).agent("s")
    with pytest.raises(error):
        await agent.run("Go.")
    assert len(provider.requests) == 1 + attempts
    twin = await agent.fork("t")
    assert (await agent.resume()).text == "Resumed." and (await twin.run("Other.")).text == "Asked."
    assert len(desk.done) == 1


async def test_a_cut_off_call_never_runs_and_cut_off_text_is_a_limit(build, provider, api):
    desk = Desk()
    calls = (Call("send", {"label": "whole"}), Call("send", {"label": "cut"}))
    provider.script = [Turn(calls=calls, stop="length"), say("And so", stop="length"), "On."]
    agent = build(provider.model(api), tools=desk.tools).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.text, desk.done) == ("limit", "And so", ["whole"])
    assert (await agent.run("Go on.")).text == "On."


async def test_a_turn_that_the_provider_paused_goes_on(build, provider):
    provider.script = [say("Searching.", think="hm", stop="pause"), "Found."]
    assert (await build(provider.model()).agent("s").run("Go.")).text == "Found."


@pytest.mark.parametrize("think", ["", "only thought"])
async def test_an_empty_reply_bricks_nothing(build, provider, api, think):
    provider.script = [*[say("", think=think)] * 4, "Here."]
    agent = build(provider.model(api)).agent("s")
    assert [(await agent.run("Go.")).text for _ in range(2)] == ["", "Here."]


async def test_a_file_that_the_provider_rejects_is_named_and_withheld(build, provider, api):
    provider.script = ["Fine."]
    agent = build(provider.model(api)).agent("s")
    with pytest.raises(FileRejected) as error:
        await agent.run(["Look.", File(b"PK\0\0", "application/zip", "a.zip")])
    assert error.value.entry_ids == ((await agent.transcript())[0].id,)
    assert (await agent.resume()).text == "Fine." and "Look." in provider.requests[-1].text


async def test_text_that_the_provider_rejects_is_named_and_can_be_withheld(build, provider, api):
    provider.script = lambda seen: fail(400) if "poison" in seen.text else say("Fine.", think="hm")
    agent = build(provider.model(api)).agent("s")
    await agent.run("Hello.")
    with pytest.raises(RequestRejected) as error:
        await agent.run("poison")
    await agent.withhold(*error.value.entry_ids)
    assert (await agent.resume()).text == "Fine." and "poison" in await texts(agent)


async def test_a_session_changes_provider_and_usage_means_the_same(build, provider):
    provider.script = lambda seen: replace(thoughtful(seen), usage=(100, 7), cached=60)
    for api in (*APIS, *APIS):
        result = await build(provider.model(api), tools=Desk().tools).agent("s").run("Go.")
        assert (result.text, result.usage) == ("Done.", Usage(200, 14, 120))


async def test_a_fallback_takes_the_rest_of_the_run_and_the_next_starts_afresh(build, provider):
    provider.script = [WORK, fail(401), WORK, "Spare.", "Main."]
    agent = build(provider.model(), tools=Desk().tools, middleware=[Fallback(provider.model("openai"))]).agent("s")
    assert [(await agent.run("Go.")).text for _ in range(2)] == ["Spare.", "Main."]
    assert [seen.api for seen in provider.requests] == ["anthropic", "anthropic", "openai", "openai", "anthropic"]


async def test_calls_that_fail_together_give_up_on_one_model_and_not_one_each(build):
    class BestOfTwo(Middleware):
        async def wrap_model(self, run, request, next):
            first, _ = await asyncio.gather(next(request), next(request))
            return first

    async def refuse(request):
        await both_asked.wait()
        raise Refused("no")

    both_asked = asyncio.Barrier(2)
    spare = ScriptedModel(["", "", "Spare.", "Spare."])  # The blank replies make for a second step.
    agent = build(ScriptedModel(refuse), middleware=[BestOfTwo(), Fallback(spare)]).agent("s")
    assert (await agent.run("Go.")).text == "Spare."


async def test_a_run_goes_on_without_a_tools_file_that_the_provider_rejects(build, provider, api):
    def archive():
        return File(b"PK\0\0", "application/zip", "a.zip")

    provider.script = [wire.call("archive"), "Fine."]
    assert (await build(provider.model(api), tools=[archive]).agent("s").run("Go.")).text == "Fine."
    assert "withheld" in provider.requests[-1].results[0]
