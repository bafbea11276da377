"""A session with a missing or damaged row is an error that says so, and can still be deleted."""

import io
from dataclasses import replace

import pytest

from durable import Agent, Compacted, Handle, RunStarted, StoreError
from durable.stores import MemoryStore, SQLiteStore, open_store, transfer
from harness.testing import ScriptedModel
from tests.durable.stores.kit import chat, close, ids_in, sqlite
from tests.support.servers import sql

ON_SERVERS_TOO = pytest.mark.parametrize(
    "store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)
ONE = "session = (SELECT n FROM {0}sessions WHERE id = 's')"
READERS = {
    "state": lambda store: Handle("s", store).state(),
    "transcript": lambda store: Handle("s", store).transcript(),
    "entries": lambda store: Handle("s", store).entries(),
    "fork": lambda store: Handle("s", store).fork("twin"),
    "resume": lambda store: chat(store, "s").resume(),
    "run": lambda store: chat(store, "s").run("More."),
    "copy": lambda store: transfer.copy(store, MemoryStore()),
    "export": lambda store: transfer.export(store, io.BytesIO()),
}


def tamper(store_url, statement):
    if store_url.startswith("sqlite"):
        sqlite(store_url.removeprefix("sqlite:///"), statement.format(""))
    else:
        sql(store_url, statement.format("pigo_"))


def edit(path, entry_id, old, new):
    """As an operator would, which leaves the row as text."""
    sqlite(path, f"UPDATE entries SET body = replace(body, '{old}', '{new}') WHERE seq = {entry_id}")


def assert_refused(store, readers):
    for name in readers:
        with pytest.raises(StoreError, match="damaged"):
            READERS[name](store).wait()


@ON_SERVERS_TOO
@pytest.mark.parametrize(
    "loss",
    [
        f"DELETE FROM {{0}}entries WHERE {ONE} AND seq = 1",
        f"DELETE FROM {{0}}entries WHERE {ONE} AND seq = 6",
        f"DELETE FROM {{0}}entries WHERE {ONE} AND seq = (SELECT head FROM {{0}}sessions WHERE id = 's')",
        f"DELETE FROM {{0}}entries WHERE {ONE}",
        "UPDATE {0}sessions SET head = 5 WHERE id = 's'",
        "DELETE FROM {0}mail",
    ],
    ids=["first", "middle", "last", "all", "head", "mail"],
)
def test_a_missing_row_stops_every_reader_but_not_a_delete(store_url, loss):
    store = open_store(store_url)
    chat(store, "other", "Hi.")
    chat(store, "s", "One.", "Two.").steer("Three.").wait()
    tamper(store_url, loss)
    assert_refused(store, READERS)
    assert ids_in(store) == ["other", "s"]
    assert Handle("s", store).info().wait().status == "completed"
    Handle("s", store).delete().wait()
    assert [turn.text for turn in chat(store, "s", "Anew.").transcript().wait()] == ["Anew.", "Noted."]
    close(store)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"parent":6', '"parent":7'),
        ('"parent":6', '"parent":2'),
        ('"parent":6', '"pXrent":6'),
        ('"id":7', '"id":3'),
        ('"type":"', '"type":"x'),
        ("}", ""),
    ],
)
def test_a_damaged_row_neither_loops_nor_shortens_the_session(tmp_path, old, new):
    store = chat(SQLiteStore(tmp_path / "store.db"), "s", "One.", "Two.").store
    edit(store.path, 7, old, new)
    assert_refused(store, READERS)
    Handle("s", store).delete().wait()
    assert ids_in(store) == []


def compacted(tmp_path):
    """A session whose first run, with a key, is no longer parsed when it is opened."""
    agent = Agent("s", model=ScriptedModel(lambda request: "Noted."), store=SQLiteStore(tmp_path / "store.db"))
    for key in "abcd":
        agent.run(key * 40_000, key=key).wait()
    agent.compact().wait()
    entries = agent.entries().wait()
    first_run = next(entry for entry in entries if isinstance(entry, RunStarted))
    compaction = next(entry for entry in entries if isinstance(entry, Compacted))
    return agent.store, first_run, compaction


def test_damage_from_before_a_compaction_repeats_no_key_and_goes_into_no_backup(tmp_path):
    store, first_run, _ = compacted(tmp_path)
    edit(store.path, first_run.id, "run_started", "run_stXrted")
    with pytest.raises(StoreError, match="damaged"):
        chat(store, "s").run("a" * 40_000, key="a").wait()
    assert_refused(store, ["transcript", "entries", "fork"])
    for name in ("copy", "export"):
        with pytest.raises(StoreError, match=r"session 's'.*damaged"):
            READERS[name](store).wait()


def test_a_compaction_that_keeps_an_entry_which_cannot_exist_is_damaged(tmp_path):
    store, _, compaction = compacted(tmp_path)
    edit(store.path, compaction.id, '"keep":[', '"keep":[999,')
    assert_refused(store, ["state", "run", "export"])


def test_the_entries_of_a_lost_session_row_block_no_new_session(tmp_path):
    store = chat(SQLiteStore(tmp_path / "store.db"), "lost", "One.").store
    sqlite(store.path, "DELETE FROM sessions")
    assert [turn.text for turn in chat(store, "new", "Two.").transcript().wait()] == ["Two.", "Noted."]


def test_a_hosts_store_that_drops_the_last_row_is_caught_too():
    class Short(MemoryStore):
        async def read(self, session_id, after=0):
            stored = await super().read(session_id, after)
            return replace(stored, rows=stored.rows[:-1])

    assert_refused(chat(Short(), "s", "One.").store, READERS.keys() - {"run", "resume"})
