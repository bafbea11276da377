"""Every model call of a tree is admitted and charged once."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from durable import (
    OUTCOME_UNKNOWN,
    Agent,
    Fallback,
    Middleware,
    ModelError,
    ModelUnavailable,
    Refused,
    Reply,
    Spent,
    StoreError,
    TextDelta,
    ToolContext,
    ToolResult,
    Tuning,
    Usage,
    tool,
)
from harness import AgentDef, Limits
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, results, stored
from tests.support.crash import Tapped

HUNDRED = Usage(100, 0)
AGENTS = [code.agents(*(AgentDef(name=name, description="Works.", prompt=name.upper()) for name in ("middle", "leaf")))]


def three_levels(leaf_calls=()):
    """The root delegates to `middle`, and that to `leaf`, which makes these calls one by one. Each reply costs 100."""

    def script(request):
        done = sum(isinstance(turn, ToolResult) for turn in request.messages)
        if "LEAF" in request.system:
            calls = leaf_calls[done : done + 1]
        else:
            calls = [call("agent", name="leaf" if "MIDDLE" in request.system else "middle", task="Go.")][done:]
        if request.tool_choice == "none":
            calls = []
        return Reply("" if calls else "Done.", tuple(calls), usage=HUNDRED)

    return ScriptedModel(script)


def billed(error, usage):
    error.usage = usage
    return error


async def test_a_sub_agents_sub_agent_is_charged_once_at_every_level(build):
    agent = build(three_levels(), agents=AGENTS).agent("s")
    assert (await agent.run("Go.")).usage == Usage(500, 0)
    (asked,) = (await stored(agent, Reply))[0].calls
    assert (await agent.subagent(asked.call_id).log()).ended.usage == Usage(300, 0)
    assert [entry.usage for entry in await stored(agent, Spent)] == [HUNDRED] * 3


@pytest.mark.parametrize("steps", [6, 7, 23, 40])
async def test_steps_hold_exactly_over_three_levels(build, steps):
    model = three_levels([call("send")] * 100)
    result = (
        await build(model, agents=AGENTS, tools=Desk().tools, middleware=[Limits(steps=steps)]).agent("s").run("Go.")
    )
    assert (result.status, len(model.requests), result.usage) == ("limit", steps, Usage(100 * steps, 0))


async def test_the_sum_is_the_same_across_a_pause_at_the_bottom(build):
    def agent():
        return build(three_levels([call("pay")]), agents=AGENTS, tools=Desk().tools).agent("s")

    paused = await agent().run("Go.")
    assert paused.usage == Usage(300, 0)
    await agent().approve(paused.pending[0].call_id)
    assert (await agent().resume()).usage == Usage(600, 0)


@pytest.mark.parametrize("then", ["resume", "cancel"])
async def test_what_sub_agents_spent_just_before_a_crash_is_found(build, tmp_path, then):
    async def tap(when, commit):
        if crashed:
            raise StoreError("crashed")

    def crash():
        crashed.append(True)

    crashed = []
    store = Tapped(f"sqlite:///{tmp_path}/sessions.db", tap)
    with pytest.raises(StoreError):
        await build(three_levels([call("crash")]), agents=AGENTS, tools=[crash], store=store).agent("s").run("Go.")
    agent = build(three_levels([call("crash")]), agents=AGENTS, tools=[crash]).agent("s")
    if then == "cancel":
        await agent.cancel()
    assert (await agent.resume()).usage == Usage(300 if then == "cancel" else 600, 0)


async def test_failed_attempts_are_charged_and_are_no_steps(build):
    script = [billed(ModelUnavailable("cut"), Usage(70, 1)), billed(ModelUnavailable("cut"), Usage(70, 2))]
    agent = build([*script, Reply("Done.", usage=HUNDRED)], max_steps=2).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.usage) == ("completed", Usage(240, 3))


async def test_a_refusal_is_charged_to_its_own_model_before_the_fallback_answers(build):
    spare = ScriptedModel([Reply("Done.", usage=HUNDRED)], name="spare")
    agent = build([billed(Refused("no"), Usage(30, 0))], middleware=[Fallback(spare)]).agent("s")
    assert (await agent.run("Go.")).usage == Usage(130, 0)
    assert [(entry.model, entry.usage) for entry in await stored(agent, Spent)] == [("scripted", Usage(30, 0))]


class Silent(ScriptedModel):
    """A server that counts nothing. With `breaks`, its first stream ends after 40 characters."""

    def __init__(self, breaks=False):
        super().__init__(())
        self.breaks = breaks

    async def complete(self, request, on_delta):
        on_delta(TextDelta("x" * 40))
        if self.breaks:
            self.breaks = False
            raise ModelUnavailable("cut")
        return Reply("x" * 40)


@pytest.mark.parametrize(("breaks", "usage"), [(False, Usage(109, 18)), (True, Usage(218, 28))])
async def test_usage_that_a_server_does_not_report_is_estimated(breaks, usage):
    agent = Agent("s", model=Silent(breaks), store="memory://", tuning=Tuning(backoff_seconds=0))
    assert (await agent.run("y" * 400)).usage == usage


@pytest.mark.parametrize("pick", ["first", "last", "made up", "summed"])
async def test_every_call_that_middleware_makes_is_charged_whatever_it_returns(build, pick):
    class Twice(Middleware):
        async def wrap_model(self, run, request, next):
            first, last = await next(request), await next(request)
            summed = replace(last, usage=first.usage + last.usage)
            return {"first": first, "last": last, "made up": Reply("Mine."), "summed": summed}[pick]

    script = [Reply("One.", usage=Usage(10, 1)), Reply("Two.", usage=Usage(20, 2))]
    assert (await build(script, middleware=[Twice()]).agent("s").run("Go.")).usage == Usage(30, 3)


async def test_a_reply_that_middleware_refuses_is_charged(build):
    class Guard(Middleware):
        async def wrap_model(self, run, request, next):
            if (reply := await next(request)).text == "Bad.":
                raise ModelError("refused by the guard")
            return reply

    agent = build([Reply("Bad.", usage=HUNDRED), Reply("Good.", usage=HUNDRED)], middleware=[Guard()]).agent("s")
    with pytest.raises(ModelError):
        await agent.run("Go.")
    assert (await agent.resume()).usage == Usage(200, 0)


async def test_sub_agents_that_have_not_started_when_the_budget_is_spent_never_call_the_model(build):
    def script(request):
        if "LEAF" in request.system or request.tool_choice == "none":
            return Reply("Done.", usage=HUNDRED)
        return Reply(calls=(call("agent", name="leaf", task="Go."),) * 50, usage=HUNDRED)

    model = ScriptedModel(script)
    agent = build(model, agents=AGENTS, max_subagents=1, middleware=[Limits(tokens=300)]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.usage, len(model.requests)) == ("limit", Usage(400, 0), 4)
    assert (await results(agent))[2:] == ["\n[The agent stopped early: the run reached its limit of 300 tokens.]"] * 48


async def test_a_compaction_stops_at_the_piece_that_spends_the_budget(build):
    await build(lambda request: "ok").agent("s").run("word " * 20_000)
    await build(lambda request: "ok").agent("s").run("And now?")

    def script(request):
        return Reply("Notes.", usage=HUNDRED)

    model = ScriptedModel(script, window=4000)
    result = await build(model, middleware=[Limits(tokens=250)]).agent("s").run("Go on.")
    assert (result.status, result.usage) == ("limit", Usage(300, 0))
    assert [request.purpose for request in model.requests] == ["summary"] * 3 + ["step"]


async def test_a_time_limit_ends_a_model_call_and_asks_for_the_last_answer(build, skip_time):
    async def script(request):
        if request.tool_choice != "none":
            skip_time(1000)
            await asyncio.Event().wait()
        return "So far."

    result = await build(script, middleware=[Limits(seconds=1000)]).agent("s").run("Go.")
    assert (result.status, result.text, result.reason) == (
        "limit",
        "So far.",
        "the run reached its limit of 1,000 seconds",
    )


async def test_a_time_limit_ends_a_last_answer_that_never_comes(build, skip_time):
    async def script(request):
        skip_time(1000)
        await asyncio.Event().wait()

    agent = build(script, middleware=[Limits(seconds=1000)]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.text) == ("limit", "")
    assert [request.tool_choice for request in agent.model.requests] == ["auto", "none"]


async def test_a_time_limit_ends_a_sub_agents_tool_and_each_agent_still_answers(build, skip_time):
    async def hang():
        skip_time(1000)
        await asyncio.Event().wait()

    model = three_levels([call("hang")])
    agent = build(model, agents=AGENTS, tools=[hang], middleware=[Limits(seconds=1000)]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.text) == ("limit", "Done.")
    assert [request.tool_choice for request in model.requests] == ["auto"] * 3 + ["none"] * 3
    assert model.requests[3].messages[-2].text.startswith(OUTCOME_UNKNOWN)


async def test_an_agent_with_no_harness_has_the_same_step_limit_and_can_delegate():
    @tool(idempotent=True, delegates=True)
    async def helper(ctx: ToolContext) -> str:
        model = ScriptedModel([Reply("Helped.", usage=HUNDRED)])
        child = Agent(ctx.subagent_id, model=model, store=ctx.run.agent.store, caller=ctx.run)
        return (await ctx.delegate(child, "Help.", name="helper")).text

    model = ScriptedModel([Reply(calls=(call("helper"),), usage=HUNDRED), Reply("So far.", usage=HUNDRED)])
    agent = Agent("s", model=model, tools=[helper], store="memory://", max_steps=2)
    result = await agent.run("Go.")
    assert (result.status, result.text, result.usage) == ("limit", "So far.", Usage(300, 0))
    assert (await results(agent), model.requests[-1].tool_choice) == (["Helped."], "none")


@pytest.mark.parametrize("attempts", [1, 5])
async def test_a_last_answer_that_breaks_off_is_paid_for_once(build, attempts):
    def script(request):
        if request.tool_choice == "none":
            broken = ModelUnavailable("the stream broke")
            broken.usage = HUNDRED
            return broken
        return Reply("Working.", (call("send"),), usage=HUNDRED)

    tuning = Tuning(attempts=attempts, backoff_seconds=0)
    agent = build(script, tools=Desk().tools, middleware=[Limits(tokens=200)], tuning=tuning).agent("s")
    with suppress(ModelUnavailable):
        await agent.run("Go.")
    result = await agent.resume()
    assert (result.status, result.usage, len(agent.model.requests)) == ("limit", Usage(300, 0), 3)
    assert result.text == "Working."


async def test_a_last_answer_that_failed_at_no_charge_is_asked_for_again(build):
    script = [Reply(calls=(call("send"),), usage=HUNDRED), ModelUnavailable("busy"), Reply("So far.", usage=HUNDRED)]
    options = {"middleware": [Limits(tokens=100)], "tuning": Tuning(backoff_seconds=0)}
    result = await build(script, tools=Desk().tools, **options).agent("s").run("Go.")
    assert (result.status, result.text, result.usage) == ("limit", "So far.", Usage(200, 0))


class Screening(Middleware):
    """Has a model of its own look at the input and at the answer."""

    async def wrap_run(self, run, next):
        run.add(Spent("scripted", Usage(1000, 0)))
        result = await next()
        run.add(Spent("scripted", Usage(10, 0)))
        return result


async def test_what_middleware_spends_around_a_run_counts_in_it(build):
    agent = build([Reply("Hi.", usage=HUNDRED)], middleware=[Limits(tokens=500), Screening()]).agent("s")
    result = await agent.run("Go.")
    assert (result.status, result.usage) == ("limit", Usage(1110, 0))
    assert await agent.resume() == result


async def test_what_middleware_spends_around_a_resume_and_a_sub_agent_counts_once(build):
    delegate = Reply(calls=(call("agent", name="middle", task="Pay."),), usage=HUNDRED)
    script = [delegate, Reply(calls=(call("pay"),), usage=HUNDRED), *[Reply("Done.", usage=HUNDRED)] * 2]
    agent = build(script, agents=AGENTS, tools=Desk().tools, middleware=[Screening()]).agent("s")
    paused = await agent.run("Go.")
    assert paused.usage == Usage(200 + 2 * 1010, 0)
    await agent.approve(paused.pending[0].call_id)
    assert (await agent.resume()).usage == Usage(400 + 4 * 1010, 0)
