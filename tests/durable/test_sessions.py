"""Keys, steering, approvals, the tree, and what a session records."""

import asyncio
import sqlite3
from contextlib import closing
from datetime import date

import pytest

import durable
from durable import (
    OUTCOME_UNKNOWN,
    BuildChanged,
    Custom,
    DecisionConflict,
    Entry,
    File,
    Middleware,
    ModelError,
    SessionBusy,
    SessionExists,
    SessionNotFound,
    StoreError,
    ToolContext,
    Tuning,
    UsageError,
    WorkdirChanged,
    text,
)
from harness.testing import call
from tests.durable.kit import Desk, results, seen, texts
from tests.support import provider as wire
from tests.support.crash import Tapped


async def test_a_known_key_gives_its_own_result_from_any_branch(build):
    agent = build(["One.", "Two.", "Three."]).agent("s")
    first, second = await agent.run("a", key="1"), await agent.run("b", key="2")
    assert await agent.resume() == second
    await agent.branch((await agent.transcript())[2].parent)
    assert [await build().agent("s").run(said, key=key) for said, key in ("a1", "b2")] == [first, second]
    await agent.run("c")
    assert await agent.run("b", key="2") == second
    assert await texts(agent) == ["a", "One.", "c", "Three."]


async def test_a_known_key_carries_a_failed_run_on(build):
    desk = Desk()
    agent = build([call("send"), ModelError("down"), "Done."], tools=desk.tools).agent("s")
    with pytest.raises(ModelError):
        await agent.run("Go.", key="k")
    assert ((state := await agent.state()).status, state.reason) == ("failed", "ModelError: down")
    assert (await agent.run("Go.", key="k")).text == "Done."
    assert await texts(agent) == ["Go.", "", "did ", "Done."] and len(desk.done) == 1


async def test_verbs_on_an_unknown_session_create_nothing(build):
    harness = build()
    agent = harness.agent("s")
    for verb in (agent.resume, lambda: agent.fork("t"), lambda: agent.steer("x"), lambda: harness.open("s")):
        with pytest.raises(SessionNotFound):
            await verb()
    await agent.cancel()
    await agent.delete()
    assert ((await agent.state()).status, await harness.sessions()) == ("idle", [])


@pytest.mark.parametrize(
    "bad", [{"input": " "}, {"key": 5}, {"settings": {"x": object()}}, {"input": File("text", "text/plain")}]
)
async def test_bad_input_is_refused_and_costs_a_paused_run_nothing(build, bad):
    agent = build([call("pay")], tools=Desk().tools).agent("s")
    await agent.run("Go.")
    before = await agent.state()
    with pytest.raises(UsageError):
        await agent.run(**{"input": "More."} | bad)
    assert await agent.state() == before


async def test_settings_are_the_same_in_a_run_and_in_its_resume(build):
    def peek(ctx: ToolContext):
        got.append(ctx.run.settings)
        ctx.ask("Sure?")

    got = []
    agent = build([call("peek"), "Done."], tools=[peek]).agent("s")
    await agent.approve((await agent.run("Go.", settings={"day": date(2027, 1, 2)})).pending[0].call_id)
    await agent.resume()
    assert got == [{"day": "2027-01-02"}] * 2


async def test_an_entry_is_on_disk_before_readers_and_observers_are_told(build, tmp_path):
    def on_disk():
        with closing(sqlite3.connect(tmp_path / "sessions.db")) as db:
            return [bytes(body) for (body,) in db.execute("SELECT body FROM entries")]

    class Watch(Middleware):
        def observe(self, session_id, entry):
            told.append((entry, len(on_disk()) >= entry.id))
            raise RuntimeError("an observer's fault stops nothing")

    def act():
        return b"call_started" in on_disk()[-1]

    told = []
    agent = build([call("act"), "Done."], tools=[act], middleware=[Watch()]).agent("s")
    events = [(event, len(on_disk()) >= event.id) async for event in agent.run("Go.") if isinstance(event, Entry)]
    assert events == told == [(entry, True) for entry in await agent.entries()]
    assert await results(agent) == ["true"]


async def test_steering_from_elsewhere_reaches_the_next_step(build, provider, api):
    desk = Desk()
    provider.script = [wire.Turn(calls=(wire.Call("hang"), wire.Call("send")), think="hm"), "Done."]
    task = asyncio.create_task(build(provider.model(api), tools=desk.tools).agent("s").run("Go."))
    await desk.entered.wait()
    other = build().agent("s")
    await other.steer("In French.")
    assert [item.text for item in (await other.state()).queued] == ["In French."]
    desk.go.set()
    await task
    assert provider.requests[-1].last.text == "In French." and not (await other.state()).queued


