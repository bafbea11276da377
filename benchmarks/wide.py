"""Each feature, at a usual size and at ten times that: `python benchmarks/wide.py [GROUP ...]`.

The model is scripted, and answers at once. The store is SQLite with default durability unless a row says otherwise.
"""

import asyncio
import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import zip_longest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))
sys.path.insert(0, str(Path(__file__).parent / "peers"))

import httpx2
from chart import figure
from compare import write_library

from durable import Reply, ToolCall, Usage
from harness import AgentDef, Harness, Limits, Tuning, viewer
from harness.gates import Gates
from harness.memory import Todo
from harness.policies.convergence import MinToolCalls, StopRepeats, Timeouts
from harness.policies.permissions import Permissions, Unattended, deny
from harness.server import Access, create_app
from harness.tools import workspace
from resolvers import code, fs
from tests.support import provider, servers


class Model:
    """Makes the given calls, one a step, then answers. It keeps nothing, and does not read the history."""

    name = "anthropic/claude-sonnet-5-6"

    def __init__(self, calls=()):
        self.calls = iter(calls)

    def window(self):
        return 1_000_000

    async def complete(self, request, on_delta):
        asked = next(self.calls, None) if request.purpose == "step" and "helper" not in request.system[:10] else None
        return Reply("" if asked else "Done.", (asked,) if asked else (), usage=Usage(100, 10), model=self.name)

    async def close(self):
        pass


async def work(step: int) -> str:
    return f"{step:<2048}"


def sync_work(step: int) -> str:
    return f"{step:<2048}"


def steps(count, name="work"):
    return Model(ToolCall(name, {"step": step}) for step in range(count))


def folder():
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def new(model, **options):
    defaults = {"store": f"sqlite:///{folder()}/s.db", "tools": [work, sync_work], "max_steps": 10_000}
    return Harness.new(model=model, workdir=folder(), **defaults | options)


async def ms(action, clock=time.perf_counter):
    began = clock()
    if asyncio.iscoroutine(outcome := action()):
        await outcome
    return (clock() - began) * 1e3


async def per_step(count, model=None, clock=time.perf_counter, **options):
    async with new(model or steps(count), **options) as h:
        await h.sessions()
        return await ms(lambda: h.agent("s").run("Go."), clock) / (count + 1)


async def stepping(scale):
    count = 500 * scale
    yield "Step of a 500-step run, awaited", await per_step(count)
    async with new(steps(count)) as h:
        yield "The same, with `.wait()`", await ms(lambda: h.agent("s").run("Go.").wait()) / count
    yield "The same, with a sync tool", await per_step(count, steps(count, "sync_work"))
    policies = [Unattended(), Permissions(deny("work", step=-1)), Limits(cost=1e6, tokens=10**12, seconds=1e6)]
    policies += [Timeouts(60), StopRepeats(), MinToolCalls(), Gates(lambda run: []), Todo()]
    yield "The same, with all policies", await per_step(count, middleware=policies)
    async with new(steps(count)) as h:
        transport = httpx2.ASGITransport(create_app(h, auth=lambda request: Access("acme")))
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Go."}]}
        async with httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            yield "The same, through the ASGI app", await ms(lambda: client.post("/run", json=body)) / count
        assert (await h.sessions())[0].head > 3 * count
    if shutil.which("initdb"):
        with servers.Postgres(fsync=True) as postgres:
            yield "The same, on PostgreSQL", await per_step(count, store=postgres.new_database())
    helper = code.agents(AgentDef(name="helper", description="Helps.", prompt="helper"))
    tasks = Model([ToolCall("agent", {"name": "helper", "task": "Help."})] * 50 * scale)
    yield "One of 50 delegations", await per_step(50 * scale, tasks, agents=[helper])


def serve(count, urls):
    turns = lambda seen: provider.call("work", step=n) if (n := len(seen.results)) < count else "Done."  # noqa: E731
    with provider.Provider(turns) as server:
        urls.put(server.env)
        time.sleep(600)


async def adapters(scale):
    context = multiprocessing.get_context("spawn")
    server = context.Process(target=serve, args=(20 * scale, urls := context.Queue()), daemon=True)
    server.start()
    os.environ.update(urls.get())
    for api, model in provider.MODELS.items():
        await per_step(1, model, max_steps=2)
        yield f"CPU for a step of 20 through `{api}/`", await per_step(20 * scale, model, time.process_time)
    server.kill()


