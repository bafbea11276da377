"""Erasing a user through the harness. tests/durable/stores has the store's own side of it."""

import asyncio
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from durable import Reply, Usage, UsageError
from harness import AgentDef, Instructions
from harness.policies.permissions import Permissions, allow
from harness.testing import call
from harness.tools import workspace
from harness.tools.fetch import fetch, fetch_tool
from resolvers import Skill, bundle, code
from tests.durable.kit import Desk

HUNDRED = Usage(100, 0)
HELPER = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))


def private_instructions(session):
    return {"instructions": [code.instructions(Instructions(content=f"Private to {session.meta['user']}."))]}


def delegating(request):
    if request.messages[-1].text.startswith("I am"):
        return Reply(calls=(call("agent", name="helper", task=f"Help: {request.messages[-1].text}"),), usage=HUNDRED)
    return Reply("Done.", usage=HUNDRED)


def tokens(bills):
    return {name: bill.total_tokens for name, bill in bills.items()}


async def test_nothing_that_names_an_erased_user_is_left_in_the_files_and_the_totals_stay(build, tmp_path):
    h = build(delegating, agents=[HELPER], configure=private_instructions)
    for user, tenant in [("annabel", "acme"), ("robert", "acme"), ("carmen", "globex")]:
        for number in range(2):
            meta = {"tenant": tenant, "user": user, "email": f"{user}@example.com"}
            agent = await h.open(f"{user}-{number}", create=True, meta=meta)
            await agent.run(f"I am {user}.")
            await agent.steer(f"Steering by {user}.")
            await agent.rename(f"Title of {user}")
            await agent.annotate(1, f"Note on {user}")
    await (await h.session("annabel-0")).fork("annabel-fork")
    await (await h.session("carmen-0")).delete()
    await (await h.session("carmen-1")).delete()

    assert sorted(await h.erase(where={"user": "annabel"})) == ["annabel-0", "annabel-1", "annabel-fork"]
    assert await h.erase(where={"user": "carmen"}) == []
    files = b"".join(path.read_bytes() for path in tmp_path.glob("sessions.db*"))
    assert [name for name in (b"annabel", b"robert", b"carmen") if name in files] == [b"robert"]
    assert tokens(await h.usage(by="tenant")) == {"acme": 1200, "globex": 600}
    assert tokens(await h.usage(by="email")) == {"robert@example.com": 600, None: 1200}
    assert "Private to robert." in (await h.open("robert-0", recorded=True)).snapshot.system_prompt

    await h.erase(where={"tenant": "globex"})
    assert tokens(await h.usage(by="tenant")) == {"acme": 1200, None: 600}


async def test_a_running_session_is_cancelled_for_its_user_and_spared_by_age(build, store_url):
    desk = Desk()
    h = build(["One.", call("hang")], tools=desk.tools, store=store_url)
    await h.agent("old", meta={"user": "bob"}).run("Go.")
    running = asyncio.create_task(h.agent("busy", meta={"user": "ann"}).run("Go."))
    await desk.entered.wait()
    assert await h.erase(before=time.time() + 60) == ["old"]
    assert await h.erase(where={"user": "ann"}) == ["busy"]
    assert ((await running).status, await h.sessions()) == ("cancelled", [])


async def test_an_agent_whose_session_was_deleted_stores_its_snapshot_again(build):
    h = build(["One.", "Two."], instructions=[code.instructions(Instructions(content="Kept."))])
    agent = h.agent("s")
    await agent.run("Go.")
    await agent.delete()
    assert await h.store.load_blobs([agent.snapshot.digest]) == {}
    await agent.run("Again.")
    assert "Kept." in (await h.open("s", recorded=True)).snapshot.system_prompt


@pytest.mark.parametrize("keywords", [{}, {"where": {}}, {"before": "2027-01-01"}, {"before": 1, "keep": "tenant"}])
async def test_an_erasure_that_does_not_say_what_it_means_erases_nothing(build, keywords):
    h = build(["One."])
    await h.agent("s").run("Go.")
    with pytest.raises(UsageError):
        await h.erase(**keywords)
    assert len(await h.sessions()) == 1


def own_skill(session):
    user = session.meta["user"]
    skill = Skill(name="own", description="One's own.", body="Run it.", files={"run.sh": f"echo script of {user}"})
    return {"skills": [code.skills(skill)]}


def copied_scripts():
    return sorted(path.read_text() for path in bundle.cache_dir().rglob("run.sh"))


async def test_the_copy_of_a_users_skill_goes_with_them(build):
    h = build([call("skill", name="own"), "Done."] * 2, configure=own_skill)
    for user in ("ann", "bob"):
        await h.agent(user, meta={"user": user}).run("Go.")
    assert copied_scripts() == ["echo script of ann", "echo script of bob"]
    await h.erase(where={"user": "ann"})
    assert copied_scripts() == ["echo script of bob"]


async def test_the_copy_of_a_skill_goes_with_the_last_session_that_has_it(build):
    h = build([call("skill", name="own"), "Done."] * 2, configure=own_skill)
    for user in ("ann", "bob"):
        await h.agent(user, meta={"user": user}).run("Go.")
    twin = await (await h.open("ann")).fork("twin")
    await (await h.session("ann")).delete()
    assert copied_scripts() == ["echo script of ann", "echo script of bob"]
    await twin.delete()
    assert copied_scripts() == ["echo script of bob"]
    await (await h.session("bob")).delete()
    assert copied_scripts() == []


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
async def test_a_sandbox_shows_the_copy_of_no_other_users_skill(build, tmp_path):
    (tmp_path / "work").mkdir()
    run_all = call("shell", command=f"find {bundle.cache_dir()} -name run.sh -exec sh {{}} ';'")
    script = [call("skill", name="own"), run_all, lambda request: request.messages[-1].text]
    options = {"tools": workspace(sandbox=True), "middleware": [Permissions(allow("shell"))]}
    h = build(script * 2, configure=own_skill, workdir=tmp_path / "work", **options)
    for user in ("ann", "bob"):
        assert (await h.agent(user, meta={"user": user}).run("Go.")).text == f"script of {user}"


async def test_the_pages_that_a_session_fetched_are_forgotten_with_it(build):
    with serving_a_page() as (url, hits):
        options = {"allow": [url.removeprefix("http://")]}
        h = build(
            [call("fetch", url=url), "Done."], tools=[fetch_tool(**options)], middleware=[Permissions(allow("fetch"))]
        )
        await h.agent("s", meta={"user": "ann"}).run("Go.")
        await fetch(url, **options)
        assert hits == ["/"]
        await h.erase(where={"user": "ann"})
        await fetch(url, **options)
        assert hits == ["/", "/"]


@contextmanager
def serving_a_page():
    hits = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hits.append(self.path)
            self.send_response(200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(b"A page.")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", hits
        finally:
            server.shutdown()
