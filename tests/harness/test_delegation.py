import asyncio

import pytest

import durable
from durable import Middleware, Reply, SubagentEvent, TextDelta, ToolError, ToolResult, Usage
from harness import AgentDef, Harness, Instructions, Skill, ToolContext, tool
from harness.testing import ScriptedModel, call
from resolvers import code, fs
from tests.support.files import write
from tests.support.waiting import until


def define(name, **fields):
    return AgentDef(name=name, description=f"The {name}.", prompt=f"role:{name}", **fields)


def play(**parts):
    """Each role makes its calls, then answers with their results."""

    def script(request):
        role = request.system.split()[0].removeprefix("role:") if request.system.startswith("role:") else "root"
        answers = [turn.text for turn in request.messages if isinstance(turn, ToolResult)]
        return parts[role] if parts.get(role) and not answers else f"{role}({', '.join(sorted(answers))})"

    return ScriptedModel(script)


def ask(name, task="Do it."):
    return call("agent", name=name, task=task)


def new(model, *agents, **options):
    return Harness.new(model=model, store="memory://", agents=[code.agents(*agents)], **options)


def named(name, **options):
    return tool(lambda: name, name=name, **options)


def tools_seen(model, role):
    request = next(request for request in model.requests if request.system.startswith(f"role:{role}"))
    return {spec.name for spec in request.tools} - {"read_result"}


async def test_a_child_has_a_fresh_context_and_returns_only_its_answer():
    model = play(root=ask("scout", "Find x."), scout=call("look"))
    h = new(
        model,
        define("scout", skills=("maps",)),
        tools=[named("look")],
        skills=[code.skills(*(Skill(name=name, description="S.", body="B.") for name in ("maps", "soup")))],
        instructions=[code.instructions(Instructions(content="House rule."))],
    )
    run = h.agent("s").run("A private question.")
    events = [event async for event in run]
    result = await run
    assert result.text == "root(scout(look))"
    first = model.requests[1]
    assert [turn.text for turn in first.messages][1:] == ['<skill name="maps">\nB.\n</skill>', "Find x."]
    assert ("House rule." in first.system, "soup" in first.system) == (True, False)
    inner = [event for event in events if isinstance(event, SubagentEvent)]
    assert {event.agent for event in inner} == {"scout"}
    assert "".join(e.event.text for e in inner if isinstance(e.event, TextDelta)) == "scout(look)"
    replies = [e for e in (*events, *(event.event for event in inner)) if isinstance(e, Reply)]
    assert result.usage == sum((reply.usage for reply in replies), Usage())
    assert [info.id for info in await h.sessions()] == ["s"]


async def test_children_run_in_parallel_up_to_the_cap():
    inside, most, full = 0, 0, asyncio.Event()
    admitted, begun = set(), set()

    async def work(ctx: ToolContext) -> None:
        nonlocal inside, most
        most = max(most, inside := inside + 1)
        begun.add(ctx.session_id)
        if inside == 3:
            full.set()
        await full.wait()
        await until(lambda: begun == admitted)
        inside -= 1

    class Watched(Harness):
        def open(self, session_id, **options):
            admitted.add(session_id)
            return super().open(session_id, **options)

    model, agents = play(root=[ask("w")] * 7, w=call("work")), [code.agents(define("w"))]
    h = Watched.new(model=model, store="memory://", agents=agents, tools=[work], max_subagents=3)
    assert (await h.agent("s").run("Go.")).text.count("w()") == 7
    assert most == 3


async def test_depth_is_capped():
    model = play(root=ask("a"), a=ask("b"), b=ask("a"))
    result = await new(model, define("a"), define("b")).agent("s").run("Go.")
    assert result.text.startswith("root(a(b(There is no tool 'agent'")


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"read", "write", "shell", "pantry_list", "agent"}),
        ({"tools": ("*",)}, {"read", "write", "shell", "pantry_list", "agent"}),
        ({"tools": ()}, {"agent"}),
        ({"tools": ("Read", "Bash", "Teleport")}, {"read", "shell"}),
        ({"tools": ("Read", "Task")}, {"read", "agent"}),
        ({"tools": ("mcp__pantry__list",)}, {"pantry_list"}),
        ({"tools": ("pantry/*",)}, set()),
        ({"tools": ("Bash(git log:*)",)}, {"shell"}),
        ({"disallowed_tools": ("Write", "Bash(rm *)", "Task")}, {"read", "shell", "pantry_list"}),
    ],
)
async def test_a_definition_narrows_the_tools_by_any_products_names(fields, expected):
    model = play(root=ask("a"))
    tools = [named(name) for name in ("read", "write", "shell", "pantry_list")]
    await new(model, define("a", **fields), define("b"), tools=tools).agent("s").run("Go.")
    assert tools_seen(model, "a") == expected


