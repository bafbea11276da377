"""A long session is read from its last compaction, and whatever came before that is still found."""

import io
from dataclasses import replace

import pytest

from durable import (
    Agent,
    Compacted,
    Custom,
    Decision,
    Handle,
    KeyConflict,
    Middleware,
    Op,
    Reply,
    RunStarted,
    SessionNotFound,
    StoreError,
    tool,
)
from durable.stores import MemoryStore, SQLiteStore, open_store, transfer
from harness import Harness
from harness.testing import ScriptedModel, call
from tests.durable.stores.kit import close, on_a_small_disk, raw, sqlite

ON_SERVERS_TOO = pytest.mark.parametrize(
    "store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)
TURNS = 160
LOSE_AN_OLD_REPLY = "DELETE FROM entries WHERE seq = {}"


def words(n):
    return f"Turn {n}. " * 20


@tool(approval=True)
def refund() -> str:
    """Refund the order."""
    return "Refunded."


def answer(request):
    last = request.messages[-1].text
    if request.purpose != "step":
        return "A summary."
    return call("refund") if last == "Refund." else f"Seen: {last[:8]}"


def agent_on(store, session_id="s", **options):
    return Agent(session_id, model=ScriptedModel(answer), store=store, tools=[refund], **options)


async def aged(store):
    """It is steered and has an approval early on, is compacted twice, and has one turn after that."""
    agent = agent_on(store)
    [pending] = (await agent.run("Refund.")).pending
    await agent.approve(pending.call_id)
    await agent.steer("Be brief.", key="brief")
    await agent.resume()
    for n in range(TURNS):
        await agent.run(words(n), key=f"key-{n}")
        if n in (TURNS // 2, TURNS - 2):
            await agent.compact()
    return agent


async def first_reply_after(agent, text):
    turns = await agent.transcript()
    return turns[[turn.text for turn in turns].index(text) + 1]


@ON_SERVERS_TOO
async def test_opening_and_running_read_nothing_that_compaction_folded_away(store_url, tmp_path):
    store = open_store(store_url)
    lost = (await first_reply_after(await aged(store), words(3))).id
    raw(store_url, LOSE_AN_OLD_REPLY.format(lost))
    h = Harness.new(model=ScriptedModel(answer), store=store, tools=[refund])
    assert (await (await h.open("s")).run("One more.", key="new")).text == "Seen: One more"
    assert (await Handle("s", store).state()).status == "completed"
    assert [turn.text for turn in await Handle("s", store).transcript(limit=2)] == ["One more.", "Seen: One more"]
    for needs_it in (Handle("s", store).transcript(), Handle("s", store).transcript(limit=999), agent_on(store).log()):
        with pytest.raises(StoreError, match="damaged"):
            await needs_it
    await store.close()


@ON_SERVERS_TOO
async def test_keys_and_decisions_from_before_a_compaction_still_count(store_url):
    store = open_store(store_url)
    whole = await (await aged(store)).log()
    for n in (0, TURNS // 2, TURNS // 2 + 1, TURNS - 2, TURNS - 1):
        assert (await agent_on(store).run(words(n), key=f"key-{n}")).text == f"Seen: {words(n)[:8]}"
    with pytest.raises(KeyConflict):
        await agent_on(store).run("Other words.", key="key-1")
    await agent_on(store).steer("Be brief.", key="brief")
    with pytest.raises(KeyConflict):
        await agent_on(store).steer("Be long.", key="brief")
    [decision] = whole.everywhere(Decision)
    await agent_on(store).approve(decision.call_id)
    state = await agent_on(store).state()
    assert (state.leaf, state.queued) == (whole.head, ())
    await store.close()


@ON_SERVERS_TOO
async def test_a_lazy_log_says_all_that_a_whole_one_does(store_url):
    store = open_store(store_url)
    whole = await (await aged(store)).log()
    questions = (
        lambda log: (log.view, log.trail, log.states, log.setup, log.tokens),
        lambda log: log.transcript(),
        lambda log: list(log),
        lambda log: log[1],
        lambda log: [list(log.everywhere(kind)) for kind in (RunStarted, Custom, Compacted, Reply)],
        lambda log: log.result(log.find_run("key-7")),
    )
    for ask in questions:
        assert ask(await Handle("s", store).log(lazy=True)) == ask(whole)
    await store.close()


async def test_middleware_can_read_the_whole_history_of_its_run():
    seen = []

    class Reading(Middleware):
        async def wrap_run(self, run, next):
            seen.append(run.log.transcript()[0].text)
            return await next()

    await aged(store := MemoryStore())
    await agent_on(store, middleware=[Reading()]).run("More.")
    assert seen == ["Refund."]


async def test_a_branch_from_before_the_compaction_has_its_own_history_and_keeps_every_key():
    agent = await aged(store := MemoryStore())
    await Handle("s", store).branch((await first_reply_after(agent, words(0))).id)
    await agent_on(store).run("Anew.")
    view = (await Handle("s", store).log(lazy=True)).view
    assert [turn.text for turn in view[-4:]] == [words(0), "Seen: Turn 0. ", "Anew.", "Seen: Anew."]
    assert view[0].text == "Refund."
    assert (await agent_on(store).run(words(50), key="key-50")).text == "Seen: Turn 50."


async def test_a_fork_and_a_restored_copy_are_read_from_the_compaction_and_know_the_keys(tmp_path):
    agent = await aged(MemoryStore())
    await agent.fork("twin")
    await transfer.export(agent.store, stream := io.BytesIO())
    await transfer.restore(copy := SQLiteStore(tmp_path / "copy.db"), io.BytesIO(stream.getvalue()))
    sqlite(copy.path, LOSE_AN_OLD_REPLY.format((await first_reply_after(agent, words(3))).id))
    for store, name in ((agent.store, "twin"), (copy, "s"), (copy, "twin")):
        assert (await agent_on(store, name).run(words(140), key="key-140")).text == "Seen: Turn 140"
        assert (await Handle(name, store).transcript(limit=1))[0].text == "Seen: Turn 159"


async def test_a_damaged_start_of_a_run_repeats_no_key_whether_or_not_it_was_indexed(tmp_path):
    agent = await aged(store := SQLiteStore(tmp_path / "store.db"))
    for n in range(20):
        await agent.run(words(n), key=f"later-{n}")
    log = await agent.log()
    damage = "UPDATE entries SET body = replace(body, 'run_started', 'run_stXrted') WHERE seq = {}"
    sqlite(store.path, damage.format(log.find_run("key-1").id))
    with pytest.raises(StoreError, match="damaged"):
        await agent_on(store).run(words(1), key="key-1")
    sqlite(store.path, damage.format(log.find_run("later-1").id))
    await agent.compact()
    with pytest.raises(StoreError, match="damaged"):
        await agent_on(store).run(words(1), key="later-1")


async def test_a_lazy_log_never_reads_a_later_session_with_the_same_id_and_a_whole_one_outlives_its_session(tmp_path):
    await aged(store := SQLiteStore(tmp_path / "store.db"))
    lazy = await (session := Handle("s", store)).log(lazy=True)
    whole = await session.log()
    await session.delete()
    assert sqlite(store.path, "SELECT count(*) FROM landmarks") == [(0,)]
    await aged(store)
    with pytest.raises(SessionNotFound, match="was deleted"):
        lazy.transcript()
    assert whole.transcript()[0].text == "Refund."


async def test_a_subclass_that_changes_rows_on_their_way_out_is_not_passed_by():
    class Masking(MemoryStore):
        async def read(self, session_id, after=0):
            stored = await super().read(session_id, after)
            return stored and replace(stored, rows=[row.replace(b"Turn", b"****") for row in stored.rows])

    await aged(store := Masking())
    assert not any("Turn" in turn.text for turn in (await Handle("s", store).log(lazy=True)).transcript())


def as_format_2(path):
    sqlite(path, "DROP TABLE landmarks; PRAGMA user_version=2")


async def test_migration_indexes_the_sessions_that_are_compacted_already(tmp_path):
    agent = await aged(store := SQLiteStore(tmp_path / "store.db"))
    lost = (await first_reply_after(agent, words(3))).id
    await store.close()
    as_format_2(store.path)
    sqlite(store.path, LOSE_AN_OLD_REPLY.format(lost))
    assert (await agent_on(store).run(words(140), key="key-140")).text == "Seen: Turn 140"
    assert sqlite(store.path, "PRAGMA user_version") == [(3,)]


def test_a_read_only_file_that_has_no_index_is_read_whole(tmp_path):
    def scenario(disk):
        store = SQLiteStore(disk.folder / "store.db")
        Op(aged(store)).wait()
        close(store)
        as_format_2(store.path)
        disk.make_read_only()
        assert Handle("s", store).state().wait().status == "completed"

    on_a_small_disk(tmp_path, scenario)
