"""A request that is sent again stores nothing, and is never given another request's answer."""

import asyncio

import pytest

from durable import ModelError, text
from harness import Middleware, ToolContext, tool
from harness.testing import call
from tests.harness.server.crowd import Crowd
from tests.harness.server.web import parse, run, said, texts, turn, until, yes

T = {"thread": "t"}


async def head(h):
    return (await h.agent("acme/t").info()).head


async def queued(h):
    return [item.text for item in (await h.agent("acme/t").state()).queued]


class Shout(Middleware):
    """Changes the input, so that a repeat cannot be recognised by its text in the log."""

    async def wrap_run(self, run, next):
        run.input = [text(item.text.upper()) for item in run.input]
        return await next()


async def test_a_known_run_id_gets_its_own_answer_and_other_input_is_an_error(worker):
    h, server = worker(["One.", "Two."], middleware=[Shout()])
    first = turn("First")
    async with server as http:
        await run(http, first)
        await run(http, turn("Second"))
        before = await head(h)
        assert (await run(http, first))[-1]["result"]["text"] == "One."
        assert (await run(http, turn(runId=first["runId"])))[-1]["result"]["text"] == "One."
        other = await http.post("/run", json=turn("Third", runId=first["runId"]))
    assert other.status_code == 409 and "runId" in other.json()["error"]
    assert await head(h) == before


async def test_a_repeat_of_several_messages_is_not_taken_for_other_input(worker):
    h, server = worker([ModelError("down"), "Ok."])
    first, second, third = (turn(words)["messages"] for words in ("First", "Second", "Third"))
    body = turn(messages=first + second + third)
    async with server as http:
        await run(http, turn(messages=first))
        assert [(await run(http, body))[-1]["result"]["text"] for _ in range(2)] == ["Ok."] * 2
    assert await texts(h) == ["First", "Second", "Third", "Ok."]


async def test_a_client_rejoins_with_steering_at_the_end_of_its_history(worker, gate):
    opened, slow, _ = gate
    _, server = worker([call("slow"), "Ok."], tools=[slow])
    body = turn("Go")
    async with server as http:
        async with http.stream("POST", "/run", json=body) as response:
            await http.post("/steer", params=T, json={"text": "Be brief."})
            opened.set()
            events = parse((await response.aread()).decode())
        (relayed,) = [event["messageId"] for event in events if event.get("role") == "user"]
        body["messages"].append({"id": relayed, "role": "user", "content": "Be brief."})
        assert (await run(http, body))[-1]["result"]["text"] == "Ok."


async def test_a_repeat_of_a_run_that_paused_stores_nothing(worker, refund):
    h, server = worker([call("refund", cents=5)], tools=[refund[0]])
    body = turn("Refund")
    async with server as http:
        outcome = (await run(http, body))[-1]["outcome"]
        before = await head(h)
        assert [(await run(http, again))[-1]["outcome"] for again in (body, turn())] == [outcome] * 2
    assert await head(h) == before


async def test_a_resume_with_a_message_steers_once_whenever_it_is_repeated(worker, gate):
    opened, slow, calls = gate
    script = [call("slow"), "Done.", call("slow")]
    h, server = worker(script, tools=[tool(approval=True)(slow.function)], middleware=[Shout()])
    async with server as http:
        (asked,) = (await run(http, turn("Go")))[-1]["outcome"]["interrupts"]
        body = turn("And hurry", resume=[yes(asked)])
        async with http.stream("POST", "/run", json=body) as first, http.stream("POST", "/run", json=body) as second:
            opened.set()
            await first.aread()
            await second.aread()
        await run(http, turn("More"))
        before = await head(h)
        assert (await run(http, body))[-1]["result"]["text"] == "Done."

        for other in (turn("Or not", resume=body["resume"]), turn("Or not", runId=body["runId"])):
            assert (await http.post("/run", json=other)).status_code == 409
    assert await texts(h) == ["GO", "", "waited", "AND HURRY", "Done.", "MORE", ""]
    assert (await head(h), await queued(h), calls) == (before, [], [1])


async def test_a_late_repeat_of_a_request_to_carry_on_leaves_a_later_run_alone(worker):
    h, server = worker([ModelError("down"), "One.", ModelError("down")])
    retry = turn()
    async with server as http:
        for body in (turn("First"), retry, turn("Second")):
            await run(http, body)
        assert (await run(http, retry))[-1]["result"]["text"] == "One."
    assert len(h.options.model.requests) == 3


