import asyncio
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from durable import Decision, Handle, ModelUnavailable, RunEnded, SessionNotFound, UsageError, WrongOwner
from harness import testing, tool
from harness.temporal import Client, RunFailed
from tests.harness.temporal import desk
from tests.harness.temporal.deaths import noticing_deaths
from tests.support.crash import exit_code
from tests.support.provider import MODELS, Provider, call
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(240)
ANN = {"tenant": "acme", "user": "ann"}


class Company:
    """Worker processes have the company's key and model in their environment. The tenant has a provider of its own."""

    def __init__(self, address, folder, ours, theirs):
        self.folder, self.ours, self.theirs = folder, ours, theirs
        self.address, self.queue = address, secrets.token_hex(6)
        self.h, self.dead = desk.h(), set()
        self.client = Client(self.h, address=address, task_queue=self.queue)
        tenant = {"name": "Acme", "url": f"{theirs.url}/v1", "key": theirs.key, "most_cents": 5000}
        (folder / "acme.json").write_text(json.dumps(tenant))

    @contextmanager
    def worker(self, **env):
        command = [sys.executable, "-m", "harness", "worker", "--app", f"{desk.__name__}:h"]
        command += ["--address", self.address, "--task-queue", self.queue]
        process = subprocess.Popen(command, cwd=Path(__file__).parents[3], env=os.environ | env)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            self.dead.add(f"{process.pid}@{socket.gethostname()}")  # The identity that Temporal gives a worker.

    async def outlast(self, words):
        """Replace each worker that dies, until a session that says this and a harmless one both have an outcome."""
        await self.client.submit("good", "Think.", key="k", meta=ANN)
        await self.client.submit("bad", words, key="k", meta=ANN)
        outcomes = [asyncio.ensure_future(self.client.result(name, "k")) for name in ("bad", "good")]
        while not all(outcome.done() for outcome in outcomes):
            with self.worker() as worker:
                await until(lambda: worker.poll() is not None or all(outcome.done() for outcome in outcomes))
        return outcomes

    def effects(self):
        path = self.folder / "effects"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture
async def company(temporal_address, tmp_path, monkeypatch):
    monkeypatch.setenv("DESK", str(tmp_path))
    with Provider() as ours, Provider(key="the-key-of-acme-0123456789") as theirs:
        company = Company(temporal_address, tmp_path, ours, theirs)
        async with company.h, noticing_deaths(temporal_address, company.queue, company.dead):
            yield company


async def test_after_a_restart_a_run_has_its_tenants_key_skills_deps_and_rules(company):
    refunds = [call("refund", cents=9000), call("refund", cents=900)]
    company.theirs.script += [call("wait"), call("skill", name="policy"), *refunds, "Done."]
    key = await company.client.submit("s", "Refund me.", meta=ANN)
    with company.worker():
        await until(company.effects)
    (company.folder / "gate").touch()
    with company.worker(**company.ours.env, HARNESS_MODEL=MODELS["anthropic"]):
        result = await company.client.result("s", key)

    assert (result.status, result.text) == ("completed", "Done.")
    assert company.effects() == ["waiting", "waiting", "Acme paid 900 to ann"]
    assert (len(company.theirs.requests), company.ours.requests) == (5, [])
    assert "Acme's policy." in company.theirs.requests[2].last.text
    assert (await company.h.usage(by="tenant"))["acme"].total_tokens == result.usage.total_tokens


async def test_a_call_that_kills_its_worker_five_times_gets_an_error_and_its_neighbour_does_not(company):
    def script(seen):
        return seen.results[-1] if seen.results else call("poison" if "poison" in seen.last.text else "ponder")

    company.theirs.script = script
    bad, good = await company.outlast("Take poison.")
    assert (await bad).text.endswith("its process died 5 times while it ran, so the call itself may be the cause.")
    assert company.effects().count("poison") == 5
    assert (await good).text == "pondered"


async def test_a_session_that_dies_eight_times_outside_any_tool_is_given_up(company):
    def die_outside_the_fleet():  # Temporal's retries grow far apart, so only the last death is a worker's.
        desk.h().open("bad", create=True, meta=ANN).wait().run(desk.FATAL_WORDS, key="k").wait()

    for _ in range(7):
        assert await asyncio.to_thread(exit_code, die_outside_the_fleet) == -signal.SIGKILL
    company.theirs.script = lambda seen: "Done."
    bad, good = await company.outlast(desk.FATAL_WORDS)
    with pytest.raises(RunFailed, match="its process died 8 times with no progress"):
        await bad
    assert company.effects().count("fatal") == 8
    assert (await good).text == "Done."


async def test_meta_is_stored_before_any_worker_runs_and_anothers_input_is_refused(site):
    await site.client.submit("s", "hers", key="k", meta=ANN)
    assert [(info.id, info.status, info.meta) for info in await site.h.sessions()] == [("s", "idle", ANN)]
    with pytest.raises(WrongOwner, match="differs in tenant"):
        await site.client.submit("s", "theirs", meta={"tenant": "other"})
    async with site.worker():
        await site.client.result("s", await site.client.submit("s", "more", meta={"tenant": "acme"}))
    assert await site.said() == ["hers", "more"]


