"""Each way in which a run can act is used in a session, and none of them acts in its replay."""

import sys
from pathlib import Path

import pytest

from durable import SQLiteStore, Store
from harness import Middleware, ToolContext, tool
from harness.gates import Gates, command
from harness.memory import Notes, Todo
from harness.policies.permissions import Permissions, deny
from harness.replay import affected, replay
from harness.server import Access, create_app
from harness.testing import call
from harness.tools import workspace
from resolvers import Hook, Server, code, fs
from tests.harness.server import web
from tests.harness.workdir.test_remote import Box
from tests.support.files import skill_file, write

SERVER = Path(__file__).parent.parent / "tools" / "mcp" / "sdk_server.py"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "store.db" not in path.name}


async def same_again(shop, h, *script, **options):
    """Replay with the model doing as it did, and see that nothing in the test's folder changes."""
    before = files_in(shop.folder)
    shop.will(*script)
    outcome = await replay(h, "ticket", **options or shop.edit)
    assert ([str(item) for item in outcome.runs[0].divergences], outcome.runs[0].status) == ([], "completed")
    assert (shop.script, shop.effects, files_in(shop.folder)) == ([], [], before)
    return outcome


async def test_hooks_gates_notes_and_the_hosts_middleware_do_not_run_and_their_words_still_arrive(shop):
    class Auditing(Middleware):
        async def wrap_run(self, run, next):
            shop.effects.append("run")
            return await next()

        async def wrap_tool(self, run, call, next):
            shop.effects.append("call")
            return await next(call)

        def observe(self, session_id, entry):
            shop.effects.append("entry")

    events = ("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop")
    hooks = [Hook(event=event, command=f"echo {event} >> {shop.folder}/hooks; echo From {event}.") for event in events]
    gate = command("echo ran >> gate; test -e fixed")
    h = shop.harness(
        sources=[code.source(*hooks)],
        tools=workspace(),
        middleware=[Auditing(), Gates(gate), Notes(shop.folder / "notes.md"), Todo()],
    )
    script = [
        shop.load,
        call("remember", note="A1 is paid."),
        call("todo", items=[{"text": "Pay."}]),
        call("check"),
        "Done.",
        call("write", path="fixed", content="yes"),
        "Fixed.",
    ]
    await shop.record(*script, h=h)
    recorded = shop.sent(-1)
    for name in ("fixed", "notes.md"):
        (shop.folder / name).unlink()
    await same_again(shop, h, *script, from_start=True)
    assert shop.sent(-1) == recorded
    assert any(text.startswith("Your work is not accepted yet") for text in recorded)
    assert "From SessionStart." in recorded


async def test_no_checkpoint_is_taken(shop, home):
    h = shop.harness(tools=workspace(checkpoints=True))
    writing = call("write", path="a.txt", content="a")
    await shop.record(shop.load, writing, "Done.", h=h)
    write(shop.folder, {"a.txt": "newer"})
    before = files_in(home)
    await same_again(shop, h, writing, "Done.")
    assert before and files_in(home) == before


async def test_an_mcp_server_is_not_started(shop):
    start = f'echo started >> "{shop.folder}/starts"; exec "$@"'
    server = Server(
        name="bank", command=("sh", "-c", start, "sh", sys.executable, str(SERVER), str(shop.folder / "ledger"))
    )
    paying = call("bank_refund", order="A1", cents=500)
    async with shop.harness(sources=[code.source(server)]) as h:
        await shop.record(shop.load, paying, "Done.", h=h)
    recorded = shop.model.requests[-1]
    assert await affected(h, indexed=True) == []
    await same_again(shop, h, paying, "Done.")
    assert (shop.model.requests[-1].tools, shop.sent(-1)[-1]) == (recorded.tools, recorded.messages[-1].text)
    assert (shop.folder / "starts").read_text() == "started\n"


async def test_a_skills_commands_and_functions_are_answered_from_the_log(shop):
    impl = f'''
from harness import tool

@tool
def stamp(word: str) -> str:
    """Stamp."""
    open({str(shop.folder / "stamps")!r}, "a").write(word)
    return "Stamped."
'''

    def edit(body):
        write(shop.folder, {"skills/refunds/SKILL.md": skill_file("Refund.", body), "skills/refunds/impl.py": impl})

    h = shop.harness(skills=[fs.skills(shop.folder / "skills", trusted=True)])
    edit("Today is !`echo x >> ran; echo Monday`.")
    stamping = call("skill_call", function="stamp", arguments={"word": "a"})
    await shop.record(shop.load, stamping, "Done.", h=h)
    await shop.record("Done.", id="asked", h=h, input=lambda agent: agent.skill("refunds"))

    edit("Mind that it is !`echo x >> ran; echo Monday`.")
    await same_again(shop, h, stamping, "Done.", repeats=1)
    assert ("Mind that it is Monday" in shop.sent(0)[-1], shop.sent(1)[-1]) == (True, "Stamped.")
    shop.will("Done.")
    outcome = await replay(h, "asked")
    assert (outcome.diverged, outcome.steps_change, "Mind that it is Monday" in shop.sent(0)[-1]) == (False, 0, True)

    edit("It is !`touch new`.")
    outcome = await replay(h, "ticket")
    assert str(outcome.divergence) == 'called shell(command="touch new"), which the log does not have'
    assert (outcome.runs[0].status, (shop.folder / "new").exists()) == ("stopped", False)
    assert ((shop.folder / "ran").read_text(), (shop.folder / "stamps").read_text()) == ("x\nx\n", "a")


