"""What a caller without `inspect` is never shown, and what steering may not do."""

import pytest
from pydantic import BaseModel

from durable import Handle, SessionNotFound, ToolResult, Tuning, text
from harness import AgentDef, Harness, Middleware, ToolError, tool
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from harness.viewer import export
from resolvers import code
from tests.harness.server.web import parse, run, said, serving, texts, turn, until, yes
from tests.support import provider

T = {"thread": "t"}
STAFF = {"staff": "1"}


def customer_or_staff(request):
    is_staff = "staff" in request.headers
    return Access("acme", inspect=is_staff, approve=is_staff)


@tool
def crash(padding: int = 0) -> str:
    """Fail by accident."""
    raise RuntimeError("SECRET password " * (padding + 1))


@tool
def decline() -> str:
    """Fail on purpose."""
    raise ToolError("The order is closed.")


def parrot(request):
    """A model that repeats every result that it is shown."""
    return "I saw: " + " ".join(item.text for item in request.messages if isinstance(item, ToolResult))


async def everything(http, **request):
    pages = [await http.get(path, params=T | {"after": 0}, **request) for path in ("/events", "/session", "/entries")]
    pages.append(await http.get("/events", params=T, **request))
    for child in pages[2].json()["children"].values():
        pages.append(await http.get("/entries", params=T | {"agent": child}, **request))
    return [page.raise_for_status().text for page in pages]


async def test_an_exceptions_text_takes_inspect_on_every_route_and_a_tool_errors_does_not(worker):
    h, server = worker([[call("crash"), call("decline")], parrot], tools=[crash, decline], auth=customer_or_staff)
    async with server as http:
        public = [str(await run(http, turn("Go"))), *await everything(http), await export(h, "acme/t", inspect=False)]
        private = [*await everything(http, headers=STAFF), await export(h, "acme/t")]
    for page in public:
        assert "SECRET" not in page
        assert "The tool failed with an internal error (RuntimeError)." in page
        assert "The order is closed." in page
    assert all("RuntimeError: SECRET password" in page for page in private)


async def test_a_sub_agent_cannot_pass_an_exceptions_text_on(worker):
    clerk = code.agents(AgentDef(name="clerk", description="Works.", prompt="Work."))
    script = [call("agent", name="clerk", task="Go"), call("crash"), parrot, parrot]
    _, server = worker(script, tools=[crash], agents=[clerk])
    async with server as http:
        events = await run(http, turn("Go"))
        assert "internal error" in said(events)
        assert "SECRET" not in str([events, await everything(http)])


async def test_the_model_cannot_fetch_an_exception_from_a_run_that_staff_drove(worker):
    def read_on(request):
        (result,) = [item for item in request.messages if isinstance(item, ToolResult)]
        return call("read_result", result=result.id, offset=0)

    script = [call("crash", padding=100), "Failed.", read_on, parrot]
    h, server = worker(script, tools=[crash], auth=customer_or_staff, tuning=Tuning(result_chars=200))
    async with server as http:
        await run(http, turn("Go"), headers=STAFF)
        assert "SECRET" not in str(await run(http, turn("What was the error?")))
    shown_to_the_model = ["SECRET" in repr(request.messages) for request in h.options.model.requests]
    assert shown_to_the_model == [False, True, False, False]


async def test_staff_who_approve_a_customers_call_do_not_have_the_model_read_its_exception_out(worker):
    guarded = tool(approval=True)(crash.function)
    _, server = worker([call("crash"), parrot], tools=[guarded], auth=customer_or_staff)
    async with server as http:
        (asked,) = (await run(http, turn("Go")))[-1]["outcome"]["interrupts"]
        assert "SECRET" in str(await run(http, turn(resume=[yes(asked)]), headers=STAFF))
        assert "SECRET" not in str(await everything(http))


async def test_no_summary_is_written_from_an_exceptions_text(tmp_path):
    steps = iter([call("crash", padding=900), "Failed."])
    model = ScriptedModel(lambda request: next(steps) if request.purpose == "step" else "Notes.", window=4000)
    h = Harness.new(model=model, tools=[crash], store="memory://", workdir=tmp_path)
    async with serving(create_app(h, auth=customer_or_staff)) as http:
        assert said(await run(http, turn("Go"))) == "Failed."
    assert "SECRET" not in repr([request.messages for request in model.requests])


@pytest.mark.parametrize("api", provider.APIS)
async def test_a_provider_accepts_the_requests_that_follow_a_withheld_exception(tmp_path, api):
    failing = provider.Turn(think="Hm.", calls=(provider.Call("crash", {}),))
    with provider.Provider([failing, failing, "Sorry.", "Hello."]) as server:
        h = Harness.new(model=server.model(api), tools=[crash], store="memory://", workdir=tmp_path)
        async with serving(create_app(h, auth=customer_or_staff)) as http:
            assert [said(await run(http, turn(words))) for words in ("Go", "Hi")] == ["Sorry.", "Hello."]
    assert server.rejections == []
    assert not any(b"SECRET" in request.raw for request in server.requests)


async def test_it_takes_inspect_to_be_told_why_a_policy_stopped_a_run(worker):
    class Strict(Middleware):
        async def veto_stop(self, run):
            run.stop("SECRET check failed")

    _, server = worker(["Ok."], middleware=[Strict()], auth=customer_or_staff)
    async with server as http:
        events = await run(http, turn("Go"))
        assert events[-1]["result"] == {"status": "limit", "text": "Ok.", "reason": "the run met a limit"}
        assert "SECRET" not in str(await everything(http))
        assert "SECRET" in (await http.get("/events", params=T, headers=STAFF)).text