async def test_steering_is_stored_once_unless_its_key_or_its_run_is_new(worker, gate):
    opened, slow, _ = gate
    h, server = worker([call("slow"), "Ok.", "Again."], tools=[slow])
    bodies = [{"text": "Faster"}, {"text": "Faster", "key": "k"}, {"text": "Shorter"}]
    async with server as http:
        async with http.stream("POST", "/run", json=turn("Go")) as response:
            await until(response, "TOOL_CALL_END")
        for body in bodies * 2:
            await http.post("/steer", params=T, json=body)
        opened.set()
        await http.get("/events", params=T)
        for body in bodies:
            await http.post("/steer", params=T, json=body)
        assert await queued(h) == []
        await run(http, turn("Next"))
        for body in bodies[:2]:
            await http.post("/steer", params=T, json=body)
    assert await texts(h) == ["Go", "", "waited", "Faster", "Faster", "Shorter", "Ok.", "Next", "Again."]
    assert await queued(h) == ["Faster"]


@pytest.mark.parametrize("route", ["decide", "run"])
async def test_a_repeated_approval_does_not_answer_the_calls_next_question(worker, route):
    dropped = []

    @tool(approval=True)
    def cleanup(ctx: ToolContext) -> str:
        """Clean up."""
        ctx.ask("This drops 40,000 rows. Go on?")
        dropped.append(40_000)
        return "dropped"

    h, server = worker([call("cleanup"), "Done."], tools=[cleanup])
    async with server as http:

        async def approve(interrupt):
            if route == "run":
                return await run(http, turn(resume=[yes(interrupt)]))
            decided = await http.post("/decide", params=T, json={"callId": interrupt["id"], "approved": True})
            assert decided.status_code == 200
            return await run(http, turn())

        (first,) = (await run(http, turn("Go")))[-1]["outcome"]["interrupts"]
        (second,) = (await approve(first))[-1]["outcome"]["interrupts"]
        assert (second["id"], second["toolCallId"]) == (first["id"] + ":2", first["id"])
        assert (await http.get("/entries", params=T)).json()["pending"][0]["id"] == second["id"]
        before = await head(h)
        assert (await approve(first))[-1]["outcome"]["interrupts"] == [second]
        assert (dropped, await head(h)) == ([], before)
        assert said(await approve(second)) == "Done."
    assert dropped == [40_000]


async def test_one_wrong_answer_among_several_commits_none(worker, refund):
    h, server = worker([call("refund", cents=5)], tools=[refund[0]])
    async with server as http:
        (asked,) = (await run(http, turn("Refund")))[-1]["outcome"]["interrupts"]
        before = await head(h)
        assert (await http.post("/run", json=turn(resume=[yes(asked), yes({"id": "unknown"})]))).status_code == 409
    assert await head(h) == before


async def test_a_known_key_with_other_steering_is_an_error(worker):
    h, server = worker(["Ok."])
    async with server as http:
        await run(http, turn("Go"))
        answers = [await http.post("/steer", params=T, json={"text": words, "key": "k"}) for words in ("A", "B", "A")]
    assert ([answer.status_code for answer in answers], await queued(h)) == ([200, 409, 200], ["A"])


async def test_twins_of_a_request_that_arrive_together_all_get_its_outcome(worker, refund, tmp_path):
    class Dawdle(Middleware):
        """Holds the session before the run shows in the log."""

        async def wrap_run(self, run, next):
            await crowd.has_met.wait()
            return await next()

    crowd, script = Crowd(tmp_path / "s.db"), [call("refund", cents=5), ModelError("down"), "Done."]
    h, server = worker(script, tools=[refund[0]], middleware=[Dawdle()], store=crowd, auth=crowd.auth)
    async with server as http:

        async def thrice(body):
            crowd.expect(3)
            return [events[-1] for events in await asyncio.gather(*(run(http, body) for _ in range(3)))]

        paused = await thrice(turn("Refund"))
        assert [len(last["outcome"]["interrupts"]) for last in paused] == [1, 1, 1]
        approval = turn(resume=[yes(paused[0]["outcome"]["interrupts"][0])])
        assert (await run(http, approval))[-1]["code"] == "failed"
        assert [last["result"]["text"] for last in await thrice(approval)] == ["Done."] * 3
    assert (await texts(h), refund[1]) == (["Refund", "", "refunded", "Done."], [5])


async def test_history_is_told_from_new_input_by_its_id_whatever_middleware_made_of_it(worker):
    h, server = worker([ModelError("down"), "One.", "Two."], middleware=[Shout()])
    first, second = (turn(words)["messages"] for words in ("First", "YES"))
    again = turn(messages=turn("YES")["messages"] + turn("Third")["messages"])
    async with server as http:
        for body in (turn(messages=first), turn(messages=first + second), again, again):
            await run(http, body)
    assert await texts(h) == ["FIRST", "YES", "One.", "YES", "THIRD", "Two."]
