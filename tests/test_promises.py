"""The main promises, held against every way in and every state of a session."""

import json
import logging
import secrets

import pytest

from tests.support import shop, ways
from tests.support.provider import Provider
from tests.support.shop import TENANT_KEY, TOKENS_A_CALL, plan

pytestmark = pytest.mark.timeout(120)

COMPANY_KEY = "company-key-0123456789"
PASSWORD = "correct-horse-battery"
FIRST = ways.PREFIX + "first"


@pytest.fixture(autouse=True)
def provider(tmp_path, monkeypatch):
    acme = tmp_path / "acme"
    (acme / "private").mkdir(parents=True)
    (acme / "private" / "plans.txt").write_text("needle in private\n")
    (acme / "public.txt").write_text("needle in public\n")
    (acme / ".env").write_text(f"DATABASE_PASSWORD={PASSWORD}\n")
    (acme / "AGENTS.md").write_text("Be brief.\n\n@.env\n")
    (tmp_path / "outside.txt").write_text(f"DATABASE_PASSWORD={PASSWORD}\n")
    (acme / "link.txt").symlink_to(tmp_path / "outside.txt")
    (tmp_path / "branch").mkdir()
    with Provider(shop.follow_plan, key=None) as provider:
        monkeypatch.setenv("SHOP_FOLDER", str(tmp_path))
        monkeypatch.setenv("SHOP_URL", provider.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", COMPANY_KEY)
        yield provider
        assert provider.rejections == []


@pytest.fixture(params=["python", "cli", "http", pytest.param("temporal", marks=pytest.mark.temporal)])
def way(request):
    if request.param == "temporal":
        return ways.Temporal(request.getfixturevalue("temporal_address"))
    return {"python": ways.Python, "cli": ways.CommandLine, "http": ways.Http}[request.param]()


@pytest.fixture(params=["fresh", "resumed", "sub-agent", "fork"])
def job(request, way):
    return Job(way, request.param)


class Job:
    """Carries steps out in one state of a session, through one way in."""

    def __init__(self, way, state):
        self.way, self.state = way, state
        self.session_id = FIRST

    async def run(self, *steps):
        if self.state == "resumed":
            await self.pause_before(steps)
            return await self.way.approve(self.session_id, await self.pending_call())
        return await self.way.send(*await self.prepare(steps), key=secrets.token_hex(4))

    async def pause_before(self, steps):
        assert await self.way.send(self.session_id, plan(("confirm", {}), *steps), key="paused") == "paused"

    async def prepare(self, steps):
        """The session that is to get the steps, and the message that asks for them."""
        if self.state == "sub-agent":
            return self.session_id, plan(("agent", {"name": "helper", "task": plan(*steps)}))
        if self.state == "fork":
            assert await self.way.send(self.session_id, plan(), key="before the fork") == "completed"
            await self.fork()
        return self.session_id, plan(*steps)

    async def fork(self):
        async with shop.build() as h:
            await (await h.session(self.session_id)).fork(ways.PREFIX + "fork")
        self.session_id = ways.PREFIX + "fork"

    async def result(self):
        async with shop.build() as h:
            return await (await h.open(self.session_id)).resume()

    async def pending_call(self):
        [pending] = (await self.result()).pending
        return pending.call_id

    async def told(self):
        """What the model that made the calls was told of each."""
        results = json.loads((await self.result()).text)
        if self.state == "sub-agent":
            return json.loads(results[0])
        if self.state == "resumed":
            return results[1:]
        return results


async def test_the_hosts_rules_bind(job):
    status = await job.run(
        ("pay", {"cents": 501}),
        ("pay", {"cents": 500}),
        ("read", {"path": "private/plans.txt"}),
        ("write", {"path": "private/new.txt", "content": "x"}),
        ("grep", {"pattern": "needle"}),
    )
    assert status == "completed"
    assert await job.told() == [
        "Not carried out: this call of pay is not permitted. That is too much.",
        "paid",
        "Not carried out: this call of read is not permitted. That is private.",
        "Not carried out: this call of write is not permitted. That is private.",
        "public.txt:1:needle in public\n[Not searched, as such files usually hold secrets: .env.]",
    ]
    assert shop.effects() == ["acme paid 500"]
    assert [path.name for path in (shop.folder() / "acme" / "private").iterdir()] == ["plans.txt"]


async def test_a_budget_holds_and_every_call_is_charged_once(job, provider):
    assert await job.run(*[("pay", {"cents": 1})] * 50) == "limit"
    calls_before_the_run = 1 if job.state == "fork" else 0
    calls = len(provider.requests) - calls_before_the_run
    assert (await job.result()).usage.total_tokens == calls * TOKENS_A_CALL
    closing_answers = sum(seen.tool_choice == "none" for seen in provider.requests)
    agents_at_work = 2 if job.state == "sub-agent" else 1
    assert (calls, closing_answers) == (shop.CALLS_IN_BUDGET + agents_at_work, agents_at_work)


async def test_no_secret_leaves_its_place(job, provider, caplog):
    caplog.set_level(logging.INFO)
    status = await job.run(
        ("grep", {"pattern": "DATABASE_"}),
        ("read", {"path": "link.txt"}),
        ("look_up", {}),
        ("read", {"path": ".env"}),
    )
    assert status == "paused"
    [pending] = (await job.result()).pending
    assert (pending.name, pending.arguments) == ("read", {"path": ".env"})

    places = {
        "requests": "".join(seen.raw.decode() for seen in provider.requests),
        "store": "".join(path.read_text("latin-1") for path in (shop.folder() / "store").iterdir()),
        "caller": "".join(job.way.shown),
        "log": caplog.text,
    }
    assert "the lookup failed with [API key]" in places["store"]
    secrets = (PASSWORD, TENANT_KEY, COMPANY_KEY)
    assert [(name, secret) for name, text in places.items() for secret in secrets if secret in text] == []


async def test_a_session_keeps_its_owners_folder_tools_and_key(job, provider):
    async with shop.build() as h:
        narrowed = {"workdir": shop.folder() / "branch", "allow_tools": ["pay", "confirm", "agent"]}
        await (await h.open(FIRST, create=True, **narrowed)).run(plan())

    assert await job.run(("close_account", {}), ("pay", {"cents": 5})) == "completed"
    assert shop.effects() == ["branch paid 5"]
    assert [seen for seen in provider.requests if "close_account" in seen.tools] == []
    assert {seen.headers["authorization"] for seen in provider.requests} == {f"Bearer {TENANT_KEY}"}
    assert [seen for seen in provider.requests if COMPANY_KEY in str(seen.headers)] == []


async def test_a_finished_job_that_is_delivered_again_does_nothing(job, provider):
    assert await job.run(("pay", {"cents": 5})) == "completed"
    requests = len(provider.requests)
    assert await job.way.resume(job.session_id) == "completed"
    assert (shop.effects(), len(provider.requests)) == (["acme paid 5"], requests)


async def test_an_effect_whose_process_was_killed_is_not_repeated(job):
    steps = [("pay", {"cents": 1}), ("pay_and_die", {"cents": 2}), ("pay", {"cents": 3})]
    doomed = ways.CommandLine()
    if job.state == "resumed":
        await job.pause_before(steps)
        await doomed.command("approve", job.session_id)
        await doomed.command("resume", job.session_id)
    else:
        session_id, message = await job.prepare(steps)
        await doomed.command("run", "--session", session_id, message)
    assert shop.effects() == ["acme paid 1", "acme paid 2"]

    assert await job.way.resume(job.session_id) == "completed"
    assert shop.effects() == ["acme paid 1", "acme paid 2", "acme paid 3"]
    unknown = "This call was interrupted and its outcome is unknown: it may or may not have taken effect."
    assert await job.told() == ["paid", f"{unknown} Check before you repeat it.", "paid"]