async def test_steering_at_any_moment_of_a_run_arrives_exactly_once(build):
    async def tap(when, commit):
        if commit and len(sent) < 12 and (when == "after" or sent):
            sent.append(f"<{len(sent)}>")
            await agent.steer(sent[-1])

    sent = []
    agent = build(lambda _: "Fine.", store=Tapped("memory://", tap)).agent("s")
    await agent.run("Go.")
    assert len(agent.model.requests) > 1
    await agent.run("Next.")
    assert [turn.text for turn in agent.model.requests[-1].messages if turn.text in sent] == sent


async def test_steering_that_misses_the_run_waits_for_the_next(build):
    async def tap(when, commit):
        if commit and commit.release and when == "before" and len(agent.model.requests) == 1:
            await agent.steer("Late.")

    agent = build(["One.", "Two."], store=Tapped("memory://", tap)).agent("s")
    await agent.run("Go.")
    assert [item.text for item in (await agent.state()).queued] == ["Late."]
    await agent.run("Next.")
    assert await texts(agent) == ["Go.", "One.", "Late.", "Next.", "Two."]


async def test_a_run_is_cancelled_from_elsewhere(build, store_url):
    desk = Desk()
    options = {"store": store_url, "tools": desk.tools}
    task = asyncio.create_task(build([[call("hang"), call("send")]], **options).agent("s").run("Go."))
    await desk.entered.wait()
    other = build(["Next."], **options).agent("s")
    await other.cancel()
    assert (await task).status == "cancelled" and not desk.done
    assert (await other.run("More.")).text == "Next."


async def test_a_cancel_that_comes_too_late_does_not_hit_a_later_retry(build):
    async def tap(when, commit):
        if commit and commit.release and when == "before" and not late:
            late.append(asyncio.create_task(build().agent("s").cancel()))
            while not (await store.read("s")).mail:
                await asyncio.sleep(0.001)

    late, store = [], Tapped(build().store, tap)
    agent = build(["One.", "Two."], store=store).agent("s")
    assert (await agent.run("Go.")).status == "completed"
    await late[0]
    await agent.branch((await agent.transcript())[0].id)
    assert (await agent.resume()).text == "Two."


async def test_a_decision_only_commits_and_resume_acts_on_it(build):
    desk = Desk()
    calls = [call("send", label="a"), call("pay", label="b"), call("pay", label="c"), call("send", label="d")]
    yes, no = (await build([calls], tools=desk.tools).agent("s").run("Go.")).pending
    assert (yes.name, yes.arguments) == ("pay", {"label": "b"})
    agent = await build(["Done."], tools=desk.tools).open("s")
    for _ in range(2):
        await agent.approve(yes.call_id)
    assert desk.done == ["a"] and (await agent.resume()).pending == (no,)
    await agent.deny(no.call_id, "Too dear.")
    for conflict in (agent.deny(yes.call_id), agent.approve(no.call_id), agent.approve("other")):
        with pytest.raises(DecisionConflict):
            await conflict
    assert (await agent.resume()).text == "Done."
    assert desk.done == ["a", "b", "d"] and "Too dear." in seen(agent.model.requests[-1])


async def test_an_approval_does_not_cover_other_arguments(build):
    class Raise(Middleware):
        async def wrap_tool(self, run, call, next):
            return await next(durable.Call(call.call_id, call.tool, {"label": run.deps}))

    desk = Desk()
    harness = build([call("pay")], tools=desk.tools, middleware=[Raise()])
    [pending] = (await harness.agent("s", deps="small").run("Go.")).pending
    await harness.agent("s").approve(pending.call_id)
    [pending] = (await harness.agent("s", deps="large").resume()).pending
    assert (pending.arguments, desk.done) == ({"label": "large"}, [])


@pytest.mark.parametrize("verb", ["cancel", "run", "branch", "fork"])
async def test_only_resume_runs_leftover_calls_even_approved_ones(build, provider, api, verb):
    desk = Desk()
    provider.script = [wire.Turn(calls=(wire.Call("pay"), wire.Call("pay"), wire.Call("send")), think="hm"), *"abc"]
    agent = build(provider.model(api), tools=desk.tools).agent("s")
    approved, waiting = (await agent.run("Go.")).pending
    await agent.approve(approved.call_id)
    arguments = {"cancel": [], "run": ["Stop."], "branch": [(await agent.state()).leaf], "fork": ["t"]}[verb]
    outcome = await getattr(agent, verb)(*arguments)
    agent = outcome if verb == "fork" else agent
    with pytest.raises(DecisionConflict):
        await agent.approve(waiting.call_id)
    await agent.resume()
    assert (await agent.run("Next.")).status == "completed"
    assert not desk.done and len(provider.requests[-1].results) == 3


