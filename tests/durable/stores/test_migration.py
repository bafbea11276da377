"""Stores and exports that version 0.1.0 wrote.

Each reply in the fixtures spent a multiple of one unit, and no two the same power of two, so a sum says which it has.
"""

import asyncio
import io
import multiprocessing
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from durable import StoreError, Usage
from durable.stores import MemoryStore, SQLiteStore, open_store, postgres, transfer
from harness import AgentDef, Harness, Skill, tool
from harness.testing import ScriptedModel
from resolvers import code
from tests.durable.stores.conftest import SERVED
from tests.durable.stores.kit import (
    FIXTURES,
    chat,
    close,
    files_with,
    ids_in,
    load,
    on_a_small_disk,
    raw,
    sqlite,
    until,
)
from tests.support.crash import die, exit_code, forked
from tests.support.statements import before_each_statement

EXPORTED = ["decided", "delegating", "finished", "fork", "interrupted", "paused", "private"]
ALL = ["damaged", *EXPORTED]
EXPORTED_UNITS, ALL_UNITS, UNPRICED_UNITS = 127, 255, 64
DOLLARS_PER_UNIT = 0.0019105  # At the list prices of claude-sonnet-5-6.
UNCHANGED = (
    "SELECT session, seq, body FROM entries ORDER BY 1, 2",
    "SELECT session, seq, body, token FROM mail ORDER BY 1, 2",
    "SELECT digest, body FROM blobs ORDER BY 1",
    "SELECT n, id, parent, status, workdir, head, created, updated, posted, taken FROM sessions ORDER BY 1",
)


@pytest.fixture(params=["sqlite", *SERVED])
def old(request, tmp_path):
    is_served = request.param != "sqlite"
    url = request.getfixturevalue(f"{request.param}_url") if is_served else f"sqlite:///{tmp_path}/store.db"
    load("format1.sql", url)
    return url


def units(count):
    return Usage(1000 * count, 10 * count, 100 * count, count)


def assert_billed(store, count):
    with Harness.new(store=store) as h:
        [(owner, bill)] = h.usage(by="tenant").wait().items()
    assert (owner, Usage() + bill, bill.unpriced_tokens) == (None, units(count), units(UNPRICED_UNITS).total_tokens)
    assert bill.cost == pytest.approx((count & ~UNPRICED_UNITS) * DOLLARS_PER_UNIT)


async def assert_works(store, tmp_path):
    paid = []
    pay = tool(lambda cents: paid.append(cents) or "paid", name="pay", approval=True)
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
    skills = [code.skills(Skill(name="notes", description="Take notes.", body="New words."))]
    model = ScriptedModel(lambda request: "Done.")
    async with Harness.new(model=model, store=store, tools=[pay], agents=agents, skills=skills) as h:
        waiting = await h.pending()
        assert [(item.session_id, item.arguments["cents"]) for item in waiting] == [("delegating", 7), ("paused", 5)]
        while len(due := await h.store.due()) < 2:  # A decided session is due a second after its decision.
            await asyncio.sleep(0.02)
        assert [info.id for info in due] == ["interrupted", "decided"]
        assert [message.text for message in (await (await h.session("finished")).state()).queued] == ["Unread."]

        await (await h.session("finished")).delete()
        assert await h.erase(where={"user": "nobody"}) == []
        for name, words in (("fork", "Shared words."), ("private", "Private words.")):
            assert (await h.open(name, workdir=tmp_path, recorded=True)).snapshot.skills["notes"].body == words

        for item in waiting:
            await (await h.session(item.session_id)).approve(item.call_id)
        for name in ("decided", "delegating", "interrupted", "paused"):
            assert (await h.agent(name, tmp_path).resume()).text == "Done."
        assert (paid, await h.pending(), await h.store.due()) == ([6, 7, 5], [], [])


def test_a_migration_changes_no_row_and_bills_each_call_once(old):
    before = [raw(old, query) for query in UNCHANGED]
    for _ in range(2):
        assert_billed(old, ALL_UNITS)
    assert [raw(old, query) for query in UNCHANGED] == before


async def test_migrated_sessions_are_in_the_inbox_due_and_can_go_on(old, tmp_path):
    await assert_works(old, tmp_path)


async def test_a_migrated_snapshot_goes_with_its_last_session_and_keeps_what_others_share(old):
    before = set(raw(old, "SELECT body FROM blobs"))
    async with Harness.new(store=old) as h:
        await (await h.session("private")).delete()
        gone = before - set(raw(old, "SELECT body FROM blobs"))
        assert sorted(b"Private words." in body for (body,) in gone) == [False, True]
        assert sorted(await h.erase(before=2**40)) == [name for name in ALL if name != "private"]
    assert [raw(old, f"SELECT * FROM {table}") for table in ("blobs", "uses", "entries", "mail")] == [[]] * 4


def test_an_export_of_version_1_is_restored_as_a_migration_would_leave_it(store_url, tmp_path):
    load("format1.sql", migrated := f"sqlite:///{tmp_path}/old.db")
    store = open_store(store_url)
    for _ in range(2):
        assert sorted(transfer.restore(store, FIXTURES / "format1.jsonl").wait()) == EXPORTED
    assert_billed(store, EXPORTED_UNITS)
    for source in (store, open_store(migrated)):
        transfer.export(source, tmp_path / f"{source is store}.jsonl", EXPORTED).wait()
    assert (tmp_path / "True.jsonl").read_bytes() == (tmp_path / "False.jsonl").read_bytes()
    asyncio.run(assert_works(store, tmp_path))


