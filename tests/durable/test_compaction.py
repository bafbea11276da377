import re

import pytest

from durable import (
    Compacted,
    CompactionFailed,
    Custom,
    File,
    Refused,
    Reply,
    Retrying,
    Spent,
    ToolResult,
    UsageError,
    message,
    text,
    tool,
)
from harness import Skill
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, seen, stored, texts
from tests.support import provider as wire


@tool(preview=False)
def dump(size: int) -> str:
    return "x" * size


def summarising(*turns):
    """A script that answers requests for a summary, and all others in turn."""
    turns = list(turns)

    def script(request):
        is_summary = "Write the notes now." in request.messages[-1].text
        return "NOTES" if is_summary else turns.pop(0)

    return script


def dumps(*sizes):
    return [wire.Turn(calls=(wire.Call("dump", {"size": size}),) * 2, think="hm") for size in sizes]


async def test_compaction_deletes_nothing_and_keeps_the_seed_skills_and_state_again_and_again(build, provider, api):
    body = "Deploy with care. " * 3000
    rounds = [*dumps(3000, 3000, 3000), wire.say("Done.", think="so")] * 3
    provider.script = summarising(wire.call("skill", name="deploy"), *rounds, "Last.")
    options = {
        "skills": [code.skills(Skill(name="deploy", description="Ships.", body=body))],
        "seed": lambda _: [text("<seed>", injection="meta"), Custom("plan", ["a"])],
        "tools": [dump],
    }
    for _ in range(3):
        agent = build(provider.model(api), **options).agent("s")
        await agent.run("Go.")
        entries, transcript = await agent.entries(), await agent.transcript()
        await agent.compact()
        assert (await agent.entries())[: len(entries)] == entries and await agent.transcript() == transcript
        assert (await agent.resume()).text == "Done."
    await agent.run("More.")
    last = provider.requests[-1]
    assert [last.text.count(part) for part in ("<seed>", body.strip(), "NOTES")] == [1, 1, 1]
    assert len(last.results) < 12 and (await agent.log()).state("plan") == ["a"]


async def test_compaction_comes_by_itself_before_the_window_is_full(build, provider, api):
    provider.script, provider.window = summarising(*dumps(*[1000] * 15), "Done."), 5000
    agent = build(provider.model(api, window=5000), tools=[dump]).agent("s")
    result = await agent.run("The task.")
    assert result.text == "Done." and not provider.overflows and len(await stored(agent, Compacted)) > 1
    assert "The task." in provider.requests[-1].text
    assert result.usage.total_tokens == sum(e.usage.total_tokens for e in await stored(agent, Reply | Spent))


async def test_an_overflow_compacts_a_history_that_is_many_times_the_window(build, provider, api):
    provider.script = summarising(*dumps(10_000, 10_000, 10_000), "Done.", "Still here.")
    agent = build(provider.model(api, window=10**6), tools=[dump]).agent("s")
    await agent.run("Go.")
    provider.window = 3000
    run = agent.run("The question.")
    events = [event async for event in run]
    assert (await run).text == "Still here." and sum(isinstance(event, Retrying) for event in events) == 1
    assert provider.requests[-1].last.text.endswith("The question.")


async def test_a_last_result_larger_than_the_window_is_summarised_with_its_call(build, provider, api):
    provider.script, provider.window = summarising(*dumps(30_000), "Done."), 3000
    agent = build(provider.model(api, window=3000), tools=[dump]).agent("s")
    assert (await agent.run("The task.")).text == "Done."
    assert "The task." in provider.requests[-1].text and not provider.requests[-1].results


async def test_a_paused_run_keeps_its_calls_and_decisions_through_compactions(build, provider, api):
    desk = Desk()
    calls = (wire.Call("dump", {"size": 9000}), wire.Call("pay", {"label": "a"}), wire.Call("pay", {"label": "b"}))
    provider.script = summarising(*dumps(3000), wire.Turn(calls=calls, think="hm"), "Done.")
    agent = build(provider.model(api), tools=[dump, *desk.tools]).agent("s")
    first, second = (await agent.run("Go.")).pending
    await agent.approve(first.call_id)
    await agent.compact()
    await agent.compact()
    agent = build(provider.model(api), tools=[dump, *desk.tools]).agent("s")
    assert ((state := await agent.state()).status, state.pending) == ("paused", (second,))
    await agent.approve(second.call_id)
    assert (await agent.resume()).text == "Done." and desk.done == ["a", "b"]


