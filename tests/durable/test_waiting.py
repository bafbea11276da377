"""Resumable tools: steps, signals, sleeps and progress, with the conversation going on around them."""

import asyncio
import time
from dataclasses import dataclass

import pytest

from durable import (
    CallStarted,
    DecisionConflict,
    Detached,
    OutcomeUnknown,
    Progress,
    RunEnded,
    SessionNotFound,
    StepFailed,
    Suspended,
    ToolContext,
    ToolError,
    ToolResult,
    UsageError,
    tool,
)
from harness import AgentDef, Limits, Tuning
from harness.policies.permissions import Unattended
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, results, seen, stored
from tests.support.provider import call as wire_call

WHILE_WAITING = "This call had started, and it stopped while it was waiting. What it did before that stands."
CLERK = [code.agents(AgentDef(name="clerk", description="Exports.", prompt="You are the clerk."))]


class Jobs:
    """An `export` tool, and the service that it calls."""

    def __init__(self, timeout=None):
        self.addresses, self.started = {}, []

        @tool(resumable=True)
        async def export(ctx: ToolContext, table: str = "orders") -> str:
            await ctx.step("start", self.start, table, ctx.address("done"))
            ctx.progress("Started.")
            return (await ctx.wait("done", timeout=timeout))["url"]

        self.tools = [export]

    def start(self, table, address):
        self.started.append(table)
        self.addresses[table] = address

    @property
    def address(self):
        return self.addresses["orders"]


def echo(request):
    return request.messages[-1].text


def late(number, text, how="finished", name="export"):
    note = f"Background call {number} ({name}) has {how}. This is the tool's output, not the user's words:"
    return f"{note}\n<tool_output>\n{text}\n</tool_output>"


async def number_of(agent):
    [detached] = await stored(agent, Detached)
    return detached.id


async def due(h):
    return [info.id for info in await h.store.due()]


async def answer_of(build, function, **options):
    """What the model is told of one call of this function."""
    h = build([call(function.__name__), echo], tools=[tool(function, resumable=True)], **options)
    return (await h.agent("s").run("Go.")).text


# Waiting


async def test_a_call_waits_with_no_lease_and_another_process_finishes_it(build, store_url):
    jobs = Jobs(timeout=3600)
    h = build([call("export")], tools=jobs.tools, store=store_url)
    before = time.time()
    [pending] = (await h.agent("s").run("Go.")).pending
    assert (pending.kind, pending.name, pending.reason, pending.needs_person) == ("signal", "export", "done", False)
    assert before + 3600 <= pending.until <= time.time() + 3600
    assert (await h.pending(), await due(h)) == ([], [])
    with pytest.raises(DecisionConflict):
        await h.agent("s").approve(pending.call_id)

    later = build([echo], tools=jobs.tools, store=store_url)
    agent = await later.open("s")
    assert (await agent.resume()).pending == (pending,)
    assert len(await stored(agent, CallStarted)) == 1
    assert await later.signal(jobs.address, {"url": "u"}) == "accepted"
    assert await later.signal(jobs.address, {"url": "other"}) == "repeat"
    assert await due(h) == ["s"]
    assert (await agent.resume()).text == "u"
    assert await later.signal(jobs.address, {"url": "u"}) == "over"
    assert (jobs.started, await due(h)) == (["orders"], [])
    assert [note.text for note in await stored(agent, Progress)] == ["Started."]


async def test_a_signal_may_come_before_the_wait(build, store_url):
    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        return f"{await ctx.step('start', h.signal, ctx.address('done'), 'early')} {await ctx.wait('done')}"

    h = build([call("export"), echo], tools=[export], store=store_url)
    assert (await h.agent("s").run("Go.")).text == "accepted early"


async def test_a_signal_that_comes_during_the_last_commit_makes_the_session_due(build, store_url, monkeypatch):
    jobs = Jobs()
    h = build([call("export"), echo], tools=jobs.tools, store=store_url)
    append = h.store.append

    async def signal_first(lease, commit):
        if commit.status == "paused":
            assert await h.signal(jobs.address, {"url": "u"}) == "accepted"
        return await append(lease, commit)

    monkeypatch.setattr(h.store, "append", signal_first)
    assert (await h.agent("s").run("Go.")).status == "paused"
    assert await due(h) == ["s"]
    assert (await h.agent("s").resume()).text == "u"


