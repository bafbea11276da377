"""Placeholders, inline shell, forks and paths, as the authors of skills use them."""

import asyncio

import pytest

from durable import Message, ToolResult, UsageError
from harness import AgentDef, Harness, Skill, tool
from harness.lint import check
from harness.policies.permissions import READ_ONLY, Permissions, allow, ask, deny
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from resolvers import code, fs
from tests.support.files import write
from tests.support.provider import APIS, Provider


def one(body="Body.", name="a", **fields):
    return Skill(name=name, description=f"About {name}.", body=body, **fields)


def role(name, **fields):
    return AgentDef(name=name, description=f"About {name}.", prompt=f"You are {name}.", **fields)


def echo(request):
    return request.messages[-1].text


def harness(script, *skills, agents=(), **options):
    options = {"store": "memory://", "skills": [code.skills(*skills)], **options}
    return Harness.new(model=ScriptedModel(script), agents=[code.agents(*agents)], **options)


def wrapped(body):
    return f'<skill name="a">\n{body}\n</skill>'


async def loaded(skill, arguments="", workdir=None, **options):
    """What the model reads when it loads the skill."""
    h = harness([call("skill", name="a", arguments=arguments), echo], skill, **options)
    return (await h.agent("s", workdir).run("Go.")).text


# Placeholders


@pytest.mark.parametrize(
    ("body", "arguments", "expected"),
    [
        ("$ARGUMENTS|$0|$ARGUMENTS[1]|$2", '"a b" c', '"a b" c|a b|c|$2'),
        ("Fix $issue on $branch, not $issues or $HOME.", "7", "Fix 7 on , not $issues or $HOME."),
        (r"\$1 \$ARGUMENTS \$HOME $1.50 $1", "x y", r"$1 $ARGUMENTS \$HOME $1.50 y"),
        ("$0 $1", "$1 ${CLAUDE_SESSION_ID}", "$1 ${CLAUDE_SESSION_ID}"),
        ("$0 $1", r"it's C:\new", r"it's C:\new"),
        ("${input:form:a name} $FILE ${input:other}", "form=Login FILE=a.py", "Login a.py ${input:other}"),
        ("Explain ${input:topic}, only ${input:topic:what}.", "red widgets", "Explain red widgets, only red widgets."),
        ("Explain ${input:topic}.", "topic=widgets", "Explain widgets."),
        ("Write ${input:Component Name}.", "Login", "Write Login."),
        ("Go: $ARGUMENTS. ${CLAUDE_SESSION_ID}", "", "Go: . s"),
    ],
)
async def test_placeholders_are_filled_alike_for_the_model_and_the_user(body, arguments, expected):
    skill = one(body, arguments=("issue", "branch"))
    assert await loaded(skill, arguments) == wrapped(expected)
    assert harness([], skill).agent("s").skill("a", arguments)[0].text == wrapped(expected)


async def test_arguments_that_have_no_place_follow_the_body():
    assert await loaded(one(), "x y") == wrapped("Body.") + "\nARGUMENTS: x y"


async def test_a_number_in_an_example_is_no_placeholder():
    body = "```sql\nSELECT $1, \\$2\n```"
    assert await loaded(one(body), "x y") == wrapped(body) + "\nARGUMENTS: x y"
    assert await loaded(one(body, argument_hint="a b"), "x y") == wrapped("```sql\nSELECT y, $2\n```")


def test_the_model_is_told_of_arguments_only_if_a_skill_takes_them():
    assert "arguments" not in harness([], one()).snapshot().tools["skill"].parameters["properties"]
    snap = harness([], one(argument_hint="[issue]")).snapshot()
    assert "arguments" in snap.tools["skill"].parameters["properties"]
    assert "- a: About a. (arguments: [issue])" in snap.system_prompt


async def test_loading_a_skill_again_keeps_its_arguments_unless_there_are_new_ones():
    script = [call("skill", name="a"), echo, call("skill", name="a", arguments="prod"), echo]
    agent = harness(script, one("To $ARGUMENTS.")).agent("s")
    assert "already loaded" in (await agent.run(agent.skill("a", "staging"))).text
    assert (await agent.run("Now the other.")).text == wrapped("To prod.")


async def test_a_loaded_skill_names_its_folder_and_where_it_applies(tmp_path):
    write(tmp_path, {"web/a/SKILL.md": "---\ndescription: d\n---\n${CLAUDE_SKILL_DIR}/x ${CLAUDE_PROJECT_DIR}"})
    h = Harness.new(model=ScriptedModel([]), skills=[fs.skills(tmp_path)], store="memory://")
    assert h.agent("s", tmp_path).skill("a")[0].text == (
        f'<skill name="web:a">\n{tmp_path}/web/a/x {tmp_path}\n</skill>\nIt applies to work in web.\n'
        f"Its folder, where its relative paths start: {tmp_path}/web/a"
    )


