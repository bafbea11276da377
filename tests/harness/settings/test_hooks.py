import asyncio
import json

import pytest

from durable import BuildChanged, UsageError
from harness import AgentDef, Harness
from harness.policies.permissions import Permissions, ask
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import Hook, Permission, code
from tests.support.calling import answer, fate, results, scripted
from tests.support.waiting import until

WRITE = call("write", path="a.txt", content="a")
RECORD = "cat >> events; echo >> events"


def hooked(event, command, *more, **fields):
    return [code.source(Hook(event=event, command=command, **fields), *more)]


def printing(**specific):
    return f"echo '{json.dumps({'hookSpecificOutput': specific})}'"


def events(repo):
    return [json.loads(line) for line in (repo / "events").read_text().splitlines()]


async def test_a_hook_is_told_of_a_call_in_claude_codes_words(repo):
    (repo / "a.txt").write_text("one")
    await answer(repo, call("edit", path="a.txt", old="one", new="two"), sources=hooked("PreToolUse", RECORD))
    (event,) = events(repo)
    assert event.pop("tool_use_id")
    assert event == {
        "session_id": "s",
        "transcript_path": "",
        "cwd": str(repo),
        "permission_mode": "default",
        "hook_event_name": "PreToolUse",
        "tool_name": "Edit",
        "tool_input": {"file_path": str(repo / "a.txt"), "old_string": "one", "new_string": "two"},
    }


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("echo no >&2; exit 2", "no"),
        (printing(permissionDecision="deny", permissionDecisionReason="never"), "never"),
        (printing(permissionDecision="allow") + "; echo no >&2; exit 2", "no"),
        ("""echo '{"decision": "block", "reason": "old style"}'""", "old style"),
        ("echo oops >&2; exit 1", "The PreToolUse hook failed: it exited with 1. oops"),
        ("./missing 2>/dev/null", "The PreToolUse hook failed: it exited with 127."),
        ("sleep 60", "The PreToolUse hook failed: it was killed after 0.2 seconds"),
        ("echo '{no}'", "The PreToolUse hook failed: what it printed is not JSON"),
        (printing(permissionDecision="no"), "The PreToolUse hook failed: its JSON has a wrong permissionDecision"),
    ],
)
async def test_a_guard_that_refuses_or_fails_blocks_the_call(repo, command, why):
    timeout = 0.2 if command == "sleep 60" else 120
    result = await answer(repo, WRITE, sources=hooked("PreToolUse", command, timeout=timeout))
    assert result.text.startswith(f"Not carried out: a hook blocked this call. {why}")
    assert not (repo / "a.txt").exists()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"matcher": "Edit|Write"}, "refused"),
        ({"matcher": "Edit, Write"}, "refused"),
        ({"matcher": "Wri"}, "ran"),
        ({"matcher": "^Wri"}, "refused"),
        ({"matcher": "*"}, "refused"),
        ({"condition": "Edit(*.txt)"}, "refused"),
        ({"condition": "Edit(*.py)"}, "ran"),
        ({"is_advisory": True}, "ran"),
    ],
)
async def test_a_matcher_and_a_condition_pick_the_calls(repo, fields, expected):
    assert await fate(repo, WRITE, sources=hooked("PreToolUse", "exit 2", **fields)) == expected


async def test_a_hook_can_waive_a_question_but_no_rule(repo):
    allowing, true = printing(permissionDecision="allow"), call("shell", command="true")
    sources = hooked("PreToolUse", allowing)
    assert await fate(repo, true, sources=sources, middleware=[Permissions(default="ask")]) == "ran"
    assert await fate(repo, true, sources=sources, middleware=[Permissions(ask("shell"))]) == "asked"
    assert await fate(repo, call("write", path="AGENTS.md", content=""), sources=sources) == "asked"
    denied = hooked("PreToolUse", allowing, Permission(effect="deny", rule="Bash"))
    assert await fate(repo, true, sources=denied) == "refused"


async def test_rules_judge_the_input_that_a_hook_has_changed(repo):
    moving = printing(updatedInput={"file_path": "b.txt", "content": "b"})
    assert (await answer(repo, WRITE, sources=hooked("PreToolUse", moving))).text == "Created b.txt."
    denied = hooked("PreToolUse", moving, Permission(effect="deny", rule="Edit(b.txt)"))
    assert await fate(repo, WRITE, sources=denied) == "refused"


async def test_only_a_guard_runs_again_after_an_approval_in_a_new_harness(repo, tmp_path):
    command = f"{RECORD}; " + printing(permissionDecision="ask", permissionDecisionReason="really?")
    sources = hooked("PreToolUse", command, Hook(event="PostToolUse", command=RECORD))
    options = {"store": f"sqlite:///{tmp_path}/s.db", "tools": workspace(), "sources": sources}
    async with Harness.new(model=ScriptedModel([WRITE]), **options) as h:
        (pending,) = (await h.agent("s", repo).run("go")).pending
    assert pending.reason == "really?"
    async with Harness.new(model=ScriptedModel(["done"]), **options) as h:
        agent = await h.open("s")
        await agent.approve(pending.call_id)
        assert (await agent.resume()).text == "done"
    assert [event["hook_event_name"] for event in events(repo)] == ["PreToolUse", "PreToolUse", "PostToolUse"]


