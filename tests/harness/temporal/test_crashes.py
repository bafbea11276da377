"""A worker is really killed on either side of each commit and effect of a tool that waits."""

import asyncio
import multiprocessing
import os
import secrets
import signal
from contextlib import suppress

import pytest

from harness.temporal import Client, serve
from tests.support.crash import notes
from tests.support.crash_waits import WaitingTrial

LEASE_SECONDS = 1  # Temporal takes a worker for dead after as long.
AT_ONCE = 4
EVERY = 1 if "KILLS" in os.environ else 7  # Each kill costs a worker and a timeout. Set KILLS for every point.


def work_until_killed(where, point, *trial):
    trial = WaitingTrial(*trial)
    trial.fatal = point
    asyncio.run(serve(trial.harness(lease_seconds=LEASE_SECONDS), **where))


async def converse(trial, h, client):
    """The signal is a plain one, and nothing else tells the fleet to go on."""
    paused = await client.result(trial.id, await client.submit(trial.id, trial.input))
    assert [item.kind for item in paused.pending] == ["signal"]
    if "background" in trial.plan:
        await client.result(trial.id, await client.submit(trial.id, "And meanwhile?"))
    await trial.send_signal(h)
    while (info := await h.agent(trial.id).info()).status != "completed" or info.wakes:
        await asyncio.sleep(0.1)
    while await h.store.sessions(parent=trial.id, prefix="input-"):
        await asyncio.sleep(0.1)


async def is_killed_at(point, address, *arguments):
    """If the worker dies there, another takes over. False if it reached the end first."""
    where = {"address": address, "task_queue": secrets.token_hex(6)}
    processes = multiprocessing.get_context("forkserver")  # Temporal's threads here would not survive a plain fork.
    processes.set_forkserver_preload([__name__])
    worker = processes.Process(target=work_until_killed, args=(where, point, *arguments))
    await asyncio.to_thread(worker.start)
    trial = WaitingTrial(*arguments)
    async with trial.harness(lease_seconds=LEASE_SECONDS) as h:
        tasks = [talk := asyncio.create_task(converse(trial, h, Client(h, **where)))]
        try:
            while worker.is_alive() and not talk.done():
                await asyncio.sleep(0.05)
            if code := worker.exitcode:
                tasks.append(asyncio.create_task(serve(h, **where)))
            await talk
        finally:
            worker.kill()
            for task in tasks:
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
        await trial.check(h)
    assert code in (None, -signal.SIGKILL)
    assert notes(trial.sent) == [("accepted",)]
    return bool(code)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("plan", "store"),
    [("foreground", "sqlite"), pytest.param("sub-agent in the background", "postgres", marks=pytest.mark.postgres)],
)
async def test_a_kill_at_any_point_of_a_waiting_tool_loses_and_repeats_nothing(
    temporal_address, tmp_path, request, plan, store
):
    url = request.getfixturevalue("postgres_url") if store == "postgres" else f"sqlite:///{tmp_path}/sessions.db"
    points, kills = iter(range(1, 1000, EVERY)), []

    async def kill_at_the_next_points():
        for point in points:
            if not await is_killed_at(point, temporal_address, url, tmp_path, plan, f"s{point}"):
                return
            kills.append(point)

    async with asyncio.TaskGroup() as group:
        for _ in range(AT_ONCE):
            group.create_task(kill_at_the_next_points())
    assert len(kills) > 35 / EVERY
