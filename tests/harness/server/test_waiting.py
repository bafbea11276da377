"""Webhooks, waits, progress and late results over HTTP."""

import asyncio
import gzip

import pytest
from fastapi import FastAPI

from durable import OUTCOME_UNKNOWN, Middleware, ToolContext, tool
from harness import AgentDef, Harness
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from harness.viewer import export
from resolvers import code
from tests.harness.server.web import parse, run, said, serving, turn, yes
from tests.support.jobs import Jobs

DONE = {"url": "orders.csv"}
THREAD = {"thread": "t"}
FORM = "application/x-www-form-urlencoded"
AGENTS = [code.agents(*(AgentDef(name=name, description="Exports.", prompt="Export.") for name in ("boss", "clerk")))]


@pytest.fixture
def jobs():
    return Jobs()


def staff(request):
    return Access("acme", inspect=True, approve=True, revise=True)


async def session(http, **query):
    return (await http.get("/session", params=THREAD | query)).json()


async def signal(http, jobs, data=DONE):
    return await http.post(f"/signals/{jobs.address}", json=data)


def chat(messages):
    return [(item["role"], item["content"] or item["toolCalls"][0]["function"]["name"]) for item in messages]


def snapshots(events):
    return [chat(event["messages"]) for event in events if event["type"] == "MESSAGES_SNAPSHOT"]


def notes(events):
    return [event["value"] for event in events if event.get("name") == "tool_progress"]


async def test_a_webhook_needs_only_its_address_when_the_app_is_mounted_behind_auth(jobs, tmp_path):
    h = Harness.new(model=ScriptedModel([call("export"), "Here."]), tools=jobs.tools, store="memory://")
    host = FastAPI()
    host.mount("/agent", create_app(h, auth=lambda request: None))
    agent = h.agent("s")
    await agent.run("Export.")

    async def post(address):
        response = await http.post(f"/agent/signals/{address}", json=DONE)
        return response.status_code, response.json()

    async with serving(host) as http:
        assert (await http.get(f"/agent/signals/{jobs.address}")).status_code == 405
        unknown = (404, {"error": "no call has this address: it is mistyped, or its session was deleted"})
        assert [await post(wrong) for wrong in (jobs.address[:-1], "nobody", "%00.%FF")] == [unknown] * 3
        assert await post(jobs.address) == (202, {"signal": "accepted"})
        assert await post(jobs.address) == (200, {"signal": "repeat"})
        await agent.resume()
        assert await post(jobs.address) == (410, {"signal": "over"})
    assert jobs.mailed == ["orders"]


async def test_a_webhooks_body_is_read_as_senders_write_it_and_a_bad_one_uses_nothing_up(worker, jobs):
    got = []

    @tool(resumable=True)
    async def hear(ctx: ToolContext) -> None:
        await ctx.step("start", jobs.start, ctx.address("done"))
        got.append(await ctx.wait("done"))

    good = [
        (b"", "application/json", None),
        (b'\xef\xbb\xbf{"a": 1}\r\n', "application/cloudevents+json; charset=utf-8", {"a": 1}),
        (b'{"a": "b=c"}', FORM, {"a": "b=c"}),
        (b"to=%2B1+2&tag=a&tag=b&note=", FORM, {"to": "+1 2", "tag": ["a", "b"], "note": ""}),
        (b'{"a": NaN}', "application/json", {"a": None}),
        (b"<done/>", "text/xml", "<done/>"),
    ]
    bad = [
        (b'{"a": ', {"content-type": "application/json"}, 422),
        (b'{"a": ', {"content-type": FORM}, 422),
        (b"[" * 100_000, {}, 422),
        (b"[" * 500 + b"]" * 500, {}, 422),
        (b"a=%FF", {"content-type": FORM}, 415),
        (b"\xff\xfe", {}, 415),
        (b"--x--", {"content-type": "multipart/form-data; boundary=x"}, 415),
        (gzip.compress(b"{}"), {"content-encoding": "gzip"}, 415),
        (b"x" * 1_000_001, {}, 413),
        (b"x" * 2_000_000, {}, 413),
    ]
    _, app = worker([call("hear"), "Heard."] * len(good), tools=[hear])
    async with app as http:
        for body, declared, _ in good:
            await run(http, turn("Listen."))
            url = f"/signals/{jobs.address}"
            statuses = [(await http.post(url, content=body, headers=headers)).status_code for body, headers, _ in bad]
            assert statuses == [status for *_, status in bad]
            assert (await http.post(url, content=body, headers={"content-type": declared})).status_code == 202
            assert said(await run(http, turn())) == "Heard."
    assert got == [data for *_, data in good]


