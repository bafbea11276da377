import asyncio
import random
from collections import Counter

import pytest

from durable import Message, RunEnded, RunResumed, ToolResult
from tests.harness.temporal.fleet import App, Workers
from tests.support.servers import Postgres, require
from tests.support.waiting import until


@pytest.mark.postgres
async def test_killed_workers_and_a_database_restart_lose_no_entry_and_repeat_no_effect(temporal_address, tmp_path):
    require("initdb", "postgres")
    names, chance = [f"s{n}" for n in range(200)], random.Random(8)
    with Postgres() as postgres:
        app = App(postgres.new_database(), temporal_address, str(tmp_path), "fleet", tool_seconds=0.1, max_runs=10)
        async with app.harness() as h:
            client = app.client(h)
            for text in ("first", "second"):
                await asyncio.gather(*(client.submit(name, text, key=text) for name in names))
            with Workers(app) as workers:
                await workers.grow_to(3)
                for turn, effects in enumerate(sorted(chance.sample(range(20, 650), 6))):
                    await until(lambda effects=effects: len(app.notes("effects")) >= effects and workers.serving())
                    workers.kill(chance.choice(workers.serving()))
                    workers.start()
                    if turn == 2:
                        await asyncio.to_thread(postgres.restart)
                results = [await client.result(name, "second") for name in names]
            logs = {name: await h.agent(name).entries() for name in names}

    assert {(result.status, result.text) for result in results} == {("completed", "did second")}
    effects = Counter(map(tuple, app.notes("effects")))
    assert set(effects.values()) == {1}
    stored = {(name, entry.id, entry.type, entry.at) for name, log in logs.items() for entry in log}
    assert len(seen := set(map(tuple, app.notes("seen")))) > 4000
    assert seen <= stored
    for name, log in logs.items():
        assert [e.text for e in log if isinstance(e, Message) and not e.injection] == ["first", "second"]
        assert [e.status for e in log if isinstance(e, RunEnded)] == ["completed", "completed"]
        outcomes = [e for e in log if isinstance(e, ToolResult)]
        for what, outcome in zip(("first.0", "first.1", "second.0", "second.1"), outcomes, strict=True):
            assert outcome.is_error or (name, what) in effects
    assert any(isinstance(entry, RunResumed) for log in logs.values() for entry in log), "no kill hit a run"
