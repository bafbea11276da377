"""A run that is really killed at a chosen point, and the check of what the next process makes of it.

Children are forked from the test process, whose imports are warm, so a kill costs milliseconds.
"""

import asyncio
import faulthandler
import gc
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import Counter
from contextlib import contextmanager

from durable import OUTCOME_UNKNOWN, Middleware, Reply, RunEnded, RunStarted, ToolResult, open_store
from durable.stores import Directory
from harness import AgentDef, Harness, ToolContext, tool
from resolvers import code
from tests.support.provider import Call, Turn


@contextmanager
def forked(function, *arguments):
    """A child process that runs `function`. It does not outlive the block."""

    def main():
        gc.freeze()  # A collection would copy every page of the parent.
        faulthandler.register(signal.SIGUSR1, file=2)
        function(*arguments)

    _let_threads_end()
    child = multiprocessing.get_context("fork").Process(target=main)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Of the threads that the library promises to survive.
        child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def exit_code(function, *arguments):
    with forked(function, *arguments) as child:
        child.join(60)
        if child.is_alive():  # Show where it hangs.
            os.kill(child.pid, signal.SIGUSR1)
            child.join(1)
        return child.exitcode


def _let_threads_end():
    """A thread that Python has joined may still be in a C library's clean-up, holding a lock that a child inherits."""
    for _ in range(20):
        if not os.path.isdir("/proc/self/task") or len(os.listdir("/proc/self/task")) <= threading.active_count():
            return
        time.sleep(0.001)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def note(path, *words):
    with open(path, "a") as file:
        file.write(" ".join(map(str, words)) + "\n")


def notes(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


class Tapped:
    """A real store, which awaits `tap(when, commit)` "before" and "after" each write; only an append has a commit."""

    def __init__(self, store, tap, *, is_directory=False):
        self.store = store = open_store(store)
        for name in vars(Directory) if is_directory else ():
            if not name.startswith("_"):
                setattr(self, name, getattr(store, name))
        for name in ("release", "renew", "read", "post", "sessions", "delete", "load_blobs", "close"):
            setattr(self, name, getattr(store, name))
        for name in ("acquire", "append", "save_blobs"):
            setattr(self, name, self._tapped(getattr(store, name), tap, name == "append"))

    @staticmethod
    def _tapped(method, tap, has_commit):
        async def tapped(*arguments):
            commit = arguments[1] if has_commit else None
            await tap("before", commit)
            result = await method(*arguments)
            await tap("after", commit)
            return result

        return tapped


def _calls(*calls):
    return [Call(name, {"label": label}) for name, label in map(str.split, calls)]


PLANS = {
    "tools": [_calls("send a", "send b"), _calls("fan c", "fan d", "put e"), _calls("put f", "send g")],
    "approvals": [_calls("send a", "pay b", "pay denied", "send c")],
    "subagents": [[Call("agent", {"name": "worker", "task": task}) for task in ("left", "right")]],
    "left": [_calls("send l", "pay m")],
    "right": [_calls("fan r")],
}


def script(seen):
    """The first message names the plan."""
    plan = next(name for said in seen.messages for name in PLANS if name in said.text.splitlines())
    step = sum(said.role == "assistant" for said in seen.messages)
    if step < len(PLANS[plan]):
        return Turn(calls=tuple(PLANS[plan][step]), think=f"step {step}", usage=(10, 1))
    return Turn(f"{plan} done", think="over", usage=(10, 1))


class Trial(Middleware):
    """One session. A point is either side of a store write or of a tool's side effect."""

    def __init__(self, provider, api, store_url, folder, plan, session_id):
        self.provider = provider
        self.api = api
        self.store_url = store_url
        self.folder = folder
        self.plan = plan
        self.id = session_id
        self.effects = folder / f"{session_id}.effects"
        self.told = folder / f"{session_id}.told"
        self.fatal = None
        self.points = 0

    def observe(self, session_id, entry):
        note(self.told, session_id, entry.id, entry.type, entry.at)

    def _point(self):
        self.points += 1
        if self.points == self.fatal:
            die()

    def _harness(self):
        async def tap(when, commit):
            self._point()

        def act(ctx: ToolContext, label: str):
            self._point()
            note(self.effects, label, ctx.call_id)
            self._point()
            return f"did {label}"

        flags = {"send": {}, "fan": {"parallel": True}, "put": {"idempotent": True}, "pay": {"approval": True}}
        return Harness.new(
            model=self.provider.model(self.api),
            store=Tapped(self.store_url, tap),
            workdir=self.folder,
            tools=[tool(act, name=name, **options) for name, options in flags.items()],
            agents=[code.agents(AgentDef(name="worker", description="Works.", prompt="Work."))],
            middleware=[self],
        )

    async def _drive(self, harness):
        agent = harness.agent(self.id)
        result = await agent.run(self.plan, key="once")
        while result.status == "paused":
            for call in result.pending:
                if call.arguments["label"] == "denied":
                    await agent.deny(call.call_id)
                else:
                    await agent.approve(call.call_id)
            result = await agent.resume()
        return result

    def killed_at(self, point):
        """Work in a child until it dies there. False if it reached the end first."""

        def child():
            self.fatal = point
            self.points = 0
            asyncio.run(self._drive(self._harness()))

        code = exit_code(child)
        assert code in (0, -signal.SIGKILL)
        return bool(code)

    def finish_and_check(self):
        asyncio.run(self._finish_and_check())

    async def _finish_and_check(self):
        async with self._harness() as harness:
            result = await self._drive(harness)
            children = [info.id for info in await harness.store.sessions(parent=self.id)]
            logs = {name: await harness.agent(name).entries() for name in (self.id, *children)}
        assert (result.status, result.text) == ("completed", f"{self.plan} done")
        assert not self.provider.rejections
        assert len(children) == (2 if self.plan == "subagents" else 0)

        stored = {(name, str(e.id), e.type, str(e.at)) for name, log in logs.items() for e in log}
        assert set(notes(self.told)) <= stored, "an entry was announced and then lost"
        for log in logs.values():
            assert sum(isinstance(entry, RunStarted) for entry in log) == 1
            assert [e.status for e in log if isinstance(e, RunEnded) and e.status != "paused"] == ["completed"]
        entries = [entry for log in logs.values() for entry in log]
        replies = [entry for entry in entries if isinstance(entry, Reply)]
        assert result.usage.total_tokens == 11 * len(replies), "each reply in the tree is charged once"

        effects = Counter(notes(self.effects))
        for call in (call for reply in replies for call in reply.calls):
            [answer] = [e.text for e in entries if isinstance(e, ToolResult) and e.call_id == call.call_id]
            label = call.arguments.get("label")
            times = effects.pop((label, call.call_id), 0)
            if call.name == "agent":
                assert answer == f"{call.arguments['task']} done"
            elif label == "denied":
                assert times == 0 and "declined" in answer
            elif call.name == "put":
                assert times >= 1 and answer == f"did {label}"
            else:
                assert (answer, times) in ((f"did {label}", 1), (OUTCOME_UNKNOWN, 1), (OUTCOME_UNKNOWN, 0))
        assert not effects, "an effect has no call in the log"
