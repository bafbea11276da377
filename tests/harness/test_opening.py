"""`h.open` carries a session on as it was built, and reserved names never replace a host's in silence."""

import pytest

import durable
from durable import Custom, Middleware, Remedy, SessionNotFound, UsageError, WorkdirChanged
from harness import AgentDef, Harness, tool
from harness.gates import Failure, Gates, Report
from harness.policies.permissions import Permissions, deny
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import code, fs
from tests.durable.kit import Desk
from tests.support.files import skill_file, write
from tests.support.provider import MODELS, Provider

CRITIC = code.agents(AgentDef(name="critic", description="Finds faults.", prompt="You find faults."))


def look() -> str:
    return "seen"


def change() -> str:
    return "changed"


def new(script=lambda request: "Done.", **options):
    return Harness.new(model=ScriptedModel(script), store="memory://", **options)


async def test_open_creates_only_when_asked(tmp_path):
    h = new()
    with pytest.raises(SessionNotFound) as raised:
        await h.open("s", workdir=tmp_path)
    assert (raised.value.problem, raised.value.remedy) == ("there is no session 's'", Remedy.LIST_SESSIONS)
    await (await h.open("s", workdir=tmp_path, create=True)).run("One.")
    again = await h.open("s", create=True)
    assert (again.workdir, len(await again.transcript())) == (tmp_path, 2)


async def test_a_session_that_moves_keeps_its_role_and_allowed_tools(tmp_path):
    h = new(agents=[CRITIC], tools=[look, change])
    await h.agent("s", write(tmp_path / "a", {"f": ""}), role="critic", allow_tools=["look"]).run("One.")
    await (await h.open("s", workdir=write(tmp_path / "b", {"f": ""}), create=True)).run("Two.")
    agent = await h.open("s", allow_tools=["look", "change"])
    assert (agent.workdir, agent.snapshot.env.role.name) == (tmp_path / "b", "critic")
    assert list(agent.tools) == ["look", "read_result"]


async def test_without_move_a_session_elsewhere_can_be_read_and_not_run(tmp_path):
    h = new()
    await h.agent("s", write(tmp_path / "a", {"f": ""})).run("One.")
    agent = await h.open("s", workdir=tmp_path, move=False)
    assert len(await agent.transcript()) == 2
    for refused in (agent.check(), agent.run("Two.")):
        with pytest.raises(WorkdirChanged) as raised:
            await refused
        assert raised.value.remedy is Remedy.NAME_WORKDIR


async def test_a_builds_own_file_sources_come_back_and_the_harnesss_stay_the_harnesss(tmp_path):
    for name in ("shared", "own", "other"):
        write(tmp_path / name, {f"{name}/SKILL.md": skill_file("Does it.", "Do it.")})
    h = new(skills=[fs.skills(tmp_path / "shared")])
    await h.agent("s", tmp_path, skills=[fs.skills("own")]).run("One.")
    await (await h.open("s")).run("Two.")
    assert list((await h.open("s")).snapshot.skills) == ["shared", "own"]
    assert list((await h.open("s", skills=[fs.skills("other")])).snapshot.skills) == ["shared", "other"]
    assert list((await Harness.new(model="openai/x", store=h.store).open("s")).snapshot.skills) == ["own"]


async def test_a_source_with_credentials_is_not_stored(tmp_path):
    h = new()
    await h.agent("s", skills=[fs.skills("memory://", storage_options={"token": "hunter2"})]).run("One.")
    assert (await (await h.session("s")).log()).setup.build == {"needs": {"a source of skills": 1}}


async def test_a_builds_own_model_name_comes_back(monkeypatch):
    with Provider(["One.", "Two."]) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        async with new() as h:
            await h.agent("s", model=MODELS["openai"]).run("Go.")
            assert (await (await h.open("s")).run("Again.")).text == "Two."


async def test_a_log_that_was_read_stays_as_it_was_and_has_no_entry_zero():
    agent = new().agent("s")
    await agent.run("One.")
    log = await agent.log()
    head, view = log.head, list(log.view)
    await agent.run("Two.")
    assert (log.head, log.view) == (head, view)
    assert [entry.id for entry in log] == list(range(1, head + 1))
    for missing in (0, -1, head + 1):
        with pytest.raises(IndexError):
            log[missing]


async def test_an_edit_that_raises_stores_nothing():
    agent = new().agent("s")
    await agent.run("One.")
    with pytest.raises(ZeroDivisionError):
        async with agent.edit() as session:
            session.add(Custom("note", 1 / 1))
            session.add(Custom("note", 1 / 0))
    assert (await agent.log()).state("note") is None


async def test_a_hosts_own_state_survives_the_seed_and_the_gates():
    kinds = {"seed": 42, "gates": ["north"], "acknowledged": True}

    def short(run):
        return [Failure("short", "answer", "write more", warning=True)]

    script = [call("acknowledge", code="short", subject="answer", reason="Fine."), "Done.", "Again."]
    h = new(script, seed=lambda env: [Custom(*item) for item in kinds.items()], middleware=[Gates(short)])
    agent = h.agent("s")
    for words in ("One.", "Two."):
        assert (await agent.run(words)).status == "completed"
    log = await agent.log()
    assert {kind: log.state(kind) for kind in kinds} == kinds
    assert Report.last(log).acknowledged == {"short:answer": "Fine."}


def test_a_tool_with_the_name_of_a_middlewares_tool_is_refused():
    with pytest.raises(UsageError, match="'check' is taken by the middleware Gates"):
        new(tools=[tool(look, name="check")], middleware=[Gates()])
    with pytest.raises(UsageError, match="'read_result' is reserved"):
        durable.Agent("s", model="openai/x", store="memory://", tools=[tool(look, name="read_result")])


class Wrapped(Middleware):
    def __init__(self, inner):
        self.inner = inner

    async def wrap_tool(self, run, call, next):
        return await self.inner.wrap_tool(run, call, next)

    async def veto_stop(self, run):
        return await self.inner.veto_stop(run)


async def test_wrapped_permissions_still_keep_files_from_grep(tmp_path):
    write(tmp_path, {"open.txt": "word\n", "private/a.txt": "word\n"})
    script = [call("grep", pattern="word"), lambda request: request.messages[-1].text]
    h = new(script, tools=workspace(), middleware=[Wrapped(Permissions(deny("read", path="private")))])
    assert (await h.agent("s", tmp_path).run("Go.")).text == "open.txt:1:word"


async def test_wrapped_gates_still_hold_the_answer():
    failing = Wrapped(Gates(lambda run: [Failure("wrong", "answer", "mend it")]))
    result = await new(middleware=[Gates(lambda run: []), failing]).agent("s").run("Go.")
    assert result.status == "limit"


async def test_closing_a_harness_sets_aside_the_runs_of_one_made_from_it():
    desk = Desk()
    h = new([call("hang")], tuning=durable.Tuning(grace_seconds=0))
    run = h.overlaid(tools=desk.tools).agent("s").run("Go.")
    await anext(aiter(run))
    await desk.entered.wait()
    await h.close()
    with pytest.raises(durable.Suspended):
        await run


async def test_a_sub_agent_keeps_its_own_prompt_on_a_recorded_snapshot():
    model = ScriptedModel([call("agent", name="critic", task="Go."), call("pay"), "Paid.", "Done."])
    h = Harness.new(model=model, agents=[CRITIC], tools=Desk().tools, store="memory://")
    agent = h.agent("s")
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    await (await h.open("s", recorded=True)).resume()
    root, child, child_after, root_after = (request.system for request in agent.model.requests)
    assert (child_after, root_after) == (child, root)
    assert "You find faults." in child
