"""Whose a thread is, who decides in it, and who carries it on."""

import asyncio

import pytest

from durable import Decision, MemoryStore, Message, Middleware, RunStarted, Setup, Store
from harness import Harness, ToolContext, tool
from harness.server import ALL_SESSIONS, Access, create_app, supervising
from harness.testing import ScriptedModel, call
from tests.harness.server.crowd import Crowd
from tests.harness.server.web import run, said, serving, turn, until, yes

CALLERS = {
    "ann": Access("acme", meta={"user": "ann"}, name="ann", revise=True),
    "bob": Access("acme", meta={"user": "bob"}, approve=True, inspect=True, revise=True),
    "sam": Access("acme", name="sam", approve=True),
    "other": Access("other"),
    "root": Access(ALL_SESSIONS, approve=True),
}
ANN, BOB, SAM, OTHER, ROOT = ({"who": name} for name in CALLERS)


def by_header(request):
    return CALLERS[request.headers["who"]]


async def threads(http, who):
    return [item["thread"] for item in (await http.get("/sessions", headers=who)).json()["sessions"]]


def interrupt_of(events):
    (interrupt,) = events[-1]["outcome"]["interrupts"]
    return interrupt


async def test_another_users_thread_is_a_404_on_every_route(worker, refund):
    h, server = worker([call("refund", cents=1)], tools=[refund[0]], auth=by_header)
    async with server as http:
        body = turn("Refund", forwardedProps={"meta": {"user": "bob"}})
        asked = interrupt_of(await run(http, body, headers=ANN))
        before = await (await h.session("acme/t")).info()
        assert before.meta == {"tenant": "acme", "user": "ann"}

        runs = [body, turn("Mine"), turn(), turn(resume=[yes(asked)]), turn(forwardedProps={"regenerate": 5})]
        posts = [("run", item) for item in runs]
        posts += [("steer", {"text": "Hi"}), ("decide", {"callId": asked["id"], "approved": True}), ("cancel", {})]
        posts += [("check", {})]
        posts += [("rename", {"title": "Mine"}), ("annotate", {"messageId": 5, "note": 1}), ("delete", {})]
        answers = [await http.post(f"/{route}?thread=t", json=item, headers=BOB) for route, item in posts]
        for route in ("events", "session", "entries", "file"):
            answers.append(await http.get(f"/{route}?thread=t", headers=BOB))
        assert {(item.status_code, item.json()["error"]) for item in answers} == {(404, "there is no thread 't'")}
        assert await (await h.session("acme/t")).info() == before

        assert [await threads(http, who) for who in (ANN, BOB, SAM, OTHER)] == [["t"], [], ["t"], []]
        inboxes = [(await http.get("/pending", headers=who)).json()["pending"] for who in (ANN, BOB, SAM, OTHER)]
        found = [[(item["thread"], item["interrupt"]["id"]) for item in inbox] for inbox in inboxes]
        assert found == [[("t", asked["id"])], [], [("t", asked["id"])], []]


async def test_of_two_users_who_start_one_thread_together_only_one_has_it(worker):
    h, server = worker(["Ok."] * 5, auth=by_header)
    async with server as http:
        for thread in "abcde":
            body = turn("Hi", thread)
            answers = await asyncio.gather(*(http.post("/run", json=body, headers=who) for who in (ANN, BOB)))
            owner = (await (await h.session(f"acme/{thread}")).info()).meta["user"]
            assert [item.status_code for item in answers] == ([200, 404] if owner == "ann" else [404, 200])


async def test_a_thread_with_no_meta_is_its_tenants_and_takes_that_meta_when_run(worker):
    h, server = worker(["Ok."] * 2, auth=by_header)
    await h.agent("acme/t").run("Hi")
    async with server as http:
        assert [await threads(http, who) for who in (ANN, SAM)] == [[], ["t"]]
        assert (await http.post("/run", json=turn("Mine"), headers=ANN)).status_code == 404
        assert (await http.post("/check?thread=t", json={}, headers=SAM)).json() == {"problem": "", "queued": []}
        assert [info.meta for info in await h.sessions()] == [{}]
        await run(http, turn("Again"), headers=SAM)
        assert (await http.post("/run", json=turn(thread="new"), headers=SAM)).status_code == 422
    assert [info.meta for info in await h.sessions()] == [{"tenant": "acme"}]