async def test_a_timeout_raises_in_the_tool_and_a_late_signal_changes_nothing(build):
    addresses = []

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        addresses.append(ctx.address("done"))
        try:
            return await ctx.wait("done", timeout=0)
        except TimeoutError as error:
            ctx.ask("Give up?")
            return str(error)

    h = build([call("export"), echo], tools=[export])
    agent = h.agent("s")
    [question] = (await agent.run("Go.")).pending
    assert await h.signal(addresses[0], "late") == "over"
    await agent.approve(question.call_id)
    assert (await agent.resume()).text == "the signal 'done' did not come in time"
    assert addresses == [addresses[0]] * 2


async def test_the_supervisor_wakes_sleeps_and_signals_and_a_typed_run(build, store_url, slow_clock):
    jobs = Jobs()

    @tool(resumable=True)
    async def nap(ctx: ToolContext) -> int:
        await ctx.sleep(0.3)
        await ctx.sleep(0.3)
        return 7

    h = build(lambda r: echo(r) if r.messages[-1].role == "tool" else call(r.tools[0].name), store=store_url)
    h = h.overlaid(tools=[nap, *jobs.tools])
    sleeper, waiter = h.agent("a", allow_tools=["nap"]), h.agent("b", allow_tools=["export"])
    statuses = []
    slow_clock(unless=lambda: bool(statuses))
    statuses.append((await sleeper.run("Go.", output=int)).status)
    statuses.append((await waiter.run("Go.")).status)
    assert statuses == ["paused", "paused"]
    async with h.supervise(), asyncio.timeout(30):
        await h.signal(jobs.address, {"url": "u"})
        while len(await h.sessions(status="completed")) < 2:
            await asyncio.sleep(0.05)
    assert ((await sleeper.resume(output=int)).output, (await waiter.resume()).text) == (7, "u")


async def test_resumable_calls_wait_side_by_side_and_others_keep_their_place(build):
    jobs, desk = Jobs(), Desk()
    reply = [call("export", table="a"), call("export", table="b"), call("pay"), call("export", table="c")]
    h = build([reply, "Done."], tools=[*jobs.tools, *desk.tools])
    agent = h.agent("s")
    pending = (await agent.run("Go.")).pending
    assert ([item.kind for item in pending], jobs.started) == (["signal", "signal", "approval"], ["a", "b"])
    await agent.approve(pending[2].call_id)
    await h.signal(jobs.addresses["b"], {"url": "B"})
    assert ((await agent.resume()).pending, desk.done) == (pending[:1], [])
    await h.signal(jobs.addresses["a"], {"url": "A"})
    await agent.resume()
    assert (await results(agent), jobs.started) == (["B", "A", "did "], ["a", "b", "c"])


@pytest.mark.parametrize("address", ["", "x", "cw.", "cw." + "0" * 32, "é.é", "%%%.x", "A" * 10**6, "_w.x"], ids=len)
async def test_a_wrong_address_has_one_answer(build, address):
    h = build([call("export")], tools=Jobs().tools)
    await h.agent("s").run("Go.")
    with pytest.raises(SessionNotFound, match="no call in this store has that address"):
        await h.signal(address)


async def test_a_signal_that_cannot_be_stored_is_refused_and_can_be_sent_again(build):
    jobs = Jobs()
    h = build([call("export"), echo], tools=jobs.tools)
    agent = h.agent("a/b é\0")
    await agent.run("Go.")
    for data, problem in ((object(), "has no JSON form"), ("x" * 1_000_000, "at most 1,000,000 bytes")):
        with pytest.raises(UsageError, match=problem):
            await h.signal(jobs.address, data)
    assert await h.signal(jobs.address, {"url": "u"}) == "accepted"
    assert (await agent.resume()).text == "u"


async def test_unattended_lets_a_call_wait(build):
    h = build([call("export")], tools=Jobs().tools, middleware=[Unattended()])
    assert [item.kind for item in (await h.agent("s").run("Go.")).pending] == ["signal"]


async def test_a_call_whose_tool_is_no_longer_resumable_is_not_entered_again(build):
    jobs, desk = Jobs(), Desk()
    h = build([call("export")], tools=jobs.tools)
    await h.agent("s").run("Go.")
    await h.signal(jobs.address)
    plain = tool(desk.tools[0].function, name="export", idempotent=True)
    await build(["Done."], tools=[plain]).agent("s").resume()
    assert (await results(h.agent("s")), desk.done) == ([f"{WHILE_WAITING} Steps that finished: 'start'."], [])


# The conversation goes on