async def test_what_a_definition_forbids_stays_forbidden_to_its_own_children():
    model = play(root=ask("a"), a=ask("b"))
    agents = define("a", disallowed_tools=("Write",)), define("b")
    await new(model, *agents, tools=[named("read"), named("write")]).agent("s").run("Go.")
    assert tools_seen(model, "b") == {"read"}


async def test_a_read_only_host_stays_so_and_a_toolless_planner_can_dispatch():
    model = play(planner=ask("worker"), worker=[call("read"), call("write")])
    agents = define("planner", tools=()), define("worker", tools=("read", "write"))
    h = new(model, *agents, tools=[named("read"), named("write")], allow_tools=["read"])
    result = await h.agent("s", role="planner").run("Go.")
    assert (tools_seen(model, "planner"), tools_seen(model, "worker")) == ({"agent"}, {"read"})
    assert "no tool 'write'" in result.text


async def test_host_policy_settings_and_deps_bind_the_child():
    class NoWrites(Middleware):
        async def wrap_tool(self, run, call, next):
            if call.name == "write":
                raise ToolError("refused")
            return await next(call)

    def whose(ctx: ToolContext) -> str:
        return f"{ctx.run.settings['tenant']} {ctx.deps}"

    model = play(root=ask("a"), a=[call("write"), call("whose")])
    h = new(model, define("a"), tools=[named("write"), whose], middleware=[NoWrites()], deps="db")
    assert (await h.agent("s").run("Go.", settings={"tenant": "acme"})).text == "root(a(acme db, refused))"


async def test_a_model_alias_goes_through_the_hosts_table_or_to_the_parents_model():
    small = ScriptedModel(lambda _: "small")
    agents = define("a", model="haiku"), define("b", model="anthropic/claude-fable-5-2"), define("c", model="inherit")
    h = new(play(root=[ask(name) for name in "abc"]), *agents, models={"haiku": small})
    assert (await h.agent("s").run("Go.")).text == "root(b(), c(), small)"


async def test_a_grandchilds_approval_is_decided_at_the_root_and_siblings_do_not_rerun():
    ran = []

    @tool(approval=True)
    def pay(cents: int) -> str:
        ran.append(cents)
        return "paid"

    def note() -> None:
        ran.append("note")

    model = play(root=[ask("a"), ask("c")], a=ask("b"), b=[call("pay", cents=5), call("pay", cents=6)], c=call("note"))
    h = new(model, *map(define, "abc"), tools=[pay, note])
    paused = await h.agent("s").run("Go.")
    assert [(item.name, item.arguments) for item in paused.pending] == [("pay", {"cents": 5}), ("pay", {"cents": 6})]
    agent = await h.open("s")
    await agent.approve(paused.pending[0].call_id)
    assert (await agent.resume()).pending == paused.pending[1:]
    await agent.deny(paused.pending[1].call_id, "Too much.")
    result = await agent.resume()
    assert ran == ["note", 5]
    assert "Too much., paid" in result.text
    assert result.usage.total_tokens > paused.usage.total_tokens


async def test_a_child_whose_call_was_closed_cannot_be_approved_behind_the_roots_back():
    ran = []
    h = new(
        play(root=ask("a"), a=call("pay")), define("a"), tools=[tool(lambda: ran.append(1), name="pay", approval=True)]
    )
    (pending,) = (await h.agent("s").run("Go.")).pending
    await h.agent("s").cancel()
    child = await h.open(pending.session_id)
    assert (await child.state()).status == "cancelled"
    with pytest.raises(durable.UsageError, match="'s'"):
        await child.run("Pay.")
    assert ran == []


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_stopping_covers_the_tree(how):
    started, calls = asyncio.Event(), []

    @tool(idempotent=True)
    async def slow() -> str:
        calls.append(1)
        started.set()
        await asyncio.sleep(60 if len(calls) == 1 else 0)
        return "finished"

    h = new(play(root=ask("a"), a=call("slow")), define("a"), tools=[slow], tuning=durable.Tuning(grace_seconds=0.05))
    run = h.agent("s").run("Go.")
    task = asyncio.create_task(run)
    await started.wait()
    if how == "cancel":
        run.cancel()
        assert (await task).status == "cancelled"
        assert [info.status for info in await h.store.sessions(parent="s")] == ["cancelled"]
    else:
        await h.close()
        with pytest.raises(durable.Suspended):
            await task
        assert (await (await h.open("s")).resume()).text == "root(a(finished))"