async def test_a_session_runs_as_its_own_meta_says_whoever_posts(worker):
    @tool
    def whose(ctx: ToolContext) -> str:
        """Say whose."""
        return ctx.deps

    script = [call("whose"), lambda request: request.messages[-1].text] * 3
    h, server = worker(script, tools=[whose], auth=by_header, configure=lambda it: {"deps": it.meta["user"]})
    async with server as http:
        for thread, who in (("t", ANN), ("t", SAM), ("acme/t", ROOT)):
            assert said(await run(http, turn("Whose?", thread), headers=who)) == "ann"
        await (await h.session("acme/t")).fork("other/t")
        assert (await http.post("/run", json=turn("Whose?"), headers=OTHER)).status_code == 409


async def test_a_caller_who_lacks_a_sessions_code_needs_leave_to_run_it(worker):
    callers = {
        "ann": Access("acme", options={"deps": "acme"}),
        "root": Access(ALL_SESSIONS, inspect=True),
        "sam": Access("acme", allow_changes=True),
    }
    _, server = worker(["Ok."] * 3, auth=lambda request: callers[request.headers["who"]])
    async with server as http:
        for _ in range(2):
            await run(http, turn("Hi"), headers=ANN)
        refused = await http.post("/run", json=turn("Hi", "acme/t"), headers=ROOT)
        assert (refused.status_code, "built with deps" in refused.json()["error"]) == (409, True)
        assert said(await run(http, turn("Hi"), headers=SAM)) == "Ok."


class Released:
    """A store that has only the protocol of version 0.1, and knows nothing of meta."""

    def __init__(self):
        self._inner = MemoryStore()
        for name in vars(Store):  # `isinstance` does not ask `__getattr__` on every version of Python.
            if not name.startswith("_"):
                setattr(self, name, getattr(self, name))

    def __getattr__(self, name):
        if name not in vars(Store):
            raise AttributeError(name)
        return getattr(self._inner, name)

    async def append(self, lease, commit):
        released = (commit.head, commit.rows, commit.status, commit.workdir, commit.taken, commit.release)
        return await self._inner.append(lease, type(commit)(*released))


async def test_a_store_with_only_the_released_protocol_serves_and_keeps_users_apart(refund, tmp_path):
    model = ScriptedModel([call("refund", cents=1), "Done."])
    h = Harness.new(model=model, tools=[refund[0]], store=Released(), workdir=tmp_path)
    async with serving(create_app(h, auth=by_header)) as http:
        asked = interrupt_of(await run(http, turn("Refund"), headers=ANN))
        assert said(await run(http, turn(resume=[yes(asked)]), headers=SAM)) == "Done."
        assert await threads(http, SAM) == ["t"]
        for route in ("session", "entries", "events"):
            assert [(await http.get(f"/{route}?thread=t", headers=who)).status_code for who in (ANN, BOB)] == [200, 404]


@pytest.mark.parametrize("route", ["decide", "run"])
async def test_an_edit_of_a_tenants_own_tool_is_checked_and_records_who_made_it(worker, refund, route):
    h, server = worker([call("refund", cents=900), "Done."], auth=by_header, configure=lambda _: {"tools": [refund[0]]})
    async with server as http:
        asked = interrupt_of(await run(http, turn("Refund"), headers=ANN))

        async def decide(who, **payload):
            answer = yes(asked, **payload)
            body = turn(resume=[answer]) if route == "run" else {"callId": asked["id"], **answer["payload"]}
            return (await http.post(f"/{route}?thread=t", json=body, headers=who)).status_code

        assert await decide(ANN, arguments={"cents": 5}) == 403
        for wrong in ({"cents": "many"}, {"cent": 5}, [5]):
            assert await decide(SAM, arguments=wrong) == 422
        assert await decide(SAM, arguments={"cents": 5}, approved=False) == 422
        assert await decide(SAM, by="ann") == 422
        assert len(await h.pending()) == 1

        assert [await decide(SAM, arguments={"cents": cents}) for cents in (5, 5, 6)] == [200, 200, 409]
        await run(http, turn(), headers=ANN)
    (decision,) = (await (await h.session("acme/t")).log()).everywhere(Decision)
    assert (decision.by, decision.arguments, refund[1]) == ("sam", {"cents": 5}, [5])