async def test_a_wait_is_reported_but_is_no_interrupt_and_cannot_be_decided(worker):
    jobs = Jobs(timeout=3600)
    h, app = worker([call("export")], tools=jobs.tools)
    async with app as http:
        events = await run(http, turn("Export."))
        [pending] = (await (await h.session("acme/t")).state()).pending
        wait = {"toolCallId": pending.call_id, "name": "export", "kind": "signal", "signal": "done"}
        waits = [wait | {"until": pending.until}]
        assert notes(events) == [{"toolCallId": pending.call_id, "text": "Started."}]
        head = (await session(http))["head"]
        followed = parse((await http.get("/events", params=THREAD)).text)
        for last in (events[-1], followed[-1], (await run(http, turn()))[-1]):
            assert last["result"] == {"status": "paused", "text": "", "reason": "", "waits": waits}
            assert "outcome" not in last
        shown = await session(http)
        assert (shown["interrupts"], shown["waits"], shown["head"]) == ([], waits, head)
        assert (await http.get("/pending")).json() == {"pending": []}
        decided = await http.post("/decide", params=THREAD, json={"callId": pending.call_id, "approved": True})
        resumed = await http.post("/run", json=turn(resume=[yes({"id": pending.call_id})]))
        assert (decided.status_code, resumed.status_code) == (409, 409)


async def test_a_client_carries_on_a_sleep_that_is_over_and_a_wait_that_it_has_steered(worker, jobs, skip_time):
    @tool(resumable=True)
    async def nap(ctx: ToolContext) -> None:
        await ctx.sleep(3600)

    _, app = worker([call("nap"), call("export"), "Not yet."], tools=[nap, *jobs.tools])
    async with app as http:
        assert (await run(http, turn("Nap.")))[-1]["result"]["waits"][0]["name"] == "nap"
        skip_time(3600)
        assert (await run(http, turn()))[-1]["result"]["waits"][0]["name"] == "export"
        await http.post("/steer", params=THREAD, json={"text": "Well?"})
        assert (await run(http, turn()))[-1]["result"]["text"] == "Not yet."


async def test_a_late_result_takes_the_place_of_the_first_in_streams_pages_and_files(worker, jobs):
    _, app = worker([call("export"), "Not yet.", "Here."], tools=jobs.tools)
    async with app as http:
        await run(http, turn("Export."))
        asked = turn("Well?")
        meanwhile = await run(http, asked)
        assert (said(meanwhile), meanwhile[-1]["result"]["waits"][0]["name"]) == ("Not yet.", "export")
        before = await session(http)
        await signal(http, jobs, DONE | {"file": "o.csv"})
        assert (await run(http, asked))[-1]["result"]["text"] == "Not yet."

        wake = turn()
        woken = await run(http, wake)
        rejoined = parse((await http.get("/events", params=THREAD | {"after": before["head"]})).text)
        settled = [("user", "Export."), ("assistant", "export"), ("tool", "orders.csv\n[o.csv]")]
        settled += [("user", "Well?"), ("assistant", "Not yet.")]
        for events in (woken, rejoined):
            assert snapshots(events) == [chat(before["messages"]), settled]
            assert "TOOL_CALL_RESULT" not in [event["type"] for event in events]
            assert [note["text"] for note in notes(events)] == ["Mailed."]
            assert (said(events), events[-1]["result"]) == (
                "Here.",
                {"status": "completed", "text": "Here.", "reason": ""},
            )
        assert (await run(http, wake))[-1]["result"]["text"] == "Here."

        after = await session(http)
        assert (chat(after["messages"]), after["waits"]) == ([*settled, ("assistant", "Here.")], [])
        assert [item["id"] for item in after["messages"][:-1]] == [item["id"] for item in before["messages"]]
        pages = [await session(http, limit=1)]
        while pages[0]["before"]:
            pages.insert(0, await session(http, limit=1, before=pages[0]["before"]))
        assert [item for page in pages for item in page["messages"]] == after["messages"]
        [file] = after["files"]
        assert (await http.get("/file", params=THREAD | {"message": file["messageId"]})).content == b"a,b"