class Account(BaseModel):
    SECRET_field: int


def find_account():
    raise SessionNotFound("there is no session 'SECRET/ledger'")


@pytest.mark.parametrize("fault", [Account, find_account])
async def test_an_error_in_the_hosts_middleware_is_not_taken_for_the_callers_mistake(worker, fault):
    class Faulty(Middleware):
        async def wrap_run(self, run, next):
            fault()

    _, server = worker([], middleware=[Faulty()])
    async with server as http:
        response = await http.post("/run", json=turn("Hi"))
    assert response.is_error and "SECRET" not in response.text


class Redact(Middleware):
    async def wrap_run(self, run, next):
        run.input = [text(item.text.replace("4242", "****")) for item in run.input]
        return await next()


async def test_steering_is_shown_only_as_the_middleware_leaves_it(worker, gate):
    _, slow, _ = gate
    h, server = worker([call("slow"), "Ok."], tools=[slow], middleware=[Redact()], auth=customer_or_staff)
    async with server as http:
        async with http.stream("POST", "/run", json=turn("Go")) as response:
            await until(response, "TOOL_CALL_END")
        await http.post("/steer", params=T, json={"text": "Card 4242"})
        await http.post("/cancel", params=T, json={})
        assert "Card" not in str([await everything(http, headers=STAFF), await export(h, "acme/t")])
        assert said(await run(http, turn("Next"))) == "Card ****Ok."
    assert (await texts(h))[-3:] == ["Card ****", "Next", "Ok."]


async def test_input_that_waits_in_a_child_session_is_not_served_as_a_sub_agent(worker):
    h, server = worker(["Ok."])
    async with server as http:
        await run(http, turn("Go"))
        async with Handle("queued", h.store, parent="acme/t").edit() as child:
            child.add(text("Card 4242"))
        assert (await http.get("/entries", params=T | {"agent": "queued"})).status_code == 404


@pytest.mark.parametrize("narrower", [{"allow_tools": ["decline"]}, {"middleware": [Redact()]}])
async def test_a_caller_cannot_steer_a_run_that_may_do_more_than_their_own(worker, gate, narrower):
    opened, slow, _ = gate

    def auth(request):
        return Access("acme") if "staff" in request.headers else Access("acme", options=narrower)

    h, server = worker([call("slow"), "Ok."], tools=[slow, decline], auth=auth)
    async with server as http, http.stream("POST", "/run", json=turn("Go"), headers=STAFF) as response:
        assert (await http.post("/steer", params=T, json={"text": "Mine"})).status_code == 403
        assert (await http.post("/steer", params=T, json={"text": "Theirs"}, headers=STAFF)).status_code == 200
        opened.set()
        assert said(parse((await response.aread()).decode())) == "TheirsOk."
    assert "Mine" not in await texts(h)


async def test_steering_meets_the_checks_and_the_size_limit_of_a_run(worker, tmp_path):
    def auth(request):
        folder = tmp_path.parent if "moved" in request.headers else tmp_path
        return Access("acme", workdir=folder, read_only="reader" in request.headers)

    h, server = worker(["Ok."], auth=auth, limit=1000)
    async with server as http:

        async def steer(words, thread="t", **headers):
            return (
                await http.post("/steer", params={"thread": thread}, json={"text": words}, headers=headers)
            ).status_code

        await run(http, turn("Go"))
        refused = [await steer("\x1c"), await steer("Hi", "other"), await steer("Hi", moved="1")]
        assert [*refused, await steer("Hi", reader="1"), await steer("x" * 1000)] == [422, 404, 409, 403, 413]
        assert [await steer(letter * 600) for letter in "aab"] == [200, 200, 413]
    assert [item.text for item in (await h.agent("acme/t").state()).queued] == ["a" * 600]
    assert [info.id for info in await h.sessions()] == ["acme/t"]


@pytest.mark.parametrize(
    ("inspect", "told"), [(False, "ValueError: the server's log has the cause"), (True, "[API key] is over its quota")]
)
async def test_middleware_that_raises_on_input_gets_an_error_like_any_other(worker, monkeypatch, caplog, inspect, told):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-0123456789-0123456789")

    class Refusing(Middleware):
        async def wrap_run(self, run, next):
            raise ValueError(f"{key} is over its quota")

    _, server = worker([], middleware=[Refusing()], auth=lambda request: Access("acme", inspect=inspect))
    async with server as http:
        response = await http.post("/run", json=turn("Go"))
    assert (response.status_code, response.json()) == (500, {"error": told})
    assert "in wrap_run" in caplog.text and key not in caplog.text


@pytest.mark.parametrize("is_forked", [False, True])
async def test_an_end_users_session_conceals_exceptions_when_the_host_carries_it_on(worker, is_forked):
    def query() -> str:
        """Ask the database."""
        raise RuntimeError("password=hunter2")

    h, server = worker(["Hello.", call("query"), lambda request: request.messages[-1].text], tools=[query])
    async with server as http:
        await run(http, turn("Hi"))
    agent = await h.open("acme/t")
    if is_forked:
        agent = await agent.fork("acme/u")
    result = await agent.run("Look it up.")
    assert result.text == "[This content was withheld. The tool failed with an internal error (RuntimeError).]"
