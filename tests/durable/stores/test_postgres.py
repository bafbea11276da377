import asyncio
import os
import threading
import traceback
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import psycopg
import pytest

from durable import Agent, LeaseLost, StoreError, UsageError, tool
from durable.stores import Commit, Lease, open_store
from durable.stores.postgres import PostgresStore
from harness.testing import ScriptedModel, call
from tests.support.servers import PASSWORD, Postgres, free_port, require, sql


def agent(store, session_id="s", act=lambda: "done"):
    @tool
    async def work() -> str:
        """Do it."""
        result = act()
        return await result if asyncio.iscoroutine(result) else result

    return Agent(session_id, model=ScriptedModel([call("work"), "finished"]), store=store, tools=[work])


@asynccontextmanager
async def lossy(url, port):
    """A relay to our server that lets each commit through, and hangs up in place of every other acknowledgement."""
    commits = []

    async def relay(client_in, client_out):
        server_in, server_out = await asyncio.open_connection("127.0.0.1", port)

        async def pump(source, sink):
            with suppress(ConnectionError):
                while data := await source.read(1 << 16):
                    if source is server_in and b"COMMIT\0" in data:
                        commits.append(data)
                        if len(commits) % 2:
                            break
                    sink.write(data)
            sink.close()

        await asyncio.gather(pump(client_in, server_out), pump(server_in, client_out))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as server:
        yield url.replace(f":{port}/", f":{server.sockets[0].getsockname()[1]}/"), commits


async def test_a_commit_whose_acknowledgement_is_lost_is_neither_dropped_nor_doubled(postgres_url, postgres_server):
    effects = []
    await agent(postgres_url, "reference").run("go")
    async with lossy(postgres_url, postgres_server.port) as (url, commits):
        ours = agent(store := PostgresStore(url, pool_size=1), act=lambda: effects.append(1) or "done")
        assert (await ours.run("go")).text == "finished"
        await ours.steer("once")
        assert [message.text for message in (await ours.state()).queued] == ["once"]
        assert [e.type for e in await ours.entries()] == [e.type for e in await agent(store, "reference").entries()]
        await ours.delete()
        assert await store.read("s") is None
        await store.close()
    assert effects == [1]
    assert len(commits) > 16


async def test_many_workers_create_the_schema_at_once_beside_the_hosts_tables(postgres_url):
    sql(postgres_url, "CREATE TABLE sessions(x int); CREATE TABLE entries(x int); CREATE TABLE mail(x int)")
    stores = [open_store(postgres_url) for _ in range(16)]
    await asyncio.gather(*(agent(store, f"s{n}").run("go") for n, store in enumerate(stores)))
    assert len(await stores[0].sessions(status="completed")) == 16
    assert sql(postgres_url, "SELECT * FROM sessions") == []
    await asyncio.gather(*(store.close() for store in stores))


async def test_a_newer_format_is_refused(postgres_url):
    await open_store(postgres_url).sessions()
    sql(postgres_url, "UPDATE pigo_format SET version = 99")
    with pytest.raises(StoreError, match=r"format 99.*upgrade"):
        await open_store(postgres_url).sessions()


@pytest.mark.parametrize(("route", "runs"), [("postgres_url", 1000), ("pgbouncer_url", 100)])
async def test_many_runs_are_in_progress_at_once_on_ten_connections(request, postgres_url, route, runs):
    store, barrier, connections = open_store(request.getfixturevalue(route)), asyncio.Barrier(runs), []

    async def meet():
        if await barrier.wait() == 0:
            query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename = 'pigo'"
            connections.extend(sql(postgres_url, query + " AND pid <> pg_backend_pid()"))
        return "met"

    results = await asyncio.gather(*(agent(store, f"s{n}", meet).run("go") for n in range(runs)))
    assert {result.text for result in results} == {"finished"}
    assert 0 < len(connections) <= 10
    await store.close()


