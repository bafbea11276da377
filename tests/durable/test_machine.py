"""Any order of verbs and accidents, against a provider that binds each thinking signature to its prefix."""

import asyncio
import os
from contextlib import suppress
from zlib import crc32

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from durable import (
    CompactionFailed,
    KeyConflict,
    Refused,
    Reply,
    StoreError,
    Suspended,
    ToolContext,
    ToolResult,
    text,
    tool,
)
from harness import AgentDef, Harness, Instructions
from resolvers import code
from tests.support.crash import Tapped
from tests.support.provider import APIS, Call, Turn

PLANS = {
    "chat": (),
    "work": (Call("send"), Call("fan"), Call("fan"), Call("put")),
    "ask": (Call("send"), Call("pay"), Call("pay"), Call("send")),
    "delegate": tuple(Call("agent", {"name": "worker", "task": task}) for task in ("do:ask", "do:work")),
    "wait": (Call("job"), Call("job"), Call("send")),
    "wait-and-ask": (Call("job"), Call("pay")),
    "sleep": (Call("nap"), Call("job")),
    "check": (Call("job", {"asks": True}),),
    "entrust": (Call("agent", {"name": "worker", "task": "do:wait"}), Call("send")),
}
WAITING_PLANS = ["wait", "wait-and-ask", "sleep", "check", "entrust"]
ACCIDENTS = st.none() | st.tuples(st.sampled_from(["crash", "cancel", "close"]), st.integers(1, 24))


def script(seen):
    if not seen.tools:
        return "Notes."
    plan = seen.last.text.rpartition("do:")[2] if seen.last.role == "user" else "chat"
    if plan == "refuse":
        return Turn(stop="refusal")
    return Turn("Words. " * 40, think=f"on {crc32(seen.raw)}", calls=PLANS.get(plan, ()))