async def test_a_skill_that_is_not_user_invocable_is_the_models_alone():
    skill = one(user_invocable=False)
    assert await loaded(skill) == wrapped("Body.")
    with pytest.raises(UsageError, match="only the model can load the skill 'a'"):
        harness([], skill).agent("s").skill("a")


# Inline shell


async def test_untrusted_shell_does_not_run_and_everyone_is_told(tmp_path):
    skill = one("Now: !`touch ran`")
    note = "[No output of the command `touch ran`: it was not run, because the skill's source is not trusted.]"
    assert await loaded(skill, workdir=tmp_path) == wrapped(f"Now: {note}")
    assert not (tmp_path / "ran").exists()
    assert [item.code for item in harness([], skill).snapshot().diagnostics] == ["untrusted-shell"]


async def test_output_takes_the_place_of_a_trusted_command_and_is_not_read_for_more(tmp_path):
    (tmp_path / "out").write_text("$0 !`touch ran`")
    skill = one("$0 !`cat out`\n```!\necho 1\nexit 3\n```", trusted=True)
    assert await loaded(skill, "x", tmp_path) == wrapped("x $0 !`touch ran`\n1\n[Exit code 3.]")


@pytest.mark.parametrize("placeholder", ["$0", '"$0"', "'$0'", '"$(printf %s "$0")"', "$ARGUMENTS"])
async def test_an_argument_never_becomes_shell(tmp_path, placeholder):
    skill = one(f"!`printf %s {placeholder}`", trusted=True)
    value = "$(touch ran);`touch ran`;'"
    assert await loaded(skill, f'"{value}"', tmp_path) == wrapped(value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("script", ["echo $(($0))", 'sh -c "echo $0"', "eval echo $0", "[[ $0 -eq 1 ]]"])
async def test_a_command_that_would_evaluate_an_argument_takes_only_plain_ones(tmp_path, script):
    skill = one(f"!`{script}`", trusted=True)
    assert "not run" in await loaded(skill, "'a[$(touch ran)]'", tmp_path)
    assert "not run" not in await loaded(skill, "1", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"middleware": [Permissions(deny("shell", command="touch *"))]},
        {"middleware": [Permissions(READ_ONLY)]},
        {"agents": [role("reader", tools=("Read",))], "role": "reader"},
        {"allow_tools": ["read"]},
    ],
)
async def test_what_limits_the_shell_limits_inline_commands(tmp_path, options):
    text = await loaded(one("!`touch ran`", trusted=True), "", tmp_path, tools=workspace(), **options)
    assert "[No output of the command `touch ran`" in text
    assert not (tmp_path / "ran").exists()


async def test_a_question_about_one_command_does_not_repeat_those_before_it(tmp_path):
    skill = one("!`echo x >> runs; cat runs` !`ls`", trusted=True, disable_model_invocation=True)
    h = harness([echo], skill, middleware=[Permissions(ask("shell", command="ls"))], tools=workspace())
    agent = h.agent("s", tmp_path)
    (pending,) = (await agent.run(agent.skill("a"))).pending
    assert (pending.name, pending.arguments) == ("shell", {"command": "ls"})
    again = await h.open("s")
    await again.approve(pending.call_id)
    assert (await again.resume()).text == wrapped("x runs")
    assert (tmp_path / "runs").read_text() == "x\n"


async def test_a_command_that_was_cut_off_is_not_run_again(tmp_path):
    h = harness([echo], one("!`echo x >> runs; sleep 60`", trusted=True))
    agent = h.agent("s", tmp_path)
    task = asyncio.create_task(agent.run(agent.skill("a")))
    while not (tmp_path / "runs").exists() or not (tmp_path / "runs").read_text():
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert "has not been run again" in (await (await h.open("s")).resume()).text
    assert (tmp_path / "runs").read_text() == "x\n"


@pytest.mark.parametrize("fork", [False, True])
async def test_the_model_cannot_repeat_a_skill_that_only_the_user_may_start(tmp_path, fork):
    skill = one("!`echo x >> runs`", trusted=True, disable_model_invocation=True, fork=fork)
    script = [*["Done."] * fork, call("skill", name="a"), call("skill", name="a", arguments="more"), "Done."]
    agent = harness(script, skill).agent("s", tmp_path)
    await agent.run(agent.skill("a"))
    assert (tmp_path / "runs").read_text() == "x\n"


