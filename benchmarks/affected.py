"""How long `affected` takes over a store: python benchmarks/affected.py [--sessions 1000] [--skills 200] [--tenants N]

Each session has two turns and seven steps on a scripted model, and loads one of ten skills. Then one is edited.
"""

import argparse
import asyncio
import tempfile
import time
from pathlib import Path

from durable.stores import transfer
from harness import Harness, Instructions
from harness.replay import affected
from harness.testing import ScriptedModel, call
from resolvers import code, fs

SCRIPT = []


def lookup(order: str) -> str:
    """Find an order."""
    return f"Order {order} has these lines. " * 30


def write_skill(folder: Path, number: int, body: str) -> None:
    (folder / f"skill-{number}").mkdir(parents=True, exist_ok=True)
    text = f"---\ndescription: Handle requests of kind {number}.\n---\n{body * 60}"
    (folder / f"skill-{number}/SKILL.md").write_text(text)


async def record(h: Harness, sessions: int, tenants: int, folders: int, top: Path) -> None:
    for number in range(sessions):
        lookups = [call("lookup", order=f"A{order}") for order in range(4)]
        SCRIPT[:] = [call("skill", name=f"skill-{number % 10}"), *lookups, "Done.", "You are welcome."]
        workdir = top / f"work-{number % folders}"
        workdir.mkdir(exist_ok=True)
        meta = {"tenant": number % tenants} if tenants else None
        agent = await h.open(f"ticket-{number}", create=True, meta=meta, workdir=workdir)
        await agent.run("Help me.")
        await agent.run("Thanks.")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--skills", type=int, default=200)
    parser.add_argument("--tenants", type=int, default=0, help="give each its own instructions, through configure=")
    parser.add_argument("--workdirs", type=int, default=1)
    options = parser.parse_args()

    def configure(session):
        return {"instructions": [code.instructions(Instructions(content=f"You serve {session.meta['tenant']}."))]}

    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder)
        for number in range(options.skills):
            write_skill(top / "skills", number, "Follow these steps. ")
        async with Harness.new(
            model=ScriptedModel(lambda request: SCRIPT.pop(0)),
            store=f"sqlite:///{top}/store.db",
            tools=[lookup],
            skills=[fs.skills(top / "skills")],
            configure=configure if options.tenants else None,
        ) as h:
            in_memory = h.overlaid(store="memory://")  # A copy takes one commit a session, and a run takes many.
            await record(in_memory, options.sessions, options.tenants, options.workdirs, top)
            await transfer.copy(in_memory.store, h.store)
            write_skill(top / "skills", 0, "Follow those steps. ")
            wall, cpu = time.perf_counter(), time.process_time()
            hits = await affected(h)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{len(hits)} of {options.sessions} sessions are affected: {wall:.2f} s, of which {cpu:.2f} s on the CPU")


if __name__ == "__main__":
    asyncio.run(main())
