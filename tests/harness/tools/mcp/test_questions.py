"""A server's request for input is a question to a person. `book` has one effect before it asks, and one after."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

from harness import AgentDef, Harness
from harness.policies.permissions import Unattended
from harness.testing import ScriptedModel, call
from harness.tools import mcp
from resolvers import code
from tests.harness.tools.mcp.servers import only

QUESTION = "MCP server shop asks: How many for Oslo?\nAnswer with seats (a whole number)"
BOOK = call("shop_book", trip="Oslo")


def echoing(*calls, **by_input):
    """A scripted model that makes one call, chosen by the user's words, and answers with its result."""

    def turn(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else by_input.get(last.text) or calls[0]

    return ScriptedModel(turn)


@asynccontextmanager
async def hosting(shop, model, server=None, **options):
    """One life of a host: its own connection, and a store that outlives it."""
    store = f"sqlite:///{shop.ledger.parent}/sessions.db"
    async with (
        await mcp.connect(server or shop.server) as servers,
        Harness.new(model=model, tools=servers.tools, store=store, **options) as h,
    ):
        yield h


async def answer(agent, words=""):
    (pending,) = (await agent.log()).pending
    await agent.approve(pending.call_id, words)
    return await agent.resume()


async def recorded(shop, line):
    async with asyncio.timeout(30):
        while line not in shop.lines:
            await asyncio.sleep(0.01)


async def test_a_question_pauses_the_run_and_the_call_goes_on_with_an_answer_that_fits(shop):
    async with hosting(shop, echoing(BOOK)) as h:
        agent = h.agent("s")
        (pending,) = (await agent.run("Go.")).pending
        assert (pending.kind, pending.name, pending.reason) == ("question", "shop_book", QUESTION)
        assert (await agent.resume()).pending == (pending,)
        for tries in (1, 2):
            (again,) = (await answer(agent, "lots")).pending
            assert (
                again.reason == f"Answer {tries} was not accepted: seats: 'lots' is not of type 'integer'.\n{QUESTION}"
            )
        assert (await answer(agent, "3")).text == 'accept {"seats": 3}'
    assert shop.lines == ["held Oslo", "accept Oslo"]


@only("stdio", "old-http")
async def test_the_same_words_asked_twice_are_two_questions(shop):
    async with hosting(shop, echoing(call("shop_close_account"))) as h:
        await (agent := h.agent("s")).run("Go.")
        (second,) = (await answer(agent, "yes")).pending
        assert second.reason == "MCP server shop asks (question 2): Sure?\nAnswer with sure (yes or no)"
        assert (await answer(agent, "No")).text == "True False"


@only("http", "old-stdio")
async def test_a_denial_reaches_the_server_and_its_reason_the_model(shop):
    async with hosting(shop, echoing(BOOK)) as h:
        paused = await (agent := h.agent("s")).run("Go.")
        await agent.deny(paused.pending[0].call_id, "Too dear.")
        text = (await agent.resume()).text
    assert text == "decline null\n[The server asked: How many for Oslo? The user declined to answer. Too dear.]"
    assert shop.lines == ["held Oslo", "decline Oslo"]


@only("http")
async def test_after_the_host_restarts_the_call_goes_on_where_it_stood(shop):
    async with hosting(shop, echoing(BOOK)) as h:
        await h.agent("s").run("Go.")
    async with hosting(shop, echoing(BOOK)) as h:
        assert (await answer(await h.open("s"), "3")).text == 'accept {"seats": 3}'
    assert shop.lines == ["held Oslo", "accept Oslo"]


@only("stdio", "old-stdio", "old-http")
async def test_a_call_that_the_server_has_lost_is_sent_again_only_if_the_person_agrees(shop):
    async with hosting(shop, echoing(BOOK)) as h:
        for session_id in ("agrees", "refuses"):
            await h.agent(session_id).run("Go.")
    async with hosting(shop, echoing(BOOK)) as h:
        before = shop.lines
        for session_id in ("agrees", "refuses"):
            (pending,) = (await answer(await h.open(session_id), "3")).pending
            assert pending.kind == "question" and "may then be done twice" in pending.reason
        refused = await answer(await h.open("refuses"), "no")
        assert "outcome is unknown" in refused.text and "not run" not in refused.text and shop.lines == before
        assert (await answer(await h.open("agrees"), "yes")).text == 'accept {"seats": 3}'
    assert shop.lines == [*before, "held Oslo", "accept Oslo"]


@only("stdio")
async def test_a_lost_call_that_is_trusted_to_be_idempotent_is_sent_again_at_once(shop):
    trusted = replace(shop.server, trust_hints=True)
    async with hosting(shop, echoing(BOOK), trusted) as h:
        await h.agent("s").run("Go.")
    async with hosting(shop, echoing(BOOK), trusted) as h:
        assert (await answer(await h.open("s"), "3")).text == 'accept {"seats": 3}'


@only("http")
async def test_an_answer_that_cannot_be_delivered_never_makes_the_call_not_run(shop):
    async with hosting(shop, echoing(BOOK)) as h:
        await (agent := h.agent("s")).run("Go.")
        shop.stop()
        text = (await answer(agent, "3")).text
    assert "outcome is unknown" in text and "not run" not in text


@only("old-stdio")
async def test_a_server_that_finished_without_the_answer_gives_its_result_and_is_not_called_again(shop):
    async with hosting(shop, echoing(call("shop_book", trip="Oslo", gives_up_at="enough"))) as h:
        agent = h.agent("s")
        assert (await agent.run("Go.")).status == "paused"
        with shop.ledger.open("a") as ledger:
            print("enough", file=ledger)
        await recorded(shop, "released Oslo")
        text = (await answer(agent, "3")).text
    assert text == "released\n[The server finished this call without waiting for the user's answer.]"
    assert shop.lines == ["held Oslo", "enough", "released Oslo"]


@only("http", "old-stdio")
async def test_a_sub_agents_question_is_answered_at_the_root(shop):
    clerk = AgentDef(name="clerk", description="Books.", prompt="Book.")
    model = echoing(call("agent", name="clerk", task="book"), book=BOOK)
    async with hosting(shop, model, agents=[code.agents(clerk)]) as h:
        (pending,) = (await h.agent("s").run("Go.")).pending
        assert pending.reason == QUESTION and pending.session_id != "s"
        assert 'accept {"seats": 3}' in (await answer(await h.open("s"), "3")).text
    assert shop.lines == ["held Oslo", "accept Oslo"]


async def test_unattended_the_run_goes_on_and_no_server_is_left_waiting(shop):
    async with hosting(shop, echoing(BOOK), middleware=[Unattended()]) as h:
        result = await h.agent("s").run("Go.")
        assert result.status == "completed" and "Nobody is here" in result.text and "not run" not in result.text
        if shop.is_old:
            await recorded(shop, "cancel Oslo")
    assert [line for line in shop.lines if line != "cancel Oslo"] == ["held Oslo"]


@only("http", "old-stdio", "old-http")
async def test_a_question_goes_to_its_own_session_while_others_are_at_work(shop):
    model = echoing(wait=call("shop_wait_for", line="held Oslo"), oslo=BOOK, rome=call("shop_book", trip="Rome"))
    async with hosting(shop, model) as h:
        bystander = asyncio.create_task(h.agent("a").run("wait"))
        await recorded(shop, "waiting")
        (oslo,) = (await h.agent("b").run("oslo")).pending
        (rome,) = (await h.agent("c").run("rome")).pending
        assert ((await bystander).text, oslo.reason, rome.reason) == (
            "seen",
            QUESTION,
            QUESTION.replace("Oslo", "Rome"),
        )
        assert (await answer(h.agent("c"), "2")).text == 'accept {"seats": 2}'
        assert (await answer(h.agent("b"), "1")).text == 'accept {"seats": 1}'
    assert shop.lines[-2:] == ["accept Rome", "accept Oslo"]


@only("old-stdio")
async def test_questions_that_come_together_are_never_put_to_the_wrong_session(shop):
    trips = ["Oslo", "Rome", "Bern"]
    async with hosting(shop, echoing(**{trip: call("shop_book", trip=trip) for trip in trips})) as h:
        ended = await asyncio.gather(*(h.agent(trip).run(trip) for trip in trips))
    asked = {trip: result.pending[0].reason for trip, result in zip(trips, ended, strict=True) if result.pending}
    assert asked and asked == {trip: QUESTION.replace("Oslo", trip) for trip in asked}
    assert all("any of several calls" in result.text for result in ended if not result.pending)


@only("old-stdio")
async def test_a_question_that_may_be_a_cancelled_calls_is_put_to_no_other_session(shop):
    async with hosting(shop, echoing(BOOK, stall=call("shop_stall"))) as h:
        stalled = asyncio.create_task(h.agent("a").run("stall"))
        await recorded(shop, "stall")
        await h.agent("a").cancel()
        await stalled
        assert "any of several calls" in (await h.agent("b").run("Go.")).text
        assert (await h.agent("a").run("Go.")).pending[0].reason == QUESTION


@only("old-http")
async def test_a_page_that_must_be_visited_first_is_a_question_too(shop):
    async with hosting(shop, echoing(call("shop_pay"))) as h:
        (first,) = (await (agent := h.agent("s")).run("Go.")).pending
        assert "sent again from its start" in first.reason and first.reason.endswith("https://bank.test/login")
        (second,) = (await answer(agent, "yes")).pending
        assert "(question 2)" in second.reason
        shop.ledger.write_text("signed in")
        assert (await answer(agent)).text == "paid"


@only("stdio")
async def test_a_persons_words_are_read_as_the_forms_types(shop):
    decks = [{"const": "u", "title": "Upper"}, {"const": "l", "title": "Lower"}]
    fields = {
        "name": {"type": "string", "description": "As in the passport"},
        "fare": {"type": "number", "default": 9.5},
        "pet": {"type": "boolean"},
        "deck": {"type": "string", "oneOf": decks},
        "meals": {"type": "array", "items": {"type": "string", "enum": ["tea", "lunch"]}},
    }
    answers = {
        '{"name": "Ann", "pet": true}': '{"fare": 9.5, "name": "Ann", "pet": true}',
        "name: 007, fare: 1.5, pet: no": '{"fare": 1.5, "name": "007", "pet": false}',
        'name: "B, C", deck: upper, meals: "Tea, lunch"': (
            '{"deck": "u", "fare": 9.5, "meals": ["tea", "lunch"], "name": "B, C"}'
        ),
    }
    async with hosting(shop, echoing(call("shop_book", trip="Oslo", fields=fields))) as h:
        agent = h.agent("s")
        for words, content in answers.items():
            (pending,) = (await agent.run("Go.")).pending
            assert (await answer(agent, words)).text == f"accept {content}"
        await agent.run("Go.")
        for words in ("", "name: B, C", "name: [", "name: A, fare: nan", "name: {a: b}"):
            assert "was not accepted" in (await answer(agent, words)).pending[0].reason
    assert pending.reason.splitlines()[2:] == [
        "- name (text): As in the passport",
        "- fare (a number; default 9.5)",
        "- pet (yes or no; optional)",
        "- deck (one of u = Upper, l = Lower; optional)",
        "- meals (a list with commas, each item one of tea, lunch; optional)",
    ]


@only("stdio", "old-stdio")
async def test_a_tool_that_the_host_calls_itself_tells_the_server_that_nobody_answered(shop):
    async with await mcp.connect(shop.server) as servers:
        (book,) = (tool for tool in servers.tools if tool.name == "shop_book")
        assert (await book(trip="Oslo")).text == "cancel null"
