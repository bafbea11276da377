"""A resumable tool with steps, a wait and a sleep, which is really killed at a chosen point."""

import asyncio
import signal
import time
from collections import Counter

from durable import Detached, Middleware, OutcomeUnknown, Progress, RunEnded, Signalled, ToolResult, Tuning
from harness import AgentDef, Harness, ToolContext, tool
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.support.crash import Tapped, die, exit_code, note, notes
from tests.support.provider import Call, Turn

PLANS = ("foreground", "background", "sub-agent", "sub-agent in the background")
_SECONDS = 60


def _next_call(text):
    """The model makes the call that a message asks for, and repeats anything else that it is told."""
    if "do:delegate" in text:
        return "agent", {"name": "worker", "task": "do:job"}
    return ("job", {}) if "do:job" in text else None


def wire_script(seen):
    asked = _next_call(seen.last.text)
    return Turn(calls=(Call(*asked),), think="first") if asked else Turn(seen.last.text, think="again")


def _script(request):
    asked = _next_call(request.messages[-1].text)
    return call(asked[0], **asked[1]) if asked else request.messages[-1].text


class WaitingTrial(Middleware):
    """One session. A point is either side of a store write, of a step's side effect or of sending the signal."""

    def __init__(self, store_url, folder, plan, session_id, model=lambda: ScriptedModel(_script)):
        self.store_url, self.folder, self.plan, self.id, self.model = store_url, folder, plan, session_id, model
        self.effects, self.told, self.sent = (folder / f"{session_id}.{name}" for name in ("effects", "told", "sent"))
        self.input = "do:delegate" if "sub-agent" in plan else "do:job"
        self.fatal, self.points = None, 0

    def observe(self, session_id, entry):
        note(self.told, session_id, entry.id, entry.type, entry.at)

    def _point(self):
        self.points += 1
        if self.points == self.fatal:
            die()

    def harness(self, **tuning):
        async def tap(when, commit):
            self._point()

        def act(name, address):
            self._point()
            note(self.effects, name, address)
            self._point()
            return "known"

        async def at_most_once(ctx, name):
            try:
                return await ctx.step(name, act, name, ctx.address("done"))
            except OutcomeUnknown:
                return "unknown"

        @tool(resumable=True)
        async def job(ctx: ToolContext) -> str:
            start = await at_most_once(ctx, "start")
            await ctx.step("register", act, "register", ctx.address("done"), idempotent=True)
            ctx.progress("Started.")
            report = await ctx.wait("done", timeout=3600)
            await ctx.sleep(0.1)
            return f"<{report} start={start} finish={await at_most_once(ctx, 'finish')}>"

        return Harness.new(
            model=self.model(),
            store=Tapped(self.store_url, tap, is_directory=True),
            workdir=self.folder,
            tools=[job],
            agents=[code.agents(AgentDef(name="worker", description="Works.", prompt="Work."))],
            middleware=[self],
            tuning=Tuning(**tuning),
        )

    async def send_signal(self, h):
        """As a webhook does, it tries until it has had an answer, and never after that."""
        if not notes(self.sent):
            self._point()
            delivery = await h.signal(notes(self.effects)[0][1], "the-report")
            self._point()
            note(self.sent, delivery)

    async def _drive(self, h):
        """The session is resumed only when the store says that it is due."""
        agent = h.agent(self.id)
        deadline = time.monotonic() + _SECONDS
        while True:
            assert time.monotonic() < deadline, "the session was never woken"
            state, log = await agent.state(), await agent.log()
            if self.id in [info.id for info in await h.store.due()]:
                await agent.resume()
            elif not log.started:
                await agent.run(self.input, key="once")
            elif not state.pending:
                return
            elif "background" in self.plan and not log.find_run("meanwhile"):
                await agent.run("And meanwhile?", key="meanwhile")
            else:
                await self.send_signal(h)
                await asyncio.sleep(0.01)

    def killed_at(self, point):
        """Work in a child until it dies there. False if it reached the end first."""

        def child():
            self.fatal, self.points = point, 0
            asyncio.run(self._drive(self.harness()))

        code = exit_code(child)
        assert code in (0, -signal.SIGKILL)
        return bool(code)

    def finish_and_check(self):
        async def main():
            async with self.harness() as h:
                await self._drive(h)
                await self.check(h)

        asyncio.run(main())

    async def check(self, h):
        children = [info.id for info in await h.store.sessions(parent=self.id)]
        logs = {name: await h.agent(name).entries() for name in (self.id, *children)}
        assert len(children) == ("sub-agent" in self.plan)
        stored = {(name, str(e.id), e.type, str(e.at)) for name, log in logs.items() for e in log}
        announced = {told for told in notes(self.told) if not told[0].startswith("input-")}
        assert announced <= stored, "an entry was announced and then lost"

        entries = [entry for log in logs.values() for entry in log]
        [answer] = [e.text for e in entries if isinstance(e, ToolResult) and e.text.startswith("<") and e.name == "job"]
        report, *outcomes = answer.strip("<>").split()
        effects = Counter(name for name, _ in notes(self.effects))
        assert report == "the-report"
        for name, outcome in (item.split("=") for item in outcomes):
            assert (outcome, effects[name]) in (("known", 1), ("unknown", 1), ("unknown", 0))
        assert effects["register"] >= 1
        assert len({address for _, address in notes(self.effects)}) == 1
        assert notes(self.sent) in ([("accepted",)], [("repeat",)], [])

        counts = Counter(map(type, entries))
        is_late = "background" in self.plan
        assert (counts[Signalled], counts[Detached], counts[Progress] <= 1) == (1, is_late, True)
        assert sum(isinstance(e, ToolResult) and bool(e.late) for e in entries) == is_late
        endings = [e for e in logs[self.id] if isinstance(e, RunEnded) and e.status != "paused"]
        assert [e.status for e in endings] == ["cancelled", "completed"] * is_late + ["completed"]
        assert answer in endings[-1].text
        assert (await h.agent(self.id).info()).wakes is None
