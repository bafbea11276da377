"""A host that gevent has patched. It prints what it saw as JSON. The argument says how and when to patch."""

# ruff: noqa: E402

import sys

from gevent import monkey

if sys.argv[1] == "late":
    import durable  # noqa: F401
monkey.patch_all(thread=sys.argv[1] != "without-threads")

import asyncio
import json
import os
from contextlib import suppress

import gevent
import gevent.event

from durable import Reply, Tuning, UsageError, tool
from durable.stores import MemoryStore, thread_safe
from harness import Harness
from harness.tools import workspace


def loop_is_running():
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def renew_two_stores_at_once():
    """Each store's leases are renewed on an event loop of its own."""
    renewing = set()
    both_are_renewing = gevent.event.Event()

    class Store(MemoryStore):
        @thread_safe
        async def renew(self, leases):
            renewing.add(self)
            if len(renewing) == 2:
                both_are_renewing.set()
            both_are_renewing.wait(60)
            return await super().renew(leases)

    wait = tool(lambda: f"renewed={both_are_renewing.wait(60)}", name="wait")
    agents = [Harness.new(model=os.environ["MODEL"], tools=[wait], store=Store()).agent("s") for _ in range(2)]
    jobs = [gevent.spawn(agent.run("wait").wait) for agent in agents]
    return [job.get().text for job in jobs]


def main():
    seen = {}
    callers = []
    everyone_is_in = gevent.event.Event()

    def meet() -> str:
        """Returns only once three sessions are inside it."""
        callers.append(loop_is_running())
        if len(callers) == 3:
            everyone_is_in.set()
        return f"met={everyone_is_in.wait(60)}"

    async def stall() -> None:
        waiting.kill(gevent.Timeout(), block=False)
        await asyncio.sleep(60)

    async def block() -> None:
        h.sessions().wait()

    tools = [meet, block, stall, tool(lambda: "hello", name="greet"), *workspace()]
    h = Harness.new(
        model=os.environ["MODEL"], tools=tools, store="sqlite:///sessions.db", tuning=Tuning(grace_seconds=0.1)
    )
    try:
        seen["first"] = h.agent("first").run("greet").wait().text
    except UsageError as error:
        return {"refused": str(error)}
    seen["iterated"] = [event.text for event in h.agent("second").run("greet") if isinstance(event, Reply)]

    jobs = [gevent.spawn(h.agent(f"s{number}").run("meet").wait) for number in range(3)]
    seen["together"] = [job.get().text for job in jobs]
    seen["two stores"] = renew_two_stores_at_once()
    seen["loop is seen"] = [*callers, loop_is_running()]
    seen["own loop"] = asyncio.run(asyncio.sleep(0, "ran"))
    seen["blocking in an async tool"] = h.agent("block").run("block").wait().text

    def time_out():
        with suppress(gevent.Timeout):
            h.agent("slow").run("stall").wait()

    waiting = gevent.spawn(time_out)
    waiting.join()
    seen["after a timeout"] = h.agent("slow").state().wait().status

    agent = h.agent("shell")
    [pending] = agent.run("shell").wait().pending
    agent.approve(pending.call_id).wait()
    seen["shell"] = agent.resume().wait().text.strip()
    h.close().wait()
    return seen


print(json.dumps(main()))