async def test_a_guard_that_was_cut_off_is_not_repeated_and_blocks(repo):
    agent = scripted(repo, WRITE, sources=hooked("PreToolUse", f"{RECORD}; touch recorded; sleep 60"))
    running = asyncio.ensure_future(agent.run("go"))
    await until((repo / "recorded").exists)
    running.cancel()
    await asyncio.wait([running])
    await agent.resume()
    assert "it was interrupted, and is not run again" in (await results(agent))[0].text
    assert len(events(repo)) == 1


async def test_what_a_hook_says_after_a_call_joins_its_result(repo):
    result = await answer(repo, WRITE, sources=hooked("PostToolUse", "echo lint failed >&2; exit 2"))
    assert result.content == ("Created a.txt.", "[From a hook: lint failed]")
    result = await answer(repo, WRITE, sources=hooked("PostToolUse", printing(updatedToolOutput="hidden")))
    assert result.text == "hidden"
    await answer(repo, call("read", path="gone"), sources=hooked("PostToolUseFailure", RECORD))
    assert "gone" in events(repo)[0]["error"]


async def test_start_and_prompt_hooks_add_context_and_get_no_secrets(repo, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hunter2hunter2")
    prompt = Hook(event="UserPromptSubmit", command="echo seen")
    agent = scripted(repo, "one", sources=hooked("SessionStart", 'echo "[$MY_API_KEY] $CLAUDE_PROJECT_DIR"', prompt))
    await agent.run("first")
    await agent.run("second")
    texts = [turn.text for turn in agent.model.requests[-1].messages if "<environment>" not in turn.text]
    assert texts == [f"[] {repo}", "seen", "first", "one", "seen", "second"]


async def test_a_refused_prompt_is_not_stored(repo):
    agent = scripted(repo, sources=hooked("UserPromptSubmit", "if grep -q password; then echo no >&2; exit 2; fi"))
    with pytest.raises(UsageError, match="a hook refused the prompt: no"):
        await agent.run("my password")
    await agent.run("hello")
    assert [turn.text for turn in await agent.transcript()] == ["hello", "done"]


async def test_a_stop_hook_keeps_the_model_working_but_not_for_ever(repo):
    once = """grep -q '"stop_hook_active": true' || { echo run the tests >&2; exit 2; }"""
    agent = scripted(repo, "early", sources=hooked("Stop", once))
    assert (await agent.run("go")).text == "done"
    assert agent.model.requests[-1].messages[-1].text == "run the tests"
    result = await scripted(repo, *["again"] * 9, sources=hooked("Stop", "exit 2")).run("go")
    assert (result.status, result.reason) == ("limit", "a hook has kept the run from ending 8 times")


async def test_a_hook_can_stop_the_run(repo):
    stopping = """echo '{"continue": false, "stopReason": "frozen"}'"""
    result = await scripted(repo, WRITE, sources=hooked("PreToolUse", stopping)).run("go")
    assert (result.status, result.reason, (repo / "a.txt").exists()) == ("limit", "frozen", False)


async def test_hooks_follow_a_sub_agent(repo):
    names = ("SessionStart", "UserPromptSubmit", "PreToolUse", "SubagentStart", "SubagentStop", "Stop")
    sources = [code.source(*(Hook(event=name, command=RECORD) for name in names))]
    agents = [code.agents(AgentDef(name="aide", description="Helps.", prompt="Help."))]
    await scripted(repo, call("agent", name="aide", task="Go."), WRITE, "ok", sources=sources, agents=agents).run("go")
    assert [(event["hook_event_name"], event.get("agent_type")) for event in events(repo)] == [
        ("SessionStart", None),
        ("UserPromptSubmit", None),
        ("PreToolUse", None),
        ("SubagentStart", "aide"),
        ("PreToolUse", "aide"),
        ("SubagentStop", "aide"),
        ("Stop", None),
    ]


async def test_changing_a_hooks_script_asks_first(repo):
    (repo / "check.sh").write_text("true")
    assert (
        await fate(repo, call("write", path="check.sh", content=""), sources=hooked("Stop", "sh check.sh")) == "asked"
    )


async def test_a_session_needs_its_guards_and_stores_no_command(repo, tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/s.db", "model": ScriptedModel(["hi"])}
    async with Harness.new(sources=hooked("PreToolUse", ": swordfish", matcher="Bash"), **options) as h:
        await h.agent("s", repo).run("go")
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.glob("s.db*"))
    async with Harness.new(**options) as h:
        agent = await h.open("s")
        assert list(map(str, await agent.changes())) == ["removed setting PreToolUse hook for Bash"]
        with pytest.raises(BuildChanged, match="built with a PreToolUse hook for Bash"):
            await agent.run("again")
