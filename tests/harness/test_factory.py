import asyncio
import shutil
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import FrozenInstanceError
from datetime import date

import pytest

import durable
import prompt
from durable import Custom, Message, Middleware, UsageError
from harness import AgentDef, Harness, Instructions, Skill, ToolContext, tool
from harness.testing import ScriptedModel, call
from resolvers import SourceError, code, fs
from tests.support.files import skill_file, write


@tool
def look(what: str) -> str:
    """Look at something."""
    return f"saw {what}"


@tool
def change(what: str) -> str:
    """Change something."""
    return f"changed {what}"


def new(script=lambda _: "Done.", **options):
    model = ScriptedModel(script)
    return Harness.new(**{"model": model, "store": "memory://"} | options), model


def said(request):
    return [turn.text for turn in request.messages]


def test_project_skill_replaces_the_users_and_keeps_its_position(tmp_path, home):
    write(home, {".agents/skills/a/SKILL.md": skill_file("user a"), ".agents/skills/b/SKILL.md": skill_file("user b")})
    write(tmp_path, {".agents/skills/a/SKILL.md": skill_file("project a")})
    snap = Harness.new(skills=fs.standard_skills()).snapshot(tmp_path)
    assert [skill.description for skill in snap.skills.values()] == ["project a", "user b"]
    assert [skill.description for skill in snap.skills.replaced["a"]] == ["user a"]
    assert ": user a" not in snap.system_prompt


def test_only_the_given_sources_are_read_and_the_store_is_not_touched(tmp_path):
    write(tmp_path, {".agents/skills/a/SKILL.md": skill_file("a"), "AGENTS.md": "Rule."})
    h = Harness.new(model="anthropic/claude-sonnet-5-6", store=f"sqlite:///{tmp_path}/state/s.db")
    snap = h.agent("s", tmp_path).snapshot
    assert (dict(snap.skills), snap.instructions, dict(snap.tools)) == ({}, (), {})
    assert not (tmp_path / "state").exists()


async def test_a_built_agent_ignores_later_edits_and_the_next_build_sees_them(tmp_path):
    write(tmp_path, {"skills/a/SKILL.md": skill_file("A.", "old body"), "AGENTS.md": "old rule"})
    h, model = new(
        [call("skill", name="a"), "Done."] * 2,
        skills=[fs.skills("skills")],
        instructions=[fs.instructions("AGENTS.md")],
    )
    built = h.agent("s", tmp_path)
    write(tmp_path, {"skills/a/SKILL.md": skill_file("A.", "new body"), "AGENTS.md": "new rule"})
    await built.run("Go.")
    assert "old rule" in model.requests[-1].system
    assert "old body" in said(model.requests[-1])[-1]
    await (await h.open("s")).run("Again.")
    update, skill, *_ = said(model.requests[-1])[len(said(model.requests[1])) + 1 :]
    assert "new rule" in update and "new body" in skill


def test_equal_inputs_give_one_prompt_wherever_the_repository_is(tmp_path):
    files = {".agents/skills/a/SKILL.md": skill_file("A."), "AGENTS.md": "Rule."}
    h = Harness.new(skills=fs.standard_skills(), instructions=fs.standard_instructions(), tools=[look])
    one, two = (h.snapshot(write(tmp_path / name, files)) for name in "xy")
    assert one.system_prompt == two.system_prompt
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: h.snapshot(tmp_path / "x").digest, range(32))) == {one.digest}


def test_an_overlay_replaces_scalars_appends_lists_and_leaves_the_harness_alone():
    h, _ = new(tools=[look], max_steps=5, instructions=[code.instructions(Instructions(content="One."))])
    other = tool(change.function, name="look")
    agent = h.agent(
        "s", max_steps=7, tools=[other, change], instructions=[code.instructions(Instructions(content="Two."))]
    )
    assert agent.max_steps == 7
    assert [item.content for item in agent.snapshot.instructions] == ["One.", "Two."]
    assert agent.snapshot.tools["look"] is other
    assert (h.agent("s").max_steps, h.snapshot().tools["look"]) == (5, look)
    with pytest.raises(FrozenInstanceError):
        h.options = None