async def test_new_input_that_closes_a_background_call_keeps_the_clients_message(worker, jobs):
    @tool(resumable=True)
    async def careful(ctx: ToolContext) -> str:
        await ctx.step("start", jobs.start, ctx.address("done"))
        await ctx.wait("done")
        return ctx.ask("Go on?")

    _, app = worker([call("careful"), "Not yet.", "Dropped."], tools=[careful])
    async with app as http:
        await run(http, turn("Go."))
        await run(http, turn("Well?"))
        await signal(http, jobs)
        assert (await run(http, turn()))[-1]["outcome"]["interrupts"][0]["message"] == "Go on?"
        shown = snapshots(await run(http, turn("Never mind.")))[-1]
    assert [role for role, _ in shown[:6]] == ["user", "assistant", "tool", "user", "assistant", "user"]
    assert "It goes no further: new input arrived first." in shown[2][1]


@pytest.mark.parametrize("is_followed", [False, True])
async def test_progress_comes_from_sub_agents_at_any_depth(worker, is_followed):
    go = asyncio.Event()

    @tool
    async def dig(ctx: ToolContext) -> None:
        ctx.progress("Half.")
        await go.wait()
        ctx.progress("All.")

    script = [call("agent", name="boss", task="Dig."), call("agent", name="clerk", task="Dig."), call("dig")]
    _, app = worker([*script, "Dug.", "Dug.", "Dug."], tools=[dig], agents=AGENTS)
    text = ""
    async with (
        app as http,
        http.stream("POST", "/run", json=turn("Dig.")) as direct,
        http.stream("GET", "/events", params=THREAD | {"after": 0}) as followed,
    ):
        async for chunk in (followed if is_followed else direct).aiter_text():
            text += chunk
            if "Half." in text:
                go.set()
    events = parse(text)
    [call_id] = [event["toolCallId"] for event in events if event["type"] == "TOOL_CALL_START"]
    assert notes(events) == [{"toolCallId": call_id, "agent": "clerk", "text": text} for text in ("Half.", "All.")]


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
async def test_nobody_is_given_an_address_a_steps_value_or_a_signals_data(worker, jobs, in_a_sub_agent):
    script = [call("export"), "Not yet.", "Here."]
    if in_a_sub_agent:
        script = [call("agent", name="clerk", task="Export."), *script, "Here."]
    h, app = worker(script, tools=jobs.tools, agents=AGENTS, auth=staff)
    async with app as http:
        given = [await run(http, turn("Export.")), await run(http, turn("Well?"))]
        await signal(http, jobs, DONE | {"card": "signal-data"})
        given += [await run(http, turn()), await export(h, "acme/t"), await export(h, "acme/t", inspect=False)]
        children = (await http.get("/entries", params=THREAD)).json()["children"].values()
        for query in ({"after": 0}, *({"agent": child} for child in children)):
            given += [
                (await http.get(path, params=THREAD | query)).text for path in ("/session", "/entries", "/events")
            ]
    everything = repr(given)
    assert '"name":"mail"' in everything
    assert [text for text in (jobs.address.split(".")[1], "job-token", "signal-data") if text in everything] == []


async def test_a_session_is_woken_only_with_the_policies_that_its_caller_gave_it(worker, jobs, caplog):
    judged = []

    class Audit(Middleware):
        async def wrap_tool(self, run, call, next):
            judged.append(run.settings["plan"])
            return await next(call)

    access = Access("acme", options={"middleware": [Audit()]}, settings={"plan": "free"})
    h, app = worker([call("export"), "Not yet.", "Here."], tools=jobs.tools, auth=lambda request: access)
    async with app as http:
        await run(http, turn("Export."))
        await run(http, turn("Well?"))
        await signal(http, jobs)
        async with h.supervise():
            while "which this build lacks" not in caplog.text:
                await asyncio.sleep(0.05)
        assert jobs.mailed == []
        assert said(await run(http, turn())) == "Here."
    assert (judged, jobs.mailed) == (["free", "free"], ["orders"])


async def test_regenerating_keeps_a_call_that_still_waits_and_never_revives_one_that_has_moved_on(worker, jobs):
    _, app = worker([call("export"), "Not yet.", "Soon.", "Here.", "Who knows."], tools=jobs.tools, auth=staff)

    async def regenerate():
        return await run(http, turn(forwardedProps={"regenerate": (await session(http))["messages"][-1]["id"]}))

    async with app as http:
        await run(http, turn("Export."))
        await run(http, turn("Well?"))
        assert (await regenerate())[-1]["result"]["text"] == "Soon."
        assert (await signal(http, jobs)).status_code == 202
        assert said(await run(http, turn())) == "Here."
        await regenerate()
        assert (await signal(http, jobs)).status_code == 410
        shown = await session(http)
    assert chat(shown["messages"])[2:] == [("tool", OUTCOME_UNKNOWN), ("user", "Well?"), ("assistant", "Who knows.")]
    assert (shown["waits"], jobs.mailed) == ([], ["orders"])
