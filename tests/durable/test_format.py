"""What is stored: it comes back the same, stays readable, and costs what it adds."""

import json
import sqlite3
import sys
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import durable
from durable import Compacted, Custom, Decision, Handle, Middleware, Reply, StoreError, UsageError, as_json, tool
from durable.stores import Bill, Commit, Lease, MemoryStore, transfer
from harness.testing import ScriptedModel, call
from tests.durable.kit import Desk, stored, texts
from tests.durable.stores.kit import FIXTURES, TABLES, load, raw
from tests.support import provider as wire

KINDS = [kind for kind in vars(durable).values() if is_dataclass(kind) and hasattr(kind, "type")]
OF_WAITING = {durable.Step, durable.Signalled, durable.Detached, durable.Progress, durable.RunSuspended}
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
ANY_TEXT = st.lists(st.sampled_from("\0\ud83d\ude00\u2028\r\n%'\"\\é/") | st.characters(), max_size=8).map("".join)


def values(hint):
    if is_dataclass(hint):
        hints = get_type_hints(hint)
        return st.builds(hint, **{field.name: values(hints[field.name]) for field in fields(hint)})
    if get_args(hint)[1:] == (type(None),) and is_dataclass(get_args(hint)[0]):
        return st.none() | values(get_args(hint)[0])
    if get_origin(hint) is tuple:
        return st.lists(values(get_args(hint)[0]), max_size=3).map(tuple)
    if get_origin(hint) is dict:
        return st.dictionaries(st.text(), values(get_args(hint)[1]), max_size=3)
    return JSON if hint is Any else FLOATS if hint is float else st.from_type(hint)


@settings(max_examples=200)
@given(st.one_of(*map(values, KINDS)))
async def test_every_entry_comes_back_equal_from_plain_json(entry):
    entry = replace(entry, id=2, parent=1)
    if isinstance(entry, Compacted):  # It can only point at earlier entries.
        entry = replace(entry, keep=(1,) * len(entry.keep), tail=(1,) * len(entry.tail))
    plain = as_json(entry)
    row = json.dumps(plain, separators=(",", ":"), allow_nan=False).encode()
    store = MemoryStore()
    await store.acquire(lease := Lease("s", "token", "elsewhere", 60))
    await store.append(lease, Commit(0, [row, row]))
    [read] = await Handle("s", store).entries(after=1)
    await store.close()
    assert (plain["type"], read, as_json(read)) == (entry.type, entry, plain)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(odd=ANY_TEXT)
@example(odd="\ud800 \0")
def test_any_unicode_comes_back_or_is_cleaned(build, provider, api, odd):
    said = f"<{odd}>"
    clean = said.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    provider.script = [wire.Turn(said, calls=(wire.Call("echo", {"word": said}),)), "Done."]
    harness = build(provider.model(api), tools=[tool(lambda word: word + said, name="echo")], store="memory://")
    result = harness.agent(said).run(said, key=said, settings={said: said}).wait()
    agent = harness.open(said).wait()
    assert [info.id for info in harness.sessions(prefix=said).wait()] == [said]
    assert agent.run(said, key=said).wait() == result
    asked, reply, answer, _ = agent.transcript().wait()
    assert asked.text == clean and answer.text.endswith(clean) and provider.requests[-1].last.text == answer.text
    assert said != clean or (reply.text, answer.text) == (said, said * 2)


def circle():
    loop = {}
    loop["self"] = loop
    return loop


@pytest.mark.parametrize("data", [object(), circle(), json.loads("[" * 220 + "]" * 220), 10**5000], ids=type)
async def test_host_data_that_could_not_be_read_back_is_refused(build, data):
    class Keep(Middleware):
        async def veto_stop(self, run):
            run.add(Custom("mine", data))

    with pytest.raises(UsageError, match="custom entry"):
        await build(["Hi."], middleware=[Keep()]).agent("s").run("Go.")
    assert (await build(["Still fine."]).agent("s").run("More.")).text == "Still fine."


def load_format_1(folder):
    with closing(sqlite3.connect(folder / "sessions.db")) as db:
        db.executescript(Path(__file__).with_name("format1.sql").read_text())


async def test_a_store_of_format_1_opens_and_resumes(build, provider, api, tmp_path):
    load_format_1(tmp_path)
    desk, provider.script = Desk(), ["Done."]
    agent = build(provider.model(api), tools=desk.tools).agent("ticket", tmp_path)
    assert {type(entry) for entry in await agent.entries()} == set(KINDS) - {durable.Forked} - OF_WAITING
    [pending] = (await agent.state()).pending
    await agent.approve(pending.call_id)
    assert (await agent.resume()).text == "Done." and desk.done == ["first", "second"]
    assert "Notes." in provider.requests[0].text and provider.requests[0].text.splitlines()[-1] == "Be quick."
    assert (await agent.run("x", key="first")).status == "limit" and (await texts(agent))[0] == "Look."