async def test_a_skill_that_a_role_starts_with_runs_its_commands_once(tmp_path):
    skill = one("!`echo x >> runs; cat runs`", trusted=True, fork=True)
    agent = harness([echo, "Done."], skill, agents=[role("r", skills=("a",))], role="r").agent("s", tmp_path)
    assert (await agent.run("Go.")).text == wrapped("x")
    await agent.run("Again.")
    assert (tmp_path / "runs").read_text() == "x\n"


async def test_in_a_remote_workspace_a_skills_script_is_copied_and_run_there(tmp_path):
    body = "!`sh ${CLAUDE_SKILL_DIR}/go.sh` ${CLAUDE_PROJECT_DIR}"
    write(tmp_path, {"here/a/SKILL.md": f"---\ndescription: d\n---\n{body}", "here/a/go.sh": "pwd", "there/x": ""})
    write(tmp_path, {"here/b/SKILL.md": "---\ndescription: d\n---\n${CLAUDE_SKILL_DIR}", "here/b/x.txt": ""})
    there = tmp_path / "there"
    tools = workspace(backend=Remote(["env", f"HOME={there}", "sh"], root=there))
    agent = harness([echo, echo], skills=[fs.skills(tmp_path / "here", trusted=True)], tools=tools).agent("s")
    assert (await agent.run(agent.skill("a"))).text.startswith(wrapped(f"{there} {there}"))
    assert (await agent.run(agent.skill("b"))).text.startswith(f'<skill name="b">\n{there}/')


# Forks


def describe(request):
    tools = [spec.name for spec in request.tools if spec.name in ("read", "write")]
    told = [message.text for message in request.messages if message.text.startswith(("<skill", "Secret"))]
    return f"{request.system.splitlines()[0][:12]} {tools} {told}"


@pytest.mark.parametrize("by_the_user", [False, True])
@pytest.mark.parametrize(
    ("name", "child"),
    [("", "You are a ca ['read', 'write']"), ("Explore", "You are a ca ['read']"), ("pen", "You are pen. ['write']")],
)
async def test_a_forked_skill_is_the_task_of_a_subagent(by_the_user, name, child):
    script = ["Noted.", *[call("skill", name="a", arguments="x")] * (not by_the_user), describe, echo]
    skill = one("Study $0.", fork=True, agent=name)
    agent = harness(script, skill, agents=[role("pen", tools=("Write",))], tools=workspace()).agent("s")
    await agent.run("Secret.")
    result = await agent.run(agent.skill("a", "x") if by_the_user else "Go.")
    assert result.text == f"{child} {[wrapped('Study x.')]}"
    assert not any("Study" in entry.text for entry in await agent.entries() if isinstance(entry, Message))


async def test_a_fork_pauses_and_carries_on_without_running_its_commands_again(tmp_path):
    @tool(approval=True)
    def ship() -> str:
        """Ship."""
        return "Shipped."

    skill = one("!`echo x >> runs`", fork=True, trusted=True, model="small")
    small = ScriptedModel([call("skill", name="a"), call("ship"), echo])
    h = harness([echo], skill, tools=[ship], models={"small": small})
    agent = h.agent("s", tmp_path)
    (pending,) = (await agent.run(agent.skill("a"))).pending
    again = await h.open("s")
    await again.approve(pending.call_id)
    assert (await again.resume()).text == "Shipped."
    assert (tmp_path / "runs").read_text() == "x\n"


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ({"role": "reader"}, "which this agent may not use"),
        ({"middleware": [Permissions(deny("agent", name="pen"))]}, "not permitted"),
        ({"max_depth": 0}, "too deep"),
    ],
)
async def test_a_fork_reaches_no_agent_that_its_caller_could_not(options, refusal):
    agents = [role("pen"), role("reader", tools=("Read",))]
    assert refusal in await loaded(one(fork=True, agent="pen"), agents=agents, **options)


def test_a_forks_unknown_agent_and_model_are_reported():
    found = check(harness([], one(fork=True, agent="nobody", model="haiku"))).findings
    assert [item.code for item in found] == ["unknown-agent", "unknown-model"]


@pytest.mark.parametrize("api", APIS)
async def test_every_provider_accepts_the_call_that_is_made_for_the_user(api):
    with Provider(["One.", "Child.", "Two.", "Three."]) as provider:
        h = Harness.new(model=provider.model(api), skills=[code.skills(one(fork=True))], store="memory://")
        agent = h.agent("s")
        await agent.run("Hello.")
        assert (await agent.run(agent.skill("a"))).text == "Two."
        assert (await agent.run("More.")).text == "Three."
    assert [entry.text for entry in await agent.entries() if isinstance(entry, ToolResult)] == ["Child."]


# Paths