@pytest.mark.postgres
async def test_a_restart_costs_a_retry_and_a_long_outage_a_clear_error_but_no_entry():
    require("initdb", "postgres")
    with Postgres() as server:
        store = open_store(url := server.new_database())
        restarts = []

        def restart():
            server.stop()
            restarts.append(asyncio.create_task(asyncio.to_thread(server.start)))
            return "done"

        assert (await agent(store, "brief", restart).run("go")).text == "finished"
        await restarts[0]
        with pytest.raises(StoreError, match=f"127.0.0.1:{server.port}"):
            await agent(PostgresStore(url, retry_seconds=0.2), "long", lambda: server.stop() or "done").run("go")
        server.start()
        assert (await agent(store, "long").entries())[-1].type == "call_started"
        again = Agent("long", model=ScriptedModel(["recovered"]), store=store, tools=agent(store).tools.values())
        assert (await again.resume()).text == "recovered"
        await store.close()


async def test_a_cancelled_caller_leaves_no_lease_behind(postgres_url):
    store = open_store(postgres_url)
    await (ours := agent(store)).run("go")
    with psycopg.connect(postgres_url) as blocker:
        blocker.execute("SELECT * FROM pigo_sessions FOR UPDATE")
        waiting = asyncio.create_task(ours.branch(1))
        while not sql(postgres_url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
            await asyncio.sleep(0.01)
        waiting.cancel()
        await asyncio.sleep(0.05)
    await asyncio.wait([waiting])
    assert (await store.acquire(Lease("s", "next", "unknown 0 0", 5))).info.status == "completed"


async def test_a_writer_that_freezes_in_mid_commit_does_not_block_a_takeover(postgres_url):
    store, frozen, thaw = open_store(postgres_url), threading.Event(), threading.Event()

    class Freezing(list):
        def __iter__(self):  # The session's row is locked by now.
            frozen.set()
            thaw.wait(60)
            return super().__iter__()

    await store.acquire(old := Lease("s", "old", "unknown 0 0", 0.001))
    await store.append(old, Commit(0, [b"1"]))
    stale = asyncio.create_task(store.append(old, Commit(1, Freezing([b"stale"]))))
    await asyncio.to_thread(frozen.wait)
    successor = open_store(postgres_url)
    await successor.acquire(new := Lease("s", "new", "unknown 0 0", 60))
    await successor.append(new, Commit(1, [b"2"]))
    thaw.set()
    with pytest.raises(LeaseLost):
        await stale
    assert (await store.read("s")).rows == [b"1", b"2"]


async def start(store, session_id, seconds=60):
    lease = Lease(session_id, f"token of {session_id}", "unknown 0 0", seconds)
    await store.acquire(lease)
    await store.append(lease, Commit(0, [b"1"], "running"))
    return lease


async def test_one_locked_row_costs_one_lease(postgres_url):
    store = open_store(postgres_url)
    leases = [await start(store, f"s{n}", seconds=0.001) for n in range(5)]
    with psycopg.connect(postgres_url) as operator:
        operator.execute("SELECT 1 FROM pigo_sessions WHERE id = 's3' FOR UPDATE")
        held = await store.renew([replace(lease, seconds=60) for lease in leases])
        assert set(held) == {lease.token for lease in leases}
        assert [info.id for info in await store.sessions(status="interrupted")] == ["s3"]


async def test_those_who_wait_for_locked_rows_leave_the_pool_to_others_and_then_get_through(postgres_url):
    store = PostgresStore(postgres_url, pool_size=2)
    for name in "abc":
        await start(store, name)
    with psycopg.connect(postgres_url) as operator:
        operator.execute("SELECT 1 FROM pigo_sessions FOR UPDATE")
        posts = [asyncio.create_task(store.post(name, b"mail")) for name in "abc" * 50]
        assert (await agent(store, "other").run("go")).text == "finished"
        assert not any(post.done() for post in posts)
    await asyncio.gather(*posts)
    assert [len((await store.read(name)).mail) for name in "abc"] == [50, 50, 50]


async def test_a_row_that_stays_locked_is_an_error_that_says_so(postgres_url):
    store = PostgresStore(postgres_url, retry_seconds=0)
    await start(store, "s")
    with psycopg.connect(postgres_url) as operator:
        operator.execute("SELECT 1 FROM pigo_sessions FOR UPDATE")
        with pytest.raises(StoreError, match="end the transaction"):
            await store.post("s", b"mail")


@pytest.mark.postgres
async def test_a_frozen_server_fails_every_run_lets_close_return_and_loses_nothing():
    require("initdb", "postgres")
    with Postgres() as server:
        store = PostgresStore(server.new_database(), pool_size=2, retry_seconds=1)
        in_the_tool, frozen = asyncio.Barrier(61), asyncio.Event()

        async def act():
            await in_the_tool.wait()
            await frozen.wait()
            return "done"

        runs = asyncio.gather(*(agent(store, f"s{n}", act).run("go") for n in range(60)), return_exceptions=True)
        await in_the_tool.wait()
        with server.frozen():
            frozen.set()
            async with asyncio.timeout(120):  # If each run waited for the server in its turn, that would take 150.
                assert {type(outcome) for outcome in await runs} == {StoreError}
                await store.close()
        again = Agent("s7", model=ScriptedModel(["recovered"]), store=store, tools=agent(store).tools.values())
        assert (await again.resume()).text == "recovered"
        await store.close()


@pytest.mark.parametrize(("setting", "used"), [("off", "on"), ("local", "local"), ("remote_apply", "remote_apply")])
async def test_a_commit_waits_for_the_disk_even_where_the_servers_setting_would_not(postgres_url, setting, used):
    store = open_store(f"{postgres_url}?options=-csynchronous_commit%3D{setting}")
    await store.sessions()
    sql(postgres_url, "ALTER TABLE pigo_blobs ADD seen text DEFAULT current_setting('synchronous_commit')")
    await store.save_blobs({"digest": b"body"})
    assert sql(postgres_url, "SELECT seen FROM pigo_blobs") == [(used,)]


async def test_renewals_and_commits_do_not_deadlock(postgres_url):
    store, leases = open_store(postgres_url), [Lease(f"s{n}", f"t{n}", "unknown 0 0", 0.001) for n in range(30)]
    await asyncio.gather(*map(store.acquire, leases))
    for head in range(10):
        appends = (store.append(lease, Commit(head, [b"x"])) for lease in leases)
        await asyncio.gather(store.renew(leases), store.renew(leases[::-1]), *appends)
    await store.close()
    assert sql(postgres_url, "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()") == [(0,)]
    assert {info.head for info in await store.sessions()} == {10}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connections_alone(postgres_url):
    agent(store := PostgresStore(postgres_url, pool_size=1, retry_seconds=0), "parent").run("go").wait()
    if not (pid := os.fork()):
        try:
            agent(store, "child").run("go").wait()
            asyncio.run(store.close())
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    assert {info.id for info in asyncio.run(store.sessions(status="completed"))} == {"parent", "child"}


async def refusal(url):
    with pytest.raises((StoreError, UsageError)) as caught:
        await open_store(url).sessions()
    return "".join(traceback.format_exception(caught.value))


async def test_a_wrong_password_or_database_is_explained_without_the_password(postgres_url):
    for url, reason in ((postgres_url.replace(PASSWORD, PASSWORD * 2), "password"), (postgres_url + "x", "not exist")):
        assert reason in (error := await refusal(url))
        assert PASSWORD not in error


@pytest.mark.parametrize("password", ["hunter2", "x@hunter2", "x/hunter2", "1/hunter2", "hunter2%zz", "1/x?hunter2"])
async def test_no_error_quotes_a_password_however_it_was_typed(password):
    assert "hunter2" not in await refusal(f"postgresql://me:{password}@127.0.0.1:{free_port()}/db")
