"""What a session's age costs: `python benchmarks/age.py [STORE_URL]`.

Two sessions have had 1,000 and 10,000 turns, each with a key of its own, and were compacted after every 100.
A figure is the median of 15 trials, or of 5 for a command, which is timed as a whole process. The model is scripted.
"""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import httpx2

from durable import Reply, Usage
from harness import Harness
from harness.server import Access, create_app
from tests.support import provider

AGES = (1000, 10_000)
TURNS_BETWEEN_COMPACTIONS = 100
KEYS = (f"key-{n}" for n in itertools.count())


class Model:
    name = provider.MODELS["openai-chat"]

    def window(self):
        return 1_000_000

    async def complete(self, request, on_delta):
        return Reply("Noted, and I will see to it. " * 7, usage=Usage(100, 10), model=self.name)

    async def close(self):
        pass


async def fill(h, turns):
    """One real run, and then copies of its entries under new keys, which are quicker to make."""
    agent = h.agent(f"acme/{turns}")
    await agent.run("Please see to this for me. " * 7, key=next(KEYS))
    started, *rest = (await agent.log()).current_run()
    for _ in range(turns // TURNS_BETWEEN_COMPACTIONS):
        if len((await agent.log(lazy=True)).view) > TURNS_BETWEEN_COMPACTIONS:
            await agent.compact()
        async with agent.edit() as session:
            for _ in range(TURNS_BETWEEN_COMPACTIONS):
                for entry in (replace(started, key=next(KEYS)), *rest):
                    session.add(entry)


def ways_in(h, client, store):
    """Each is given the name of a thread."""

    async def http_run(thread):
        message = {"id": next(KEYS), "role": "user", "content": "More."}
        response = await client.post("/run", json={"threadId": thread, "runId": next(KEYS), "messages": [message]})
        assert "RUN_FINISHED" in response.text, response.text

    async def rejoin(thread):
        assert "RUN_FINISHED" in (await client.get("/events", params={"thread": thread})).text

    async def page(thread):
        assert len((await client.get("/session", params={"thread": thread, "limit": 50})).json()["messages"]) == 50

    async def open_and_run(thread):
        await (await h.open(f"acme/{thread}")).run("More.", key=next(KEYS))

    async def state(thread):
        await (await h.session(f"acme/{thread}")).state()

    async def command(thread):
        options = ["--session", f"acme/{thread}", "--store", store, "--model", Model.name]
        arguments = [sys.executable, "-m", "harness", "run", *options, "More."]
        done = subprocess.run(arguments, input="", cwd=h.options.workdir, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    yield "HTTP `/run`", http_run, 15
    yield "Rejoin with `/events`", rejoin, 15
    yield "The last 50 turns from `/session`", page, 15
    yield "`h.open` and `run` with a key", open_and_run, 15
    yield "`state()`", state, 15
    yield "`harness run`", command, 5


async def medians(action, trials):
    samples = {age: [] for age in AGES}
    for _, age in itertools.product(range(trials), AGES):
        began = time.perf_counter()
        await action(str(age))
        samples[age].append((time.perf_counter() - began) * 1e3)
    return [statistics.median(samples[age]) for age in AGES]


async def main(folder, store):
    async with Harness.new(model=Model(), store=store, workdir=folder) as h:
        for age in AGES:
            await fill(h, age)
        app = create_app(h, auth=lambda request: Access("acme", workdir=folder))
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as client:
            print("| Work (ms) | 1,000 turns | 10,000 turns | Ratio |\n|---|--:|--:|--:|")
            for name, action, trials in ways_in(h, client, store):
                young, old = await medians(action, trials)
                print(f"| {name} | {young:,.1f} | {old:,.1f} | {old / young:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, provider.Provider(lambda seen: "Done.") as server:
        os.environ.update(server.env, HOME=folder)
        asyncio.run(main(folder, sys.argv[1] if sys.argv[1:] else f"sqlite:///{folder}/sessions.db"))
