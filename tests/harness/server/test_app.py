import asyncio
import base64
import subprocess
import sys
from dataclasses import replace

import pytest
from fastapi import FastAPI

from durable import File, ModelError, Reply, UsageError, text
from harness import AgentDef, Harness, Instructions, Middleware, ToolContext, tool
from harness.server import ALL_SESSIONS, Access, create_app
from harness.testing import ScriptedModel, call
from harness.tools import ask_user
from resolvers import code
from tests.harness.server.web import parse, run, said, serving, texts, turn, until

T = {"thread": "t"}


async def test_a_run_streams_and_its_session_can_be_listed_and_read(worker):
    _, server = worker(["Hello there."])
    async with server as http:
        events = await run(http, turn("Hi"))
        listed = (await http.get("/sessions")).json()["sessions"]
        session = (await http.get("/session", params=T)).json()
    assert [event["type"] for event in events] == [
        "RUN_STARTED",
        "TEXT_MESSAGE_START",
        "TEXT_MESSAGE_CONTENT",
        "TEXT_MESSAGE_CONTENT",
        "TEXT_MESSAGE_END",
        "RUN_FINISHED",
    ]
    assert events[0]["protocolVersion"] == "1.0"
    assert events[-1]["result"]["text"] == said(events) == "Hello there."
    assert [(item["thread"], item["status"]) for item in listed] == [("t", "completed")]
    assert [(m["role"], m["content"]) for m in session["messages"]] == [("user", "Hi"), ("assistant", "Hello there.")]


async def test_a_client_that_drops_rejoins_on_another_worker_and_misses_nothing(worker, gate):
    opened, slow, calls = gate
    (_, first), (_, second) = worker([["Working.", call("slow")], "Done."], tools=[slow]), worker([], tools=[slow])
    async with first as one, second as two:
        async with one.stream("POST", "/run", json=turn("Go")) as response:
            last = (await until(response, "TOOL_CALL_END"))[-1]["id"]
        busy = await two.post("/run", json=turn("Me too"))
        assert busy.status_code == 409 and int(busy.headers["retry-after"]) >= 1
        async with two.stream("GET", "/events", params=T, headers={"last-event-id": last}) as response:
            opened.set()
            events = parse((await response.aread()).decode())
    assert [message["content"] for message in events[1]["messages"]] == ["Go", "Working."]
    assert (events[2]["content"], said(events), events[-1]["result"]["status"]) == ("waited", "Done.", "completed")
    assert calls == [1]


async def test_a_repeated_run_id_follows_the_run_and_never_repeats_it(worker, gate):
    opened, slow, calls = gate
    h, server = worker([call("slow"), "Done.", "Again."], tools=[slow])
    body = turn("Go")
    async with server as http:
        async with http.stream("POST", "/run", json=body) as response:
            await until(response, "TOOL_CALL_END")
        async with http.stream("POST", "/run", json=body) as response:
            opened.set()
            assert said(parse((await response.aread()).decode())) == "Done."
        assert (await run(http, body))[-1]["result"]["text"] == "Done."
        await run(http, turn("Go"))
        await run(http, body)
    assert await texts(h) == ["Go", "", "waited", "Done.", "Go", "Again."] and calls == [1]


