"""A scripted app, and worker processes that serve it: `python -m tests.harness.temporal.fleet SETTINGS`."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from durable import Message, Middleware, ToolResult, Tuning
from durable.stores.postgres import PostgresStore
from harness import Harness, ToolContext, tool
from harness.testing import ScriptedModel, call
from tests.support.waiting import until


class Witness(Middleware):
    """Notes each entry that a worker was told is committed."""

    def __init__(self, app):
        self.app = app

    def observe(self, session_id, entry):
        self.app.note("seen", [session_id, entry.id, entry.type, entry.at])


class FromAfar(PostgresStore):
    """As on separate machines: no worker can prove another dead."""

    async def acquire(self, lease, *arguments, **options):
        return await super().acquire(replace(lease, owner="elsewhere"), *arguments, **options)


@dataclass
class App:
    """For each message, the model calls `charge` `calls` times, one after another, and then answers."""

    store: str
    address: str
    folder: str
    task_queue: str
    lease_seconds: float = 3
    tool_seconds: float = 0
    calls: int = 2
    max_runs: int = 100

    def harness(self, store=None):
        @tool
        async def charge(ctx: ToolContext, what: str) -> str:
            """A side effect that must not be repeated."""
            self.note("effects", [ctx.session_id, what])
            await asyncio.sleep(self.tool_seconds)
            return "charged"

        def script(request):
            model.requests.clear()
            at = max(n for n, turn in enumerate(request.messages) if isinstance(turn, Message) and not turn.injection)
            text, done = request.messages[at].text, sum(isinstance(t, ToolResult) for t in request.messages[at:])
            return call("charge", what=f"{text}.{done}") if done < self.calls else f"did {text}"

        model, tuning = ScriptedModel(script), Tuning(lease_seconds=self.lease_seconds)
        options = {"tools": [charge], "middleware": [Witness(self)], "tuning": tuning}
        return Harness.new(model=model, store=store or self.store, workdir=self.folder, **options)

    def client(self, h):
        from harness.temporal import Client

        return Client(h, address=self.address, task_queue=self.task_queue)

    def note(self, name, record):
        with open(Path(self.folder, name), "ab", buffering=0) as file:
            file.write(json.dumps(record).encode() + b"\n")

    def notes(self, name):
        path = Path(self.folder, name)
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


class Workers:
    """Processes, all killed on the way out."""

    def __init__(self, app):
        self.app, self.processes = app, []

    def start(self):
        command = [sys.executable, "-m", "tests.harness.temporal.fleet", json.dumps(asdict(self.app))]
        self.processes.append(process := subprocess.Popen(command, cwd=Path(__file__).parents[3]))
        return process

    def serving(self):
        assert all(process.poll() is None for process in self.processes), "a worker stopped by itself"
        ready = self.app.notes("ready")
        return [process for process in self.processes if process.pid in ready]

    async def grow_to(self, count):
        for _ in range(count - len(self.processes)):
            self.start()
        await until(lambda: len(self.serving()) == count)

    def kill(self, process):
        process.kill()
        process.wait()
        self.processes.remove(process)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in list(self.processes):
            self.kill(process)


if __name__ == "__main__":
    from harness.temporal import serve

    app = App(**json.loads(sys.argv[1]))
    h = app.harness(FromAfar(app.store))
    serving = serve(h, address=app.address, task_queue=app.task_queue, max_runs=app.max_runs)
    app.note("ready", os.getpid())
    asyncio.run(serving)