def test_a_migrated_store_has_the_columns_of_a_new_one(tmp_path):
    load("format1.sql", f"sqlite:///{tmp_path}/old.db")
    query = "SELECT m.name, c.* FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c ORDER BY 1, 2"
    for name in ("old.db", "new.db"):
        ids_in(store := SQLiteStore(tmp_path / name))
        close(store)
    assert sqlite(tmp_path / "old.db", query) == sqlite(tmp_path / "new.db", query)


def test_a_process_of_the_older_version_can_write_no_more(old):
    assert ids_in(open_store(old)) == ALL
    with pytest.raises(Exception, match="expires"):
        raw(old, "UPDATE sessions SET head = 8 WHERE id = 'private' AND head = 7 AND expires > 0")


def test_workers_wait_out_a_migration_that_outlasts_their_patience(old, monkeypatch):
    migrations = multiprocessing.Value("i", 0)
    connect, has_stalled = sqlite3.connect, False

    def impatient(*arguments, timeout=5, **options):
        return connect(*arguments, timeout=timeout / 60, **options)

    def stall_once(sql):
        """On PostgreSQL, both a worker's patience and an ordinary transaction's idle time end after 5 seconds."""
        nonlocal has_stalled
        if "INSERT INTO spending" in sql and not has_stalled:
            has_stalled = True
            migrations.value += 1
            time.sleep(2 if old.startswith("sqlite") else 6.5)

    def worker():
        assert_billed(
            open_store(old) if old.startswith("sqlite") else postgres.PostgresStore(old, retry_seconds=0), 255
        )

    monkeypatch.setattr(sqlite3, "connect", impatient)
    before_each_statement(monkeypatch, old, stall_once)
    with forked(worker) as a, forked(worker) as b, forked(worker) as c:
        until(lambda: all(child.exitcode is not None for child in (a, b, c)))
        assert ([a.exitcode, b.exitcode, c.exitcode], migrations.value) == ([0, 0, 0], 1)


def test_a_kill_in_mid_migration_leaves_format_1_for_the_next_process(old, monkeypatch):
    is_at_the_last_step = False

    def die_with_all_but_the_commit_done(sql):
        nonlocal is_at_the_last_step
        is_at_the_last_step |= "max(seq)" in sql
        if sql == "COMMIT" and is_at_the_last_step:
            die()

    def killed():
        before_each_statement(monkeypatch, old, die_with_all_but_the_commit_done)
        ids_in(open_store(old))

    assert exit_code(killed) == -signal.SIGKILL
    assert raw(old, "SELECT count(*) FROM sessions WHERE expires = 0") == [(9,)]
    assert_billed(old, ALL_UNITS)


def test_a_role_that_does_not_own_the_tables_is_told_who_must_upgrade_them(postgres_url, postgres_server):
    load("format1.sql", postgres_url)
    role = postgres_url.rpartition("/")[2]
    raw(postgres_url, f"CREATE ROLE {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    with pytest.raises(StoreError, match="connect once as their owner"):
        ids_in(open_store(f"{postgres_url}?options=-c%20role%3D{role}"))
    assert_billed(postgres_url, ALL_UNITS)


def test_a_read_only_file_is_listed_shown_and_exported_and_says_what_it_lacks(tmp_path):
    def scenario(disk):
        load("format1.sql", url := f"sqlite:///{disk.folder}/store.db")
        disk.make_read_only()
        with Harness.new(store=url) as h:
            assert ids_in(h.store) == ALL
            assert h.sessions(where={"user": "ann"}).wait() == []
            assert [turn.text for turn in h.session("finished").wait().transcript().wait()] == ["Hi.", "Hello."]
            transfer.export(h.store, stream := io.BytesIO(), EXPORTED).wait()
            for verb in (h.pending, h.usage):
                with pytest.raises(StoreError, match=r"has format 1.*where it can be upgraded"):
                    verb().wait()
        transfer.restore(copy := MemoryStore(), io.BytesIO(stream.getvalue())).wait()
        assert_billed(copy, EXPORTED_UNITS)

    on_a_small_disk(tmp_path, scenario)


@pytest.mark.parametrize(("others", "format"), [(0, 3), (3000, 1)])
def test_on_a_full_disk_a_session_is_deleted_whether_or_not_the_new_format_then_fits(tmp_path, others, format):
    def scenario(disk):
        load("format1.sql", f"sqlite:///{disk.folder}/store.db")
        store = SQLiteStore(disk.folder / "store.db")
        with closing(sqlite3.connect(store.path)) as db, db:
            db.execute("UPDATE entries SET body = body || zeroblob(100000) WHERE session = 8 AND seq = 7")
            for n in range(100, 100 + others):
                db.execute("INSERT INTO sessions VALUES(?, ?, 'fork', 'idle', '', 1, 0, 0, '', '', 0, 0, 0)", (n, n))
                db.execute("INSERT INTO entries SELECT ?, 1, body FROM entries WHERE session = 1 AND seq = 1", (n,))
        disk.fill()
        assert ids_in(store) == ALL
        chat(store, "private").delete().wait()
        assert files_with("Private words.", tmp_path) == []
        assert ids_in(store) == ALL[:-1]
        close(store)
        (disk.folder / "filler").unlink()
        assert sqlite(store.path, "PRAGMA user_version") == [(format,)]
        assert sqlite(store.path, "PRAGMA integrity_check") == [("ok",)]
        with Harness.new(store=store) as h:
            assert len(h.pending().wait()) == 2

    on_a_small_disk(tmp_path, scenario)