async def test_an_ephemeral_entry_outlives_a_compaction_and_stays_out_of_the_summary(build):
    model = ScriptedModel(summarising(*[call("dump", size=3000)] * 12, "Done."), window=3000)
    await build(model, tools=[dump]).agent("s").run(["Go.", text("<fleeting>", injection="ephemeral")])
    counts = {(request.purpose, seen(request).count("<fleeting>")) for request in model.requests}
    assert counts == {("step", 1), ("summary", 0)}


async def test_an_earlier_runs_output_schema_does_not_outlive_compaction(build):
    agent = build(summarising("1", "Long. " * 500, "Long. " * 500, "Free text.")).agent("s")
    await agent.run("Count.", output=int)
    await agent.run("Chat.")
    await agent.run("Chat.")
    await agent.compact()
    await agent.run("Chat.")
    assert "JSON" not in seen(agent.model.requests[-1])


async def test_input_that_cannot_fit_is_a_typed_error_that_names_the_way_out(build):
    agent = build(ScriptedModel(summarising("Fine."), window=2000)).agent("s")
    with pytest.raises(CompactionFailed, match="withhold") as error:
        await agent.run("x" * 20_000)
    [huge] = await agent.transcript()
    assert f"entry {huge.id}," in str(error.value)
    await agent.withhold(huge.id)
    assert (await agent.resume()).text == "Fine."


@pytest.mark.parametrize("summary", ["", "Far longer than what it stands for. " * 20])
async def test_a_short_session_or_a_useless_summary_changes_nothing(build, summary):
    agent = build(lambda request: summary if request.purpose == "summary" else "Hi.").agent("s")
    for _ in range(2):
        before = await agent.state()
        with pytest.raises(CompactionFailed):
            await agent.compact()
        assert await agent.state() == before
        await agent.run("Hello.")
    assert await texts(agent) == ["Hello.", "Hi."] * 2


async def test_a_pinned_result_is_never_clipped(build):
    whole = "y" * 50_000
    agent = build([call("rules"), "Done."], tools=[tool(lambda: ToolResult((whole,), pin="r"), name="rules")]).agent(
        "s"
    )
    await agent.run("Go.")
    assert agent.model.requests[-1].messages[-1].text == whole


@pytest.mark.parametrize("summary", [Reply("The user asked to", stop="length"), Refused("no")])
async def test_a_cut_off_or_refused_summary_replaces_nothing_and_blocks_no_run(build, summary):
    model = ScriptedModel(lambda request: summary if request.purpose == "summary" else "word " * 800, window=5000)
    agent = build(model).agent("s")
    for _ in range(5):
        assert (await agent.run("More.")).status == "completed"
    assert any(request.purpose == "summary" for request in model.requests)
    with pytest.raises(CompactionFailed):
        await agent.compact()
    assert not await stored(agent, Compacted)


def chatting(size):
    return lambda request: "NOTES" if request.purpose == "summary" else "x" * size


def summaries(model):
    return [request for request in model.requests if request.purpose == "summary"]


async def test_a_failed_compaction_is_tried_again_only_once_the_history_has_grown(build):
    def script(request):
        return Refused("no") if request.purpose == "summary" else call("dump", size=40)

    model = ScriptedModel(["x" * 66_000], window=20_000)
    await build(model, tools=[dump]).agent("s").run("Go.")
    model = ScriptedModel(script, window=20_000)
    for _ in range(3):
        await build(model, tools=[dump], max_steps=4).agent("s").run("More.")
    assert len(summaries(model)) == 1
    model = ScriptedModel(summarising(call("dump", size=8000), "Done."), window=20_000)
    agent = build(model, tools=[dump]).agent("s")
    await agent.run("More.")
    assert len(await stored(agent, Compacted)) == 1


async def test_a_summary_that_the_provider_rejects_fails_no_run_and_no_resume_asks_for_it_again(build, provider, api):
    turns = ["x" * 17_000, wire.call("pay"), "Paid."]
    provider.script = lambda seen: wire.fail(400) if "Write the notes" in seen.last.text else turns.pop(0)
    options = {"tools": Desk().tools}
    agent = build(provider.model(api, window=5500), **options).agent("s")
    await agent.run("Go.")
    [pending] = (await agent.run("Pay.")).pending
    asked = len(provider.requests)
    assert "Write the notes" in provider.requests[-2].last.text
    agent = build(provider.model(api, window=5500), **options).agent("s")
    await agent.approve(pending.call_id)
    assert (await agent.resume()).text == "Paid." and len(provider.requests) == asked + 1


