"""A fork while another thread is inside SQLite leaves the child with a mutex that nobody will unlock."""

import os
import sqlite3
import threading
import time

import pytest

from durable import Op
from durable.stores import MemoryStore, SQLiteStore
from tests.durable.stores.kit import chat, close, ids_in
from tests.support.crash import exit_code

FORKING = threading.Event()
os.register_at_fork(before=FORKING.set)  # The latest hook runs first, so this is ahead of the stores' own.


@pytest.fixture
def stall(monkeypatch):
    """Stalls the next new connection in the call that is named. `inside` is set for as long as that lasts."""

    def stall(method, inside):
        def stalled(self, *arguments, **options):
            inside.set()
            FORKING.wait(60)
            time.sleep(0.3)  # Room for a fork that does not wait for this.
            inside.clear()
            return getattr(sqlite3.Connection, method)(self, *arguments, **options)

        def connect_once(*arguments, **options):
            monkeypatch.undo()
            factory = type("Stalling", (sqlite3.Connection,), {method: stalled})
            return sqlite3.connect(*arguments, **options, factory=factory)

        monkeypatch.setattr(sqlite3, "connect", connect_once)

    FORKING.clear()
    return stall


def child_that_needs_sqlite(inside):
    def child():
        assert not inside.is_set(), "the fork came while a thread was inside SQLite"
        assert ids_in(MemoryStore()) == []

    return child


def test_a_fork_waits_for_a_dropped_memory_store_to_be_closed(stall):
    inside = threading.Event()
    stall("close", inside)
    stores = [MemoryStore()]
    ids_in(stores[0])
    close(stores[0])
    threading.Thread(target=stores.clear).start()
    assert inside.wait(30)
    assert exit_code(child_that_needs_sqlite(inside)) == 0


def test_a_store_that_is_made_while_a_fork_waits_stays_out_of_sqlite(stall):
    def make_one_during_the_fork():
        FORKING.wait(60)
        time.sleep(0.1)
        stall("create_function", inside)
        ids_in(MemoryStore())

    first_inside, inside = threading.Event(), threading.Event()
    stall("create_function", first_inside)
    first = threading.Thread(target=lambda: ids_in(MemoryStore()))
    first.start()
    assert first_inside.wait(30)
    second = threading.Thread(target=make_one_during_the_fork)
    second.start()
    assert exit_code(child_that_needs_sqlite(inside)) == 0
    first.join()
    second.join()


def test_no_result_keeps_the_file_open_across_a_fork(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    Op(store.save_blobs({"digest": b"body"})).wait()
    assert exit_code(lambda: os._exit(os.listdir(tmp_path) != ["store.db"])) == 0


def test_a_child_has_its_own_copy_of_a_memory_store():
    store = chat(MemoryStore(), "parent", "Hi.").store
    assert exit_code(lambda: os._exit(ids_in(chat(store, "child", "Hi.").store) != ["child", "parent"])) == 0
    assert ids_in(store) == ["parent"]