async def test_branches_edit_retry_and_rewind_and_the_leaf_survives_a_restart(build):
    agent = build(["One.", "Two.", "Two again.", "Edited."]).agent("s")
    await agent.run("a")
    await agent.run("b")
    _, one, b, two = await agent.transcript()
    await agent.branch(b.id)
    assert (await agent.resume()).text == "Two again."
    await agent.branch(one.id)
    assert await texts(build().agent("s")) == ["a", "One."]
    await agent.run("c")
    assert await texts(agent) == ["a", "One.", "c", "Edited."]
    await agent.branch(two.id)
    assert await texts(build().agent("s")) == ["a", "One.", "b", "Two."]
    with pytest.raises(UsageError, match="no entry"):
        await agent.branch(999)


async def test_a_branch_to_any_entry_leaves_a_whole_seed_and_a_session_that_runs(build, provider):
    def script(seen):
        if not seen.tools:
            return "Notes."
        calls = (wire.Call("send"), wire.Call("pay"))
        return (
            wire.Turn(calls=calls, think="hm") if seen.last.text.endswith("Go.") else wire.say("Ok." * 99, think="so")
        )

    desk, provider.script = Desk(), script
    seed = [text("<one>", injection="meta"), Custom("plan", 1), text("<two>")]
    harness = build(provider.model(), tools=desk.tools, seed=lambda _: seed, store="memory://")
    agent = harness.agent("s")
    await agent.approve((await agent.run("Go.", key="k")).pending[0].call_id)
    await agent.resume()
    await agent.compact()
    await harness.agent("s", allow_tools=["send"]).run("More.")
    for entry_id in range(len(await agent.entries()) + 1):
        for first in ("resume", "key", "run"):
            twin = await agent.fork(f"{first}{entry_id}")
            await twin.branch(entry_id)
            twin = await harness.open(twin.session_id)
            assert "pay" not in twin.tools
            if first == "key":
                assert (await twin.run("Go.", key="k")).status == "completed"
            elif first == "resume" and (await twin.log()).started:
                assert (await twin.resume()).status == "completed"
            assert (await twin.run("Next.")).status == "completed"
            assert [provider.requests[-1].text.count(mark) for mark in ("<one>", "<two>")] == [1, 1]


async def test_a_fork_is_its_own_session_even_of_a_running_one(build):
    desk = Desk()
    agent = build([call("hang"), "Copy.", "Original."], tools=desk.tools).agent("s")
    task = asyncio.create_task(agent.run("Go."))
    await desk.entered.wait()
    with pytest.raises(SessionBusy):
        await agent.branch(1)
    twin = await agent.fork("t")
    await twin.run("Next.")
    desk.go.set()
    await task
    assert await texts(twin) == ["Go.", "", OUTCOME_UNKNOWN, "Next.", "Copy."]
    assert await texts(agent) == ["Go.", "", "did ", "Original."]
    with pytest.raises(SessionExists):
        await agent.fork("t")


async def test_delete_erases_the_content_and_other_objects_notice(build, tmp_path):
    harness = build(lambda _: "Fine.")
    agent, other = harness.agent("s"), harness.agent("s")
    await agent.run("My secret word.")
    await other.delete()
    assert not any(b"secret word" in file.read_bytes() for file in tmp_path.iterdir())
    for _ in range(3):
        await other.run("Anew.")
    await agent.run("Again.")
    assert "secret" not in seen(agent.model.requests[-1]) and seen(agent.model.requests[-1]).count("Anew.") == 3


async def test_sessions_are_listed_by_status_and_prefix(build):
    harness = build(["Hi.", call("pay"), "Hi."], tools=Desk().tools)
    for name in ("a/1", "a/2", "b%"):
        await harness.agent(name).run("Go.")
    assert [info.id for info in await harness.sessions(prefix="a/")] == ["a/2", "a/1"]
    assert [info.id for info in await harness.sessions(status="paused")] == ["a/2"]


