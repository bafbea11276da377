"""PostgreSQL and fleet figures, on throwaway loopback servers with a scripted model: `python benchmarks/fleet.py`.

Needs initdb, postgres and temporal on PATH. The servers, the workers and this driver share the machine; fsync is on.
"""

import argparse
import asyncio
import os
import secrets
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from durable import Tuning
from durable.stores import Commit, Lease, open_store
from tests.harness.temporal.fleet import App, Workers, until
from tests.support.servers import Postgres, Temporal, sql


def new_app(site, **settings):
    postgres, temporal, folder = site
    return App(
        postgres.new_database(), temporal.address, tempfile.mkdtemp(dir=folder), secrets.token_hex(6), **settings
    )


async def median_ms(action, times):
    seconds = []
    for _ in range(times):
        start = time.perf_counter()
        await action()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1000


async def commit(site):
    store, lease, heads = open_store(new_app(site).store), Lease("s", "t", "unknown 0 0", 60), iter(range(500))
    await store.acquire(lease)
    ms = await median_ms(lambda: store.append(lease, Commit(next(heads), [b"x" * 500])), 500)
    print(f"one commit of 500 bytes: {ms:.2f} ms (median of 500)")
    await store.close()


async def listing(site):
    for count in (10_000, 100_000):
        store = open_store(url := new_app(site).store)
        await store.sessions()
        sql(
            url,
            f"""INSERT INTO pigo_sessions(id, parent, status, head, created, updated, token, owner, lease_ends)
            SELECT 'user-' || n % 1000 || '/' || n, '', CASE WHEN n % 100 = 0 THEN 'paused' ELSE 'completed' END,
            1, n, n, '', '', 0 FROM generate_series(1, {count}) n; ANALYZE""",
        )
        for filters in ({}, {"status": "paused"}, {"status": "interrupted"}, {"prefix": "user-7/"}, {"limit": None}):
            filters = {"limit": 50} | filters
            ms = await median_ms(lambda store=store, filters=filters: store.sessions(**filters), 5)
            print(f"listing among {count:,} sessions, {filters}: {ms:.1f} ms (median of 5)")
        await store.close()


async def concurrent(site):
    for count in (100, 1000):
        app = new_app(site, lease_seconds=Tuning().lease_seconds, tool_seconds=1)
        async with app.harness() as h:
            start = time.perf_counter()
            results = await asyncio.gather(*(h.agent(f"s{n}").run("go") for n in range(count)))
            seconds = time.perf_counter() - start
            [(connections,)] = sql(
                app.store, "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_catalog"
            )
        done = sum(result.status == "completed" for result in results)
        print(
            f"{count} runs at once, two 1 s tools each: {done} completed in {seconds:.1f} s, {connections} connections"
        )


async def throughput(site, runs=300):
    for label, settings in (("instant tools", {}), ("0.5 s tools, max_runs=10", {"tool_seconds": 0.5, "max_runs": 10})):
        for count in (1, 2):
            app = new_app(site, lease_seconds=Tuning().lease_seconds, **settings)
            async with app.harness() as h:
                with Workers(app) as workers:
                    await workers.grow_to(count)
                    client = app.client(h)
                    await client.result("warm-up", await client.submit("warm-up", "go"))
                    start = time.perf_counter()
                    keys = await asyncio.gather(*(client.submit(f"s{n}", "go") for n in range(runs)))
                    for n, key in enumerate(keys):
                        assert (await client.result(f"s{n}", key)).status == "completed"
                    rate = runs / (time.perf_counter() - start)
            print(f"{count} worker(s), {runs} runs of 3 model calls and 2 tools, {label}: {rate:.1f} runs/s")


async def failover(site):
    for lease_seconds, trials in ((3, 3), (Tuning().lease_seconds, 3)):
        seconds = [
            await one_failover(new_app(site, lease_seconds=lease_seconds, tool_seconds=600)) for _ in range(trials)
        ]
        print(f"SIGKILL to next tool call, lease_seconds={lease_seconds}: {', '.join(f'{s:.1f} s' for s in seconds)}")


async def one_failover(app):
    async with app.harness() as h:
        with Workers(app) as workers:
            await workers.grow_to(1)
            await app.client(h).submit("s", "go")
            await until(lambda: app.notes("effects"))
            await workers.grow_to(2)
            workers.kill(workers.processes[0])
            start = time.perf_counter()
            await until(lambda: len(app.notes("effects")) == 2)
            return time.perf_counter() - start


def main():
    experiments = {item.__name__: item for item in (commit, listing, concurrent, throughput, failover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=experiments, nargs="+", default=list(experiments))
    names = parser.parse_args().only
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start")
    with Postgres(fsync=True) as postgres, Temporal() as temporal, tempfile.TemporaryDirectory() as folder:
        for name in names:
            asyncio.run(experiments[name]((postgres, temporal, folder)))


if __name__ == "__main__":
    main()
