import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from temporalio.api.enums.v1 import PendingActivityState

from durable import (
    DecisionConflict,
    File,
    KeyConflict,
    Middleware,
    ModelUnavailable,
    Refused,
    RunEnded,
    RunStarted,
    SessionNotFound,
    ToolContext,
    UsageError,
    text,
)
from harness import AgentDef, Harness, Instructions
from harness.temporal import Client, RunFailed, TemporalUnavailable, serve
from harness.testing import call
from resolvers import code
from tests.harness.temporal.deaths import LEASE_SECONDS, take_activities_away
from tests.harness.temporal.site import Site
from tests.support.servers import free_port
from tests.support.waiting import until


async def test_messages_run_in_order_and_histories_stay_short(site):
    texts = [f"message {n}" for n in range(80)]
    keys = [await site.client.submit("s", item) for item in texts]
    async with site.worker():
        followed = [entry async for entry in site.client.follow("s")]
    assert await site.said() == texts
    assert followed == await site.h.agent("s").entries()
    assert [entry async for entry in site.client.follow("s", after=len(followed) - 1)] == followed[-1:]
    assert (await site.client.result("s", keys[3])).text == "message 3"
    histories = await site.histories()
    assert len(histories) > 2
    assert max(map(len, histories)) < 250


async def test_a_repeated_key_runs_once(site):
    await asyncio.gather(*(site.client.submit("s", "hello", key="k") for _ in range(3)))
    async with site.worker():
        first = await site.client.result("s", "k")
        await site.client.submit("s", "hello", key="k")
        assert await site.client.result("s", "k") == first
    assert await site.said() == ["hello"]
    assert await site.h.store.sessions(parent="s") == []


async def test_any_id_files_settings_and_a_workdir_reach_the_worker(site):
    name, picture = "é/\0\ud800" + "x" * 780, File(b"\x89PNG", "image/png")
    (elsewhere := site.folder / "elsewhere").mkdir()
    async with site.worker():
        await site.client.submit(name, ["look", picture], workdir=elsewhere, settings={"tier": "gold"})
        await site.client.result(name, await site.client.submit(name, "again"))
    assert site.model.requests[0].messages[-1].content == ("look", picture)
    assert next((await site.h.agent(name).log()).everywhere(RunStarted)).settings == {"tier": "gold"}
    assert (await site.h.sessions())[0].workdir == str(elsewhere)


@pytest.mark.parametrize(("verdict", "effects"), [("approve", ["refund"]), ("deny", [])])
async def test_a_paused_run_holds_no_worker_and_later_messages_wait_for_it(site, verdict, effects):
    async with site.worker():
        first, second = [await site.client.submit("s", item) for item in ("refund", "next")]
        [pending] = (await site.client.result("s", first)).pending
        assert [entry async for entry in site.client.follow("s")][-1].status == "paused"
        while not (await site.histories())[0][-1].HasField("timer_started_event_attributes"):
            await asyncio.sleep(0.05)
        assert await site.said() == ["refund"]
        await getattr(site.client, verdict)("s", pending.call_id)
        assert (await site.client.result("s", first)).status == "completed"
        assert (await site.client.result("s", second)).text == "next"
    assert site.effects == effects


async def test_several_calls_are_approved_one_straight_after_another(site):
    async with site.worker():
        key = await site.client.submit("s", "refund refund refund")
        while pending := (await site.client.result("s", key)).pending:
            for item in pending:
                await site.client.approve("s", item.call_id)
    assert site.effects == ["refund"] * 3


async def test_a_run_that_paused_outside_the_fleet_is_waited_for_too(site):
    [pending] = (await site.h.agent("s").run("refund")).pending
    async with site.worker():
        key = await site.client.submit("s", "next")
        await site.client.approve("s", pending.call_id)
        await site.client.result("s", key)
    assert (site.effects, await site.said()) == (["refund"], ["refund", "next"])


