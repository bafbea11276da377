"""Titles, notes, pages, files, edits and the reply in progress."""

import asyncio

import pytest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from durable import Branched, File, Middleware, ModelUnavailable, Reply, TextDelta, message
from harness import Harness
from harness.memory import Memory
from harness.policies.permissions import Permissions, deny
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from tests.harness.server.web import parse, run, said, serving, texts, turn

PNG = b"\x89PNG\r\n" + bytes(300_000)


def by_header(request):
    who = request.headers.get("who")
    return Access("acme", revise=who != "guest", inspect=who == "staff")


async def session(http, query=""):
    return (await http.get(f"/session?thread=t&{query}")).json()


async def ids(http):
    return [item["id"] for item in (await session(http))["messages"]]


def revising(text=None, **props):
    return turn(text, forwardedProps=props)


def shown(events):
    """The texts that a client has at the end of a stream."""
    messages = {}
    for event in events:
        if event["type"] == "MESSAGES_SNAPSHOT":
            messages = {item["id"]: item["content"] for item in event["messages"]}
        elif event["type"] == "TEXT_MESSAGE_CONTENT":
            messages[event["messageId"]] = messages.get(event["messageId"], "") + event["delta"]
    return list(messages.values())


async def test_a_thread_has_a_title_notes_and_pages_until_it_is_deleted(worker):
    h, server = worker(["A", "B"], auth=by_header)
    async with server as http:
        for text in "ab":
            await run(http, turn(text))
        *_, last = await ids(http)
        assert (await http.post("/rename?thread=t", json={"title": "Tides"})).json()["title"] == "Tides"
        assert (await http.post("/rename?thread=t", json={"title": "x" * 1001})).status_code == 422
        assert (await http.get("/sessions")).json()["sessions"][0]["title"] == "Tides"
        for named, status in ((last, 200), ("entry-1", 404), (999, 404), ("m1", 422)):
            answer = await http.post("/annotate?thread=t", json={"messageId": named, "note": {"thumb": "up"}})
            assert answer.status_code == status

        newest = await session(http, "limit=3")
        oldest = await session(http, f"limit=3&before={newest['before']}")
        assert [[item["content"] for item in page["messages"]] for page in (oldest, newest)] == [["a"], list("AbB")]
        assert (newest["notes"], oldest["notes"], oldest["before"]) == ({last: {"thumb": "up"}}, {}, None)

        for who, status in (("guest", 403), ("user", 200), ("user", 404)):
            assert (await http.post("/delete?thread=t", json={}, headers={"who": who})).status_code == status
    assert await h.sessions() == []


async def test_a_file_is_an_inert_download_and_an_injected_one_takes_inspect(worker):
    h, server = worker(["Ok."], auth=by_header)
    page = File(b"<script>", "text/html", '../é"\r\n.html')
    secret = message(File(b"secret", "text/plain"), injection="meta")
    await h.agent("acme/t").run([secret, message("Look", page, File(PNG, "image/png"))])
    async with server as http:
        first, second = (await session(http))["files"]
        name = first["messageId"]
        assert second == {"messageId": name, "index": 1, "name": "", "mediaType": "image/png", "size": len(PNG)}
        html, image = [await http.get(f"/file?thread=t&message={name}&index={index}") for index in (0, 1)]
        assert (html.content, html.headers["content-type"]) == (b"<script>", "application/octet-stream")
        assert html.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%22.html"
        assert (image.content, image.headers["content-type"]) == (PNG, "image/png")
        assert image.headers["content-security-policy"] == "default-src 'none'; sandbox"

        hidden = f"/file?thread=t&message={int(name.removeprefix('entry-')) - 1}"
        assert (await http.get(hidden)).status_code == 404
        assert (await http.get(hidden, headers={"who": "staff"})).content == b"secret"


async def test_an_edit_and_a_regeneration_each_happen_once_however_often_they_are_sent(worker):
    h, server = worker(["A", "B", "B2", "C", "D"], auth=by_header)
    async with server as http:
        for text in "ab":
            await run(http, turn(text))
        question, *_, answer = await ids(http)
        again, edit = revising(regenerate=answer), revising("c", edit=question)
        for body, expected in ((again, ["a", "A", "b", "B2"]), (edit, ["c", "C"])):
            for events in await asyncio.gather(*(run(http, body) for _ in range(3))):
                assert shown(events) == expected
        await run(http, turn("d"))
        assert [(await run(http, body))[-1]["result"]["text"] for body in (again, edit)] == ["B2", "C"]
        for other in (revising("other", edit=question), revising(regenerate=question)):
            assert (await http.post("/run", json=other | {"runId": edit["runId"]})).status_code == 409
    assert await texts(h) == ["c", "C", "d", "D"]
    first, *_, edited, _ = h.options.model.requests
    assert [item.text for item in edited.messages] == [*(item.text for item in first.messages[:-1]), "c"]
    assert len(list((await (await h.session("acme/t")).log()).everywhere(Branched))) == 2


