"""`h.supervise()` carries on whatever can go on, once, as its owner."""

import asyncio
import logging
import os
import signal
import time

import pytest

from durable import OUTCOME_UNKNOWN, Agent, Middleware, ModelUnavailable, Refused, RunResumed, ToolResult, Tuning
from durable.stores import Lease
from harness import AgentDef, Harness, ToolContext, tool
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, stored
from tests.support import waiting
from tests.support.crash import forked, note, notes
from tests.support.neighbours import Neighbours, count_reads

pytestmark = pytest.mark.timeout(120)
HELPER = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))


async def statuses(h):
    return {info.id: info.status for info in await h.sessions()}


async def until(h, expected):
    while await statuses(h) != expected:
        await asyncio.sleep(0.02)


async def interrupt(agent):
    """Leave the session with a run that has its input and no reply."""
    asked = asyncio.Event()

    async def never(request):
        asked.set()
        await asyncio.Event().wait()

    agent.model = ScriptedModel(never)
    running = asyncio.create_task(agent.run("Go."))
    await asked.wait()
    running.cancel()
    await asyncio.gather(running, return_exceptions=True)


def watch_listing(h, monkeypatch):
    """An event that is set as the store says which sessions are due."""
    real, is_listed = h.store.due, asyncio.Event()

    async def due():
        sessions = await real()
        is_listed.set()
        return sessions

    monkeypatch.setattr(h.store, "due", due)
    return is_listed


def named_by_the_user(request):
    """Calls the tools that the user's words name, one a step, or together if they are joined by a plus."""
    words = next(turn.text for turn in request.messages if turn.role == "user" and not turn.injection).split()
    done = sum(turn.role == "tool" for turn in request.messages)
    if done == len(words):
        return "Done."
    if words[done].startswith("agent:"):
        return call("agent", name="helper", task=words[done].removeprefix("agent:").replace(",", " "))
    return [call(name) for name in words[done].split("+")]


async def test_only_sessions_that_can_go_on_are_carried_on(build, store_url):
    desk = Desk()
    h = build(lambda request: [call("pay"), call("pay")], tools=desk.tools, store=store_url)
    for name, decided in [("undecided", 0), ("half", 1), ("decided", 2)]:
        for pending in (await h.agent(name).run("Go.")).pending[:decided]:
            await h.agent(name).approve(pending.call_id)
    await interrupt(h.agent("interrupted"))
    with pytest.raises(ModelUnavailable):
        await build(lambda request: ModelUnavailable("down"), store=store_url).agent("failed").run("Go.")
    await h.open("idle", create=True, meta={"tenant": "acme"})
    left = {"undecided": "paused", "half": "paused", "failed": "failed", "idle": "idle"}

    restarted = build(lambda request: "Done.", tools=desk.tools, store=store_url)
    async with restarted.supervise():
        await until(restarted, {**left, "decided": "completed", "interrupted": "completed"})
    assert (len(desk.done), len(restarted.options.model.requests)) == (2, 2)
    assert await restarted.store.due() == []


async def test_several_supervisors_do_each_job_once_as_its_tenant_and_within_their_bounds(build, store_url):
    done, at_once, most = [], [0] * 3, [0] * 3
    begun = set()

    def process(number):
        async def work(ctx: ToolContext) -> str:
            at_once[number] += 1
            most[number] = max(most[number], at_once[number])
            begun.add(ctx.session_id)
            await waiting.until(lambda: all(begun.issuperset(sessions) for sessions in taken_up))
            at_once[number] -= 1
            done.append((ctx.session_id, ctx.deps))
            return "worked"

        def script(request):
            return "Done." if request.messages[-1].role == "tool" else call("work")

        return build(script, tools=[work], store=store_url, configure=lambda session: {"deps": session.meta["tenant"]})

    expected = sorted((f"s{number}", f"t{number % 3}") for number in range(12))
    first = process(0)
    for session_id, tenant in expected:
        await interrupt(await first.open(session_id, create=True, meta={"tenant": tenant}))
    second, third = process(1), process(2)
    taken_up = [count_reads(h.store) for h in (first, second, third)]
    async with first.supervise(max_runs=2), second.supervise(max_runs=2), third.supervise(max_runs=2):
        await until(first, {session_id: "completed" for session_id, _ in expected})
    assert (sorted(done), max(most) <= 2) == (expected, True)


async def test_a_session_that_cannot_be_built_waits_and_goes_on_once_it_can(build, caplog, skip_time):
    asked = []

    def configure(session):
        asked.append(time.monotonic())
        if len(asked) in (2, 3):
            raise ConnectionError("the tenants' database is down")
        return {}

    h = build(["Done."], configure=configure)
    await interrupt(await h.open("s", create=True, meta={"tenant": "acme"}))
    async with h.supervise():
        while await statuses(h) != {"s": "completed"}:
            skip_time(0.1)
            await asyncio.sleep(0.01)
    assert (len(asked), asked[3] - asked[2] >= 1.5) == (4, True)  # By the clock that the test moves.
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 2