async def test_cancel_ends_the_run_and_withdraws_what_waits(site):
    async with site.worker():
        keys = [await site.client.submit("s", item) for item in ("slow", "never")]
        await until(lambda: site.effects)
        await site.client.cancel("s")
        assert [(await site.client.result("s", key)).status for key in keys] == ["cancelled"] * 2
        await site.client.result("s", await site.client.submit("s", "later"))
    assert await site.said() == ["slow", "later"]


async def test_a_stopped_workers_run_goes_on_elsewhere_on_its_recorded_snapshot(site):
    old, new = ({"instructions": [code.instructions(Instructions(content=rule))]} for rule in ("OLD-RULE", "NEW-RULE"))
    async with site.worker(**old):
        first, second = [await site.client.submit("s", item) for item in ("slow", "next")]
        await until(lambda: site.effects)
    assert (await site.h.agent("s").state()).status == "interrupted"
    site.gate.set()
    async with site.worker(**new):
        assert (await site.client.result("s", first)).text == "at last"
        await site.client.result("s", second)
    assert ["OLD-RULE" in request.system for request in site.model.requests] == [True, True, True]
    told = ["".join(message.text for message in request.messages) for request in site.model.requests]
    assert ["NEW-RULE" in text for text in told] == [False, False, True]


async def test_an_activity_that_temporal_takes_away_leaves_its_run_resumable(skip_time, site):
    async with site.worker():
        key = await site.client.submit("s", "slow")
        await until(lambda: site.effects)
        await (await site.workflow()).terminate()
        skip_time(LEASE_SECONDS / 5)  # The worker hears of it at its next heartbeat.
        while (status := (await site.h.agent("s").state()).status) == "running":
            await asyncio.sleep(0.05)
        assert status == "interrupted"
        site.gate.set()
        await site.client.submit("s", "slow", key=key)
        assert (await site.client.result("s", key)).text == "at last"


async def test_an_unavailable_provider_is_waited_out_and_no_text_reaches_temporal(site):
    site.next_answers += [ModelUnavailable("PRIVATE error")] * 2
    async with site.worker():
        await site.client.submit("s", "PRIVATE text", key="PRIVATE key")
        await site.client.submit("s", "next")
        assert (await site.client.result("s", "PRIVATE key")).text == "PRIVATE text"
    kept = b"".join(event.SerializeToString() for events in await site.histories() for event in events)
    assert b"ModelUnavailable" in kept
    assert b"PRIVATE" not in kept


async def test_a_failed_run_is_reported_blocks_nothing_and_can_be_tried_again(site):
    async with site.worker():
        for name, texts in (("s", ["a", "b"]), ("t", ["a"])):
            site.next_answers.append(Refused("not that"))
            for item in texts:
                await site.client.submit(name, item, key=item)
            [entry async for entry in site.client.follow(name)]
            with pytest.raises(RunFailed, match="Refused: not that"):
                await site.client.result(name, "a")
        assert (await site.client.result("s", "b")).text == "b"
        await site.client.submit("t", "a", key="a")
        assert (await site.client.result("t", "a")).text == "a"
    assert await site.said("t") == ["a"]


async def test_input_that_never_starts_a_run_is_reported(site):
    class Refusing(Middleware):
        async def wrap_run(self, run, next):
            raise PermissionError("no such tenant")

    async with site.worker(middleware=[Refusing()]):
        for workdir, reason in ((site.folder / "typo", "typo is not a folder"), (None, "no such tenant")):
            with pytest.raises(RunFailed, match=reason):
                await site.client.result("s", await site.client.submit("s", "hello", workdir=workdir))
    with pytest.raises(SessionNotFound, match="no input with the key"):
        await site.client.result("s", "unknown")


