"""SQLite on a real file system that is full or read-only."""

import io
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from itertools import count

import pytest

from durable import LeaseLost, Op, StoreError
from durable.stores import Lease, MemoryStore, SQLiteStore, transfer
from tests.durable.stores.kit import as_released, chat, close, files_with, ids_in, on_a_small_disk, sqlite
from tests.support.crash import die, exit_code, forked

SIZE = 2**18


def three_sessions(disk):
    store = SQLiteStore(disk.folder / "store.db")
    for name in "abc":
        chat(store, name, f"secret-{name} ".ljust(SIZE, name))
    close(store)
    return store


def add_one_that_stays_in_the_wal(store, disk):
    """As after a crash on a full disk: the file has no room to take in what the WAL holds."""

    def writer():
        with closing(sqlite3.connect(store.path)) as backup:
            backup.execute("BEGIN")
            backup.execute("SELECT count(*) FROM entries").fetchall()
            chat(store, "d", "secret-d ".ljust(SIZE, "d"))
            die()

    assert exit_code(writer) == -signal.SIGKILL
    (disk.folder / "store.db-shm").unlink()


def assert_whole(store, names):
    assert ids_in(store) == list(names)
    for name in names:
        assert chat(store, name).transcript().wait()[0].text == f"secret-{name} ".ljust(SIZE, name)


@pytest.mark.parametrize("made_by", ["this version", "the released version"])
@pytest.mark.parametrize("names", ["abc", "abcd"], ids=["closed", "crashed"])
def test_on_a_full_disk_sessions_are_read_and_deleted_and_the_room_comes_back(tmp_path, made_by, names):
    def scenario(disk):
        store = three_sessions(disk)
        if made_by == "the released version":
            as_released(store.path)
        if "d" in names:
            add_one_that_stays_in_the_wal(store, disk)
        disk.fill()
        assert_whole(store, names)
        assert transfer.export(store, io.BytesIO()).wait() == list(names)
        with pytest.raises(StoreError, match="make room"):
            chat(store, "new", "Hi.")
        chat(store, "a").delete().wait()
        assert disk.free >= SIZE - 4096
        assert files_with("secret-a", tmp_path) == []
        assert_whole(store, names[1:])
        chat(store, "new", "Hi.")
        close(store)
        assert sqlite(store.path, "PRAGMA integrity_check") == [("ok",)]
        assert os.listdir(tmp_path) == ["disk"]

    on_a_small_disk(tmp_path, scenario)


def test_a_store_that_filled_its_own_disk_can_be_emptied_from_another_process(tmp_path):
    def scenario(disk):
        store = three_sessions(disk)

        def operator():
            os.read(told, 1)
            chat(SQLiteStore(store.path), "a").delete().wait()

        told, tell = os.pipe()
        with forked(operator) as child:
            with pytest.raises(StoreError, match="make room"):
                for number in count():
                    chat(store, f"more{number}", "x" * SIZE)
            before = ids_in(store)
            disk.fill()
            os.write(tell, b"!")
            child.join(50)
            assert child.exitcode == 0
        assert ids_in(store) == before[1:]
        assert disk.free >= SIZE // 2

    on_a_small_disk(tmp_path, scenario)


def test_a_kill_at_any_step_of_a_delete_on_a_full_disk_loses_no_other_session(tmp_path):
    def delete_and_die(store, fatal):
        steps = count(1)

        def fsync(descriptor):
            if next(steps) == fatal:
                die()

        def copy_in_two_halves(source, target):
            target.write(source.read(SIZE))
            target.flush()
            fsync(target)
            target.write(source.read())

        os.fsync, shutil.copyfileobj = fsync, copy_in_two_halves
        chat(store, "a").delete().wait()

    def scenario(disk):
        outcomes = []
        for fatal in count(1):
            for leftover in disk.folder.iterdir():
                leftover.unlink()
            store = three_sessions(disk)
            add_one_that_stays_in_the_wal(store, disk)
            disk.fill()
            if exit_code(delete_and_die, store, fatal) == 0:
                break
            outcomes.append("".join(ids_in(store)))
            assert_whole(store, outcomes[-1])
            close(store)
        assert outcomes == ["abcd"] * 3 + ["bcd"] * 5

    on_a_small_disk(tmp_path, scenario)


def test_a_full_disk_lets_no_delete_past_a_lease_or_another_programs_connection(tmp_path, monkeypatch, skip_time):
    def scenario(disk):
        monkeypatch.setattr(time, "sleep", lambda seconds: skip_time(1))  # The store waits a while for others to leave.
        store = three_sessions(disk)
        Op(store.acquire(Lease("b", "theirs", "unknown 0 0", 3600))).wait()
        close(store)
        with closing(sqlite3.connect(store.path)) as dashboard:
            dashboard.execute("SELECT count(*) FROM entries").fetchall()
            disk.fill()
            with pytest.raises(StoreError, match="stop the other programs"):
                chat(store, "a").delete().wait()
            close(store)
        disk.fill()
        with pytest.raises(LeaseLost, match="not deleted"):
            chat(store, "b").delete().wait()
        assert_whole(store, "abc")
        assert os.listdir(tmp_path) == ["disk"]

    on_a_small_disk(tmp_path, scenario)


@pytest.mark.parametrize("names", ["abc", "abcd"], ids=["closed", "crashed"])
def test_a_read_only_mount_is_listed_shown_and_copied(tmp_path, names):
    def scenario(disk):
        store = three_sessions(disk)
        if "d" in names:
            add_one_that_stays_in_the_wal(store, disk)
        disk.make_read_only()
        assert_whole(store, names)
        target = MemoryStore()
        transfer.copy(store, target).wait()
        assert_whole(target, names)
        with pytest.raises(StoreError, match="read-only"):
            chat(store, "a").delete().wait()

    on_a_small_disk(tmp_path, scenario)