async def test_a_session_is_never_carried_on_without_its_own_code(build, caplog):
    h = build(["Done."])
    await interrupt(h.agent("s", deps="the tenant's"))
    async with h.supervise():
        while "was built with deps" not in caplog.text:
            await asyncio.sleep(0.02)
    assert (await statuses(h), h.options.model.requests) == ({"s": "interrupted"}, [])


async def test_an_outage_is_waited_out_even_across_a_restart_and_a_refusal_is_not(build, store_url):
    options = {"store": store_url, "tuning": Tuning(attempts=1)}

    async def never(request):
        await asyncio.Event().wait()

    for name, error in [("refused", Refused("no")), ("outage", ModelUnavailable("down"))]:
        h = build([error, never], **options)
        await interrupt(h.agent(name))
        async with h.supervise():
            while (await statuses(h))[name] != "failed" or (name == "outage" and not await h.store.due()):
                if len(h.options.model.requests) == 2:  # This supervisor saw that it was due before the test did.
                    break
                await asyncio.sleep(0.02)
    h = build(["Done."], **options)
    async with h.supervise():
        await until(h, {"refused": "failed", "outage": "completed"})


async def test_leaving_the_block_sets_a_run_aside_and_counts_as_no_death(build):
    desk = Desk()
    h = build([call("hang")], tools=desk.tools, tuning=Tuning(grace_seconds=0.05))
    await interrupt(h.agent("s"))
    async with h.supervise():
        await desk.entered.wait()
    [info] = await h.sessions()
    assert (info.status, info.deaths) == ("interrupted", 0)


async def test_a_supervisor_that_was_stopped_just_as_it_took_a_session_up_takes_it_up_again(build, monkeypatch):
    h = build(["Done."])
    await interrupt(h.agent("s"))
    is_listed = watch_listing(h, monkeypatch)
    supervisor = h.supervise()
    async with supervisor:
        await is_listed.wait()
    assert await statuses(h) == {"s": "interrupted"}
    async with supervisor:
        await until(h, {"s": "completed"})


def test_ordinary_code_can_supervise(build):
    h = build(["Done."])
    asyncio.run(interrupt(h.agent("s")))
    with h.supervise():
        asyncio.run(until(h, {"s": "completed"}))
    assert h.agent("s").resume().wait().text == "Done."


class CallsUnderWay(Middleware):
    """The calls of one batch have all come this far before any of their tools begins."""

    def __init__(self):
        self.names = set()

    async def wrap_tool(self, run, call, next):
        self.names.add(call.name)
        try:
            return await next(call)
        finally:
            self.names.discard(call.name)


class Deadly:
    """An app whose tool `die` kills its process each time, and whose `die_once` does so once for each call.

    The word `nowhere` kills it outside any tool.
    """

    def __init__(self, folder, **tuning):
        self.folder, self.tuning = folder, Tuning(**tuning)
        self.has_bystander = False

    def harness(self):
        """If `slow` is let run beside `die`, in its session or in another, it is running when the process dies."""
        has_company, under_way = asyncio.Event(), CallsUnderWay()

        @tool(idempotent=True, parallel=True)
        async def die() -> str:
            if self.has_bystander:
                await neighbours.before_the_kill()
            elif "slow" in under_way.names:
                await has_company.wait()
            os.kill(os.getpid(), signal.SIGKILL)

        @tool(resumable=True)
        async def die_in_a_step(ctx: ToolContext) -> str:
            await ctx.step("first", note, self.folder / "effects", "first")
            return await ctx.step("fatal", os.kill, os.getpid(), signal.SIGKILL, idempotent=True)

        @tool(idempotent=True, parallel=True)
        async def slow() -> str:
            has_company.set()
            if self.has_bystander:
                await neighbours.stand_by()
            elif "die" in under_way.names:
                await asyncio.Event().wait()
            return "done"

        async def script(request):
            answer = named_by_the_user(request)
            if request.messages[-1].text == "nowhere":
                await die()
            return answer

        def die_once() -> str:
            os.kill(os.getpid(), signal.SIGKILL)

        h = Harness.new(
            model=ScriptedModel(script),
            tools=[die, die_in_a_step, slow, die_once],
            agents=[HELPER],
            middleware=[under_way],
            store=f"sqlite:///{self.folder}/sessions.db",
            workdir=self.folder,
            tuning=self.tuning,
        )
        neighbours = Neighbours(h.store, "poison", "bystander")
        return h

    def start(self, jobs):
        async def main():
            h = self.harness()
            await asyncio.gather(*(h.agent(name).run(words) for name, words in jobs.items()))

        self.has_bystander = "bystander" in jobs
        assert self._exit_code(main) == -signal.SIGKILL

    def deaths_until_settled(self):
        async def main():
            async with self.harness() as h, h.supervise():
                while {"interrupted", "running"} & set((await statuses(h)).values()):
                    await asyncio.sleep(0.02)

        return self._deaths_until_it_returns(main)

    def deaths_until_resumed(self, session_id):
        return self._deaths_until_it_returns(lambda: self.harness().agent(session_id).resume())

    def results(self, session_id):
        """Those of the session's sub-agent, if it has one."""
        with self.harness() as h:
            [info] = asyncio.run(h.store.sessions(parent=session_id)) or [h.agent(session_id).info().wait()]
            entries = h.session(info.id).wait().entries().wait()
        return {entry.name: entry.text for entry in entries if isinstance(entry, ToolResult)}

    def _deaths_until_it_returns(self, main):
        deaths = 0
        while (code := self._exit_code(main)) == -signal.SIGKILL:
            deaths += 1
            assert deaths < 20, "it is never given up"
        assert code == 0
        return deaths

    def _exit_code(self, main):
        with forked(lambda: asyncio.run(main())) as child:
            child.join(60)
            return child.exitcode