async def test_allow_tools_only_narrows_and_outlasts_reopening():
    h, _ = new(tools=[look, change])
    await h.agent("s", allow_tools=["look"]).run("Go.")
    assert "change" not in (await h.open("s")).snapshot.tools
    narrow, _ = new(tools=[look, change], allow_tools=["look"])
    assert "change" not in narrow.snapshot(allow_tools=["look", "change"]).tools
    assert "change" not in narrow.snapshot(allow_tools=None).tools


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system_prompt": "Hi"}, "prompt_builder="),
        ({"skils": []}, "did you mean skills="),
        ({"tools": [tool(look.function, name="skill")]}, "reserved"),
        ({"tools": [tool(look.function, name="agent")]}, "reserved"),
        ({"tools": look}, "takes a list"),
        ({"tools": [[look]]}, "spread"),
        ({"allow_tools": "look"}, "takes a list"),
        ({"allow_tools": ["lok"]}, "lok"),
        ({"middleware": [Middleware]}, "instances"),
        ({"instructions": ["Be brief."]}, "code.instructions"),
        ({"skills": [fs.standard_skills()]}, "fs.skills"),
        ({"max_steps": 0}, "whole number"),
        ({"model": "claude"}, "anthropic/ID"),
        ({"store": "sessions.db"}, "sqlite:///"),
        ({"role": "nobody"}, "nobody"),
        ({"prompt_builder": "Hi"}, "prompt.template"),
        ({"workdir": "/no/such/folder"}, "not a folder"),
    ],
)
def test_a_hosts_mistake_says_what_to_change(options, message):
    with pytest.raises(UsageError, match=message):
        Harness.new(**options).snapshot()


async def test_the_seed_goes_in_exactly_once_with_the_first_input(tmp_path):
    commits = []

    class Counting(durable.MemoryStore):
        async def append(self, lease, commit):
            commits.append(b"".join(commit.rows))
            return await super().append(lease, commit)

    h, model = new(store=Counting())
    agent = h.agent("s", tmp_path)
    await agent.run("One.")
    await (await h.open("s")).run("Two.")
    await agent.run("Three.")
    assert b"<environment>" in commits[0]
    assert b"One." in commits[0]
    assert said(model.requests[-1])[1:] == ["One.", "Done.", "Two.", "Done.", "Three."]
    assert str(tmp_path) in said(model.requests[-1])[0]
    assert (await agent.transcript())[0].text == "One."


async def test_a_seeders_marks_pass_through():
    def seeder(env):
        marks = (None, "meta", "ephemeral")
        return [*(durable.text(str(mark), injection=mark) for mark in marks), Custom("tenant", 7)]

    h, model = new(seed=seeder)
    agent = h.agent("s")
    await agent.run("One.")
    await agent.run("Two.")
    assert said(model.requests[0]) == ["None", "meta", "ephemeral", "One."]
    assert said(model.requests[1]) == ["None", "meta", "One.", "Done.", "Two."]
    assert [turn.text for turn in await agent.transcript()][:2] == ["None", "One."]
    assert "ephemeral" not in [entry.text for entry in await agent.entries() if isinstance(entry, Message)]
    assert (await agent.log()).state("tenant") == 7


@pytest.fixture
def time_zone():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()


async def test_a_new_day_or_workdir_is_noted_once(tmp_path, time_zone):
    time_zone("WEST+12")
    h, model = new()
    await h.agent("s", write(tmp_path / "a", {"f": ""})).run("One.")
    moved = h.agent("s", write(tmp_path / "b", {"f": ""}))
    await moved.run("Two.")
    assert str(tmp_path / "b") in said(model.requests[-1])[-2]

    time_zone("EAST-14")  # It is 26 hours ahead, so always on another day.
    await moved.run("Three.")
    await moved.run("Four.")
    assert sum(f"Today is {date.today()}" in text for text in said(model.requests[-1])) == 1


