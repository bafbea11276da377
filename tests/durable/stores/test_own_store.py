"""A host's store that was written to the protocol of version 0.1.0."""

from dataclasses import replace

import pytest

from durable import UsageError, WrongOwner
from durable.stores import Commit, MemoryStore, conformance, transfer
from harness import Harness, ToolContext, tool
from harness.testing import ScriptedModel, call


class Released:
    """It has no `Directory` methods, and knows no field that was added since."""

    def __init__(self):
        self._inner = inner = MemoryStore()
        for name in ("release", "renew", "read", "post", "sessions", "delete", "save_blobs", "load_blobs", "close"):
            setattr(self, name, getattr(inner, name))

    async def acquire(self, lease, after=0, parent=None):
        return await self._inner.acquire(replace(lease, snapshots=()), after, parent)

    async def append(self, lease, c):
        return await self._inner.append(lease, Commit(c.head, c.rows, c.status, c.workdir, c.taken, c.release, c.times))


@tool(approval=True)
def refund(ctx: ToolContext, cents: int) -> str:
    """Refund some cents."""
    return f"{ctx.deps} refunded {cents} for {ctx.meta['tenant']}"


def build(store, folder, *script):
    def configure(session):
        return {"deps": session.meta["tenant"].upper()}

    return Harness.new(model=ScriptedModel(script), store=store, workdir=folder, tools=[refund], configure=configure)


async def test_it_conforms():
    await conformance.verify(Released())


async def test_it_runs_a_session_as_its_tenant_and_refuses_what_it_cannot_answer(tmp_path):
    store = Released()
    agent = await build(store, tmp_path, call("refund", cents=9)).open("s", create=True, meta={"tenant": "acme"})
    [pending] = (await agent.run("Refund.")).pending
    h = build(store, tmp_path, "Done.")
    with pytest.raises(WrongOwner):
        await h.open("s", meta={"tenant": "beta"})
    session = await h.session("s")
    await session.approve(pending.call_id, arguments={"cents": 5}, by="sam")
    assert (await (await h.open("s")).resume()).text == "Done."
    assert "ACME refunded 5 for acme" in (await session.transcript())[-2].text
    assert (await (await session.fork("fork")).log()).meta == {"tenant": "acme"}
    assert [info.id for info in await h.sessions()] == ["fork", "s"]
    for verb in (h.pending(), h.usage(), h.sessions(where={"a": 1}), h.erase(before=1), session.rename("A title")):
        with pytest.raises(UsageError, match="Directory, which Released lacks"):
            await verb
    with pytest.raises(UsageError, match="Directory"):
        h.supervise()


async def test_sessions_that_pass_through_it_lose_only_titles_and_notes(tmp_path, caplog):
    first, last = build(MemoryStore(), tmp_path, call("refund", cents=9)), build(MemoryStore(), tmp_path)
    agent = first.agent("s", meta={"tenant": "acme"})
    await agent.run("Refund.")
    await agent.rename("A refund")
    await transfer.copy(first.store, between := Released())
    assert "'s' was copied without its title and notes" in caplog.text
    await transfer.copy(between, last.store)
    assert [item.session.meta for item in await last.pending(where={"tenant": "acme"})] == [{"tenant": "acme"}]
    assert await last.usage(by="tenant") == await first.usage(by="tenant")
