"""Awaiting, waiting for, iterating over and cancelling a run."""

import asyncio
import os
import signal
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from durable import (
    OUTCOME_UNKNOWN,
    Middleware,
    RunEnded,
    Suspended,
    TextDelta,
    ToolContext,
    Tuning,
    UsageError,
    tool,
)
from harness import AgentDef
from harness.testing import call
from resolvers import code
from tests.durable.kit import Desk, results, stored
from tests.support import provider as wire
from tests.support.crash import Tapped, exit_code
from tests.support.waiting import until


def test_building_an_agent_does_not_touch_the_store(build, tmp_path):
    harness = build(["Hi."])
    harness.snapshot()
    run = harness.agent("s").run("Go.")
    assert isinstance(run, Coroutine) and not list(tmp_path.iterdir())
    assert asyncio.run(run).text == "Hi."


@pytest.mark.parametrize(("verb", "arguments"), [("run", ["Go."]), ("state", [])])
def test_a_verb_that_is_never_awaited_warns_by_its_name(build, verb, arguments):
    with pytest.warns(RuntimeWarning, match=f"{verb}' was never awaited"):
        getattr(build().agent("s"), verb)(*arguments)


@pytest.mark.filterwarnings("error")
async def test_one_run_serves_many_tasks_readers_and_threads_at_once(build):
    async def read():
        return [event async for event in run]

    desk = Desk()
    run = build([call("hang"), "All done."], tools=desk.tools).agent("s").run("Go.")
    users = [run, asyncio.create_task(run), asyncio.wait_for(run, 20), asyncio.to_thread(run.wait)]
    everything = asyncio.gather(read(), read(), *users)
    await desk.entered.wait()
    desk.go.set()
    first, second, *outcomes = await everything
    assert first == second and isinstance(first[-1], RunEnded)
    assert "".join(event.text for event in first if isinstance(event, TextDelta)) == "All done."
    assert outcomes == [await run] * 4 and desk.done == [""]
    assert await read() == []


async def test_a_reader_that_breaks_off_does_not_stop_the_run(build):
    desk = Desk()
    run = build([call("hang"), "Done."], tools=desk.tools).agent("s").run("Go.")
    async for _ in run:
        break
    with pytest.raises(UsageError, match="use await"):
        run.wait()
    await desk.entered.wait()
    desk.go.set()
    assert (await run).text == "Done."


def test_ordinary_code_can_iterate_and_leave_early(build):
    agent = build(["One two.", "Three.", ValueError("boom")]).agent("s")
    assert [event.text for event in agent.run("Go.") if isinstance(event, TextDelta)] == ["One", " two."]
    next(iter(run := agent.run("More.")))
    assert run.wait().text == "Three."
    with pytest.raises(ValueError, match="boom"):
        list(agent.run("Fail."))


def test_one_harness_serves_threads_loops_and_forks(build, provider, api):
    provider.script = lambda seen: seen.last.text.splitlines()[-1]
    harness = build(provider.model(api))

    def echo(name):
        assert harness.agent(name).run(name).wait().text == name

    async def inside_a_loop(name):
        echo(name)
        assert (await harness.agent(name).run("again")).text == "again"

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(echo, "abcdefgh"))
    asyncio.run(inside_a_loop("first"))
    asyncio.run(inside_a_loop("second"))
    assert exit_code(echo, "child") == 0
    echo("parent")
    assert len(provider.requests) == 14 and len(harness.sessions().wait()) == 12


def test_a_child_forked_during_a_run_renews_its_own_lease(build):
    entered, go = threading.Event(), threading.Event()

    def hold():
        entered.set()
        go.wait(30)

    async def is_held():
        return (await harness.agent("child").info()).status == "running"

    def outlast():
        time.sleep(0.6)
        asyncio.run(until(is_held))
        return "still held"

    def child():
        agent = harness.agent("child", model=build([call("outlast"), "Done."]).options.model)
        assert agent.run("Go.").wait().text == "Done."
        assert asyncio.run(results(agent)) == ["still held"]

    harness = build([call("hold"), "Done."], tools=[hold, outlast], tuning=Tuning(lease_seconds=0.6))
    next(iter(run := harness.agent("parent").run("Go.")))
    entered.wait(30)
    assert exit_code(child) == 0
    go.set()
    assert run.wait().text == "Done."


