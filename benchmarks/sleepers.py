"""What sessions cost while their tools wait, and how late they are woken. The model answers at once.

python benchmarks/sleepers.py crowd [--postgres] [--sessions 10000] [--lead 60]
python benchmarks/sleepers.py signals [--postgres] [--temporal]
python benchmarks/sleepers.py steps [--postgres]
"""

import argparse
import asyncio
import os
import random
import secrets
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from durable import Request
from durable.stores import Commit, Lease
from harness import Harness, ToolContext, tool
from harness.testing import ScriptedModel, call
from tests.support.servers import Postgres, Temporal

IDLE_SECONDS = 10
SAMPLES = 20
WAKES_A_SECOND = 20


class App:
    """A message names a tool and a number. The tools note how late they were woken."""

    def __init__(self, store: str, folder: str) -> None:
        self.lateness: list[float] = []
        self.addresses: list[str] = []
        self.due: dict[str, float] = {}
        """When each session was due, if that is not the time that its tool was given."""

        @tool(resumable=True)
        async def sleep_until(ctx: ToolContext, number: float) -> None:
            await ctx.sleep(number - time.time())
            self.lateness.append(time.time() - self.due.get(ctx.session_id, number))

        @tool(resumable=True)
        async def webhook(ctx: ToolContext, number: float) -> None:
            await ctx.step("start", self.addresses.append, ctx.address("done"))
            sent = await ctx.wait("done")
            self.lateness.append(time.time() - sent)

        @tool(resumable=True)
        async def steps(ctx: ToolContext, number: float) -> None:
            for step in range(int(number)):
                await ctx.step(f"step {step}", abs, step)

        @tool(resumable=True)
        async def poll(ctx: ToolContext, number: float) -> None:
            for step in range(int(number)):
                await ctx.step(f"look {step}", abs, step)
                await ctx.sleep(0.005)

        def script(request: Request) -> object:
            model.requests.clear()
            last = request.messages[-1]
            if last.role == "tool":
                return "Done."
            name, number = last.text.split()
            return call(name, number=float(number))

        model = ScriptedModel(script)
        self.h = Harness.new(model=model, tools=[sleep_until, webhook, steps, poll], store=store, workdir=folder)

    async def until_woken(self, count: int) -> str:
        while len(self.lateness) < count:
            await asyncio.sleep(0.02)
        late = sorted(self.lateness)
        return f"median {statistics.median(late):.2f} s, 99% {late[int(len(late) * 0.99)]:.2f} s, most {late[-1]:.2f} s"


def megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


async def idle_cost() -> str:
    before = time.process_time()
    await asyncio.sleep(IDLE_SECONDS)
    return f"{megabytes():.0f} MB, {(time.process_time() - before) / IDLE_SECONDS:.1%} of a core"


async def for_each(count: int, work: Callable[[int], Awaitable[object]]) -> None:
    numbers = iter(range(count))

    async def take_turns() -> None:
        for number in numbers:
            await work(number)

    await asyncio.gather(*(take_turns() for _ in range(20)))


async def crowd(app: App, sessions: int, lead: float) -> None:
    """Copies of one sleeping session, each with its own time to wake. A few wake in turn, and then the crowd."""
    h = app.h
    await h.agent("original").run(f"sleep_until {time.time() + 3}")
    original = await h.store.read("original")
    assert original and original.info.status == "paused"
    async with h.supervise():
        await app.until_woken(1)
        print("idle, with none asleep:", await idle_cost(), flush=True)

    first, early = time.time() + lead, sessions // 20
    all_at_once = first + early / WAKES_A_SECOND + 3

    async def add_copy(number: int) -> None:
        lease = Lease(f"s{number}", secrets.token_hex(12), "unknown 0 0", 600)
        due = app.due[lease.session_id] = first + number / WAKES_A_SECOND if number < early else all_at_once
        await h.store.acquire(lease)
        asleep = Commit(0, original.rows, "paused", original.info.workdir, release=True, pending=())
        await h.store.append(lease, replace(asleep, wake=due - time.time()))

    await for_each(early + sessions, add_copy)
    if time.time() + IDLE_SECONDS > first:
        sys.exit("Storing the sessions left no time to measure them asleep. Give a longer --lead.")
    app.lateness.clear()
    async with h.supervise():
        print(f"idle, with {early + sessions} asleep:", await idle_cost(), flush=True)
        print(f"{WAKES_A_SECOND} due each second:", await app.until_woken(early), flush=True)
        del app.lateness[:early]
        before = time.process_time()
        print(f"{sessions} due at once:", await app.until_woken(sessions))
        print(f"{(time.process_time() - before) / sessions * 1000:.1f} ms of CPU for each, {megabytes():.0f} MB")


@asynccontextmanager
async def waking(h: Harness, temporal: str | None) -> AsyncIterator[Callable[[str, str], Awaitable[object]]]:
    """Run a supervisor or a worker, and give the function that starts a session for it."""
    if temporal is None:
        async with h.supervise():
            yield lambda session_id, words: h.agent(session_id).run(words)
        return
    from harness.temporal import Client, serve

    async def start(session_id: str, words: str) -> None:
        await client.result(session_id, await client.submit(session_id, words))

    client = Client(h, address=temporal)
    serving = asyncio.create_task(serve(h, address=temporal))
    try:
        yield start
    finally:
        serving.cancel()
        with suppress(asyncio.CancelledError):
            await serving


async def signals(app: App, temporal: str | None) -> None:
    chance = random.Random(0)
    async with waking(app.h, temporal) as start:
        for number in range(SAMPLES):
            await start(f"w{number}", "webhook 0")
        print("idle:", await idle_cost())
        for address in app.addresses:
            await asyncio.sleep(chance.uniform(0.1, 0.6))
            await app.h.signal(address, time.time())
        print("from a signal:", await app.until_woken(SAMPLES))
        app.lateness.clear()
        for number in range(SAMPLES):
            await start(f"s{number}", f"sleep_until {time.time() + chance.uniform(0.5, 5)}")
        print("from a time:", await app.until_woken(SAMPLES))


async def steps(app: App) -> None:
    """A polling tool is resumed at once each time that it pauses, so this is the cost of entering it again."""
    for name, count in [("steps", 1), ("steps", 100), ("steps", 1000), ("poll", 100), ("poll", 1000)]:
        agent = app.h.agent(f"{name}{count}")
        began, cpu = time.perf_counter(), time.process_time()
        result = await agent.run(f"{name} {count}")
        while result.pending:
            await asyncio.sleep(max(result.pending[0].until - time.time(), 0))
            result = await agent.resume()
        seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
        print(f"{name} {count}: {seconds:.2f} s, {cpu:.2f} s of CPU, {(await agent.info()).head} entries", flush=True)


async def measure(options: argparse.Namespace, store: str, folder: str, temporal: str | None) -> None:
    app = App(store, folder)
    async with app.h:
        if options.what == "crowd":
            await crowd(app, options.sessions, options.lead)
        elif options.what == "signals":
            await signals(app, temporal)
        else:
            await steps(app)
    print(f"load average: {os.getloadavg()[0]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["crowd", "signals", "steps"])
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--temporal", action="store_true")
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--lead", type=float, default=60, help="seconds until the first session is due")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        store = f"sqlite:///{folder}/sessions.db"
        if options.postgres:
            store = stack.enter_context(Postgres(fsync=True)).new_database()
        temporal = stack.enter_context(Temporal()).address if options.temporal else None
        asyncio.run(measure(options, store, folder, temporal))


if __name__ == "__main__":
    main()
