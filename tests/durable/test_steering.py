"""Steering is input like any other: it passes `wrap_run`, and is stored once."""

import pytest

from durable import KeyConflict, Middleware, Result, ToolContext, text
from harness.testing import call
from tests.durable.kit import Desk, seen, texts


class Censor(Middleware):
    """Blanks "4111", refuses "forbidden", and notes each result that it sees."""

    def __init__(self):
        self.results = []

    async def wrap_run(self, run, next):
        if not run.resumed:
            if any("forbidden" in message.text for message in run.input):
                raise ValueError("not here")
            run.input = [text(message.text.replace("4111", "****")) for message in run.input]
        self.results.append(result := await next())
        return result


def steers(*messages):
    async def steer(ctx: ToolContext):
        for message in messages:
            await ctx.run.agent.steer(message)

    return steer


async def everything_stored(agent):
    return b"".join((await agent.store.read(agent.session_id)).rows).decode()


async def test_steering_in_mid_run_passes_the_middleware_which_sees_one_result(build):
    censor = Censor()
    agent = build([call("steer"), "Done."], tools=[steers("Card 4111.")], middleware=[censor]).agent("s")
    result = await agent.run("Go.")
    assert await texts(agent) == ["Go.", "", "", "Card ****.", "Done."]
    assert censor.results == [result]
    assert "Card 4111" not in await everything_stored(agent)


async def test_steering_that_waited_passes_the_middleware_ahead_of_the_next_input(build):
    agent = build(["One.", "Two."], middleware=[Censor()]).agent("s")
    await agent.run("Go.")
    await agent.steer("Card 4111.")
    await agent.run("Again.")
    assert await texts(agent) == ["Go.", "One.", "Card ****.", "Again.", "Two."]


async def test_a_cancel_leaves_steering_waiting_and_not_in_the_log(build):
    desk = Desk()
    agent = build([call("pay"), "Two."], tools=desk.tools, middleware=[Censor()]).agent("s")
    await agent.run("Go.")
    await agent.steer("Card 4111.")
    await agent.store.post("s", b'{"type":"cancel"}')  # As another process does while this one holds the session.
    assert (await agent.resume()).status == "cancelled"
    assert [message.text for message in (await agent.state()).queued] == ["Card 4111."]
    assert "Card 4111" not in await everything_stored(agent)
    await agent.run("Again.")
    assert (await texts(agent))[-3:] == ["Card ****.", "Again.", "Two."]


async def test_steering_that_middleware_refuses_is_dropped_and_the_run_goes_on(build):
    agent = build([call("steer"), "Done."], tools=[steers("Do the forbidden.")], middleware=[Censor()]).agent("s")
    assert (await agent.run("Go.")).text == "Done."
    assert "forbidden" not in seen(agent.model.requests[-1])
    assert (await agent.log()).state("harness.steered")["refused"] == "ValueError: not here"
    assert (await agent.state()).queued == ()


async def test_input_that_is_refused_costs_no_steering(build):
    agent = build(["One.", "Two."], middleware=[Censor()]).agent("s")
    await agent.run("Go.")
    await agent.steer("Keep this.")
    with pytest.raises(ValueError, match="not here"):
        await agent.run("Do the forbidden.")
    await agent.run("Again.")
    assert await texts(agent) == ["Go.", "One.", "Keep this.", "Again.", "Two."]


async def test_middleware_can_end_a_run_at_its_steering(build):
    class Stop(Middleware):
        async def wrap_run(self, run, next):
            if any(message.text == "Stop." for message in run.input):
                return Result("limit", reason="asked to")
            return await next()

    agent = build([call("steer")], tools=[steers("Stop.")], middleware=[Stop()]).agent("s")
    assert (await agent.run("Go.")).reason == "asked to"


async def test_steering_with_a_key_arrives_once_before_and_after_it_was_read(build):
    agent = build(["One.", "Two.", "Three."]).agent("s")
    await agent.run("Go.")
    for _ in range(2):
        await agent.steer("Hurry.", key="k")
    await agent.run("Again.")
    await agent.steer("Hurry.", key="k")
    await agent.run("More.")
    assert await texts(agent) == ["Go.", "One.", "Hurry.", "Again.", "Two.", "More.", "Three."]


@pytest.mark.parametrize("is_paused", [False, True])
async def test_steering_that_is_refused_costs_none_that_came_with_it(build, is_paused):
    first = call("pay") if is_paused else "One."
    agent = build([first, "Two."], tools=Desk().tools, middleware=[Censor()]).agent("s")
    result = await agent.run("Go.")
    for words in ("Before.", "Do the forbidden.", "After."):
        await agent.steer(words)
    if is_paused:
        await agent.approve(result.pending[0].call_id)
        await agent.resume()
        assert (await texts(agent))[-3:] == ["Before.", "After.", "Two."]
    else:
        await agent.run("Again.")
        assert (await texts(agent))[-4:] == ["Before.", "Again.", "After.", "Two."]
    assert (await agent.state()).queued == ()


async def test_a_known_key_with_other_steering_is_an_error_before_and_after_it_was_read(build):
    agent = build(["One.", "Two."]).agent("s")
    await agent.run("Go.")
    await agent.steer("Hurry.", key="k")
    with pytest.raises(KeyConflict):
        await agent.steer("Stop.", key="k")
    await agent.steer("Be brief.", key="k:0")
    await agent.run("Again.")
    with pytest.raises(KeyConflict):
        await (await agent.fork("twin")).steer("Stop.", key="k")
    assert await texts(agent) == ["Go.", "One.", "Hurry.", "Be brief.", "Again.", "Two."]
