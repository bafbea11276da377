"""One writer, among real processes."""

import asyncio
import multiprocessing
import os
import resource
import signal
import sqlite3
from contextlib import ExitStack, closing

import pytest

from durable import OUTCOME_UNKNOWN, LeaseLost, SessionBusy, StoreError, ToolContext, Tuning
from harness.testing import call
from tests.durable.kit import results, texts
from tests.durable.stores.kit import raw, until
from tests.support.crash import die, exit_code, forked, note, notes

END_THE_LEASE = "UPDATE sessions SET lease_ends = 1"
FORK = multiprocessing.get_context("fork")


def act_then_answer(request):
    return "Done." if request.messages[-1].role == "tool" else call("act")


def race(racer):
    """Eight processes, let go together."""
    start = FORK.Barrier(8)

    def child(number):
        start.wait(60)
        racer(number)

    with ExitStack() as stack:
        children = [stack.enter_context(forked(child, number)) for number in range(8)]
        for process in children:
            process.join(120)
        assert [process.exitcode for process in children] == [0] * 8


def test_of_eight_processes_on_one_session_seven_are_refused_before_any_tool(build, store_url, tmp_path):
    refused = FORK.Semaphore(0)

    def act():
        note(tmp_path / "effects", "acted")
        assert all(refused.acquire(timeout=60) for _ in range(7))

    def racer(number):
        try:
            harness.agent("s").run(f"I am {number}.").wait()
        except SessionBusy as busy:
            assert 0 < busy.retry_after <= 31
            refused.release()

    harness = build(act_then_answer, tools=[act], store=store_url)
    race(racer)
    assert len(notes(tmp_path / "effects")) == 1
    assert asyncio.run(texts(harness.agent("s")))[1:] == ["", "", "Done."]


async def insist(verb):
    while True:
        try:
            return await verb()
        except SessionBusy:
            await asyncio.sleep(0.05)


def test_eight_processes_that_take_turns_lose_no_turn(build, store_url):
    def racer(number):
        agent = harness.agent("s")
        for turn in range(3):
            asyncio.run(insist(lambda: agent.run(f"{number}.{turn}")))  # noqa: B023

    harness = build(lambda request: str(sum(turn.role == "assistant" for turn in request.messages)), store=store_url)
    race(racer)
    said = asyncio.run(texts(harness.agent("s")))
    assert len(set(said[::2])) == 24 and said[1::2] == [str(count) for count in range(24)]


def test_eight_processes_on_100_sessions_of_a_new_store_do_each_job_once(build, store_url, tmp_path):
    async def act(ctx: ToolContext):
        note(tmp_path / "effects", ctx.session_id)

    async def work(number):
        agents = [harness.agent(f"s{(at + 13 * number) % 100}") for at in range(100)]
        done = await asyncio.gather(*(insist(lambda agent=agent: agent.run("Go.", key="job")) for agent in agents))
        assert {result.text for result in done} == {"Done."}

    harness = build(act_then_answer, tools=[act], store=store_url)
    race(lambda number: asyncio.run(work(number)))
    assert sorted(notes(tmp_path / "effects")) == sorted((f"s{at}",) for at in range(100))
    assert len(harness.sessions(status="completed").wait()) == 100


def test_a_dead_owner_is_replaced_at_once(build, store_url):
    def act():
        die()

    harness = build(act_then_answer, tools=[act], store=store_url, tuning=Tuning(lease_seconds=3600))
    agent = harness.agent("s")
    assert exit_code(lambda: agent.run("Go.").wait()) == -signal.SIGKILL
    assert agent.state().wait().status == "interrupted"
    assert agent.resume().wait().text == "Done." and asyncio.run(results(agent)) == [OUTCOME_UNKNOWN]


def freeze(child, store_url):
    """But not inside a renewal, where it would keep SQLite's one lock for writing."""
    with ExitStack() as stack:
        if store_url.startswith("sqlite"):
            db = stack.enter_context(closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))))
            db.execute("BEGIN IMMEDIATE")
        os.kill(child.pid, signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)


def test_a_frozen_owner_that_wakes_after_its_lease_writes_and_runs_nothing(build, store_url, tmp_path):
    async def act():
        note(tmp_path / "effects", os.getpid())
        if os.getpid() != parent:
            in_the_tool.release()
            assert frozen.acquire(timeout=60)
        return "acted"

    def owner():
        with pytest.raises(LeaseLost):
            harness.agent("s", model=build([[call("act"), call("act")]]).options.model).run("Go.").wait()

    parent = os.getpid()
    in_the_tool, frozen = FORK.Semaphore(0), FORK.Semaphore(0)
    harness = build(act_then_answer, tools=[act], store=store_url, tuning=Tuning(lease_seconds=3600))
    agent = harness.agent("s")
    with forked(owner) as child:
        assert in_the_tool.acquire(timeout=60)
        freeze(child, store_url)
        frozen.release()
        with pytest.raises(SessionBusy):
            agent.resume().wait()
        raw(store_url, END_THE_LEASE)
        assert agent.resume().wait().text == "Done."
        before = agent.entries().wait()
        os.kill(child.pid, signal.SIGCONT)
        child.join(60)
        assert child.exitcode == 0
    assert agent.entries().wait() == before and asyncio.run(results(agent)) == [OUTCOME_UNKNOWN, "acted"]
    assert notes(tmp_path / "effects") == [(str(child.pid),), (str(parent),)]


def test_a_tool_that_outlasts_the_lease_period_keeps_the_session(build, store_url):
    def act():
        raw(store_url, END_THE_LEASE)
        until(lambda: agent.info().wait().status == "running")
        with pytest.raises(SessionBusy):
            build(store=store_url).agent("s").run("Mine now.").wait()
        return "held"

    agent = build(act_then_answer, tools=[act], store=store_url, tuning=Tuning(lease_seconds=3600)).agent("s")
    assert agent.run("Go.").wait().text == "Done." and asyncio.run(results(agent)) == ["held"]


def test_a_full_disk_is_a_store_error_after_which_the_same_process_resumes(build, tmp_path):
    def act():
        acted.append(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1, ceiling))  # From here on, the kernel refuses every write.

    def child():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        try:
            with pytest.raises(StoreError, match="disk"):
                agent.run("Go.").wait()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (ceiling, ceiling))
        assert agent.resume().wait().text == "Done." and acted == [1]

    acted, (_, ceiling) = [], resource.getrlimit(resource.RLIMIT_FSIZE)
    agent = build(act_then_answer, tools=[act]).agent("s")
    assert exit_code(child) == 0
    assert asyncio.run(texts(agent)) == ["Go.", "", OUTCOME_UNKNOWN, "Done."]
