"""What an approver's page asks of the app: finding threads, checking one, and a fork's sub-agents."""

import pytest

from durable import BuildChanged, Handle
from harness import AgentDef, Harness, Middleware
from harness.server import Access
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from harness.workdir import Remote
from resolvers import code, fs
from tests.durable.stores.kit import multiply, raw
from tests.harness.server.web import run, turn


def by_header(request):
    user = request.headers.get("user")
    tenant = request.headers.get("tenant", "acme")
    return Access(tenant, meta={"user": user} if user else {}, inspect="staff" in request.headers)


async def listed(http, headers=None, **query):
    answer = await http.get("/sessions", params=query, headers=headers)
    return [item["thread"] for item in answer.raise_for_status().json()["sessions"]]


async def test_no_filter_reaches_or_reveals_more_than_the_caller_has(worker, refund):
    ann, staff = {"user": "ann"}, {"staff": "1"}
    _, server = worker(lambda request: call("refund", cents=1), tools=[refund[0]], auth=by_header)
    async with server as http:
        for thread, who in [("Straße", ann), ("two", {"user": "bob"}), ("three", {"tenant": "other", "user": "ann"})]:
            await run(http, turn("Go", thread), headers=who)
        assert await listed(http, search="STRASSE") == await listed(http, where='{"user": "ann"}') == ["Straße"]
        assert await listed(http, ann, inbox=True) == ["Straße"]
        assert await listed(http, ann, where='{"user": "bob"}') == await listed(http, where='{"tenant": "other"}') == []
        assert (await listed(http, search="bob"), await listed(http, staff, search="bob")) == ([], ["two"])
        assert await listed(http, search="acme") == await listed(http, inbox=True, status="completed") == []

        mine = (await http.get("/sessions", headers=ann)).json()
        assert (mine["inbox"], "meta" in mine["sessions"][0]) == (1, False)
        every = (await http.get("/sessions", headers=staff)).json()
        assert (every["inbox"], every["sessions"][0]["meta"]) == (2, {"tenant": "acme", "user": "bob"})
        for where in ("user", "[]", '{"user": null}'):
            assert (await http.get("/sessions", params={"where": where})).status_code == 422


async def test_a_search_is_paged_and_says_when_it_stopped_short(worker, tmp_path):
    h, server = worker([])

    async def make(*names):
        for name in names:
            await Handle(f"acme/{name}", h.store).assign({"tenant": "acme"})

    await make("miss")
    multiply(url := f"sqlite:///{tmp_path}/s.db", 19_997)
    await make("hit-0", "hit-1", "hit-2", "hit-3")
    raw(url, "UPDATE sessions SET updated = updated - 86400 WHERE id IN ('acme/hit-0', 'acme/hit-1')")
    async with server as http:
        assert await listed(http, search="hit", limit=2, offset=1) == ["hit-2", "hit-1"]
        answer = (await http.get("/sessions?search=hit")).json()
    assert ([item["thread"] for item in answer["sessions"]], answer["partial"]) == (["hit-3", "hit-2", "hit-1"], True)


class Audit(Middleware):
    pass


async def test_a_check_tells_what_a_resume_would_lack_and_changes_nothing(worker, refund):
    h, whole = worker([call("refund", cents=1)], tools=[refund[0]], middleware=[Audit()], auth=by_header)
    _, lacking = worker([], tools=[refund[0]], auth=by_header)
    async with whole as http, lacking as other:
        await run(http, turn("Go"))
        await http.post("/steer?thread=t", json={"text": "Wait"})
        head = (await h.sessions())[0].head
        assert (await http.post("/check?thread=t", json={})).json() == {"problem": "", "queued": ["Wait"]}
        told = (await other.post("/check?thread=t", json={})).json()
        assert told == {"problem": "BuildChanged: the server's log has the cause", "queued": []}
        told = (await other.post("/check?thread=t", json={}, headers={"staff": "1"})).json()
        assert "had middleware Audit, which this build lacks" in told["problem"]
        assert (await http.post("/check?thread=none", json={})).status_code == 404
        assert [info.head for info in await h.sessions()] == [head]


async def test_a_workspace_that_is_out_of_reach_is_a_problem_to_try_again(worker, tmp_path):
    tools = workspace(backend=Remote(["false"], root=tmp_path))
    h, server = worker([], tools=tools, sources=[fs.instructions("AGENTS.md")])
    await Handle("acme/t", h.store).assign({"tenant": "acme"})
    async with server as http:
        assert (await http.post("/run", json=turn("Go"))).status_code == 503
        assert (await http.post("/check?thread=t", json={})).json()["problem"].startswith("Unreachable")


async def test_an_agent_checks_its_build_only_for_a_run_that_could_be_resumed(refund):
    h = Harness.new(model=ScriptedModel([call("refund", cents=1)]), tools=[refund[0]], store="memory://")
    await h.agent("t").run("Go")
    lacking = await Harness.new(model=ScriptedModel([]), store=h.store).open("t")
    await lacking.check()
    with pytest.raises(BuildChanged, match="tool refund"):
        await lacking.check(resume=True)
    await lacking.cancel()
    await lacking.check(resume=True)


async def test_a_fork_serves_its_origins_sub_agent_only_to_a_caller_who_reaches_the_origin(worker):
    clerk = code.agents(AgentDef(name="clerk", description="Works.", prompt="Work."))
    h, server = worker([call("agent", name="clerk", task="Go"), "Filed.", "Ok."], agents=[clerk], auth=by_header)
    async with server as http:
        await run(http, turn("Go"))
        for tenant, status in [("acme", 200), ("other", 404)]:
            await (await h.session("acme/t")).fork(f"{tenant}/copy")
            who = {"tenant": tenant}
            (child,) = (await http.get("/entries?thread=copy", headers=who)).json()["children"].values()
            assert (await http.get(f"/entries?thread=copy&agent={child}", headers=who)).status_code == status