async def test_a_request_follows_the_run_that_a_supervisor_has_just_taken(worker, refund, tmp_path):
    taken, crowd = asyncio.Event(), Crowd(tmp_path / "s.db")

    class Slow(Middleware):
        async def wrap_run(self, run, next):
            if run.resumed:
                crowd.expect(2)
                taken.set()
                await crowd.has_met.wait()
            return await next()

    script = [call("refund", cents=1), "Done."]
    h, server = worker(script, tools=[refund[0]], middleware=[Slow()], store=crowd, auth=crowd.auth)
    async with server as http, supervising(h):
        asked = interrupt_of(await run(http, turn("Refund")))
        await http.post("/decide?thread=t", json={"callId": asked["id"], "approved": True})
        await taken.wait()
        streams = await asyncio.gather(run(http, turn()), run(http, turn(resume=[yes(asked)])))
    assert [events[-1]["result"]["text"] for events in streams] == ["Done."] * 2
    assert refund[1] == [1]


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.02)


async def has_completed(h, session_id):
    return (await (await h.session(session_id)).info()).status == "completed"


async def test_a_decision_gives_a_thread_its_tenants_meta_so_that_it_goes_on_as_that_tenant(worker):
    paid = []

    @tool(approval=True)
    def refund(ctx: ToolContext, cents: int) -> str:
        """Refund."""
        paid.append((ctx.deps, cents))
        return "refunded"

    earlier, _ = worker([call("refund", cents=900)], tools=[refund])
    (asked,) = (await earlier.agent("acme/t").run("Refund")).pending
    h, server = worker(["Done."], tools=[refund], auth=by_header, configure=lambda it: {"deps": it.meta["tenant"]})
    async with server as http, supervising(h):
        body = {"callId": asked.call_id, "approved": True, "arguments": {"cents": 5}}
        assert (await http.post("/decide?thread=t", json=body, headers=SAM)).status_code == 200
        await wait_until(lambda: has_completed(h, "acme/t"))
    assert paid == [("acme", 5)]


async def test_a_decision_does_not_set_off_a_run_with_another_tenants_options(worker, refund):
    h, server = worker([call("refund", cents=1)], tools=[refund[0]], auth=by_header, configure=lambda _: {})
    (asked,) = (await h.agent("acme/t", meta={"tenant": "other"}).run("Refund")).pending
    async with server as http:
        refused = await http.post("/decide?thread=t", json={"callId": asked.call_id, "approved": True}, headers=SAM)
    assert (refused.status_code, len(await h.pending())) == (409, 1)


async def test_a_tenants_run_from_version_0_1_waits_for_a_caller_who_has_its_options(worker, tmp_path, caplog):
    options = {"model": ScriptedModel(["On acme's key."])}
    h, server = worker(["On the company's key."], auth=lambda _: Access("acme", workdir=tmp_path, options=options))
    snapshot = h.snapshot()
    await snapshot.save(h.store)
    async with (await h.session("acme/t", missing_ok=True)).edit() as session:
        for entry in (Setup(str(tmp_path), snapshot.digest), RunStarted("r1"), Message(("Hi",))):
            session.add(entry)

    async def has_left_it():
        return "did not record what it was built with" in caplog.text

    async with server as http, supervising(h):
        await wait_until(has_left_it)
        assert (await (await h.session("acme/t")).info()).head == 3
        assert said(await run(http, turn())) == "On acme's key."


async def test_a_follower_on_a_store_with_only_the_released_protocol_gets_its_own_thread_to_the_end(gate, tmp_path):
    opened, slow, calls = gate
    h = Harness.new(model=ScriptedModel([call("slow"), "Done."]), tools=[slow], store=Released(), workdir=tmp_path)
    async with serving(create_app(h, auth=by_header)) as http:
        async with http.stream("POST", "/run", json=turn("Hi"), headers=ANN) as response:
            await until(response, "TOOL_CALL_END")
        assert (await http.get("/events?thread=t", headers=BOB)).status_code == 404
        async with http.stream("GET", "/events?thread=t", headers=ANN) as response:
            opened.set()
            assert (await until(response, "RUN_FINISHED"))[-1]["result"]["text"] == "Done."
    assert calls == [1]