async def test_delete_erases_input_that_still_waits(site):
    await site.client.submit("s", "PRIVATE")
    assert any(b"PRIVATE" in path.read_bytes() for path in site.folder.glob("sessions.db*"))
    await site.h.agent("s").delete()
    assert not any(b"PRIVATE" in path.read_bytes() for path in site.folder.glob("sessions.db*"))
    async with site.worker():
        await site.client.result("s", await site.client.submit("s", "anew"))
    assert await site.said() == ["anew"]
    assert [e.status for e in await site.h.agent("s").entries() if isinstance(e, RunEnded)] == ["completed"]


async def test_a_sub_agents_approval_is_decided_through_a_client_that_has_only_the_store(site):
    helper = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))
    site.next_answers.append(call("agent", name="helper", task="refund"))
    client = Client(Harness.new(store=site.h.store), **site.where)
    async with site.worker(agents=[helper]):
        [pending] = (await client.result("s", key := await client.submit("s", "delegate"))).pending
        await client.approve("s", pending.call_id)
        assert (await client.result("s", key)).text == "refunded"
    assert site.effects == ["refund"]


async def test_the_client_works_from_ordinary_code(site):
    async with site.worker():
        result = await asyncio.to_thread(lambda: site.client.result("s", site.client.submit("s", "hi").wait()).wait())
        assert result.text == "hi"
        assert (await site.client.result("s", await site.client.submit("s", "and async"))).text == "and async"


async def test_bad_input_and_a_missing_server_get_clear_errors_and_store_nothing(tmp_path):
    async with (site := Site(f"127.0.0.1:{free_port()}", tmp_path)).h:
        for name, input in (("", "hi"), ("s", " "), ("s", text("hi", injection="ephemeral"))):
            with pytest.raises(UsageError):
                await site.client.submit(name, input)
        for attempt in (site.client.submit("s", "hi", key=7), site.client.result("s", None)):
            with pytest.raises(UsageError, match="key is a string"):
                await attempt
        for attempt in (site.client.submit("s", "hi"), serve(site.h, **site.where)):
            with pytest.raises(TemporalUnavailable, match=site.where["address"]):
                await attempt
        assert await site.h.store.sessions(parent="s") == []


@pytest.mark.parametrize(
    ("package", "use", "extra"),
    [
        ("temporalio", "import harness.temporal", "temporal"),
        ("psycopg", "import durable; durable.open_store('postgresql://')", "postgres"),
    ],
)
def test_a_missing_extra_names_its_install_command(package, use, extra):
    script = f"import sys; sys.modules[{package!r}] = None; {use}"
    last = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert last.startswith("ImportError")
    assert f'pip install ".[{extra}]"' in last


async def test_a_session_keeps_its_role_and_its_tools_when_input_names_a_workdir(site):
    (elsewhere := site.folder / "elsewhere").mkdir()
    agents = [code.agents(AgentDef(name="critic", description="Judges.", prompt="YOU-JUDGE"))]
    await site.h.agent("s", agents=agents, role="critic", allow_tools=["slow"]).run("hello")
    async with site.worker(agents=agents):
        for where in (elsewhere, None):
            await site.client.result("s", await site.client.submit("s", "again", workdir=where))
    assert len(site.model.requests) == 3
    for request in site.model.requests:
        assert "YOU-JUDGE" in request.system
        assert {"slow", "refund"}.intersection(spec.name for spec in request.tools) == {"slow"}
    assert (await site.h.sessions())[0].workdir == str(elsewhere)