def test_blocking_inside_an_async_tool_is_an_error_and_no_deadlock(build):
    async def blocks(ctx: ToolContext):
        ctx.run.agent.state().wait()

    agent = build([call("blocks"), "Done."], tools=[blocks]).agent("s")
    agent.run("Go.").wait()
    assert "use await" in asyncio.run(results(agent))[0]


def test_a_hook_that_exits_reaches_the_caller_and_spares_the_shared_loop(build):
    class Leave(Middleware):
        async def veto_stop(self, run):
            raise SystemExit(3)

    with pytest.raises(SystemExit):
        build(["Bye."], middleware=[Leave()]).agent("s").run("Go.").wait()
    assert build(["Here."]).agent("s").run("More.").wait().text == "Here."


@pytest.mark.parametrize(
    ("finish", "status"),
    [(lambda run: run.wait(), "cancelled"), (list, "cancelled"), (asyncio.run, "interrupted")],
    ids=["wait", "for", "asyncio.run"],
)
def test_ctrl_c_stops_the_run_keeps_the_tools_real_result_and_is_raised_again(build, finish, status):
    def is_noticed(run):
        """Python overlooks a signal that comes just as the main thread starts to wait for a lock, until the next."""
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return run.stopping

    def interrupted(ctx: ToolContext):
        os.kill(os.getpid(), signal.SIGINT)
        asyncio.run(until(lambda: is_noticed(ctx.run)))
        return "real"

    def child():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        with pytest.raises(KeyboardInterrupt):
            finish(agent.run("Go."))
        os._exit(7)

    agent = build([call("interrupted"), "Never."], tools=[interrupted]).agent("s")
    assert exit_code(child) == 7
    assert (agent.state().wait().status, asyncio.run(results(agent))) == (status, ["real"])


def test_a_loop_that_ends_with_a_run_in_flight_leaves_it_resumable(build):
    async def main():
        async for _ in agent.run("Go."):
            break
        await desk.entered.wait()

    desk = Desk()
    agent = build([call("hang"), "Next."], tools=desk.tools).agent("s")
    asyncio.run(main())
    assert agent.state().wait().status == "interrupted"
    assert agent.resume().wait().text == "Next."
    assert asyncio.run(results(agent)) == [OUTCOME_UNKNOWN]


@pytest.mark.parametrize("error", [SystemExit, TimeoutError], ids=["sys.exit", "a soft time limit"])
def test_an_error_from_a_signal_handler_lets_the_tool_finish_and_leaves_the_job_to_its_redelivery(build, error):
    async def signalled(ctx: ToolContext):
        os.kill(os.getpid(), signal.SIGTERM)
        await until(lambda: ctx.run.stopping)
        return "real"

    def leave(number, frame):
        raise error

    def child():
        signal.signal(signal.SIGTERM, leave)
        with pytest.raises(error):
            agent.run("Go.", key="job").wait()
        os._exit(7)

    agent = build([call("signalled")], tools=[signalled]).agent("s")
    assert exit_code(child) == 7
    assert agent.state().wait().status == "interrupted"
    again = build(["Done."], tools=[signalled]).agent("s")
    assert again.run("Go.", key="job").wait().text == "Done."
    assert asyncio.run(results(again)) == ["real"]


async def test_a_timeout_around_await_leaves_the_run_and_its_sub_agent_resumable(build):
    desk = Desk()
    hang = tool(desk.tools[-1].function, idempotent=True)
    script = [call("agent", name="worker", task="Go."), call("hang", label="a"), "Child done.", "Done."]
    worker = code.agents(AgentDef(name="worker", description="Works.", prompt="Work."))
    agent = build(script, tools=[hang], agents=[worker]).agent("s")

    async def expire(timeout):
        await desk.entered.wait()
        timeout.reschedule(0)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout:
            expiring = asyncio.create_task(expire(timeout))
            await agent.run("Go.", key="job")
    await expiring
    children = await agent.store.sessions(parent="s")
    assert [(await agent.state()).status, *(child.status for child in children)] == ["interrupted", "interrupted"]
    desk.go.set()
    assert (await agent.run("Go.", key="job")).text == "Done."
    assert (await results(agent), desk.done) == (["Child done."], ["a"])


async def test_sync_tools_that_do_not_overlap_share_one_thread(build):
    threads = set()

    def note_thread():
        threads.add(threading.get_ident())

    await build([*[call("note_thread")] * 10, "Done."], tools=[note_thread]).agent("s").run("Go.")
    assert len(threads) == 1