async def sessions(scale):
    async with new(steps(500 * scale), tuning=Tuning(compact_at=100)) as h:
        await h.agent("s").run("Go.")
        yield "Reopen 500 steps and take one", await ms(lambda: h.agent("s").run("More."))
        agent = await h.open("s")
        yield "`transcript`", await ms(agent.transcript)
        yield "`fork`", await ms(lambda: agent.fork("copy"))
        yield "Viewer export", await ms(lambda: viewer.export(h, "s"))
        store = ("--store", f"sqlite:///{h.store.path}")
        for command in (
            ("show", "s"),
            ("fork", "s", "twin"),
            ("delete", "twin"),
            ("export", str(folder() / "s.jsonl")),
        ):
            yield f"`harness {command[0]}`", await ms(lambda command=command: cli(*command, *store))
        yield "`compact`", await ms(agent.compact)


async def skills(scale):
    root = folder()
    for n in range(scale):
        write_library(root / f"part{n}")
    await asyncio.sleep(3)  # Files that were written a moment ago are always read again.
    searches = [ToolCall("skill_search", {"query": "check the monthly records"})] * 2
    async with new(Model(searches), skills=[fs.skills(root)]) as h:
        yield "Build with 1,000 skills", await ms(h.snapshot)
        yield "Build again", await ms(h.snapshot)
        agent = h.agent("s")
        yield "Record the snapshot, index it and search twice", await ms(lambda: agent.run("Go."))
    for command in ("inspect", "check"):
        yield f"`harness {command}`", await ms(lambda command=command: cli(command, "--skills", str(root)))


async def workdirs(scale):
    root = folder()
    for n in range(400 * scale):
        (here := root / f"package{n // 40}/module{n}").mkdir(parents=True)
        for name in range(50):
            (here / f"file{name}.py").write_text("import this\n" * 40)
    await asyncio.sleep(3)
    async with new(Model(), tools=workspace(), instructions=fs.standard_instructions()) as h:
        yield "Build in a workdir of 20,000 files", await ms(lambda: h.snapshot(root))
        yield "Build again", await ms(lambda: h.snapshot(root))
        for asked in (ToolCall("grep", {"pattern": "needle"}), ToolCall("list", {"glob": "**/*.rs"})):
            agent = h.agent(asked.name, root, model=Model([asked]))
            yield f"`{asked.name}` through all of them", await ms(lambda agent=agent: agent.run("Go."))
            assert not (await agent.transcript())[2].is_error


async def churn(scale):
    async with new(Model()) as h:
        count, began = 2000 * scale, time.perf_counter()
        for n in range(count):
            await h.agent(f"s{n}", model=steps(2)).run("Go.")
            if n == 500:
                gc.collect()
                before = resident()
        yield "One of 2,000 three-step sessions in a row", (time.perf_counter() - began) / count * 1e3
        gc.collect()
        yield "Memory gained after the first 500 (MiB)", resident() - before
        yield "`harness sessions`", await ms(lambda: cli("sessions", "--store", f"sqlite:///{h.store.path}"))


async def commands(scale):
    if scale == 1:
        yield "`harness --help`", await ms(lambda: cli("--help"))
        with provider.Provider(lambda seen: "Done.") as server:
            os.environ.update(server.env, HARNESS_STORE=f"sqlite:///{folder()}/s.db")
            for api, model in provider.MODELS.items():
                yield f"`harness run`, one step on `{api}/`", await ms(lambda m=model: cli("run", "--model", m, "Go."))


def resident():
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def cli(*arguments):
    subprocess.run(
        [sys.executable, "-m", "harness", *arguments], check=True, capture_output=True, input=b"", cwd=folder()
    )


async def main():
    await per_step(3)
    print("| Work (ms) | As stated | Ten times the size |\n|---|--:|--:|")
    for group in (stepping, adapters, sessions, skills, workdirs, churn, commands):
        if group.__name__ in sys.argv or not sys.argv[1:]:
            small, large = [[row async for row in group(scale)] for scale in (1, 10)]
            for (name, one), (_, ten) in zip_longest(small, large, fillvalue=("", None)):
                print(f"| {name} | {figure(one)} | {'' if ten is None else figure(ten)} |", flush=True)


if __name__ == "__main__":
    with (SCRATCH := tempfile.TemporaryDirectory()):
        asyncio.run(main())