GIVEN_UP = "its process died 5 times while it ran, so the call itself may be the cause."


@pytest.mark.parametrize("words", ["die", "agent:die"])
def test_a_call_that_kills_its_process_five_times_gets_an_error_and_costs_no_other_session(tmp_path, words):
    app = Deadly(tmp_path)
    app.start({"poison": words, "bystander": "slow"})
    assert app.deaths_until_settled() == 4
    with app.harness() as h:
        assert asyncio.run(statuses(h)) == {"poison": "completed", "bystander": "completed"}
    assert app.results("poison")["die"].endswith(GIVEN_UP)
    assert app.results("bystander") == {"slow": "done"}


@pytest.mark.parametrize("words", ["die", "agent:die"])
def test_deaths_are_counted_with_no_supervisor_too(tmp_path, words):
    app = Deadly(tmp_path)
    app.start({"s": words})
    assert app.deaths_until_resumed("s") == 4
    assert app.results("s")["die"].endswith(GIVEN_UP)


@pytest.mark.parametrize("words", ["die_in_a_step", "agent:die_in_a_step"])
def test_an_idempotent_step_that_kills_its_process_is_given_up_and_the_model_hears_of_each_step(tmp_path, words):
    app = Deadly(tmp_path)
    app.start({"s": words})
    assert app.deaths_until_resumed("s") == 4
    assert notes(tmp_path / "effects") == [("first",)]
    assert app.results("s")["die_in_a_step"] == (
        f"{OUTCOME_UNKNOWN} Steps that finished: 'first'. "
        f"Steps that were cut off, and may or may not have taken effect: 'fatal'. It goes no further: {GIVEN_UP}"
    )


@pytest.mark.parametrize("words", ["slow+die", "die+slow"])
def test_a_call_that_only_ran_beside_a_deadly_one_is_not_given_up(tmp_path, words):
    app = Deadly(tmp_path)
    app.start({"s": words})
    assert app.deaths_until_settled() == 4
    results = app.results("s")
    assert (results["slow"], results["die"].endswith(GIVEN_UP)) == ("done", True)


@pytest.mark.parametrize(("words", "where"), [("nowhere", ""), ("agent:nowhere", " in a call of agent")])
def test_a_session_that_dies_eight_times_outside_any_tool_is_given_up_and_costs_no_other(tmp_path, words, where):
    app = Deadly(tmp_path)
    app.start({"poison": words, "bystander": "slow"})
    assert app.deaths_until_settled() == 7
    with app.harness() as h:
        assert asyncio.run(statuses(h)) == {"poison": "failed", "bystander": "completed"}
        assert h.agent("poison").state().wait().reason == (
            f"its process died 8 times{where} with no progress: mend the cause, then resume it"
        )
    assert app.results("bystander") == {"slow": "done"}


@pytest.mark.parametrize("words", [" ".join(["die_once"] * 7), "agent:" + ",".join(["die_once"] * 7)])
def test_deaths_with_progress_between_them_are_not_held_against_a_session(tmp_path, words):
    app = Deadly(tmp_path)
    app.start({"s": words})
    assert app.deaths_until_settled() == 6
    with app.harness() as h:
        assert asyncio.run(statuses(h)) == {"s": "completed"}


async def test_a_session_whose_lease_runs_out_only_later_is_found_then(tmp_path, monkeypatch, skip_time):
    app = Deadly(tmp_path)
    app.start({"s": "die_once"})
    async with app.harness() as h:
        await h.store.acquire(Lease("s", "token", "unknown 1 0", 3600))  # As by a container that is gone.
    async with app.harness() as h, h.supervise():
        await watch_listing(h, monkeypatch).wait()
        assert await statuses(h) == {"s": "running"}
        skip_time(3600)
        await until(h, {"s": "completed"})
        assert len(await stored(h.agent("s"), RunResumed)) == 1


async def test_a_run_that_did_not_record_its_build_waits_until_its_owner_is_known(build, caplog, tmp_path):
    h = build(["Done."], configure=lambda session: {})
    await interrupt(Agent("s", tmp_path, model=ScriptedModel([]), store=h.store, deps="the tenant's"))
    async with h.supervise():
        while "did not record what it was built with" not in caplog.text:
            await asyncio.sleep(0.02)
        assert (await statuses(h), h.options.model.requests) == ({"s": "interrupted"}, [])
        await (await h.session("s")).assign({"tenant": "acme"})
        await until(h, {"s": "completed"})