async def test_a_store_and_an_export_of_format_2_open_and_resume(build, store_url, tmp_path):
    load("format2.sql", store_url)
    assert all(raw(store_url, f"SELECT * FROM {table}") for table in TABLES)
    desk = Desk()
    stored_here = build(["Done."], tools=desk.tools, store=store_url)
    restored = build(["Done."], tools=desk.tools, store="memory://")
    await transfer.restore(restored.store, FIXTURES / "format2.jsonl")
    for h, ann in ((stored_here, Bill(3000, 30, 0, 0, 0.0, 3030)), (restored, Bill(1000, 10, 0, 0, 0.0, 1010))):
        entries = [entry for info in await h.sessions() for entry in await (await h.session(info.id)).entries()]
        assert {type(entry) for entry in entries} == set(KINDS) - OF_WAITING
        assert (await h.usage(by="user"))["ann"] == ann
        assert [item.session_id for item in await h.pending()] == ["ticket"]
        assert [(info.id, info.title, info.origin) for info in await h.sessions(where={"user": "ann"})] == [
            ("twin", "A payment", "owned"),
            ("owned", "A payment", None),
        ]
        agent = h.agent("owned", tmp_path)
        assert await agent.notes() == {1: {"thumb": "up"}}
        assert [(item.by, item.arguments) for item in await stored(agent, Decision)] == [("sam", {"label": "edited"})]
        assert (await agent.resume()).text == "Done."
    assert desk.done == ["edited"] * 2


async def test_a_waiting_call_of_format_2_goes_on(build, tmp_path):
    @tool(resumable=True)
    async def export(ctx: durable.ToolContext) -> list:
        return [await ctx.step("start", pytest.fail), await ctx.wait("one"), await ctx.wait("two")]

    h = build(["Done."], tools=[export], store="memory://")
    await transfer.restore(h.store, FIXTURES / "format2-waiting.jsonl")
    agent = h.agent("waits", tmp_path)
    assert {type(entry) for entry in await agent.entries()} >= OF_WAITING
    assert [info.id for info in await h.store.due()] == ["waits"]
    assert (await agent.resume()).text == "Done."
    assert (await texts(agent))[-2] == '["job",1,2]'


async def test_a_damaged_entry_is_a_store_error_and_holds_no_lease(build, tmp_path):
    load_format_1(tmp_path)
    with closing(sqlite3.connect(tmp_path / "sessions.db")) as db, db:
        db.execute("UPDATE entries SET body = substr(body, 1, 20) WHERE seq = (SELECT max(seq) FROM entries)")
    agent = build().agent("ticket", tmp_path)
    for _ in range(2):
        with pytest.raises(StoreError, match="damaged"):
            await agent.resume()
    await agent.delete()
    assert (await agent.state()).status == "idle"


class Meter(Middleware):
    """Counts the calls of the runtime's functions on this thread, for each step up to the sending of its request.

    Reading a response is left out, since that depends on the pieces in which it arrives.
    """

    def __init__(self):
        self.calls, self.steps = 0, []

    def count(self, frame, event, _):
        if event == "call" and frame.f_globals.get("__name__", "").startswith("durable."):
            self.calls += 1

    async def wrap_model(self, run, request, next):
        reply = await next(request)
        self.calls = 0
        return reply


async def test_a_late_step_does_no_more_work_than_an_early_one(build, provider, api):
    def script(seen):
        meter.steps.append(meter.calls)
        return wire.Turn(calls=(wire.Call("send"),), think="hm") if len(meter.steps) % 10 else "Done."

    meter, provider.script = Meter(), script
    agent = build(provider.model(api), tools=Desk().tools, middleware=[meter]).agent("s")
    sys.setprofile(meter.count)
    try:
        for _ in range(3):
            await agent.run("Go.")
    finally:
        sys.setprofile(None)
    # The least of a run's steps, since the renewal of a lease adds to some.
    assert min(meter.steps[21:]) == min(meter.steps[11:20]) > 0


class Steady(ScriptedModel):
    """Calls a tool for a number of steps. It ignores the history, which would cost more than the loop."""

    def __init__(self, steps):
        super().__init__(())
        self.left = steps

    async def complete(self, request, on_delta):
        self.left -= 1
        return Reply(calls=(call("send"),)) if self.left > 0 else Reply("Done.")


async def test_5000_steps_run_reopen_and_compact_without_recursion_in_linear_storage(build):
    sizes = {}
    for steps in (500, 5000):
        harness = build(Steady(steps), tools=Desk().tools, store="memory://", max_steps=10_000)
        assert (await harness.agent("s").run("Go.")).text == "Done."
        await (await harness.open("s")).compact()
        sizes[steps] = sum(map(len, (await harness.store.read("s")).rows))
    assert sizes[5000] < 11 * sizes[500]
    agent = await harness.open("s")
    assert (await agent.run("More.")).text == "Done."
    assert len((await agent.log()).view) < 3000
    assert len(await stored(agent, Reply)) == 5001
