"""The file, as whoever copies it, backs it up or watches its size finds it."""

import asyncio
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from durable import StoreError
from durable.stores import MemoryStore, SQLiteStore
from tests.durable.stores.kit import as_released, chat, close, files_with, ids_in, sqlite, until
from tests.support.crash import exit_code

JOB = """
import atexit, multiprocessing, os, sys

def job(name):
    from durable import Agent
    from harness.testing import ScriptedModel
    Agent(name, model=ScriptedModel(["Done."]), store="sqlite:///" + sys.argv[1]).run("Go.").wait()

def forked(name):
    if not os.fork():
        job(name)
        os._exit(0)
    os.wait()

def pool(method):
    with multiprocessing.get_context(method).Pool(2) as workers:  # Leaving the block kills them.
        workers.map(job, "ab")

if __name__ == "__main__":
    {}
"""
EXITS = {
    "an ordinary exit": "job('a'); job('b')",
    "a job in an exit handler": "atexit.register(job, 'b'); job('a')",
    "a forked child": "job('a'); forked('b')",
    "a forked child that does the importing": "forked('a'); forked('b')",
    "a forking pool": "pool('fork')",
    "a spawning pool": "pool('spawn')",
}


async def test_one_bad_call_does_not_fail_those_committed_with_it(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    calls = [store.sessions(offset=2**70) if n % 10 == 5 else store.save_blobs({f"{n}": b"x"}) for n in range(50)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [n for n, outcome in enumerate(outcomes) if isinstance(outcome, StoreError)] == [5, 15, 25, 35, 45]
    assert len(await store.load_blobs([f"{n}" for n in range(50)])) == 45


@pytest.mark.parametrize("way", EXITS)
def test_after_an_exit_with_no_close_the_file_alone_holds_everything(tmp_path, way):
    if way == "a job in an exit handler" and sys.version_info >= (3, 12):
        pytest.skip("this Python starts no thread in an exit handler")
    path, script = tmp_path / "store.db", tmp_path / "job.py"
    script.write_text(JOB.format(EXITS[way]))
    close(chat(SQLiteStore(path), "earlier", "Hi.").store)
    with closing(sqlite3.connect(path)) as dashboard:  # Because of it, no connection of the job is the last to close.
        dashboard.execute("SELECT count(*) FROM sessions").fetchall()
        subprocess.run([sys.executable, script, path], check=True)
        subprocess.run(["cp", path, tmp_path / "copy.db"], check=True)
    found = sqlite(tmp_path / "copy.db", "SELECT id, status FROM sessions ORDER BY id")
    assert found == [("a", "completed"), ("b", "completed"), ("earlier", "completed")]


def test_a_store_that_is_not_in_use_comes_down_to_one_file_and_still_works(tmp_path):
    store = chat(SQLiteStore(tmp_path / "store.db"), "a", "Hi.").store
    until(lambda: os.listdir(tmp_path) == ["store.db"])
    chat(store, "b", "Hi.")
    assert ids_in(store) == ["a", "b"]


def test_deleted_text_has_left_the_disk_when_delete_returns(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    chat(store, "kept", "Hi.")
    chat(store, "old", "PRIVATE", "PRIVATE " * 5000).delete().wait()
    assert files_with("PRIVATE", tmp_path) == []


@pytest.mark.parametrize("deleter", ["stays", "exits"])
def test_a_delete_during_a_backup_stalls_nobody_and_the_text_goes_when_the_backup_ends(tmp_path, deleter):
    store = SQLiteStore(tmp_path / "store.db")
    chat(store, "old", "PRIVATE")
    with closing(sqlite3.connect(store.path)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM entries").fetchall()
        other = SQLiteStore(store.path)
        asyncio.run(asyncio.wait_for(chat(other, "old").delete(), 20))  # A stalled writer waits for 30 seconds.
        if deleter == "exits":
            close(other)
        else:
            close(store)
        chat(store if deleter == "exits" else other, "new", "Hi.")
        assert backup.execute("SELECT id FROM sessions").fetchall() == [("old",)]
        backup.rollback()
        until(lambda: files_with("PRIVATE", tmp_path) == [])


@pytest.mark.parametrize("made_by", ["this version", "the released version"])
def test_deleting_gives_the_room_back(tmp_path, made_by):
    store = SQLiteStore(tmp_path / "store.db")
    for name in "abc":
        chat(store, name, name * 2**18)
    close(store)
    if made_by == "the released version":
        as_released(store.path)
    for name, quarters_left in (("a", 2), ("c", 1)):
        chat(store, name).delete().wait()
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) // 2**18 == quarters_left
    assert chat(store, "b").transcript().wait()[0].text == "b" * 2**18


@pytest.mark.parametrize("beside_it", [(), ("-wal",), ("-wal", "-shm")])
def test_a_read_only_file_is_read_whole_and_left_as_it_is(tmp_path, beside_it):
    live = SQLiteStore(tmp_path / "live.db")
    close(chat(live, "a", "Hi.").store)
    folder = tmp_path / "archive"
    folder.mkdir()
    with closing(sqlite3.connect(live.path)) as backup:
        if beside_it:  # This keeps what follows in the WAL.
            backup.execute("BEGIN")
            backup.execute("SELECT count(*) FROM entries").fetchall()
        close(chat(live, "b", "Hello.").store)
        for ending in ("", *beside_it):
            shutil.copy(f"{live.path}{ending}", folder / f"store.db{ending}")
            (folder / f"store.db{ending}").chmod(0o444)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}

    def reader():
        if os.geteuid() == 0:  # Root may write to any file.
            folder.chmod(0o777)
            os.chroot(folder)
            os.chdir("/")
            os.setuid(65534)
            store = SQLiteStore("/store.db")
        else:
            store = SQLiteStore(folder / "store.db")
        assert ids_in(store) == ["a", "b"]
        assert [turn.text for turn in chat(store, "b").transcript().wait()] == ["Hello.", "Noted."]
        with pytest.raises(StoreError, match="read-only"):
            chat(store, "b").steer("More.").wait()
        close(store)

    assert exit_code(reader) == 0
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["a?b#c%20 d.db", "é\udcff.db"])
def test_any_file_name_will_do(tmp_path, name):
    close(chat(SQLiteStore(tmp_path / name), "a", "Hi.").store)
    assert os.listdir(tmp_path) == [name]


async def test_a_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    for store in (SQLiteStore(tmp_path / "store.db"), MemoryStore()):
        with pytest.raises(StoreError, match=r"SQLite 3\.34\.1.*needs 3\.35"):
            await store.sessions()