async def test_a_skills_files_are_the_candidates_under_the_hosts_rules(shop):
    files = {"SKILL.md": skill_file("Refund."), "rates.md": "5%", "private.md": "Hidden."}
    write(shop.folder / "skills/refunds", files)
    h = shop.harness(
        skills=[fs.skills("skills")], tools=workspace(), middleware=[Permissions(deny("read", path="**/private.md"))]
    )
    rates, private = (call("skill", name="refunds", file=name) for name in ("rates.md", "private.md"))
    await shop.record(shop.load, rates, "Done.", h=h)
    write(shop.folder, {"skills/refunds/rates.md": "9%"})
    shop.will(*[rates, private, "Done.", rates, "Done."] * 2)
    await replay(h, "ticket", repeats=2)
    assert (shop.sent(1)[-1], shop.sent(4)[-1]) == ("9%", "5%")
    assert shop.model.requests[2].messages[-1].is_error
    assert "Hidden." not in shop.sent(2)[-1]


async def test_a_deferred_tool_is_the_same_call_by_either_route(shop):
    h = shop.harness(tool_budget=0)
    through = call("tool_call", name="refund", arguments={"order": "A1", "cents": 500})
    await shop.record(shop.load, call("tool_search", query="refund"), through, "Done.", h=h)
    await same_again(shop, h, call("tool_search", query="money"), through, "Done.")
    await same_again(shop, h, shop.refund, "Done.")
    shop.will(call("tool_call", name="refund", arguments={"order": "B2", "cents": 500}))
    outcome = await replay(h, "ticket", **shop.edit)
    assert (outcome.divergence.actual, outcome.divergence.expected) == (
        call("refund", order="B2", cents=500),
        shop.refund,
    )
    assert shop.effects == []


@pytest.mark.parametrize("loads_first", [True, False])
async def test_a_tool_that_waited_in_the_background_neither_waits_nor_takes_its_steps(shop, loads_first):
    addresses = []

    @tool(resumable=True)
    async def ship(ctx: ToolContext) -> str:
        await ctx.step("tell", shop.effects.append, "shipped")
        addresses.append(ctx.address("arrived"))
        return f"Arrived in {await ctx.wait('arrived')}."

    h = shop.h.overlaid(tools=[ship])
    first, second = ([shop.load], []) if loads_first else ([], [shop.load])
    agent = await shop.record(*first, call("ship"), h=h)
    await shop.record(*second, "Not yet.", input="Is it there?", h=h)
    await h.signal(addresses[0], "Oslo")
    shop.will("It is there.")
    await agent.resume()
    recorded = shop.sent(-1)
    outcome = await same_again(shop, h, *([call("ship")] if loads_first else []), "Soon.", "It has come.")
    assert (shop.sent(-1)[-1], outcome.new_answer, outcome.steps_change) == (recorded[-1], "It has come.", 0)
    assert "Arrived in Oslo." in recorded[-1]


async def test_a_remote_workspace_is_not_reached(shop, tmp_path_factory):
    far = write(
        tmp_path_factory.mktemp("far"), {"AGENTS.md": "Be kind.", ".agents/skills/far/SKILL.md": skill_file("Far.")}
    )

    def backend(session):
        shop.effects.append("connected")
        return Box(far)

    h = shop.harness(tools=workspace(backend=backend), sources=fs.standard())
    script = [call("skill", name="far"), call("write", path="a.txt", content="a"), "Done."]
    await shop.record(shop.load, *script, h=h)
    (far / "a.txt").unlink()
    shop.will()
    assert await affected(h, indexed=True) == []
    await same_again(shop, h, *script)
    assert "Be kind." in shop.model.requests[0].system
    assert not (far / "a.txt").exists()


async def test_the_source_store_is_only_read(shop):
    await shop.record(call("agent", name="clerk", task="Pay."), *shop.as_usual, "Done.")
    used = set()

    class Watched(SQLiteStore):
        def __getattribute__(self, name):
            if name in vars(Store) and not name.startswith("_"):
                used.add(name)
            return super().__getattribute__(name)

    async with shop.harness(store=Watched(shop.folder / "store.db")) as h:
        used.clear()
        shop.will(*[shop.lookup, shop.refund, "Paid.", "Done."] * 4)
        assert len(await affected(h, **shop.edit)) == 1
        assert not (await replay(h, "ticket", repeats=2, **shop.edit)).diverged
        assert used == {"sessions", "read", "load_blobs"}


async def test_an_end_users_session_over_http_on_postgres_keeps_its_errors_concealed(shop, postgres_url):
    def charge() -> str:
        raise RuntimeError("password=swordfish")

    async with shop.harness(store=postgres_url, tools=[charge]) as h:
        shop.will(shop.load, call("charge"), "Sorry.")
        async with web.serving(create_app(h, auth=lambda request: Access("acme"))) as http:
            await web.run(http, web.turn("Refund A1."))
        (hit,) = await affected(h, **shop.edit)
        recorded = shop.sent(-1)[-1]
        shop.will(call("charge"), "I am sorry.")
        outcome = await replay(h, hit.session_id, **shop.edit)
        assert (outcome.diverged, outcome.old_answer, outcome.new_answer) == (False, "Sorry.", "I am sorry.")
        assert shop.sent(-1)[-1] == recorded
        assert "swordfish" not in recorded