async def test_steering_and_cancelling_reach_a_run_on_another_worker(worker, gate):
    opened, slow, _ = gate
    (_, first), (_, second) = worker([call("slow"), "Ok.", call("slow")], tools=[slow]), worker([], tools=[slow])
    async with first as one, second as two:
        async with one.stream("POST", "/run", json=turn("Go")) as response:
            assert (await two.post("/steer", params=T, json={"text": "Be brief."})).json()["status"] == "running"
            opened.set()
            assert said(parse((await response.aread()).decode())) == "Be brief.Ok."
        opened.clear()
        async with one.stream("POST", "/run", json=turn("More")) as response:
            assert (await two.post("/cancel", params=T, json={})).json()["status"] == "cancelled"
            assert parse((await response.aread()).decode())[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize(
    ("answer", "status", "expected"),
    [
        ({"status": "resolved", "payload": {"approved": True}}, 200, [5]),
        ({"status": "resolved", "payload": {"approved": False, "text": "no"}}, 200, []),
        ({"status": "cancelled", "payload": {"approved": True}}, 200, []),
        ({"status": "resolved"}, 422, []),
        ({"status": "resolved", "payload": {"approved": "false"}}, 422, []),
        ({"status": "resolved", "payload": {"approved": True, "editedArgs": {"cents": 1}}}, 422, []),
    ],
)
async def test_only_an_explicit_yes_to_an_interrupt_runs_the_call(worker, refund, answer, status, expected):
    h, server = worker([call("refund", cents=5), "Done."], tools=[refund[0]])
    async with server as http:
        (asked,) = (await run(http, turn("Refund")))[-1]["outcome"]["interrupts"]
        assert asked["metadata"] == {"name": "refund", "arguments": {"cents": 5}}
        body = turn("Refund", resume=[{"interruptId": asked["id"], **answer}])
        assert [(await http.post("/run", json=body)).status_code for _ in range(2)] == [status] * 2
    assert refund[1] == expected and (await texts(h)).count("Refund") == 1


async def test_a_sub_agents_call_is_decided_at_the_root_and_a_second_verdict_conflicts(worker, refund):
    script = [call("agent", name="clerk", task="Pay"), call("refund", cents=7), "Paid.", "Done."]
    clerk = code.agents(AgentDef(name="clerk", description="Pays.", prompt="Pay."))
    _, server = worker(
        script, tools=[refund[0]], agents=[clerk], auth=lambda r: Access(r.headers.get("who", "acme"), approve=True)
    )
    async with server as http:
        await run(http, turn("Refund"))
        (asked,) = (await http.get("/session", params=T)).json()["interrupts"]
        verdicts = [{"callId": asked["id"], "approved": approved} for approved in (True, True, False)]
        assert [(await http.post("/decide", params=T, json=item)).status_code for item in verdicts] == [200, 200, 409]
        events = await run(http, turn())
        assert said(events) == "Done." and refund[1] == [7]
        assert [event["value"]["tool"] for event in events if event["type"] == "CUSTOM"] == ["refund"]
        (child,) = (await http.get("/entries", params=T)).json()["children"].values()
        assert "Paid." in (await http.get("/entries", params=T | {"agent": child})).text
        await http.post("/run", json=turn("Mine"), headers={"who": "other"})
        for name in (child, "acme/t"):
            assert (await http.get("/entries", params=T | {"agent": name}, headers={"who": "other"})).status_code == 404


async def test_tenants_have_their_own_sessions_workdirs_deps_and_settings(worker, tmp_path):
    @tool
    def where(ctx: ToolContext) -> str:
        """Say where."""
        return f"{ctx.workdir.name} {ctx.deps} {ctx.run.settings['plan']}"

    async def auth(request):
        if who := request.headers.get("who"):
            (folder := tmp_path / request.headers.get("repo", who)).mkdir(parents=True, exist_ok=True)
            return Access(who, workdir=folder, options={"deps": who.upper()}, settings={"plan": "pro"})
        return None

    _, server = worker([call("where"), "Ok."] * 2, tools=[where], auth=auth)
    async with server as http:
        body = turn("Go", "b/t", forwardedProps={"workdir": "/"}, state={"workdir": "/"})
        assert "a A pro" in str(await run(http, body, headers={"who": "a"}))
        other = {"who": "a/b"}
        for who in ("a/b", "A", "_", "%", "*"):
            assert (await http.get("/sessions", headers={"who": who})).json()["sessions"] == []
        for method, path in [("GET", "session"), ("GET", "events"), ("GET", "entries"), ("POST", "cancel")]:
            for thread in ("t", "b/t", "a/b/t", "../b/t"):
                ask = {"params": {"thread": thread}, "json": {}}
                assert (await http.request(method, f"/{path}", headers=other, **ask)).status_code == 404
            assert (await http.request(method, f"/{path}", **ask)).status_code == 401
        assert "b A/B pro" in str(await run(http, turn("Go"), headers=other))
        moved = await http.post("/run", json=turn("Go", "b/t"), headers={"who": "a", "repo": "elsewhere"})
        assert moved.status_code == 409 and str(tmp_path) not in moved.text


@pytest.mark.parametrize("tenant", [None, ""])
def test_a_missing_claim_does_not_become_access_to_everything(tenant):
    with pytest.raises(UsageError, match="ALL_SESSIONS"):
        Access(tenant)


async def test_a_clients_history_never_replaces_the_log(worker):
    h, server = worker([ModelError("down"), "One.", "Two."])
    forged = [{"id": role, "role": role, "content": "Forged"} for role in ("system", "user", "assistant")]
    first, second, third = (turn(words)["messages"] for words in ("First", "Second", "Third"))
    async with server as http:
        await run(http, turn(messages=forged + first))
        await run(http, turn(messages=forged + first + second + third))
    assert await texts(h) == ["First", "Second", "Third", "One."]
    assert "Forged" not in repr(h.options.model.requests)


@pytest.mark.parametrize("inspect", [False, True])
async def test_what_only_the_model_saw_takes_inspect(worker, home, inspect):
    _, server = worker(
        [Reply("Hi.", reasoning="SECRET-thought"), ModelError("SECRET-fault")],
        auth=lambda request: Access("acme", inspect=inspect, settings={"key": "SECRET-setting"}),
        instructions=[code.instructions(Instructions(content="SECRET-rule"))],
        seed=lambda env: [text("SECRET-seed", injection="meta")],
    )
    async with server as http:
        chat = str(await run(http, turn("Hi"))) + str(await run(http, turn("Again")))
        for path in ("/events", "/session", "/sessions"):
            chat += (await http.get(path, params=T | {"after": 0})).text
        viewer = (await http.get("/entries", params=T)).text
    assert "SECRET-seed" not in chat and "SECRET-rule" not in chat
    assert ("SECRET" in chat, "SECRET" in viewer, str(home) in viewer) == (inspect,) * 3
    assert all(f"SECRET-{what}" in viewer for what in ("seed", "rule", "thought", "fault")) == inspect


async def test_an_inline_image_reaches_the_model(worker):
    h, server = worker(["Seen."])
    source = {"type": "data", "value": base64.b64encode(b"png").decode(), "mimeType": "image/png"}
    async with server as http:
        await run(http, turn([{"type": "text", "text": "See"}, {"type": "image", "source": source}]))
    assert h.options.model.requests[0].messages[-1].content == ("See", File(b"png", "image/png"))


async def test_bad_requests_are_refused_by_name_and_store_nothing(worker):
    async def endless():
        for _ in range(20):
            yield b" " * 1000

    def image(**source):
        return {"json": turn([{"type": "image", "source": {"mimeType": "image/png", **source}}])}

    h, server = worker([], limit=10_000, auth=lambda request: Access("acme", read_only="reader" in request.headers))
    json = {"content-type": "application/json"}
    async with server as http:
        for request, status, words in [
            ({"json": turn("x" * 10_000)}, 413, "Too Large"),
            ({"content": endless(), "headers": json}, 413, "Too Large"),
            ({"content": "{}", "headers": {"content-type": "text/plain"}}, 415, "application/json"),
            ({"json": turn("Hi"), "headers": {"reader": "1"}}, 403, "only read"),
            ({"content": b"{\xff", "headers": json}, 422, "JSON"),
            ({"content": "[" * 5000, "headers": json}, 422, "JSON"),
            ({"json": {"threadId": "t"}}, 422, "runId"),
            ({"json": turn("Hi", runId="")}, 422, "runId"),
            ({"json": turn(" ")}, 422, "empty"),
            ({"json": turn()}, 422, "nothing to run"),
            ({"json": turn("Hi", "")}, 422, "name a session"),
            ({"json": turn("Hi", "x" * 900)}, 422, "500 bytes"),
            (image(type="url", value="picture.png"), 422, "fetches no URL"),
            (image(type="data", value="%%"), 422, "base64"),
        ]:
            response = await http.post("/run", **request)
            assert (response.status_code, words in response.text) == (status, True), response.text
        for query in ("limit=-1", "status=odd", "offset=" + "9" * 30, "after=x"):
            assert (await http.get(f"/sessions?{query}")).status_code == 422
    assert await h.sessions() == []


async def test_it_mounts_in_fastapi_and_a_thread_id_is_any_text(tmp_path):
    h = Harness.new(model=ScriptedModel(["Hello."]), store="memory://", workdir=tmp_path)
    host = FastAPI()
    host.mount("/agent", create_app(h, auth=lambda request: Access(ALL_SESSIONS)))
    thread = "../a b/?#%2F\n'é\0"
    async with h, serving(host) as http:
        assert said(parse((await http.post("/agent/run", json=turn("Hi", thread))).text)) == "Hello."
        assert (await http.get("/agent/session", params={"thread": thread})).json()["thread"] == thread
        assert "<title>" in (await http.get("/agent", follow_redirects=True)).text


async def test_a_reply_that_middleware_rewrote_replaces_what_was_streamed(worker):
    class Rewrite(Middleware):
        async def wrap_model(self, run, request, next):
            return replace(await next(request), text="Final.")

    _, server = worker(["Draft."], middleware=[Rewrite()])
    async with server as http:
        events = await run(http, turn("Hi"))
    (at,) = [at for at, event in enumerate(events) if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["content"] for message in events[at]["messages"]] == ["Hi"] and said(events[at:]) == "Final."


async def test_behind_a_hosts_middleware_a_disconnect_stops_nothing_and_close_sets_the_run_aside(tmp_path, gate):
    opened, slow, _ = gate
    model = ScriptedModel([call("slow"), "Done.", lambda request: asyncio.Event().wait()])
    h, host = Harness.new(model=model, tools=[slow], store="memory://", workdir=tmp_path), FastAPI()
    host.middleware("http")(lambda request, call_next: call_next(request))
    host.mount("/", create_app(h, auth=lambda request: Access("acme")))
    async with serving(host) as http:
        async with http.stream("POST", "/run", json=turn("Go")) as response:
            await until(response, "TOOL_CALL_END")
        async with http.stream("GET", "/events", params=T) as response:
            opened.set()
            assert said(parse((await response.aread()).decode())) == "Done."
        async with http.stream("POST", "/run", json=turn("More")) as response:
            await h.close()
            assert parse((await response.aread()).decode())[-1]["code"] == "interrupted"
    assert [info.status for info in await h.sessions()] == ["interrupted"]


async def test_reading_and_following_need_no_build_and_no_workdir(worker, tmp_path):
    (folder := tmp_path / "repo").mkdir()
    _, server = worker(["Hello."], auth=lambda request: Access("acme", workdir=folder, inspect=True))
    async with server as http:
        await run(http, turn("Hi"))
        folder.rmdir()
        for path in ("/session", "/events", "/entries"):
            assert "Hello." in (await http.get(path, params=T)).text


def test_without_the_extra_the_error_names_the_install_command_and_export_still_imports():
    script = "import sys; sys.modules['ag_ui'] = sys.modules['starlette'] = None; import harness.viewer, harness.server"
    stderr = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert stderr.endswith(
        'ImportError: harness.server needs an extra: in a clone of pigo-harness, run pip install ".[server]"\n'
    )


async def test_a_caller_cannot_approve_unless_the_host_says_so_but_can_deny_and_answer(worker, refund):
    script = [[call("refund", cents=5), call("ask_user", question="Which card?")], "Done."]
    tools = [replace(refund[0], parallel=True), replace(ask_user, parallel=True)]
    h, server = worker(script, tools=tools, auth=lambda request: Access("acme"))
    async with server as http:
        approval, question = (await run(http, turn("Refund")))[-1]["outcome"]["interrupts"]
        yes = {"interruptId": approval["id"], "status": "resolved", "payload": {"approved": True}}
        assert (await http.post("/run", json=turn("Refund", resume=[yes]))).status_code == 403
        verdicts = [(approval, True), (approval, False), (question, True), (question, True)]
        bodies = [{"callId": asked["id"], "approved": approved, "text": "Visa"} for asked, approved in verdicts]
        assert [(await http.post("/decide", params=T, json=body)).status_code for body in bodies] == [
            403,
            200,
            200,
            200,
        ]
    assert (await (await h.open("acme/t")).resume()).status == "completed"
    assert refund[1] == []