async def test_a_prompt_that_nearly_fills_the_window_is_not_compacted_at_every_step(build):
    model = ScriptedModel(summarising(*[call("dump", size=40)] * 30, "Done."), window=10_000)
    agent = build(model, tools=[tool(dump.function, description="y" * 34_000)], pin_tools=["dump"]).agent("s")
    assert (await agent.run("Go.")).text == "Done."
    assert 0 < len(summaries(model)) < 10


async def test_a_window_of_under_1024_tokens_is_compacted_in_time(build, provider, api):
    provider.script, provider.window = summarising(*["x" * 300] * 12), 600
    agent = build(provider.model(api, window=600, max_tokens=100)).agent("s")
    for _ in range(12):
        await agent.run("More.")
    assert not provider.overflows and await stored(agent, Compacted)


@pytest.mark.parametrize("grown", ["system", "tools", "text file", "Chinese"])
async def test_whatever_is_added_to_a_request_counts_before_it_is_sent(build, provider, api, grown):
    provider.script, provider.window = summarising("x" * 24_000, "Done."), 10_000
    model = provider.model(api, window=10_000)
    await build(model).agent("s").run("Go.")
    options = {
        "system": {"prompt_builder": lambda env: "y" * 20_000},
        "tools": {"tools": [tool(dump.function, description="y" * 20_000)], "pin_tools": ["dump"]},
    }
    said = {"text file": File(b"y" * 20_000, "text/plain"), "Chinese": "潮" * 6000}
    agent = build(model, **options.get(grown, {})).agent("s")
    assert (await agent.run(said.get(grown, "More."))).text == "Done."
    assert not provider.overflows and len(await stored(agent, Compacted)) == 1


async def test_a_pdf_counts_by_its_pages(build):
    agent = build(["Read."]).agent("s")
    async with agent.edit() as session:
        session.add(message(File(b"%PDF-1.7 /Type /Pages " + b"<< /Type /Page >>" * 20, "application/pdf")))
    assert (await agent.log()).tokens == 8 + 20 * 1500


async def test_reasoning_that_fills_the_window_is_counted_and_freed(build, provider):
    thinking = [wire.Turn(calls=(wire.Call("dump", {"size": 10}),), think="t" * 4000)] * 20
    provider.script, provider.window = summarising(*thinking, "Done."), 10_000
    agent = build(provider.model("anthropic", window=10_000), tools=[dump]).agent("s")
    assert (await agent.run("Go.")).text == "Done."
    assert not provider.overflows and len(await stored(agent, Compacted)) == 2


async def test_a_summary_is_written_with_the_focus_and_from_text_files_too(build):
    model = ScriptedModel(chatting(4000))
    agent = build(model).agent("s")
    await agent.run(["Read.", File(b"test_tide FAILED", "text/plain", "log.txt")])
    for _ in range(3):
        await agent.run("More.")
    with pytest.raises(UsageError, match="focus"):
        await agent.compact(3)
    await agent.compact("keep the test failures")
    [request] = summaries(model)
    assert request.system.endswith("keep the test failures") and "test_tide FAILED" in seen(request)


async def test_pinned_results_make_room_oldest_first_and_a_hosts_pinned_message_never_does(build):
    def rules(name: str):
        return ToolResult((f"<{name}>" + "x" * 6000,), pin=name)

    def read_the_oldest(request):
        return call("read_result", result=int(re.search(r"- a: read_result\(result=(\d+)", seen(request))[1]), offset=0)

    turns = [*(call("rules", name=name) for name in "abcde"), read_the_oldest, "Done."]

    def script(request):
        turn = "NOTES" if request.purpose == "summary" else turns.pop(0)
        return turn(request) if callable(turn) else turn

    model = ScriptedModel(script, window=10_000)
    agent = build(model, tools=[rules]).agent("s")
    await agent.run([text("<policy>" + "y" * 4000, injection="meta", pin="policy"), "Go."])
    assert re.findall(r"<(\w|policy)>", seen(model.requests[-1])) == ["policy", "e", "a"]
    assert "<a>" not in "".join(map(seen, summaries(model)))
    log = await build(model).agent("s").log()
    assert list(log.set_aside) == ["b", "c", "d"] and {"a", "e", "policy"} <= log.pins.keys()