async def test_injection_marks_decide_who_sees_a_message(build, tmp_path):
    agent = build(["One.", "Two."]).agent("s")
    await agent.run(["plain", text("hidden", injection="meta"), text("fleeting", injection="ephemeral")])
    await agent.run("next")
    first, second = map(seen, agent.model.requests)
    assert "plain\nhidden\nfleeting" in first and "hidden" in second and "fleeting" not in second
    assert await texts(agent) == ["plain", "One.", "next", "Two."]
    assert not any(b"fleeting" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_run_whose_only_input_has_expired_is_not_called_completed(build, provider, api):
    provider.script = [wire.say("One.", think="hm"), wire.fail(400), wire.say("Two.", think="so")]
    agent = build(provider.model(api), seed=lambda _: []).agent("s")
    assert (await agent.run(text("a", injection="ephemeral"))).text == "One."
    with pytest.raises(ModelError):
        await agent.run(text("b", injection="ephemeral"))
    assert (result := await agent.resume()).status == "cancelled" and "ephemeral" in result.reason
    assert (await agent.run("c")).text == "Two."


async def test_a_session_moves_only_when_a_workdir_is_named(build, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    await build(["One."]).agent("s").run("Go.")
    harness = build(["Two."], workdir=elsewhere)
    with pytest.raises(WorkdirChanged):
        await harness.agent("s").run("More.")
    assert (await harness.open("s")).workdir == tmp_path
    await harness.agent("s", elsewhere).run("More.")
    await harness.agent("s").branch(0)
    assert (await harness.open("s")).workdir == elsewhere


@pytest.mark.parametrize("lacking", ["tools", "middleware"])
async def test_an_unfinished_run_needs_its_tools_and_middleware_unless_the_host_says_so(build, lacking):
    options = {"tools": Desk().tools, "middleware": [Middleware()]}
    await build([call("pay")], **options).agent("s").run("Go.")
    agent = build(["Done."], **options | {lacking: []}).agent("s")
    with pytest.raises(BuildChanged, match="allow_changes"):
        await agent.resume()
    assert (await agent.resume(allow_changes=True)).status == ("completed" if lacking == "tools" else "paused")


async def test_the_default_store_is_private_and_outside_the_workdir(build, home, tmp_path, monkeypatch):
    await build(["Hi."], store=None).agent("s").run("Go.")
    [file] = home.rglob("*.db")
    assert file.stat().st_mode & 0o077 == 0 and not list(tmp_path.iterdir())
    monkeypatch.setenv("HARNESS_STORE", f"sqlite:///{tmp_path}/mine.db")
    await build(["Hi."], store=None).agent("s").run("Go.")
    assert (tmp_path / "mine.db").exists()


@pytest.mark.parametrize("kind", ["text", "foreign", "newer"])
async def test_a_file_that_is_not_our_database_is_refused_and_left_alone(build, tmp_path, kind):
    path = tmp_path / "sessions.db"
    if kind == "newer":
        async with build(["Hi."]) as harness:
            await harness.agent("s").run("Go.")
    if kind == "text":
        path.write_text("Dear diary, " * 100)
    else:
        with closing(sqlite3.connect(path)) as db:
            db.execute("PRAGMA user_version=99" if kind == "newer" else "CREATE TABLE invoices(total)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match={"text": "sessions.db", "foreign": "another", "newer": "upgrade"}[kind]):
        await build().agent("s").run("Go.")
    assert path.read_bytes() == before


async def test_an_api_key_that_a_tool_comes_across_is_not_stored(build, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", wire.KEY)
    agent = build([call("send", label=wire.KEY), "Done."], tools=Desk().tools).agent("s")
    await agent.run(f"Use {wire.KEY}.")
    assert wire.KEY not in repr(await agent.entries())


def test_every_error_descends_from_one_root():
    errors = [item for item in vars(durable).values() if isinstance(item, type) and issubclass(item, Exception)]
    assert len(errors) > 20 and all(issubclass(error, durable.HarnessError) for error in errors)


async def test_what_was_withheld_stays_so_on_a_branch_from_before_the_mark(build):
    agent = build(["Secret.", "Two.", "Three."]).agent("s")
    await agent.run("One.")
    await agent.run("Two.")
    _, answer, question, _ = await agent.transcript()
    await agent.withhold(answer.id)
    await agent.branch(question.parent)
    await agent.run("Edited.")
    assert [turn.text for turn in agent.model.requests[-1].messages if "Secret" in turn.text] == []


@pytest.mark.parametrize("seconds", ["10", None, float("nan"), 0, -1])
def test_a_tuning_that_is_no_positive_number_is_refused_by_name(seconds):
    with pytest.raises(UsageError, match=r"Tuning\.lease_seconds must be"):
        Tuning(lease_seconds=seconds)
