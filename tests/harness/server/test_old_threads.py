"""A thread that has been compacted is served from there, and its earlier requests still count."""

import pytest

from durable.stores import SQLiteStore
from harness import Harness
from harness.server import Access, create_app
from harness.testing import ScriptedModel
from tests.durable.stores.kit import sqlite
from tests.harness.server.web import parse, run, said, serving, turn

TURNS = 400


def words(n):
    return f"Turn {n}. " * 20


@pytest.fixture
async def served(tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    async with Harness.new(model=ScriptedModel(lambda request: "Noted."), store=store, workdir=tmp_path) as h:
        agent = h.agent("acme/t")
        for n in range(TURNS):
            await agent.run(words(n), key=f"key-{n}")
        async with serving(create_app(h, auth=lambda request: Access("acme", workdir=tmp_path))) as http:
            yield agent, http


async def rejoin(http):
    return parse((await http.get("/events", params={"thread": "t"})).text)


async def test_a_rejoin_has_the_whole_transcript_until_a_compaction_and_then_says_where_the_rest_is(served):
    agent, http = served
    _, whole, _ = await rejoin(http)
    assert len(whole["messages"]) == 2 * TURNS
    await agent.compact()
    _, latest, earlier, _ = await rejoin(http)
    assert (len(latest["messages"]), earlier["name"]) == (500, "earlier_messages")
    page = (await http.get("/session", params={"thread": "t", "limit": 999, **earlier["value"]})).json()
    assert [item["id"] for item in page["messages"] + latest["messages"]] == [item["id"] for item in whole["messages"]]


async def test_requests_read_nothing_from_long_ago_and_an_old_run_id_is_still_known(served):
    agent, http = served
    await agent.compact()
    sqlite(agent.store.path, f"DELETE FROM entries WHERE seq = {(await agent.transcript())[1].id}")
    assert said(await run(http, turn("More."))) == "Noted."
    assert (await rejoin(http))[-1]["type"] == "RUN_FINISHED"
    head = (await agent.info()).head
    assert (await run(http, turn(words(300), runId="key-300")))[-1]["result"]["status"] == "completed"
    assert (await http.post("/run", json=turn("Other words.", runId="key-5"))).status_code == 409
    assert (await agent.info()).head == head