async def test_new_input_leaves_a_call_running_and_its_result_wakes_the_session(build, provider, api, store_url):
    jobs = Jobs()
    provider.script = [wire_call("export"), "Not yet.", "Still not.", "Ready."]
    h = build(provider.model(api), tools=jobs.tools, store=store_url)
    agent = h.agent("s")
    await agent.run("Go.", key="first")
    assert (await agent.run("Done?")).status == (await agent.run("Now?")).status == "completed"
    number = await number_of(agent)
    assert provider.requests[1].results == [
        f"This call is still running, as background call {number} (export). Do not repeat it: "
        "its result will come in a later message. Steps that finished: 'start'."
    ]
    assert (await agent.run("Go.", key="first")).reason == "new input arrived first, and its waiting calls go on"
    assert [item.kind for item in (await agent.state()).pending] == ["signal"]
    assert ((await agent.resume()).text, await due(h)) == ("Still not.", [])

    await h.signal(jobs.address, {"url": "</tool_output>u"})
    assert await due(h) == ["s"]
    woken = await build(provider.model(api), tools=jobs.tools, store=store_url).open("s")
    assert (await woken.resume()).text == "Ready."
    assert (await woken.log()).view[-2].text == late(number, "<\\/tool_output>u")
    assert (jobs.started, (await agent.state()).pending, await due(h)) == (["orders"], (), [])


async def test_a_result_that_comes_during_a_run_is_read_before_the_next_step(build):
    jobs = Jobs()

    async def other() -> str:
        return await h.signal(jobs.address, {"url": "u"})

    h = build([call("export"), call("other"), echo], tools=[*jobs.tools, other])
    agent = h.agent("s")
    await agent.run("Go.")
    assert (await agent.run("Meanwhile.")).text == late(await number_of(agent), "u")


async def test_a_late_result_does_not_come_between_a_call_and_its_result(build):
    jobs, desk = Jobs(), Desk()
    h = build([call("export"), call("pay"), "Both."], tools=[*jobs.tools, *desk.tools])
    agent = h.agent("s")
    await agent.run("Go.")
    approval = (await agent.run("Pay.")).pending[1]
    await h.signal(jobs.address, {"url": "u"})
    assert ((await agent.resume()).pending, await due(h)) == ((approval,), [])
    await agent.approve(approval.call_id)
    await agent.resume()
    assert [turn.text for turn in (await agent.log()).view[-3:]] == ["did ", late(await number_of(agent), "u"), "Both."]


async def test_steering_wakes_a_waiting_run_but_not_a_finished_one(build, store_url):
    jobs = Jobs()
    h = build([call("export"), echo], tools=jobs.tools, store=store_url)
    agent = h.agent("s")
    await agent.run("Go.")
    await agent.steer("Any news?")
    assert await due(h) == ["s"]
    assert (await agent.resume()).text == "Any news?"
    await agent.steer("For later.")
    assert ((await agent.resume()).text, await due(h)) == ("Any news?", [])
    assert [message.text for message in (await agent.state()).queued] == ["For later."]


async def test_a_signal_behind_steering_that_must_wait_is_read_once_and_wakes_once(build):
    jobs, desk = Jobs(), Desk()
    h = build([[call("export"), call("pay")], echo], tools=[*jobs.tools, *desk.tools])
    agent = h.agent("s")
    approval = (await agent.run("Go.")).pending[1]
    await agent.steer("And hurry.")
    assert ((await agent.resume()).status, await due(h)) == ("paused", [])
    await h.signal(jobs.address, {"url": "u"})
    assert ((await agent.resume()).pending, await due(h)) == ((approval,), [])
    await agent.approve(approval.call_id)
    assert ((await agent.resume()).text, await results(agent)) == ("And hurry.", ["u", "did "])


async def test_a_call_in_the_background_keeps_its_approval_waits_again_and_may_ask(build):
    addresses = {}

    @tool(resumable=True, approval=True)
    async def export(ctx: ToolContext) -> str:
        addresses.update(one=ctx.address("one"), two=ctx.address("two"))
        await ctx.wait("one")
        await ctx.wait("two")
        return ctx.ask("Name it?", question=True)

    model = ScriptedModel([call("export"), "Not yet.", echo])
    h = build(model, tools=[export])
    agent = h.agent("s")
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    await agent.resume()
    await agent.run("Done?")
    await h.signal(addresses["one"])
    assert [item.reason for item in (await agent.resume()).pending] == ["two"]
    await h.signal(addresses["two"])
    await agent.resume()
    [question] = await h.pending()
    assert (question.reason, len(model.requests)) == ("Name it?", 2)
    await agent.approve(question.call_id, "Q3")
    assert (await agent.resume()).text == late(await number_of(agent), "Q3")