async def test_a_known_key_with_other_input_is_an_error_whether_it_waits_or_has_run(site, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789-0123456789")
    changed_by_storing = "hello \ud800 sk-0123456789-0123456789"

    async def repeat_and_differ():
        await site.client.submit("s", changed_by_storing, key="k")
        with pytest.raises(KeyConflict):
            await site.client.submit("s", "goodbye", key="k")

    await site.client.submit("s", changed_by_storing, key="k")
    await repeat_and_differ()
    async with site.worker():
        first = await site.client.result("s", "k")
        await repeat_and_differ()
        assert await site.client.result("s", "k") == first
    assert await site.said() == ["hello \ufffd [API key]"]


@pytest.mark.parametrize("outcome", ["Done.", Refused("not that")])
async def test_input_whose_key_another_run_took_meanwhile_fails_and_blocks_nothing(site, outcome):
    for item in ("mine", "next"):
        await site.client.submit("s", item, key=item)
    site.next_answers.append(outcome)
    with suppress(Refused):
        await site.h.agent("s").run("theirs", key="mine")
    async with site.worker():
        assert (await site.client.result("s", "next")).text == "next"
        with pytest.raises(KeyConflict):
            await site.client.result("s", "mine")
    assert await site.said() == ["theirs", "next"]


@pytest.mark.parametrize("is_stopping", [False, True])
async def test_a_worker_whose_loop_closes_leaves_its_run_to_another(site, is_stopping):
    async def serve_until_the_tool_runs():
        serving = asyncio.create_task(serve(site.harness(), **site.where | {"address": temporal}))
        await until(lambda: site.effects or serving.done())
        if is_stopping:
            serving.cancel()
            await asyncio.sleep(0)

    key = await site.client.submit("s", "slow")
    temporal = await site.connect()
    await asyncio.to_thread(asyncio.run, serve_until_the_tool_runs())
    site.stopped.add(temporal.identity)
    assert (await site.h.agent("s").state()).status == "interrupted"
    site.gate.set()
    async with site.worker():
        assert (await site.client.result("s", key)).text == "at last"


async def test_a_repeated_decision_that_names_its_question_does_not_answer_the_next(site):
    def cleanup(ctx: ToolContext) -> str:
        """Clean up."""
        return ctx.ask("Start?") + ctx.ask("Drop 40,000 rows?")

    site.next_answers.append(call("cleanup"))
    async with site.worker(tools=[cleanup]):
        key = await site.client.submit("s", "go")
        [first] = (await site.client.result("s", key)).pending
        for _ in range(2):
            await site.client.approve("s", first.call_id, asked=first.reason)
            assert [item.reason for item in (await site.client.result("s", key)).pending] == ["Drop 40,000 rows?"]
        with pytest.raises(DecisionConflict):
            await site.client.deny("s", first.call_id, asked=first.reason)


@pytest.mark.parametrize("ending", ["the tool finishes", "the worker stops"])
async def test_a_worker_whose_loop_was_blocked_past_the_lease_keeps_its_runs(
    skip_time, slow_clock, site, ending, caplog
):
    caplog.set_level("DEBUG", "temporalio.worker")

    async def activity():
        return (await (await site.workflow()).describe()).raw_description.pending_activities[0]

    async def is_being_tried_again():
        pending = await activity()
        return pending.attempt > 1 and pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED

    def has_heard_that_its_activity_is_gone():
        return "Cancelling activity" in caplog.text

    async def outlast_the_lease():
        """The store is shown that the worker lives, and Temporal is not."""
        skip_time(LEASE_SECONDS)
        await until(is_running)
        await take_activities_away(await site.workflow(), await site.connect(), is_dead=lambda worker: True)

    async def is_running():
        return (await site.h.store.read("s", None)).info.status == "running"

    async with site.worker():
        key = await site.client.submit("s", "slow")
        await until(lambda: site.effects)
        with ThreadPoolExecutor() as pool:  # This blocks the loop, as another session's async tool might.
            pool.submit(asyncio.run, outlast_the_lease()).result()
        slow_clock(unless=has_heard_that_its_activity_is_gone)
        await until(has_heard_that_its_activity_is_gone)
        await asyncio.sleep(2 * site.h.options.tuning.grace_seconds)  # Timers fire in order, so a grace is over by now.
        await until(is_being_tried_again)
        assert ((await activity()).attempt, site.effects) == (2, ["slow"])
        if ending == "the tool finishes":
            site.gate.set()
            assert (await site.client.result("s", key)).text == "at last"
    status = (await site.h.agent("s").state()).status
    assert (status, site.effects) == ("completed" if site.gate.is_set() else "interrupted", ["slow"])