class Sessions(RuleBasedStateMachine):
    def __init__(self, provider, workdir):
        super().__init__()
        self.provider, self.runner = provider, asyncio.Runner()
        self.effects, self.approved, self.known = set(), set(), []
        self.faults, self.forks = [], 0
        self.addresses, self.signalled = {}, set()
        self.accident, self.points, self.running = None, 0, None

        async def act(ctx: ToolContext):
            if ctx.call_id in self.effects and not ctx.call.tool.idempotent:
                self.faults.append("an effect was repeated")
            if ctx.call.name == "pay" and ctx.call_id not in self.approved:
                self.faults.append("a call ran without approval")
            self.effects.add(ctx.call_id)
            return "Result. " * 40

        def once(ctx, name):
            if (ctx.call_id, name) in self.effects:
                self.faults.append("a step was repeated")
            self.effects.add((ctx.call_id, name))

        @tool(resumable=True)
        async def job(ctx: ToolContext, asks: bool = False):
            address = ctx.address("done")
            await ctx.step("register", self.addresses.__setitem__, ctx.call_id, address, idempotent=True)
            await ctx.step("start", once, ctx, "start")
            if await ctx.wait("done") != ctx.call_id:
                self.faults.append("a call got another's signal")
            if asks:
                ctx.ask("Finish?")
            await ctx.step("finish", once, ctx, "finish")
            return "Report. " * 40

        @tool(resumable=True)
        async def nap(ctx: ToolContext):
            await ctx.sleep(3600)
            await ctx.sleep(0.001)

        flags = {"send": {}, "fan": {"parallel": True}, "put": {"idempotent": True}, "pay": {"approval": True}}
        self.harness = Harness.new(
            model=provider.model(),
            store=Tapped("memory://", self.tap, is_directory=True),
            workdir=workdir,
            tools=[job, nap, *(tool(act, name=name, **options) for name, options in flags.items())],
            agents=[code.agents(AgentDef(name="worker", description="Works.", prompt="Work."))],
        )
        self.agent = self.harness.agent("s")

    async def tap(self, when, commit):
        self.points += 1
        if self.accident and self.points >= self.accident[1]:
            if self.accident[0] == "crash":  # From here on nothing is written, as after a kill.
                raise StoreError("crashed")
            if self.accident[0] == "cancel":
                self.running.cancel()
            else:  # The run cannot wait for its own end, so another task does.
                self.suspending = asyncio.create_task(self.running.suspend())
                await asyncio.sleep(0)

    def do(self, awaitable):
        async def finish():
            return await awaitable

        return self.runner.run(finish())

    def drive(self, run, accident):
        self.running, self.accident, self.points = run, accident, 0
        with suppress(Refused, KeyConflict, *([StoreError, Suspended] if accident else [])):
            result = self.do(run)
            state = self.do(self.agent.state())
            assert result.status != "paused" or (result.pending and result.pending == state.pending)
        self.accident = None

    @rule(
        plan=st.sampled_from([*PLANS, "refuse"]),
        ephemeral=st.sampled_from(["", "", "too", "only"]),
        key=st.sampled_from([None, None, "a", "b"]),
        accident=ACCIDENTS,
    )
    def run(self, plan, ephemeral, key, accident):
        aside = [text("Aside.", injection="ephemeral")] if ephemeral == "too" else []
        said = text(f"do:{plan}", injection="ephemeral" if ephemeral == "only" else None)
        self.drive(self.agent.run([*aside, said], key=key), accident)

    @precondition(lambda self: self.log.started)
    @rule(accident=ACCIDENTS)
    def resume(self, accident):
        self.drive(self.agent.resume(), accident)

    @rule(plan=st.sampled_from(["work", "ask", "delegate"]), point=st.integers(5, 24))
    def crash_among_the_calls_and_resume(self, plan, point):
        self.drive(self.agent.run(f"do:{plan}"), ("crash", point))
        if self.do(self.agent.log()).started:
            self.resume(None)

    @rule(plan=st.sampled_from(WAITING_PLANS), in_background=st.booleans(), accident=ACCIDENTS)
    def start_waiting(self, plan, in_background, accident):
        self.drive(self.agent.run(f"do:{plan}"), None if in_background else accident)
        if in_background:
            self.drive(self.agent.run("do:chat"), accident)

    @precondition(lambda self: self.addresses)
    @rule(back=st.integers(0, 2))
    def signal(self, back):
        call_id = list(self.addresses)[-1 - back % len(self.addresses)]
        delivery = self.do(self.harness.signal(self.addresses[call_id], call_id))
        if call_id in self.signalled:
            assert delivery != "accepted"
        elif any(item.call_id == call_id and item.kind == "signal" for item in self.log.pending):
            assert delivery == "accepted"
        self.signalled.add(call_id)

    @precondition(lambda self: self.is_due())
    @rule()
    def supervise(self):
        """A session does not stay due, however often it is resumed."""
        for _ in range(4):
            self.resume(None)
            if not self.is_due():
                return
        raise AssertionError("the session is due for ever")

    def is_due(self):
        return self.agent.session_id in [info.id for info in self.do(self.harness.store.due())]

    @precondition(lambda self: any(item.needs_person for item in self.log.pending))
    @rule(verdicts=st.lists(st.booleans(), min_size=1, max_size=3), accident=ACCIDENTS)
    def decide_and_resume(self, verdicts, accident):
        questions = [item for item in self.log.pending if item.needs_person]
        for pending, verdict in zip(questions, verdicts, strict=False):
            self.approved |= {pending.call_id} if verdict else set()
            self.do((self.agent.approve if verdict else self.agent.deny)(pending.call_id))
        self.resume(accident)

    @precondition(lambda self: self.log.unfinished or self.log.detached)
    @rule()
    def cancel(self):
        self.do(self.agent.cancel())
        assert not self.do(self.agent.log()).unanswered and not self.is_due()
        assert self.do(self.agent.resume()).status == "cancelled" or not self.log.unfinished

    @precondition(lambda self: self.known)
    @rule(plan=st.sampled_from(list(PLANS)))
    def steer(self, plan):
        self.do(self.agent.steer(f"do:{plan}"))

    @precondition(lambda self: self.known)
    @rule(back=st.integers(0, 40))
    def branch(self, back):
        self.do(self.agent.branch(max(0, len(self.known) - back)))
        assert not self.do(self.agent.log()).unanswered

    @precondition(lambda self: self.known)
    @rule()
    def fork(self):
        self.forks += 1
        self.agent = self.do(self.agent.fork(f"fork{self.forks}"))
        assert not self.do(self.agent.log()).unanswered

    @precondition(lambda self: self.known)
    @rule()
    def compact(self):
        with suppress(CompactionFailed):
            self.do(self.agent.compact())
        after = self.do(self.agent.log())
        assert (self.still_waiting(after), after.unfinished) == (self.still_waiting(self.log), self.log.unfinished)

    def still_waiting(self, log):
        """Whoever next holds the session reads the signals that have come."""
        return [item for item in log.pending if item.kind != "signal" or item.call_id not in self.signalled]

    @rule(api=st.sampled_from(["anthropic", *APIS]), rules=st.sampled_from(["Be brief.", "Be kind."]))
    def restart_on_another_snapshot(self, api, rules):
        instructions = [code.instructions(Instructions(content=rules))]
        model = self.provider.model(api)
        self.agent = self.harness.agent(self.agent.session_id, model=model, instructions=instructions)

    @invariant()
    def the_log_only_grows_and_all_is_well(self):
        entries, self.log = self.do(self.agent.entries()), self.do(self.agent.log())
        assert entries[: len(self.known)] == self.known
        self.known = entries
        assert not self.faults and not self.provider.rejections
        assert self.do(self.agent.state()).status != "running"
        waiting = set()
        for turn in self.log.view:
            if isinstance(turn, ToolResult):
                waiting.remove(turn.call_id)
            else:
                assert not waiting, "a call was parted from its result"
                waiting = {call.call_id for call in turn.calls} if isinstance(turn, Reply) else set()
        assert waiting == set(self.log.open_calls)
        self.check_that_it_will_be_woken()

    def check_that_it_will_be_woken(self):
        """A failed run is left to whoever was told of the failure."""
        if not self.log.unanswered or (self.log.ended and self.log.ended.status == "failed"):
            return
        awaited = {item.call_id for item in self.log.pending if item.kind == "signal"}
        if awaited & self.signalled:
            assert self.is_due(), "a signal has come, and the session is not due"
        elif not any(item.needs_person for item in self.log.pending):
            assert self.is_due() or self.do(self.agent.info()).wakes, "nothing will wake the session"

    def teardown(self):
        try:
            self.accident = None
            self.do(self.agent.run("do:chat"))
            assert not self.provider.rejections and self.provider.requests[-1].text.count("<environment>") == 1
        finally:
            self.provider.requests.clear()
            self.provider.rejections.clear()
            self.runner.close()


def test_no_order_of_verbs_and_accidents_repeats_an_effect_or_makes_an_invalid_request(provider, tmp_path):
    provider.script = script
    limits = settings(
        max_examples=int(os.environ.get("EXAMPLES", 15)),
        stateful_step_count=25,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Sessions(provider, tmp_path), settings=limits)