class Guard(Middleware):
    async def wrap_run(self, run, next):
        words = [item.text for item in run.input]
        if "refused" in words:
            raise HTTPException(400)
        if "stopped" in words:
            run.stop("that is off topic")
        return await next()


async def test_a_revision_that_is_refused_changes_nothing(worker):
    h, server = worker(["A"], auth=by_header, middleware=[Guard()])
    async with server as http:
        await run(http, turn("a"))
        question, answer = await ids(http)
        before = await h.sessions()
        refusals = [
            (revising("refused", edit=question), 400),
            (revising("b", edit=answer), 422),
            (revising(edit=question), 422),
            (revising("b", edit=question, regenerate=answer), 422),
            *((revising(regenerate=hidden), 404) for hidden in (1, 2, 3, 999)),
        ]
        for body, status in refusals:
            assert (await http.post("/run", json=body)).status_code == status
        assert (await http.post("/run", json=revising(regenerate=answer), headers={"who": "guest"})).status_code == 403
        assert await h.sessions() == before


async def test_regenerating_does_not_get_stopped_input_past_its_guard(worker):
    h, server = worker([], auth=by_header, middleware=[Guard()])
    async with server as http:
        await run(http, turn("stopped"))
        events = await run(http, revising(regenerate=(await ids(http))[0]))
    assert (events[-1]["result"]["status"], h.options.model.requests) == ("limit", [])


async def test_an_edit_takes_memory_back_but_not_the_mode_or_what_was_withheld(worker, refund):
    class Facts(BaseModel):
        city: str = ""

    memory = Memory(Facts)

    class Learning(Middleware):
        async def wrap_model(self, run, request, next):
            if request.messages[-1].text == "c":
                memory.set(run, Facts(city="Oslo"))
            return await next(request)

    modes = Permissions(modes={"open": [], "locked": [deny("refund")]})
    script = ["SECRET", "B", "C", call("refund", cents=1), "D"]
    h, server = worker(script, auth=by_header, tools=[refund[0]], middleware=[modes, memory, Learning()])
    async with server as http:
        for text in "ab":
            await run(http, turn(text))
        agent = await h.open("acme/t")
        first, secret, second, _ = await agent.transcript()
        await agent.run("c", settings={"mode": "locked"})
        for entry in (first, secret):
            await agent.withhold(entry.id)
        assert memory.get(await agent.log()).city == "Oslo"

        assert (await http.post("/run", json=revising(regenerate=secret.id))).status_code == 409
        events = await run(http, revising("d", edit=second.id))
    assert events[-1]["result"]["status"] == "completed"  # The call was denied, where it would have asked.
    assert "SECRET" not in str([item.text for item in h.options.model.requests[-1].messages])
    assert memory.get(await agent.log()).city == ""


@pytest.mark.parametrize(
    ("ending", "expected"), [("finish", ["Hi", "High tide"]), ("retry", ["Hi", "Low"]), ("cancel", ["Hi"])]
)
async def test_a_client_that_rejoins_gets_the_reply_so_far(tmp_path, ending, expected):
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    class Halting(ScriptedModel):
        async def complete(self, request, on_delta):
            if has_begun.is_set():
                return await super().complete(request, on_delta)
            on_delta(TextDelta("High"))
            has_begun.set()
            await may_end.wait()
            if ending == "retry":
                raise ModelUnavailable("the stream broke")
            return Reply("High tide")

    h = Harness.new(model=Halting(["Low"]), store="memory://", workdir=tmp_path)
    async with serving(create_app(h, auth=by_header)) as http:
        async with http.stream("POST", "/run", json=turn("Hi")):
            await has_begun.wait()
        text = ""
        async with http.stream("GET", "/events?thread=t") as stream:
            async for chunk in stream.aiter_text():
                text += chunk
                if said(parse(text)) == "High" and not may_end.is_set():
                    if ending == "cancel":
                        await http.post("/cancel?thread=t", json={})
                    may_end.set()
    kinds = [event["type"] for event in parse(text)]
    assert shown(parse(text)) == expected
    assert kinds.count("TEXT_MESSAGE_START") == kinds.count("TEXT_MESSAGE_END")