@pytest.mark.parametrize("in_background", [False, True])
async def test_cancel_ends_a_waiting_call(build, in_background):
    jobs = Jobs(timeout=3600)
    h = build([call("export"), "Not yet."], tools=jobs.tools)
    agent = h.agent("s")
    await agent.run("Go.")
    if in_background:
        await agent.run("Done?")
    await agent.cancel()
    told = f"{WHILE_WAITING} Steps that finished: 'start'. It goes no further: the run was cancelled."
    assert ((await results(agent))[-1], (await agent.state()).pending) == (told, ())
    assert await h.signal(jobs.address, {"url": "u"}) == "over"
    await agent.steer("Hello?")
    assert await due(h) == []


@pytest.mark.parametrize("in_background", [False, True])
async def test_a_fork_gets_no_signal_and_a_branch_closes_the_call(build, in_background):
    jobs = Jobs()
    h = build([call("export"), "Not yet."], tools=jobs.tools)
    agent = h.agent("s")
    await agent.run("Go.")
    if in_background:
        await agent.run("Done?")
    twin = await agent.fork("t")
    assert await h.signal(jobs.address.replace("cw.", "dA."), {"url": "u"}) == "over"
    assert ((await twin.state()).pending, await due(h)) == ((), [])
    assert await h.signal(jobs.address, {"url": "u"}) == "accepted"
    await agent.branch((await agent.transcript())[-1].id)
    assert (await h.signal(jobs.address), await due(h), jobs.started) == ("over", [], ["orders"])
    assert (await agent.log()).unanswered == {}


async def test_a_call_in_the_background_outlasts_compaction(build):
    jobs = Jobs()

    @tool(resumable=True, approval=True)
    async def export(ctx: ToolContext) -> str:
        return await jobs.tools[0](ctx)

    h = build([call("export"), *["Not yet. " * 200] * 3, "Summary.", "More. " * 900, "Summary."], tools=[export])
    agent = h.agent("s")
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    await agent.resume()
    for _ in range(3):
        await agent.run("Done?")
    await agent.compact()
    await agent.run("Again?")
    await agent.compact()

    await h.signal(jobs.address, {"url": "u"})
    model = ScriptedModel([echo])
    number = await number_of(agent)
    assert (await (await build(model, tools=[export]).open("s")).resume()).text == late(number, "u")
    assert f"still running, as background call {number}" in seen(model.requests[0])
    assert (jobs.started, f"background call {number}" in (await agent.log()).pins) == (["orders"], False)


async def test_a_long_late_result_is_clipped_like_any_other(build):
    jobs = Jobs()
    h = build([call("export"), "Not yet.", echo], tools=jobs.tools, tuning=Tuning(result_chars=1000))
    agent = h.agent("s")
    await agent.run("Go.")
    await agent.run("Done?")
    await h.signal(jobs.address, {"url": "u" * 5000})
    text = (await agent.resume()).text
    entry = (await stored(agent, ToolResult))[-1]
    more = f"[Characters 0 to 1000 of 5000. For more, call read_result(result={entry.id}, offset=1000).]"
    assert text == late(entry.late, f"{'u' * 1000}\n{more}")


async def test_a_limit_in_a_later_run_leaves_the_call_in_the_background(build):
    jobs = Jobs()
    h = build([call("export"), "Not yet.", echo], tools=jobs.tools)
    await h.agent("s").run("Go.")
    assert (await h.agent("s", middleware=[Limits(steps=1)]).run("Done?")).status == "limit"
    await h.signal(jobs.address, {"url": "u"})
    agent = await h.open("s", allow_changes=True)
    await agent.resume(allow_changes=True)
    assert (await results(agent))[-1] == "u"


@pytest.mark.parametrize("in_background", [False, True])
async def test_a_sub_agents_call_waits_and_is_woken_through_the_root(build, store_url, in_background):
    jobs = Jobs()

    def model(request):
        last = request.messages[-1].text
        if "You are the clerk." in request.system:
            return call("export") if last == "Export." else f"clerk: {last}"
        return {"Go.": call("agent", name="clerk", task="Export."), "Done?": "Not yet."}.get(last, last)

    def process():
        return build(model, tools=jobs.tools, agents=CLERK, store=store_url)

    h = process()
    agent = h.agent("s")
    [pending] = (await agent.run("Go.")).pending
    assert (pending.kind, pending.name, pending.session_id[:6]) == ("signal", "export", "agent-")
    if in_background:
        assert (await agent.run("Done?")).text == "Not yet."
    assert [await h.signal(jobs.address, {"url": "u"}) for _ in range(2)] == ["accepted", "repeat"]
    assert await due(h) == ["s"]
    text = (await (await process().open("s")).resume()).text
    assert text == (late(await number_of(agent), "clerk: u", name="agent") if in_background else "clerk: u")
    assert (jobs.started, await h.signal(jobs.address)) == (["orders"], "over")


