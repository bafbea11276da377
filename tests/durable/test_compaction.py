import pytest

from durable import Compacted, CompactionFailed, Custom, Refused, Reply, Retrying, Spent, ToolResult, text, tool
from harness import Skill
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk, seen, stored, texts
from tests.support import provider as wire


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
