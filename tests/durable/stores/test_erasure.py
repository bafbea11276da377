"""What an erasure leaves in the database, and what it must not take from others."""

import asyncio
import random
import re
import sqlite3
import subprocess
import threading

import pytest

from durable import Usage
from durable.stores import Charge, Commit, Filter, Lease, SQLiteStore, open_store
from harness import AgentDef, Harness, Instructions, Skill, tool
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.stores.conftest import on_disk
from tests.durable.stores.kit import TABLES, raw, until
from tests.support.statements import before_each_statement


def everything_in(url):
    """The files' bytes, read by another process so that ours keeps its locks, or the server's rows."""
    if url.startswith("sqlite"):
        return subprocess.run(["sh", "-c", 'cat "$0"*', url.removeprefix("sqlite:///")], capture_output=True).stdout
    return repr([raw(url, f"SELECT * FROM {table}") for table in TABLES]).encode()


def build(store, folder):
    def answer(request):
        said = request.messages[-1].text
        if said.startswith("words-"):
            return call("agent", name="helper", task=said.replace("words-", "task-"))
        if said.startswith("task-"):
            return call("pay", to=said.replace("task-", "argument-"))
        return "Done."

    def configure(session):
        private = Instructions(content=f"private-{session.meta['user'].removeprefix('user-')}")
        return {"instructions": [code.instructions(private)]}

    return Harness.new(
        model=ScriptedModel(answer),
        store=store,
        workdir=folder,
        tools=[tool(lambda to: "paid", name="pay", approval=True)],
        agents=[code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))],
        skills=[code.skills(Skill(name="notes", description="Take notes.", body="For everyone."))],
        configure=configure,
    )


@on_disk
async def test_nothing_of_a_user_is_left_and_all_of_the_others_is(store_url, tmp_path):
    kinds = {"id", "user", "mail", "words", "task", "argument", "private", "title", "note", "steering"}

    def traces(name):
        everything = everything_in(store_url)
        return {kind for kind in kinds if f"{kind}-{name}".encode() in everything}

    async with build(store_url, tmp_path) as h:
        for number in range(2):
            for name in ("bob", "ann", "eve"):
                meta = {"tenant": "acme", "user": f"user-{name}", "mail": f"mail-{name}/{number}"}
                agent = h.agent(f"id-{name}/{number}", meta=meta)
                assert (await agent.run(f"words-{name}")).status == "paused"
                await agent.rename(f"title-{name}")
                await agent.annotate(1, f"note-{name}")
                await agent.steer(f"steering-{name}")
        await (await h.session("id-ann/0")).fork("a fork")
        await (await h.session("id-ann/1")).delete()
        assert traces("ann") == kinds
        bills = await h.usage(by="tenant")
        assert sorted(await h.erase(where={"user": "user-ann"})) == ["a fork", "id-ann/0"]
        assert traces("ann") == set()
        assert traces("bob") == kinds and traces("eve") == kinds
        assert await h.usage(by="tenant") == bills
        assert (await h.open("id-bob/0", recorded=True)).snapshot.skills["notes"].body == "For everyone."


async def test_no_scrap_is_left_where_sqlite_once_moved_a_row_from(tmp_path):
    """With `secure_delete` alone, a few of these names stay in the unused middle of pages."""
    store, draw = SQLiteStore(tmp_path / "store.db"), random.Random(1)

    async def add(number):
        user = f"user{draw.randrange(100):03}"
        await store.acquire(lease := Lease(f"{user}-{number}", "token", "unknown 0 0", 60))
        charges = [Charge(1, 1e9 + draw.random() * 1e6, Usage(1), None) for _ in range(3)]
        row = user.encode() * draw.randrange(1, 80)
        await store.append(lease, Commit(0, [row], "completed", release=True, meta={"user": user}, charges=charges))

    await asyncio.gather(*map(add, range(2000)))
    users = [f"user{number:03}" for number in draw.sample(range(100), 100)]
    for user in users[:30]:
        while await store.erase(Filter(where={"user": user}), []):
            pass
    assert set(re.findall(rb"user\d{3}", everything_in(f"sqlite:///{store.path}"))) == set(map(str.encode, users[30:]))
    await store.close()


def start_before(monkeypatch, url, statement, thread):
    """Hold the statement back until the thread has ended or waits for a lock. A sound store keeps it waiting."""
    wants_to_write = threading.Event()

    def hook(sql):
        if sql == "BEGIN IMMEDIATE":
            wants_to_write.set()
        if statement in sql and thread.ident is None:
            is_locked = url.startswith("sqlite") and has_a_writer(url)
            wants_to_write.clear()
            thread.start()
            until(lambda: not thread.is_alive() or (is_locked and wants_to_write.is_set()) or waits_in_postgres())

    def waits_in_postgres():
        waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()"
        return not url.startswith("sqlite") and raw(url, waiting)

    before_each_statement(monkeypatch, url, hook)


def has_a_writer(sqlite_url):
    try:
        raw(sqlite_url, "PRAGMA busy_timeout = 0; BEGIN IMMEDIATE")
    except sqlite3.OperationalError:
        return True
    return False


@on_disk
@pytest.mark.parametrize("verb", ["delete", "erase"])
async def test_a_run_that_starts_while_its_snapshot_is_being_dropped_keeps_it(store_url, tmp_path, monkeypatch, verb):
    starting = threading.Thread(target=lambda: theirs.agent("new", tmp_path).run("Hi.").wait())
    start_before(monkeypatch, store_url, "DELETE FROM blobs", starting)
    skills = [code.skills(Skill(name="notes", description="Take notes.", body="For everyone."))]
    ours, theirs = (Harness.new(model=ScriptedModel(["Hi."]), store=store_url, skills=skills) for _ in range(2))
    await ours.agent("old", tmp_path, meta={"user": "ann"}).run("Hi.")
    await theirs.sessions()
    await ((await ours.session("old")).delete() if verb == "delete" else ours.erase(where={"user": "ann"}))
    await asyncio.to_thread(starting.join)
    assert (await ours.open("new", recorded=True)).snapshot.skills["notes"].body == "For everyone."
    await asyncio.gather(ours.close(), theirs.close())


async def test_a_session_that_starts_while_its_users_last_is_being_erased_can_be_found(postgres_url, monkeypatch):
    ours, theirs = open_store(postgres_url), open_store(postgres_url)

    async def add(store, name):
        await store.acquire(lease := Lease(name, "token", "unknown 0 0", 60))
        await store.append(lease, Commit(0, [b"1"], "completed", release=True, meta={"user": "ann"}))

    await add(ours, "old")
    starting = threading.Thread(target=lambda: asyncio.run(add(theirs, "new")))
    start_before(monkeypatch, postgres_url, "DELETE FROM labels", starting)
    assert await ours.erase(Filter(before=2**40), []) == ["old"]
    await asyncio.to_thread(starting.join)
    assert [info.id for info in await ours.find(Filter(where={"user": "ann"}))] == ["new"]
