"""The bill is what the logs spent, whatever happens to their sessions."""

import asyncio
import io
import signal
from itertools import count

from durable import Reply, Usage
from durable.stores import Bill, MemoryStore, transfer
from harness import AgentDef, Harness
from harness.testing import ScriptedModel, call
from resolvers import code
from tests.durable.stores.conftest import on_disk
from tests.support.crash import die, exit_code
from tests.support.statements import before_each_statement

ANN = {"tenant": "acme", "user": "ann"}


def answer(request):
    """Every reply spends one token. "Delegate." takes three of them."""
    if request.messages[-1].text == "Delegate.":
        return Reply(calls=(call("agent", name="helper", task="Help."),), usage=Usage(1))
    return Reply("Done.", usage=Usage(1))


def build(store, folder):
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))]
    return Harness.new(model=ScriptedModel(answer), store=store, workdir=folder, agents=agents)


async def tokens(h):
    return {user: bill.input_tokens for user, bill in (await h.usage(by="user")).items()}


async def exported(h):
    await transfer.export(h.store, stream := io.BytesIO())
    return stream.getvalue()


async def test_forks_deletes_and_restored_backups_change_nothing(store, tmp_path):
    h = build(store, tmp_path)
    agent = h.agent("s", meta=ANN)
    await agent.run("Delegate.")
    early = await exported(h)
    fork = await (await agent.fork("fork")).fork("fork of a fork")
    assert await tokens(h) == {"ann": 3}
    await fork.run("Hi.")
    await agent.run("Delegate.")
    late = await exported(h)
    for backups in ([early, late], [late], [early], [late, late]):
        for info in await h.sessions():
            await (await h.session(info.id)).delete()
        for backup in backups:
            await transfer.restore(store, io.BytesIO(backup))
        assert await tokens(h) == {"ann": 7}
    await (await h.open("s")).run("Hi.")
    await h.erase(where={"user": "ann"})
    await transfer.restore(store, io.BytesIO(late))
    assert (await tokens(h), await h.usage(by="tenant")) == ({None: 8}, {"acme": Bill(8, unpriced_tokens=8)})


async def test_a_copy_brings_each_sessions_spending_once_and_under_the_same_owner(store, tmp_path):
    source, target = build(MemoryStore(), tmp_path), build(store, tmp_path)
    agent = source.agent("s")
    await agent.run("Delegate.")
    await agent.assign(ANN)
    for spent in (1, 2):
        await agent.run("Hi.")
        await agent.fork(f"fork {spent}")
        for _ in range(2):
            await transfer.copy(source.store, store)
            await transfer.copy(store, source.store)
        assert await tokens(source) == await tokens(target) == {None: 3, "ann": spent}


async def test_values_that_are_one_key_of_a_dict_are_added_up(tmp_path):
    h = build(MemoryStore(), tmp_path)
    for number, user in enumerate((1, 1.0, True, "1")):
        await h.agent(f"s{number}", meta={"user": user}).run("Hi.")
    assert await tokens(h) == {1: 3, "1": 1}


@on_disk
def test_a_kill_inside_or_after_any_commit_neither_loses_nor_doubles_a_charge(store_url, tmp_path, monkeypatch):
    async def run(session_id):
        async with build(store_url, tmp_path) as h:
            await h.agent(session_id, meta=ANN).run("Delegate.", key="once")
            return await tokens(h)

    def killed_at(point):
        points, is_appending = count(1), False

        def hook(sql):
            """The points are just before a transaction's first entry, and just before its commit."""
            nonlocal is_appending
            if sql == "COMMIT" if is_appending else "INSERT INTO entries" in sql:
                is_appending = not is_appending
                if next(points) == point:
                    die()

        before_each_statement(monkeypatch, store_url, hook)
        asyncio.run(run(f"s{point}"))

    for point in count(1):
        code = exit_code(killed_at, point)
        assert asyncio.run(run(f"s{point}")) == {"ann": 3 * point}
        if code != -signal.SIGKILL:
            break
    assert (code, point > 8) == (0, True)