async def test_a_cancel_waits_a_bounded_time_for_a_sync_tool(build):
    stuck = threading.Event()

    def stays():
        run.cancel()
        stuck.wait(30)

    agent = build([call("stays")], tools=[stays], tuning=Tuning(grace_seconds=0.05)).agent("s")
    run = agent.run("Go.")
    assert (await run).status == "cancelled"
    assert await results(agent) == [OUTCOME_UNKNOWN]
    stuck.set()


async def test_a_cancel_breaks_off_a_stream_and_stores_none_of_it(build, provider, api):
    provider.script = [wire.say("Half a", think="hm", stall=True), "Whole."]
    agent = build(provider.model(api)).agent("s")
    async for event in (run := agent.run("Go.")):
        if isinstance(event, TextDelta):
            run.cancel()
    assert (await run).status == (await agent.resume()).status == "cancelled"
    assert (await agent.run("Again.")).text == "Whole."
    assert "Half" not in provider.requests[-1].text


@pytest.mark.parametrize("how", ["run", "twice", "task", "task twice", "loop"])
async def test_a_cancel_on_either_side_of_every_write_leaves_a_true_log_and_a_free_session(build, provider, how):
    async def tap(when, commit):
        if next(points) == fatal:
            nonlocal before
            before = list(desk.done)
            for _ in range(1 + ("twice" in how)):
                for target in {"task": [task], "loop": [asyncio.current_task()]}.get(how.split()[0], [run]):
                    target.cancel()
                await asyncio.sleep(0)
            await asyncio.sleep(0)

    def script(seen):
        calls = tuple(wire.Call(name, {"label": name}) for name in ("send", "send", "pay"))
        return wire.Turn(calls=calls, think="hm") if seen.last.text.endswith("Go.") else "Fine."

    provider.script, model, store = script, provider.model(), Tapped("memory://", tap)
    for fatal in count():
        desk, points, before = Desk(), count(), None
        agent = build(model, tools=desk.tools, store=store).agent(f"s{fatal}")
        task = asyncio.create_task(run := agent.run("Go."))
        await asyncio.wait([task])
        [outcome] = await asyncio.gather(run, return_exceptions=True)
        if before is None:
            break
        points = count(fatal + 1)
        assert desk.done == before, "a tool started after the cancel"
        is_final = how in ("run", "twice")
        assert task.cancelled() == how.startswith("task")
        state = await agent.state()
        answers = await results(agent)
        if is_final:
            assert outcome.status == state.status
            assert answers.count("did send") == len(desk.done) and OUTCOME_UNKNOWN not in answers
        assert state.status in ("cancelled" if is_final else "interrupted", "idle") or len(desk.done) == 2
        assert (await agent.run("Next.")).text == "Fine."
        assert len(await stored(agent, RunEnded)) <= 3 and desk.done == before
    assert fatal > 12


async def test_a_run_cancelled_before_its_start_calls_no_model(build):
    agent = build().agent("s")
    (run := agent.run("Go.")).cancel()
    assert (await run).status == "cancelled"
    (task := asyncio.create_task(run := agent.run("Go."))).cancel()
    await asyncio.wait([task])
    with pytest.raises(Suspended):
        await run
    assert not agent.model.requests


async def test_a_cancel_that_lands_as_a_call_pauses_still_cancels(build):
    async def tap(when, commit):
        if commit and any(b"call_paused" in row for row in commit.rows):
            run.cancel()

    agent = build([call("pay")], tools=Desk().tools, store=Tapped("memory://", tap)).agent("s")
    run = agent.run("Go.")
    assert (await run).status == "cancelled"
    assert not (await agent.state()).pending


async def test_close_leaves_a_run_resumable(build):
    desk = Desk()
    hang = tool(desk.tools[-1].function, idempotent=True)
    harness = build([call("hang", label="a")], tools=[hang], tuning=Tuning(grace_seconds=0))
    task = asyncio.create_task(harness.agent("s").run("Go."))
    await desk.entered.wait()
    await harness.close()
    with pytest.raises(Suspended):
        await task
    desk.go.set()
    later = build(["Done."], tools=[hang])
    assert [info.id for info in await later.sessions(status="interrupted")] == ["s"]
    assert (await later.agent("s").resume()).text == "Done." and desk.done == ["a"]