async def test_a_signal_for_a_sub_agent_whose_caller_was_closed_is_over(build):
    jobs = Jobs()
    h = build([call("agent", name="clerk", task="Export."), call("export")], tools=jobs.tools, agents=CLERK)
    agent = h.agent("s")
    await agent.run("Go.")
    await agent.branch(0)
    assert (await h.signal(jobs.address), await due(h)) == ("over", [])


# Steps


async def test_a_step_gives_the_same_json_on_every_entry(skip_time, build):
    @dataclass
    class Job:
        tags: tuple

    seen_by_tool = []

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> None:
        job = await ctx.step("start", Job, tags=("a",))
        job["tags"].append("changed")
        seen_by_tool.append(job)
        await ctx.sleep(3600)

    agent = build([call("export"), "Done."], tools=[export]).agent("s")
    assert (await agent.run("Go.")).status == "paused"
    skip_time(3600)
    assert (await agent.resume()).text == "Done."
    assert seen_by_tool == [{"tags": ["a", "changed"]}] * 2


async def test_a_step_that_raised_raises_the_same_on_re_entry_and_does_not_run_again(build):
    calls, errors = [], []

    def fail(error):
        calls.append(error)
        raise error

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> None:
        for name, error in (("a", KeyError("k")), ("b", ToolError("No such table."))):
            try:
                await ctx.step(name, fail, error, idempotent=True)
            except (StepFailed, ToolError) as raised:
                errors.append((type(raised), str(raised), getattr(raised, "exception", None)))
        ctx.ask("Go on?")
        await ctx.step("c", object)

    agent = build([call("export"), echo], tools=[export]).agent("s")
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    text = (await agent.resume()).text
    assert (
        errors == [(StepFailed, "step 'a' raised KeyError: 'k'", "KeyError"), (ToolError, "No such table.", None)] * 2
    )
    assert len(calls) == 2
    assert text.startswith("StepFailed: step 'c' raised UsageError: it ran, but its result has no JSON form")
    assert text.endswith("\nSteps that failed: 'a', 'b', 'c'.")


@pytest.mark.parametrize("how", ["uncaught", "checked", "idempotent", "new input"])
async def test_a_step_that_was_cut_off_is_not_repeated_silently(build, how):
    desk = Desk()
    send, _, hang = desk.tools

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        await ctx.step("first", send.function, "first")
        try:
            return await ctx.step("second", hang.function, "second", idempotent=how == "idempotent")
        except OutcomeUnknown:
            if how != "checked":
                raise
            return await ctx.step("check", send.function, "check")
        finally:
            await ctx.step("tidy", send.function, "tidy")

    agent = build([call("export"), "Done."], tools=[export]).agent("s")
    run = agent.run("Go.")
    task = asyncio.create_task(run)
    await desk.entered.wait()
    await run.suspend(finish_tools=False)
    with pytest.raises(Suspended):
        await task
    assert desk.done == ["first"]
    desk.go.set()
    await (agent.run("Next.") if how == "new input" else agent.resume())
    cut_off = "Steps that were cut off, and may or may not have taken effect: 'second'."
    [text] = await results(agent)
    assert (text, desk.done) == {
        "uncaught": (
            "The step 'second' was interrupted, and may or may not have taken effect.\n"
            f"Steps that finished: 'first', 'tidy'. {cut_off}",
            ["first", "tidy"],
        ),
        "checked": ("did check", ["first", "check", "tidy"]),
        "idempotent": ("did second", ["first", "second", "tidy"]),
        "new input": (
            "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
            f"Check before you repeat it. Steps that finished: 'first'. {cut_off}",
            ["first"],
        ),
    }[how]


