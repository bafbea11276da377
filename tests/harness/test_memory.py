import asyncio

import pytest
from pydantic import BaseModel, Field

from durable import ToolContext, ToolResult, UsageError
from harness import Harness
from harness.memory import Memory, Notes, Todo, TodoItem
from harness.testing import ScriptedModel, call


class State(BaseModel):
    plan: list[str] = []
    assets: dict[str, int] = {}
    owner: str | None = Field(None, alias="Owner")
    spent: int = Field(0, frozen=True)


memory = Memory(State)


@pytest.fixture
def build(tmp_path):
    def build(script, *middleware, session="s", **options):
        store = f"sqlite:///{tmp_path}/s.db"
        h = Harness.new(model=ScriptedModel(script), store=store, middleware=middleware, **options)
        return h.agent(session, tmp_path)

    return build


def seen(agent):
    return "\n".join(turn.text for turn in agent.model.requests[-1].messages)


async def test_updates_merge_and_a_new_process_reads_them(build):
    first = call("memory", plan=["a", "b"], assets={"logo": 1, "old": 2}, owner="me")
    await build([first, call("memory", plan=["c"], assets={"old": None, "new": 3}), "Ok."], memory).run("Go.")
    agent = build([call("memory"), "Ok."], memory)
    await agent.run("Read.")
    assert seen(agent).endswith('{"plan":["c"],"assets":{"logo":1,"new":3},"owner":"me","spent":0}')


@pytest.mark.parametrize(("changes", "cause"), [({"plan": 3}, "plan"), ({"pln": []}, "pln"), ({"spent": 0}, "spent")])
async def test_a_bad_update_changes_nothing_and_says_why(build, changes, cause):
    agent = build([call("memory", assets={"a": 1}, **changes), "Ok."], memory)
    await agent.run("Go.")
    assert cause in seen(agent).partition("Nothing was changed")[2]
    assert memory.get(await agent.log()) == State()


async def test_memory_follows_a_branch(build):
    agent = build([call("memory", plan=["a"]), "One.", call("memory", plan=["b"]), "Two."], memory)
    await agent.run("Go.")
    leaf = (await agent.state()).leaf
    await agent.run("Change.")
    await agent.branch(leaf)
    assert memory.get(await agent.log()).plan == ["a"]


async def test_what_the_host_set_and_the_to_do_list_are_in_view_after_compaction(build):
    async def buy(ctx: ToolContext) -> None:
        memory.set(ctx.run, memory.get(ctx.run.log).model_copy(update={"spent": 41}))

    todo = Todo()
    script = [[call("todo", items=[{"text": "ship"}]), call("buy")], "long " * 3000, "Ok.", "Summary.", "Ok."]
    agent = build(script, memory, todo, tools=[buy])
    await agent.run("Go.")
    await agent.run("More.")
    await agent.compact()
    await agent.run("And?")
    assert "long" not in seen(agent) and '"spent":41' in seen(agent) and '"text":"ship"' in seen(agent)
    assert todo.get(await agent.log()).items == [TodoItem(text="ship")]


async def test_a_sync_tool_is_told_that_it_cannot_set(build):
    def buy(ctx: ToolContext) -> None:
        memory.set(ctx.run, State())

    agent = build([call("buy"), "Ok."], memory, tools=[buy])
    await agent.run("Go.")
    assert "async def" in seen(agent)


async def test_the_agent_can_mend_a_state_that_the_hosts_new_model_rejects(build):
    class Tree(BaseModel):
        plan: list["Tree"] = []

    await build([call("memory", plan=["a"]), "Ok."], memory).run("Go.")
    mend = call("memory", plan=[{}], assets=None, owner=None, spent=None)
    agent = build([call("memory"), mend, "Ok."], tree := Memory(Tree))
    await agent.run("Go.")
    assert "- plan.0" in seen(agent) and tree.get(await agent.log()) == Tree(plan=[Tree()])


def test_a_field_without_a_default_is_named():
    with pytest.raises(UsageError, match=r"TodoItem\.text"):
        Memory(TodoItem)


async def test_notes_from_sessions_at_once_all_reach_a_later_one(build, tmp_path):
    notes = Notes("deep/notes.md")
    writers = [build([call("remember", note=f"fact\n{n}"), "Ok."], notes, session=f"s{n}") for n in range(5)]
    await asyncio.gather(*(agent.run("Go.") for agent in writers))
    agent = build(["Ok.", "Ok."], notes)
    await agent.run("One.")
    await agent.run("Two.")
    assert [seen(agent).count(f"- fact {n}") for n in range(5)] == [1] * 5


async def test_a_persons_edit_is_kept_and_a_repeat_is_saved_once(build, tmp_path):
    (path := tmp_path / "notes.md").write_bytes("\ufeffmine\r\ncafé".encode())
    await build([[call("remember", note="new")] * 2, "Ok."], Notes("notes.md")).run("Go.")
    assert path.read_bytes() == "\ufeffmine\r\ncafé\n- new\n".encode()


async def test_full_notes_refuse_more(build):
    agent = build([call("remember", note="x" * 100_000), "Ok."], Notes("notes.md"))
    await agent.run("Go.")
    assert isinstance(last := agent.model.requests[-1].messages[-1], ToolResult) and "full" in last.text


async def test_a_repositorys_link_cannot_lead_the_notes_out(build, tmp_path, home):
    (home / "private").write_text("secret")
    (tmp_path / "notes.md").symlink_to(home / "private")
    with pytest.raises(UsageError, match="out of the workdir"):
        await build([], Notes("notes.md")).run("Go.")