async def test_an_edit_and_who_decided_reach_the_log_and_the_tool(site):
    @tool(approval=True)
    def pay(cents: int) -> str:
        """Pay."""
        site.effects.append(cents)
        return "paid"

    site.next_answers.append([testing.call("pay", cents=900), testing.call("pay", cents=1)])
    async with site.worker(tools=[pay]):
        first, second = (await site.client.result("s", await site.client.submit("s", "go", key="k"))).pending
        await site.client.approve("s", first.call_id, arguments={"cents": 500}, by="sam")
        await site.client.deny("s", second.call_id, by="kim")
        assert (await site.client.result("s", "k")).status == "completed"
    decisions = [entry for entry in await site.h.agent("s").entries() if isinstance(entry, Decision)]
    assert [(item.approved, item.by, item.arguments) for item in decisions] == [
        (True, "sam", {"cents": 500}),
        (False, "kim", {}),
    ]
    assert site.effects == [500]


async def test_a_hook_that_fails_for_a_while_loses_no_input_and_fails_no_run(site):
    builds = []

    async def configure(session):
        builds.append(session.id)
        if len(builds) % 2:
            raise ConnectionError("the database is down")
        return {}

    site.next_answers.append(ModelUnavailable("overloaded"))
    async with site.worker(configure=configure):
        await site.client.submit("s", "refund", key="first", meta=ANN)
        await site.client.submit("s", "later", key="second")
        (pending,) = (await site.client.result("s", "first")).pending
        await site.client.approve("s", pending.call_id)
        assert (await site.client.result("s", "second")).text == "later"
    assert (await site.client.result("s", "first")).text == "refunded"
    endings = [entry.status for entry in await site.h.agent("s").entries() if isinstance(entry, RunEnded)]
    assert endings == ["failed", "paused", "completed", "completed"]
    assert (len(builds), site.effects) == (8, ["refund"])


async def test_a_hook_refuses_input_for_good_with_a_usage_error(site):
    def configure(session):
        raise UsageError("this tenant has left")

    async with site.worker(configure=configure):
        with pytest.raises(RunFailed, match="this tenant has left"):
            await site.client.result("s", await site.client.submit("s", "hello", meta=ANN))


async def test_erasing_a_user_takes_the_run_in_progress_and_the_input_that_waits(site):
    def is_on_disk():
        return any(b"PRIVATE" in path.read_bytes() for path in site.folder.glob("sessions.db*"))

    private = {"tenant": "acme", "user": "PRIVATE"}
    await site.client.submit("never-run", "PRIVATE one", meta=private)
    assert is_on_disk()
    assert await site.h.erase(where={"user": "PRIVATE"}) == ["never-run"]
    async with site.worker():
        await site.client.submit("s", "slow", meta=private)
        key = await site.client.submit("s", "PRIVATE two")
        await until(lambda: site.effects)
        assert await site.h.erase(where={"user": "PRIVATE"}) == ["s"]
        with pytest.raises(SessionNotFound):
            await site.client.result("s", key)
        await site.client.result("s", await site.client.submit("s", "anew", meta=ANN))
    assert await site.said() == ["anew"]
    assert [info.id for info in await site.h.sessions()] == ["s"]
    assert not is_on_disk()


def before_the_first(step, store, monkeypatch, interfere):
    """Await `interfere` just ahead of the store's first such step for submitted input."""
    original = getattr(store, step)

    async def wrapper(lease, *rest):
        if lease.session_id.startswith("input-"):
            monkeypatch.setattr(store, step, original)
            await interfere()
        return await original(lease, *rest)

    monkeypatch.setattr(store, step, wrapper)


@pytest.mark.parametrize("step", ["acquire", "append"])
@pytest.mark.parametrize("meta", [ANN, {"tenant": "acme"}, None])
async def test_an_erasure_in_the_middle_of_a_submit_leaves_no_input_behind(site, monkeypatch, step, meta):
    await site.h.open("s", create=True, meta=ANN)

    async def erase_and_give_the_id_to_bob():
        assert await site.h.erase(where=ANN) == ["s"]
        await site.h.open("s", create=True, meta={"tenant": "acme", "user": "bob"})

    before_the_first(step, site.h.store, monkeypatch, erase_and_give_the_id_to_bob)
    with pytest.raises(SessionNotFound, match="was deleted while this input was being submitted"):
        await site.client.submit("s", "PRIVATE", meta=meta)
    assert await site.h.store.sessions(parent="s") == []
    assert not any(b"PRIVATE" in path.read_bytes() for path in site.folder.glob("sessions.db*"))


async def test_input_that_outlives_its_session_is_erased_and_not_run(site):
    await site.client.submit("s", "Ann's", meta=ANN)
    (letter,) = await site.h.store.sessions(parent="s")
    entries = await (await site.h.session(letter.id)).entries()
    await site.h.erase(where=ANN)
    async with Handle(letter.id, site.h.store, parent="s").edit() as missed:  # As if the erasure had not seen it.
        for entry in entries[1:]:
            missed.add(entry)

    async with site.worker():
        await site.client.result("s", await site.client.submit("s", "Bob's", meta={"user": "bob"}))
    assert (await site.said(), await site.h.store.sessions(parent="s")) == (["Bob's"], [])
