"""Titles, notes, pages of a transcript, and what a run cost."""

import asyncio

import pytest

from durable import Reply, SessionNotFound, Usage, UsageError
from harness import AgentDef
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.kit import Desk


async def test_a_title_and_notes_are_written_during_a_run_and_go_with_a_fork(build, store_url):
    desk = Desk()
    h = build(["One.", call("hang"), "Two."], tools=desk.tools, store=store_url)
    agent = h.agent("s")
    await agent.run("Go.")
    question, answer = await agent.transcript()
    running = asyncio.create_task(agent.run("Again."))
    await desk.entered.wait()
    session = await h.session("s")
    await session.rename("Tides \0 é")
    await session.annotate(question.id, "removed later")
    await session.annotate(question.id, None)
    await session.annotate(answer.id, {"thumb": "down"})
    await session.annotate(answer.id, {"thumb": "up"})
    desk.go.set()
    await running
    fork = await session.fork("copy")
    assert [info.title for info in await h.sessions()] == ["Tides \0 é"] * 2
    assert [await session.notes(), await fork.notes()] == [{answer.id: {"thumb": "up"}}] * 2

    await session.delete()
    assert await session.notes() == {}
    with pytest.raises(SessionNotFound):
        await session.rename("Gone")


async def test_a_note_needs_an_entry_and_a_json_form(build):
    agent = build(["One."]).agent("s")
    await agent.run("Go.")
    for entry_id, note in [(0, "a"), (999, "a"), (1, object()), (1, "x" * 100_001)]:
        with pytest.raises(UsageError):
            await agent.annotate(entry_id, note)


async def test_pages_of_a_transcript_add_up_to_the_active_branch(build):
    agent = build(lambda request: f"re {request.messages[-1].text}").agent("s")
    for number in range(4):
        await agent.run(str(number))
    await agent.branch((await agent.transcript())[4].parent)
    await agent.run("edited")
    pages = [await agent.transcript(limit=4)]
    while pages[-1]:
        pages.append(await agent.transcript(before=pages[-1][0].id, limit=4))
    assert [[turn.text for turn in page] for page in pages] == [["1", "re 1", "edited", "re edited"], ["0", "re 0"], []]


async def test_a_result_has_the_cost_of_its_run_with_its_sub_agents_and_the_bill_agrees(build):
    name, usage = "anthropic/claude-sonnet-5-6", Usage(10_000, 1_000)
    turns = [Reply(calls=(call("agent", name="helper", task="Go."),), usage=usage), *[Reply("Done.", usage=usage)] * 2]
    helper = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))
    h = build(ScriptedModel(turns, name=name), agents=[helper])
    agent = await h.open("s", create=True, meta={"tenant": "acme"})
    expected = pytest.approx(3 * 0.03)
    assert (await agent.run("Go.")).cost == expected
    assert (await (await h.open("s")).resume()).cost == expected
    [(tenant, bill)] = (await h.usage(by="tenant")).items()
    assert (tenant, bill.total_tokens, bill.cost, bill.unpriced_tokens) == ("acme", 33_000, expected, 0)
    assert (await build(["Hi."]).agent("unpriced").run("Go.")).cost is None
