"""The folder of a tenant whose `Access` names none."""

import asyncio
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from durable import ToolResult, WorkdirChanged
from harness import Instructions, Skill
from harness.server import ALL_SESSIONS, Access
from harness.testing import call
from harness.tools import workspace
from resolvers import code, fs
from tests.harness.server.web import run, turn
from tests.support.files import skill_file, write


def by_header(request):
    return Access(request.headers.get("who", "acme"), approve=True)


async def folders(h):
    return {info.id: Path(info.workdir) for info in await h.sessions()}


async def test_a_tenant_reads_its_own_files_in_any_thread_and_nobody_elses(worker, tmp_path):
    (tmp_path / "host.txt").write_text("HOST")
    script = [call("write", path="note.txt", content="ACME"), "Ok.", call("read", path="note.txt"), "Ok."]
    h, server = worker(script, tools=workspace(), auth=by_header)
    async with server as http:
        await run(http, turn("Write", "one"))
        assert "ACME" in str(await run(http, turn("Read", "two")))

    acme = (await folders(h))["acme/one"]
    paths = ["note.txt", f"../{acme.name}/note.txt", str(acme / "note.txt"), "host.txt", str(tmp_path / "host.txt")]
    attempts = [*(call("read", path=path) for path in paths), call("write", path=paths[1], content="OTHER")]
    h, server = worker([attempts, "Ok."], tools=workspace(), auth=by_header)
    async with server as http:
        await run(http, turn("Look"), headers={"who": "../acme"})
    results = [item for item in await h.agent("..%2Facme/t").transcript() if isinstance(item, ToolResult)]
    assert [result.is_error for result in results] == [True] * 6
    assert (acme / "note.txt").read_text() == "ACME"
    assert stat.S_IMODE(acme.stat().st_mode) == 0o700


async def test_sources_in_the_harnesss_workdir_still_serve_every_tenant_in_their_order(worker, tmp_path, refund):
    files = {"skills/tone.md": skill_file("Shared tone."), "skills/fees.md": skill_file("Shared fees.")}
    files |= {"team/clerk.md": skill_file("Shared clerk."), "extra/own.md": skill_file("Granted skill.")}
    write(tmp_path, files | {"AGENTS.md": "Shared rule. @more.md", "more.md": "Imported rule."})
    h, server = worker(
        [call("refund", cents=1), "Ok."],
        tools=[refund[0]],
        skills=[fs.skills("skills"), code.skills(Skill(name="fees", description="Later fees.", body="None."))],
        agents=[fs.agents("team")],
        instructions=[code.instructions(Instructions(content="Rule in code.")), fs.instructions("AGENTS.md")],
        auth=lambda request: Access("acme", options={"skills": [fs.skills("extra")]}),
    )
    async with server as http:
        await run(http, turn("Hi"))
    (request,) = h.options.model.requests
    assert request.system == h.snapshot(skills=[fs.skills("extra")]).system_prompt
    assert all(words in request.system for words in ("Shared tone.", "Later fees.", "Shared clerk.", "Imported rule."))

    by_id = await h.open("acme/t")
    assert by_id.workdir != tmp_path
    assert set(by_id.snapshot.skills) == {"tone", "fees", "own"}
    assert "Shared rule." in by_id.system


async def test_a_session_leaves_the_shared_folder_but_not_one_that_the_host_gave_it(worker, tmp_path):
    (tmp_path / "given").mkdir()
    h, server = worker(["Ok."] * 7, auth=by_header)
    await h.agent("acme/shared").run("Hi")
    await h.agent("acme/given", tmp_path / "given").run("Hi")
    async with server as http:
        for thread in ("new", "shared", "given"):
            await run(http, turn("Again", thread))
        await h.agent("acme/new").fork("other/copy")
        await run(http, turn("Again", "copy"), headers={"who": "other"})
    found = await folders(h)
    assert found["acme/shared"] == found["acme/new"]
    assert found["acme/given"] == tmp_path / "given"
    assert len({tmp_path, found["acme/new"], found["other/copy"]}) == 3


@pytest.mark.parametrize("other_state", ["first", "second"], ids=["same path", "another path"])
async def test_a_supervisor_carries_a_run_on_where_the_tenant_has_no_folder_yet(
    worker, refund, tmp_path, monkeypatch, other_state
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "first"))
    h, server = worker([call("refund", cents=1), "Refunded."], tools=[refund[0]])
    async with server as http:
        await run(http, turn("Refund"))
    name = (await folders(h))["acme/t"].name

    shutil.rmtree(tmp_path / "first")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / other_state))
    await (await h.open("acme/t")).check(resume=True)
    session = await h.session("acme/t")
    await session.approve((await session.state()).pending[0].call_id)
    async with h.supervise():
        while (await session.state()).status != "completed":
            await asyncio.sleep(0.05)

    folder = tmp_path / other_state / "pigo-harness/workdirs" / name
    assert (refund[1], await folders(h)) == ([1], {"acme/t": folder})
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700


async def test_a_workdir_that_the_host_named_is_not_made_again(worker, tmp_path):
    (tmp_path / "given").mkdir()
    h, server = worker(["Ok."], auth=lambda request: Access("acme", workdir=tmp_path / "given"))
    async with server as http:
        await run(http, turn("Hi"))
    (tmp_path / "given").rmdir()
    with pytest.raises(WorkdirChanged, match="is gone"):
        await (await h.open("acme/t")).run("Again")


async def test_whoever_has_all_sessions_works_in_the_harnesss_workdir(worker, tmp_path):
    h, server = worker(["Ok."], auth=lambda request: Access(ALL_SESSIONS))
    async with server as http:
        await run(http, turn("Hi"))
    assert await folders(h) == {"t": tmp_path}


async def test_a_service_with_no_home_folder_still_serves_tenants(worker, tmp_path, monkeypatch):
    write(tmp_path, {"not-a-folder": "", "temporary/keep": ""})
    monkeypatch.setenv("HOME", str(tmp_path / "not-a-folder"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    h, server = worker(["Ok."])
    async with server as http:
        await run(http, turn("Hi"))
        folder = (await folders(h))["acme/t"]
        assert folder.parent == tmp_path / "temporary"

        folder.rmdir()
        folder.symlink_to(tmp_path)
        assert (await http.post("/run", json=turn("Again"))).status_code == 500


async def test_a_tenants_own_skill_wins_over_a_shared_one_and_its_id_finds_both(worker, tmp_path):
    write(tmp_path, {f"skills/{name}/SKILL.md": skill_file("Shared.") for name in ("tone", "hours")})
    own = code.skills(Skill(name="tone", description="The tenant's.", body="Be warm."))
    extra = code.skills(Skill(name="extra", description="In code.", body="More."))
    h, app = worker(["One.", "Two."], skills=[fs.skills("skills"), extra], configure=lambda session: {"skills": [own]})
    async with app as http:
        await run(http, turn("Hi"))
    agent = await h.open("acme/t")
    assert (await agent.run("Again.")).text == "Two."
    found = {name: skill.description for name, skill in agent.snapshot.skills.items()}
    assert found == {"hours": "Shared.", "tone": "The tenant's.", "extra": "In code."}
    first, second = h.options.model.requests
    assert first.system == second.system