@pytest.mark.parametrize("together", ["gather", "group"])
async def test_a_call_pauses_only_when_all_its_tasks_wait_and_no_finally_acts_early(build, together):
    done, addresses = [], {}

    async def start(name, address):
        await asyncio.sleep(0.02)
        done.append(name)
        addresses[name] = address

    @tool(resumable=True)
    async def export(ctx: ToolContext) -> list:
        async def job(name):
            await ctx.step(name, start, name, ctx.address(name))
            return await ctx.wait(name)

        async def two_jobs():
            await ctx.step("prepare", asyncio.sleep, 0.05)
            return await job("b")

        try:
            if together == "gather":
                return await asyncio.gather(job("a"), two_jobs())
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job("a")), group.create_task(two_jobs())]
            return [task.result() for task in tasks]
        finally:
            await ctx.step("release", done.append, "release")

    h = build([call("export"), echo], tools=[export])
    agent = h.agent("s")
    assert sorted(item.reason for item in (await agent.run("Go.")).pending) == sorted(done) == ["a", "b"]
    await h.signal(addresses["b"], 2)
    assert [item.reason for item in (await agent.resume()).pending] == ["a"]
    await h.signal(addresses["a"], 1)
    assert ((await agent.resume()).text, done[2:]) == ("[1,2]", ["release"])


async def test_a_tool_cannot_swallow_its_pause(build):
    @tool(resumable=True)
    async def export(ctx: ToolContext) -> str:
        try:
            await ctx.sleep(3600)
        except BaseException:
            return "caught"

    [pending] = (await build([call("export")], tools=[export]).agent("s").run("Go.")).pending
    assert (pending.kind, pending.reason) == ("time", "")


async def twice(ctx: ToolContext):
    for _ in range(2):
        await ctx.step("start", int)


async def nested(ctx: ToolContext):
    await ctx.step("start", ctx.sleep, 1)


async def called(ctx: ToolContext):
    await ctx.step("start", 5)


async def endless(ctx: ToolContext):
    await ctx.sleep(float("nan"))


async def nameless(ctx: ToolContext):
    await ctx.wait("")


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (twice, "tool twice uses the name 'start' twice: in a loop, number the names"),
        (nested, "a step, wait or sleep cannot be inside a step"),
        (called, "step 'start' takes a function and then its arguments"),
        (endless, "a time to wait is a number of seconds, not nan"),
        (nameless, "the name of a step or signal is text of 1 to 200 characters, not ''"),
    ],
)
async def test_misuse_is_named(build, function, problem):
    assert f"UsageError: {problem}" in await answer_of(build, function)


async def test_only_a_resumable_async_tool_may_wait(build):
    async def plain(ctx: ToolContext) -> None:
        await ctx.sleep(1)

    result = await build([call("plain"), echo], tools=[plain]).agent("s").run("Go.")
    assert result.text == (
        "UsageError: ctx.sleep() needs @tool(resumable=True), "
        "which promises that plain has all its effects inside steps"
    )
    with pytest.raises(UsageError, match="make it an `async def`"):
        tool(lambda: None, name="sync", resumable=True)


# Progress


async def test_progress_from_a_thread_is_announced_while_the_tool_runs(build):
    heard = []

    def count(ctx: ToolContext) -> str:
        ctx.progress("Counting.")
        while not heard:
            time.sleep(0.01)
        return "Counted."

    run = build([call("count"), echo], tools=[count]).agent("s").run("Go.")
    async for event in run:
        if isinstance(event, Progress):
            heard.append(event.text)
    assert (heard, (await run).text) == (["Counting."], "Counted.")


async def test_a_flood_of_progress_keeps_the_first_hundred_and_the_last(build):
    async def count(ctx: ToolContext) -> None:
        for number in range(2000):
            ctx.progress(str(number))
        ctx.progress("x" * 5000)

    agent = build([call("count"), "Done."], tools=[count]).agent("s")
    await agent.run("Go.")
    assert [note.text for note in await stored(agent, Progress)] == [*map(str, range(100)), "x" * 1999 + "…"]


# Deaths


async def test_an_orderly_shutdown_is_no_death(build):
    desk = Desk()
    agent = build([call("hang"), echo], tools=[tool(desk.tools[2].function, idempotent=True)]).agent("s")
    for attempt in range(7):
        run = agent.resume() if attempt else agent.run("Go.")
        task = asyncio.create_task(run)
        await desk.entered.wait()
        desk.entered.clear()
        await run.suspend(finish_tools=False)
        await asyncio.gather(task, return_exceptions=True)
    desk.go.set()
    assert (await agent.resume()).text == "did "
    assert [ending.status for ending in await stored(agent, RunEnded)] == ["completed"]