async def test_no_seed_means_no_notes_either(tmp_path):
    h, model = new(seed=prompt.no_seed)
    await h.agent("s").run("One.")
    await h.agent("s", tmp_path).run("Two.")
    assert said(model.requests[-1]) == ["One.", "Done.", "Two."]


async def test_open_finds_the_workdir_and_a_session_does_not_move_by_accident(tmp_path):
    def where(ctx: ToolContext[str]) -> str:
        return f"{ctx.workdir} {ctx.session_id} {ctx.deps}"

    h, model = new(["Done.", call("where"), "Done."], tools=[where], deps="db")
    await h.agent("s", repo := write(tmp_path / "repo", {"f": ""})).run("One.")
    with pytest.raises(durable.WorkdirChanged, match="name a workdir"):
        await h.agent("s").run("Two.")
    await (await h.open("s")).run("Two.")
    assert said(model.requests[-1])[-1] == f"{repo} s db"
    with pytest.raises(durable.SessionNotFound):
        await h.open("other")


async def test_a_session_whose_workdir_is_gone_can_be_read_and_deleted_but_not_run(tmp_path):
    h, _ = new(skills=fs.standard_skills(), instructions=fs.standard_instructions())
    await h.agent("s", repo := write(tmp_path / "repo", {"AGENTS.md": "Rule."})).run("One.")
    shutil.rmtree(repo)
    agent = await h.open("s")
    assert len(await agent.transcript()) == 2
    with pytest.raises(durable.WorkdirChanged, match="gone"):
        await agent.run("Two.")
    await agent.delete()
    assert await h.sessions() == []


async def test_sessions_filter_by_status_and_by_literal_prefix():
    h, _ = new(["a", "b", call("look", what="x")], tools=[tool(look.function, approval=True)])
    for name in ("t%1", "tx1", "t%2"):
        await h.agent(name).run("Go.")
    assert [info.id for info in await h.sessions(prefix="t%")] == ["t%2", "t%1"]
    assert [info.id for info in await h.sessions(status="paused")] == ["t%2"]
    assert [info.id for info in await h.sessions(limit=1, offset=1)] == ["tx1"]
    with pytest.raises(UsageError, match="completed"):
        await h.sessions(status="done")


