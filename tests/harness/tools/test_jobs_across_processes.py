"""A job whose process lives on, while another process carries its session on, as in any fleet."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from harness import Harness
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from tests.harness.tools.test_shell_everywhere import SHELL, is_running, texts, was_stopped_gently
from tests.support.servers import require
from tests.support.waiting import until

HOST = """
import os, sys, time
from durable import Tuning
from tests.harness.tools.test_shell_everywhere import *
workdir, store, who = sys.argv[1:]
real_time = time.monotonic
time.monotonic = lambda: real_time() + 600 * os.path.exists(f"{workdir}.later")
talks = "until [ -e go ]; do sleep 0.05; done; echo two; touch said; until [ -e end ]; do sleep 0.05; done; echo three"
job = SERVER.replace("sleep 300 & wait", f"({talks}) & wait; exit 3")
turns = [call("shell", command=job, background=True), AWAIT_IT]
if who == "sub-agent":
    turns = [call("agent", name="general-purpose", task="Serve."), *turns, call("write", path="AGENTS.md", content="")]
model = ScriptedModel([*turns, "Started.", call("shell_job", job=1), "Looked."])
h = Harness.new(model=model, tools=workspace(checkpoints=True), middleware=SHELL, store=store, general_agent=True)
agent = h.agent("s", workdir, tuning=Tuning(lease_seconds=600))
for line in sys.stdin:
    agent.run(line).wait()
    print(repr(model.requests[-1].messages[-1].text), flush=True)
h.close().wait()
"""
GO = call("shell", command="touch go; until [ -e said ]; do sleep 0.05; done")
LOOK = call("shell_job", job=1)


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path.with_suffix('.db')}"


@pytest.fixture
def other(request, tmp_path, store):
    """The process that has started the job. It runs the session once more for each line that it is sent."""
    require("flock", "git")
    argv = [sys.executable, "-c", HOST, tmp_path, store, getattr(request, "param", "root")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        run_in(process)
        yield process


@pytest.fixture
async def carry_on(other, store):
    options = {"tools": workspace(checkpoints=True), "middleware": SHELL, "general_agent": True}
    async with Harness.new(store=store, **options) as h:
        yield lambda *turns: h.open("s", model=ScriptedModel([*turns, "Done."]))


def run_in(process):
    print("Go.", file=process.stdin, flush=True)
    return process.stdout.readline()


async def test_another_process_follows_a_job_to_its_end_and_each_line_comes_once(other, carry_on):
    end = [call("shell", command="touch end"), call("shell_job", job=1, wait=60), LOOK]
    agent = await carry_on(GO, LOOK, LOOK, *end)
    await agent.run("Follow it.")
    *_, new, nothing_new, _, ended, again = await texts(agent)
    assert new.startswith("two\n[Job 1 (") and "has run for" in new
    assert nothing_new.startswith("[Job 1 (") and "has run for" in nothing_new
    assert again.endswith("is over. Exit code 3.]") and ended == f"three\n{again}"
    assert run_in(other) == f"{again!r}\n"


async def test_another_process_stops_a_job_for_the_model(tmp_path, carry_on):
    agent = await carry_on(call("shell_job", job=1, stop=True))
    await agent.run("Stop it.")
    assert (await texts(agent))[-1].endswith("is over. Stopped, because you asked.]") and was_stopped_gently(tmp_path)


@pytest.mark.parametrize("other", ["root", "sub-agent"], indirect=True)
async def test_a_cancel_reaches_a_job_in_another_process(tmp_path, carry_on):
    assert is_running(tmp_path)
    await (await carry_on()).cancel()
    assert was_stopped_gently(tmp_path)


async def test_a_restore_first_stops_a_job_in_another_process(tmp_path, carry_on):
    agent = await carry_on()
    undo = await agent.branch(0, files=True)
    assert list(tmp_path.iterdir()) == []
    await agent.branch(undo, files=True)
    assert (tmp_path / "told").exists()


async def test_a_run_after_a_rewind_stops_the_forgotten_job(tmp_path, carry_on):
    agent = await carry_on()
    await agent.branch(0)
    await agent.run("Again.")
    assert was_stopped_gently(tmp_path)


@pytest.mark.parametrize("other", ["sub-agent"], indirect=True)
async def test_a_sub_agents_job_ends_when_it_answers_in_another_process(tmp_path, carry_on):
    agent = await carry_on("Served.", lambda request: str(was_stopped_gently(tmp_path)))
    await agent.approve((await agent.state()).pending[0].call_id)
    assert (await agent.resume()).text == "True"


async def test_deleting_a_session_stops_its_job_and_leaves_nothing(tmp_path, other, carry_on):
    agent = await carry_on()
    await agent.delete()
    await until(lambda: was_stopped_gently(tmp_path))
    other.communicate()
    assert await agent.store.sessions(parent="s") == await agent.store.sessions() == []


async def test_a_job_is_within_reach_again_once_its_frozen_process_wakes(tmp_path, other, carry_on):
    async def look_until(words):
        async with asyncio.timeout(60):
            while True:
                agent = await carry_on(LOOK)
                await agent.run("Look.")
                if words in (await texts(agent))[-1]:
                    return agent

    with closing(sqlite3.connect(tmp_path.with_suffix(".db"))) as database:
        database.execute("BEGIN IMMEDIATE")  # So that it is not frozen in the middle of a write.
        other.send_signal(signal.SIGSTOP)
        os.waitpid(other.pid, os.WUNTRACED)
        database.execute("UPDATE sessions SET lease_ends = 1 WHERE lease_ends > 0")
        database.commit()
    Path(f"{tmp_path}.later").touch()  # Its own clock also says that it was away for a whole lease.
    try:
        await look_until("is out of reach")
    finally:
        other.send_signal(signal.SIGCONT)
    await (await look_until("has run for")).cancel()
    assert was_stopped_gently(tmp_path)


async def test_a_jobs_end_and_output_outlast_its_process(tmp_path, other, carry_on):
    (tmp_path / "go").touch()
    await until((tmp_path / "said").exists)
    other.communicate()
    agent = await carry_on(LOOK)
    await agent.run("How did it go?")
    over = "is over. Stopped, because the host shut down."
    assert agent.model.requests[0].messages[-1].text.endswith(f"{over} Its output is in shell_job.")
    assert (await texts(agent))[-1].startswith("two\n") and (await texts(agent))[-1].endswith(f"{over}]")
