"""What is left out of a request, the model is told of and can get in one call."""

import json
import re
from dataclasses import replace

import pytest

from durable import CacheMiss, Compacted, Middleware, Reply, ToolResult, Usage, tool
from harness import Tuning
from harness.testing import ScriptedModel, call
from tests.durable.kit import results, stored
from tests.support import provider as wire

LINES = "".join(f"line {number:04}\n" for number in range(1000))
MODEL = "anthropic/claude-sonnet-5-6"


def dump() -> str:
    return LINES


def last(request):
    return request.messages[-1].text


def read_back(**arguments):
    def answer(request):
        number = re.findall(r"read_result\(result=(\d+)", "\n".join(turn.text for turn in request.messages))[-1]
        return call("read_result", result=int(number), **arguments)

    return answer


async def test_a_large_result_is_shown_by_its_start_and_end_and_the_rest_is_one_call_away(build):
    model = ScriptedModel([call("dump"), read_back(offset=750), "Done."])
    agent = build(model, tools=[dump]).agent("s")
    await agent.run("Go.")
    whole, _ = await stored(agent, ToolResult)
    assert last(model.requests[1]) == (
        f"{LINES[:750]}[Characters 750 to 9260 of 10000 are left out. "
        f'Call read_result(result={whole.id}, offset=750) to read them, or give find="words" to search them.]\n'
        f"{LINES[9260:]}"
    )
    assert (whole.text, last(model.requests[2])) == (LINES, LINES[750:])


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        ({"find": "LINE  0500"}, f"[Characters 4800 to 5209]\n{LINES[4800:5209]}"),
        ({"find": "line 0500", "offset": 5001}, "Those words are not there. Try fewer, or read it from an offset."),
        ({"find": "line.*"}, "Those words are not there. Try fewer, or read it from an offset."),
        ({"offset": 10_001}, "has 10000 characters, so 10001 is no offset in it."),
    ],
)
async def test_a_result_can_be_searched(build, arguments, answer):
    result = await build([call("dump"), read_back(**arguments), last], tools=[dump]).agent("s").run("Go.")
    assert result.text.endswith(answer)


async def test_many_matches_come_a_page_at_a_time(build):
    result = await build([call("dump"), read_back(find="line"), last], tools=[dump]).agent("s").run("Go.")
    assert len(re.findall(r"\[Characters", result.text)) == 20
    assert re.search(r"\[There are more\. Call read_result\(result=\d+, offset=4200\) with the same", result.text)


@pytest.mark.parametrize(
    ("dumper", "tuning", "shown"),
    [
        (tool(dump, preview=False), Tuning(), 10_000),
        (tool(dump), Tuning(preview_above=10_000), 10_000),
        (tool(dump), Tuning(preview_above=9_999, preview_chars=100), 90),
        (tool(dump, preview=False), Tuning(result_chars=1000), 1000),
        (tool(lambda: ToolResult((LINES,), pin="kept"), name="dump"), Tuning(), 10_000),
    ],
)
async def test_the_threshold_and_the_preview_are_separate_and_a_page_is_never_previewed(build, dumper, tuning, shown):
    result = await build([call("dump"), last], tools=[dumper], tuning=tuning).agent("s").run("Go.")
    assert len(re.findall(r"line \d{4}\n", result.text)) * 10 == shown


async def test_compacted_history_can_be_searched_except_for_what_was_withheld(build):
    script = [call("dump"), "Long. " * 500, "Noted. " * 500, "Short.", "Summary."]
    script += [read_back(find="line 0500"), read_back(find="hunter2"), "Done."]
    agent = build(script, tools=[dump]).agent("s")
    for words in ("Go.", "My password is hunter2.", "Thanks."):
        await agent.run(words)
    await agent.withhold(next(turn.id for turn in await agent.transcript() if "hunter2" in turn.text))
    await agent.compact()
    await agent.run("Which line?")
    _, found, hidden = await results(agent)
    assert LINES[4800:5209] in found
    assert hidden == "Those words are not there. Try fewer, or read it from an offset."


def priced(cached):
    """A scripted model at a real one's prices, whose conversation grows by 1,000 tokens a step."""
    sizes = []

    def answer(request):
        if request.purpose == "summary":
            return "Summary."
        sizes.append(1000 * sum(turn.role == "tool" for turn in request.messages))
        usage = Usage(sizes[-1] + 1, 10, max(0, sizes[-1] - 1000) if cached else 0)
        return Reply("", (call("page"),), usage=usage) if len(sizes) < 100 else "Done."

    return ScriptedModel(answer, name=MODEL, window=1_000_000)


@pytest.mark.parametrize(("cached", "above", "steps"), [(True, 20_000, 92), (False, 20_000, 21), (True, 200_000, None)])
async def test_history_is_compacted_once_carrying_it_has_cost_more_than_a_summary(build, cached, above, steps):
    def page() -> str:
        return "word " * 800

    model = priced(cached)
    agent = build(model, tools=[page], tuning=Tuning(compact_above=above), max_steps=200).agent("s")
    await agent.run("Go.")
    purposes = [request.purpose for request in model.requests]
    assert (purposes.index("summary") if await stored(agent, Compacted) else None) == steps


class Rewording(Middleware):
    async def wrap_model(self, run, request, next):
        return await next(replace(request, system=f"Step {run.steps}."))


@pytest.mark.parametrize(
    ("read", "middleware", "second_model", "reason"),
    [
        (10_000, [], MODEL, None),
        (0, [], MODEL, "the request repeated the one before, but the provider did not have that"),
        (0, [], "openai/other", f"the model changed from {MODEL} to openai/other"),
        (0, [Rewording()], MODEL, "an earlier part of the request changed, by middleware, a rewrite or an expired"),
    ],
)
async def test_a_result_says_when_the_cache_was_missed_and_why(build, read, middleware, second_model, reason):
    first = Reply("", (call("dump"),), usage=Usage(10_000, 10, 0, 10_000), model=MODEL)
    second = Reply("Done.", usage=Usage(15_000, 10, read, 15_000 - read), model=second_model)
    agent = build([first, second], tools=[dump], middleware=middleware).agent("s")
    result = await agent.run("Go.")
    assert result.cache_misses == (await agent.resume()).cache_misses
    shortened = [replace(miss, reason=miss.reason[: len(reason)]) for miss in result.cache_misses]
    assert shortened == ([CacheMiss((await stored(agent, Reply))[-1].id, 10_000, reason)] if reason else [])


async def test_a_provider_that_has_no_cache_has_no_misses(build):
    script = [Reply("", (call("dump"),), usage=Usage(10_000, 10)), Reply("Done.", usage=Usage(15_000, 10))]
    assert (await build(script, tools=[dump]).agent("s").run("Go.")).cache_misses == ()


async def test_after_a_wide_step_a_mark_stands_where_the_last_request_ended(build, provider):
    def ping() -> str:
        return "pong"

    provider.script = [wire.Turn(calls=(wire.Call("ping"),) * 12), wire.call("ping"), "Done."]
    await build(provider.model("anthropic"), tools=[ping]).agent("s").run("Go.")
    marked = [
        [at for at, message in enumerate(request.body["messages"]) if "cache_control" in json.dumps(message)]
        for request in provider.requests
    ]
    assert marked == [[], [len(provider.requests[0].body["messages"]) - 1], []]