async def test_the_default_store_is_private_and_outside_the_workdir(tmp_path, home, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with Harness.new(model=ScriptedModel(["Done."])) as h:
        await h.agent("s").run("Go.")
        assert {stat.S_IMODE(path.stat().st_mode) for path in home.rglob("sessions.db*")} == {0o600}
    assert list(tmp_path.iterdir()) == []


async def test_a_role_brings_its_prompt_and_narrows_the_tools():
    critic = AgentDef(name="critic", description="Finds faults.", prompt="You find faults.", tools=("look", "Bash"))
    h, model = new(agents=[code.agents(critic)], tools=[look, change])
    await h.agent("s", role="critic").run("Go.")
    await (await h.open("s")).run("Again.")
    assert model.requests[-1].system.startswith("You find faults.")
    assert [spec.name for spec in model.requests[-1].tools] == ["look", "read_result"]


async def test_a_host_sees_what_changed_and_can_resume_on_the_recorded_snapshot(tmp_path):
    files = {f"skills/{name}/SKILL.md": skill_file(f"{name}.", f"old {name}") for name in "abc"}
    repo = write(tmp_path / "repo", files | {"AGENTS.md": "old rule"})
    coded = Skill(name="coded", description="Has code.", body="Call look.", functions=(look,))
    h, model = new(
        [
            "Done.",
            call("skill", name="a"),
            call("skill", name="coded"),
            call("skill_call", skill="coded", function="look", arguments={"what": "x"}),
            "Done.",
        ],
        skills=[fs.skills("skills"), code.skills(coded)],
        instructions=[fs.instructions("AGENTS.md")],
    )
    first = h.agent("s", repo)
    await first.run("Go.")
    assert await first.changes() == []
    shutil.rmtree(repo / "skills/b")
    write(
        repo,
        {"skills/a/SKILL.md": skill_file("a.", "new a"), "skills/d/SKILL.md": skill_file("d."), "AGENTS.md": "new"},
    )
    changes = await (await h.open("s", tools=[change])).changes()
    assert list(map(str, changes)) == [
        "changed prompt", "changed instructions", "changed skill a", "removed skill b", "added skill d",
        "added tool change",
    ]  # fmt: skip
    old = await h.open("s", recorded=True)
    assert old.snapshot.digest == first.snapshot.digest
    await old.run("Again.")
    assert "old rule" in model.requests[-1].system
    assert any("old a" in text for text in said(model.requests[-1]))
    assert said(model.requests[-1])[-1] == "saw x"


async def test_a_snapshot_is_stored_once_and_an_edit_stores_only_what_changed(tmp_path):
    repo = write(tmp_path / "repo", {f"skills/s{n}/SKILL.md": skill_file("S.", f"body {n}") for n in range(5)})
    h, _ = new(skills=[fs.skills("skills")], store=f"sqlite:///{tmp_path}/s.db")
    for name in "abc":
        await h.agent(name, repo).run("Go.")
    write(repo, {"skills/s0/SKILL.md": skill_file("S.", "edited")})
    await h.agent("d", repo).run("Go.")
    await h.close()
    with closing(sqlite3.connect(tmp_path / "s.db")) as db:
        assert db.execute("SELECT count(*) FROM blobs").fetchone() == (5 + 2 + 1 + 2,)  # With two tools.


async def test_a_session_can_be_read_decided_and_forked_with_no_model():
    h, _ = new([call("look", what="x"), "Done."], tools=[tool(look.function, approval=True)])
    (pending,) = (await h.agent("s").run("Go.")).pending
    session = await Harness.new(store=h.store).session("s")
    await session.approve(pending.call_id)
    assert (await (await session.fork("copy")).transcript())[0].text == "Go."
    assert (await h.agent("s").resume()).text == "Done."


async def test_a_denied_call_never_runs_even_if_nothing_would_ask_again():
    h, model = new([call("change", what="x"), "Done."], tools=[tool(change.function, approval=True)])
    (pending,) = (await h.agent("s").run("Go.")).pending
    relaxed = h.agent("s", tools=[change])
    await relaxed.deny(pending.call_id, "No.")
    await relaxed.resume()
    assert "declined" in said(model.requests[-1])[-1]


def test_an_unreachable_source_is_one_of_our_errors():
    with pytest.raises(durable.HarnessError) as raised:
        Harness.new(skills=[fs.skills("no-such-protocol://skills")]).snapshot()
    assert isinstance(raised.value, SourceError)


async def test_blocking_on_a_run_of_the_calling_loop_is_an_error_not_a_hang():
    started = asyncio.Event()

    async def slow(request):
        started.set()
        await asyncio.sleep(60)

    h, _ = new(slow)
    task = asyncio.create_task(h.agent("s").run("Go."))
    await started.wait()
    for verb in (h.close, h.agent("s").cancel):
        with pytest.raises(UsageError, match="use await"):
            verb().wait()
    await h.agent("s").cancel()
    assert (await task).status == "cancelled"


async def test_a_branch_to_an_answer_that_was_sent_back_meets_the_veto_again():
    class Picky(Middleware):
        async def veto_stop(self, run):
            return None if run.text == "Good." else "Try again."

    h, _ = new(["Bad.", "Good.", "Good."], middleware=[Picky()])
    agent = h.agent("s")
    await agent.run("Go.")
    await agent.branch((await agent.transcript())[1].id)
    assert (await agent.resume()).text == "Good."


def test_a_role_can_forbid_a_middlewares_tool():
    class Helper(Middleware):
        tools = (look, change)

    role = AgentDef(name="reader", description="D.", prompt="P.", tools=(), disallowed_tools=("change",))
    with Harness.new(middleware=[Helper()], agents=[code.agents(role)], role="reader") as h:
        assert list(h.snapshot().tools) == ["look", "read_result"]