async def test_a_provider_outage_in_a_child_leaves_it_to_be_resumed():
    ran = []
    model = ScriptedModel([ask("a"), call("pay"), durable.ModelUnavailable("down"), "Paid.", "Done."])
    h = new(model, define("a"), tools=[tool(lambda: ran.append(1), name="pay")], tuning=durable.Tuning(attempts=1))
    with pytest.raises(durable.ModelUnavailable):
        await h.agent("s").run("Go.")
    assert (await h.agent("s").resume()).text == "Done."
    assert (ran, model.requests[-1].messages[-1].text) == ([1], "Paid.")


async def test_a_definition_declares_its_own_limits_but_cannot_raise_the_hosts(tmp_path):
    heads = {"brief": "maxTurns: 2", "calls": "limits: {tool_calls: 2}", "greedy": "max_steps: 50"}
    write(tmp_path, {f"{n}.md": f"---\ndescription: D.\n{head}\n---\nrole:{n}" for n, head in heads.items()})

    def script(request):
        if request.tool_choice == "none":
            return "Partial."
        if request.system.startswith("role:"):
            return call("look")
        return "Done." if len(request.messages) > 2 else [ask(name) for name in heads]

    model = ScriptedModel(script)
    h = Harness.new(model=model, store="memory://", agents=[fs.agents(tmp_path)], tools=[named("look")], max_steps=5)
    assert (await h.agent("s").run("Go.")).status == "completed"
    assert [sum(r.system.startswith(f"role:{name}") for r in model.requests) for name in heads] == [2, 3, 5]
    assert "stopped early" in model.requests[-1].messages[-1].text


async def test_deleting_a_session_erases_its_children():
    h = new(play(root=ask("a")), define("a"))
    await h.agent("s").run("Go.")
    (child,) = await h.store.sessions(parent="s")
    await h.agent("s").delete()
    assert await h.store.read(child.id) is None


@pytest.mark.parametrize(
    ("head", "delegates"), [("tools: []", True), ("permission: deny", False), ('tools: {"*": false}', False)]
)
def test_an_agent_with_everything_switched_off_is_no_planner(tmp_path, head, delegates):
    write(tmp_path, {"a.md": f"---\ndescription: D.\n{head}\n---\nP.", "b.md": "---\ndescription: D.\n---\nP."})
    assert ("agent" in Harness.new(agents=[fs.agents(tmp_path)], role="a").snapshot().tools) == delegates


def copies(request):
    """The root hands its task over, and the copy says which tools it has."""
    last = request.messages[-1]
    if isinstance(last, ToolResult):
        return last.text
    if last.text == "Do it.":
        return " ".join(sorted({spec.name for spec in request.tools} - {"read_result"}))
    return ask("general-purpose")


async def test_a_general_purpose_agent_is_offered_only_when_the_host_asks():
    h = new(ScriptedModel(copies), tools=[named("look")])
    assert "agent" not in h.snapshot().tools
    await h.agent("s", general_agent=True).run("Go.")
    assert (await (await h.open("s")).run("Again.")).text == "agent look"


async def test_the_general_purpose_agent_can_do_no_more_than_its_caller():
    reader = define("reader", tools=("look", "Task"))
    h = new(ScriptedModel(copies), reader, tools=[named("look"), named("burn")], general_agent=True, max_depth=1)
    assert (await h.agent("s", role="reader").run("Go.")).text == "look"


async def test_a_definition_takes_the_general_purpose_agents_place():
    h = new(play(root=ask("general-purpose")), define("general-purpose"), general_agent=True)
    assert (await h.agent("s").run("Go.")).text == "root(general-purpose())"


@pytest.mark.parametrize(
    "fields", [{"tools": ()}, {"tools": ("look",)}, {"disallowed_tools": ("Agent(general-purpose)",)}]
)
def test_a_role_can_do_without_the_general_purpose_agent(fields):
    h = new(play(), define("own", **fields), tools=[named("look")], general_agent=True, role="own")
    assert "agent" not in h.snapshot().tools


@pytest.mark.parametrize("depth", ["2", -1, None])
def test_a_depth_that_is_no_number_from_zero_is_refused(depth):
    with pytest.raises(durable.UsageError, match="max_depth= takes a number from 0"):
        Harness.new(max_depth=depth)
