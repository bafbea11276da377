"""A fork while another thread is inside SQLite leaves the child with a mutex that nobody will unlock."""

import os
import sqlite3
import threading
import time
from pathlib import Path

import pytest

from durable import Op
from durable.stores import MemoryStore, SQLiteStore
from tests.durable.stores.kit import chat, close, ids_in, until
from tests.support.crash import exit_code

STAGES = set()  # Of the fork. An event would not do, since a child could inherit its lock.
os.register_at_fork(
    before=lambda: STAGES.add("begun"),  # The latest hook runs first, so this is ahead of the stores' own.
    after_in_parent=lambda: STAGES.add("over"),
    after_in_child=lambda: STAGES.add("over"),
)


def is_asleep(thread):
    """One that is merely kept from a processor is not."""
    try:
        return Path(f"/proc/self/task/{thread.native_id}/stat").read_text().rpartition(")")[2].split()[0] == "S"
    except OSError:  # It has ended, or is only just starting.
        return thread.native_id is not None


def until_the_fork_waits_or_is_over():
    """Either way, no other thread can get further. Several looks rule out a wait for the interpreter's lock."""

    def is_quiet():
        time.sleep(0.005)
        return all(is_asleep(thread) for thread in threading.enumerate() if thread is not threading.current_thread())

    until(lambda: "over" in STAGES or ("begun" in STAGES and all(is_quiet() for _ in range(3))))


@pytest.fixture
def stall(monkeypatch):
    """Stalls the next new connection in the call that is named, during `wait()`. `inside` is set meanwhile."""
    if not os.path.isdir("/proc/self/task"):
        pytest.skip("needs /proc")

    def stall(method, inside, wait):
        def stalled(self, *arguments, **options):
            inside.set()
            wait()
            inside.clear()
            return getattr(sqlite3.Connection, method)(self, *arguments, **options)

        def connect_once(*arguments, **options):
            monkeypatch.undo()
            factory = type("Stalling", (sqlite3.Connection,), {method: stalled})
            return sqlite3.connect(*arguments, **options, factory=factory)

        monkeypatch.setattr(sqlite3, "connect", connect_once)

    STAGES.clear()
    return stall


def child_that_needs_sqlite(inside):
    def child():
        assert not inside.is_set(), "the fork came while a thread was inside SQLite"
        assert ids_in(MemoryStore()) == []

    return child


def test_a_fork_waits_for_a_dropped_memory_store_to_be_closed(stall):
    inside = threading.Event()
    stall("close", inside, until_the_fork_waits_or_is_over)
    stores = [MemoryStore()]
    ids_in(stores[0])
    close(stores[0])
    threading.Thread(target=stores.clear).start()
    assert inside.wait(30)
    assert exit_code(child_that_needs_sqlite(inside)) == 0


def test_a_store_that_is_made_while_a_fork_waits_stays_out_of_sqlite(stall):
    def make_one_during_the_fork():
        until_the_fork_waits_or_is_over()
        stall("create_function", inside, lambda: until(lambda: "over" in STAGES))
        is_making.set()
        ids_in(MemoryStore())

    def hold_the_fork_up():
        is_making.wait(60)
        until_the_fork_waits_or_is_over()

    first_inside, inside, is_making = threading.Event(), threading.Event(), threading.Event()
    stall("create_function", first_inside, hold_the_fork_up)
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