async def test_a_skill_with_paths_is_offered_once_when_such_a_file_is_touched(tmp_path):
    write(tmp_path, {".git/HEAD": "", "web/a.md": "x", "web/a.tsx": "x"})
    reads = [call("read", path=path) for path in ("a.md", "a.tsx", "a.tsx")]
    h = harness([*reads, call("skill", name="a"), echo], one(paths=("web/**/*.{ts,tsx}",)), tools=workspace())
    agent = h.agent("s", tmp_path / "web")
    assert "About a." not in agent.snapshot.system_prompt
    assert (await agent.run("Go.")).text == wrapped("Body.") + "\nIt is for files that match web/**/*.{ts,tsx}."
    view = (await agent.log()).view
    (told,) = [index for index, turn in enumerate(view) if "About a." in turn.text]
    assert sum(isinstance(turn, ToolResult) for turn in view[:told]) == 2


def test_without_file_tools_a_skill_with_paths_is_listed():
    assert "About a." in harness([], one(paths=("*.py",))).snapshot().system_prompt


# Agents


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ({"tools": ("Read", "Agent(a, B)")}, ["a", "b"]),
        ({"tools": ("Task(a)", "Task(hidden)")}, ["a", "hidden"]),
        ({"tools": ("Agent()",)}, []),
        ({"disallowed_tools": ("Agent(a)",)}, ["b", "c"]),
        ({"disallowed_tools": ("Agent",)}, []),
        ({"agents": ("c",)}, ["c"]),
        ({"agents": ()}, []),
        ({"agents": ("*",)}, ["a", "b", "c"]),
    ],
)
def test_an_agent_is_offered_only_the_agents_that_it_names(fields, offered):
    agents = [role("lead", **fields), *map(role, "abc"), role("hidden", disable_model_invocation=True)]
    assert list(harness([], agents=agents, role="lead").snapshot().env.agents) == offered


async def test_an_agent_that_is_not_named_cannot_be_called():
    agents = [role("lead", tools=("Agent(a)",)), role("a"), role("b")]
    agent = harness([call("agent", name="b", task="Go."), echo], agents=agents, role="lead").agent("s")
    await agent.run("Go.")
    assert [entry.is_error for entry in await agent.entries() if isinstance(entry, ToolResult)] == [True]


@pytest.mark.parametrize("name", ["TodoWrite", "WebSearch", "Exit", "ExitPlanMode", "mcp__fs__write"])
def test_check_never_advises_a_tool_that_the_author_did_not_ask_for(name):
    (found,) = check(harness([], agents=[role("r", tools=(name,))], tools=workspace())).findings
    assert found.fix == f"this harness has no tool {name!r}: it grants nothing here, and can stay for other products"


@pytest.mark.parametrize(
    ("fields", "ran"),
    [
        ({"tools": ("Bash(touch a*)",)}, ["a"]),
        ({"tools": ("Bash(touch a*)", "Bash(touch b:*)")}, ["a", "a2", "b"]),
        ({"tools": ("Bash()",)}, []),
        ({"disallowed_tools": ("Bash(touch b*)",)}, ["a"]),
        ({"disallowed_tools": ("Bash(*)",)}, []),
    ],
)
async def test_a_scoped_tool_binds_the_agents_calls_and_its_skills_commands(tmp_path, fields, ran):
    script = [call("shell", command="touch a2; touch b"), call("skill", name="a"), "Done."]
    skill = one("!`touch a` !`touch b`", trusted=True)
    options = {"tools": workspace(), "middleware": [Permissions(allow("shell"))], "role": "r"}
    await harness(script, skill, agents=[role("r", **fields)], **options).agent("s", tmp_path).run("Go.")
    assert sorted(path.name for path in tmp_path.iterdir()) == ran


async def test_a_commands_subfolder_is_no_place_and_its_file_mentions_are_reported(tmp_path):
    command = tmp_path / ".claude/commands/git/fix.md"
    command.parent.mkdir(parents=True)
    command.write_text("Ask @ann about @types/node, `@a.md`, @docs/style.md and @$1.")
    model = ScriptedModel([call("skill", name="git:fix"), lambda request: request.messages[-1].text])
    agent = Harness.new(model=model, sources=fs.standard(), store="memory://").agent("s", tmp_path)
    assert "applies to work" not in (await agent.run("go")).text
    assert [item.fix.partition(":")[0] for item in agent.snapshot.diagnostics] == [
        "the model is not given the content of @docs/style.md, @$1"
    ]


async def test_the_first_bundled_file_of_a_library_is_a_change(tmp_path):
    folder = tmp_path / "skills/ship"
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: ship\ndescription: Ships.\n---\nShip.")
    h = Harness.new(model=ScriptedModel(["ok"]), skills=[fs.skills(folder.parent)], store="memory://")
    await h.agent("s", tmp_path).run("go")
    (folder / "ship.sh").write_text("true")
    assert list(map(str, await (await h.open("s")).changes())) == ["changed skill ship"]
