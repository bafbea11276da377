"""Many sessions at once in one process."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from durable.stores import Commit, Lease, open_store
from tests.support.provider import Provider
from tests.support.statements import before_each_statement

CROWD = """
import asyncio, resource, sys
from harness import Harness

async def main():
    async with Harness.new(model="openai-chat/local", store="memory://") as h:
        results = await asyncio.gather(*(h.agent(f"s{n}").run("Go.") for n in range(200)))
    print({result.text for result in results}, resource.getrlimit(resource.RLIMIT_NOFILE)[0])

resource.setrlimit(resource.RLIMIT_NOFILE, (128, int(sys.argv[1])))
asyncio.run(main())
"""


@pytest.mark.parametrize(("hard_limit", "soft_limit_after"), [(1000, 512), (128, 128)])
def test_more_requests_than_open_files_raise_the_soft_limit_or_take_turns(hard_limit, soft_limit_after, tmp_path):
    with Provider(lambda seen: "Done.") as provider:
        env = os.environ | provider.env | {"PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-c", CROWD, str(hard_limit)]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{{'Done.'}} {soft_limit_after}\n", "")


ON_SERVERS_TOO = pytest.mark.parametrize(
    "store_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)], indirect=True
)


@ON_SERVERS_TOO
async def test_leases_are_renewed_ahead_of_a_backlog(store_url, monkeypatch):
    is_queued = threading.Event()
    is_renewed = threading.Event()
    places = itertools.count()
    let_through = []

    def hold_reads(sql):
        """All but the first few are stuck until the renewal is through."""
        if "'backlog'" in sql:
            let_through.append((is_queued if next(places) < 64 else is_renewed).wait(30))

    before_each_statement(monkeypatch, store_url, hold_reads)
    store = open_store(store_url)
    await store.acquire(lease := Lease("s", "token", "elsewhere", 60))
    backlog = [asyncio.create_task(store.read("backlog")) for _ in range(500)]
    renewal = asyncio.create_task(store.renew([lease]))
    await asyncio.sleep(0)
    is_queued.set()
    assert await renewal == {"token": []}
    is_renewed.set()
    await asyncio.gather(*backlog)
    assert let_through == [True] * 500
    await store.close()


@ON_SERVERS_TOO
async def test_one_renewal_tells_thousands_of_leases_apart(store_url):
    store = open_store(store_url)
    leases = [Lease(f"s{n}", f"token-{n}", "elsewhere", 60 + n % 2) for n in range(2100)]
    held = leases[::100] + leases[-1:]
    for lease in held:
        await store.acquire(lease)
        await store.append(lease, Commit(0, [b"1"]))
    await store.post("s2099", b"Hello.")
    await store.release(held.pop(0))
    renewed = await store.renew(leases)
    assert {token: [item.body for item in mail] for token, mail in renewed.items()} == {
        lease.token: [b"Hello."] if lease.session_id == "s2099" else [] for lease in held
    }
    await store.close()
