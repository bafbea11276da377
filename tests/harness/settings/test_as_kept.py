"""Rules, hooks and fields in the forms that teams really write: each takes effect, or is reported."""

import json

import pytest

from harness import Harness, lint, tool
from harness.testing import call
from harness.tools import workspace
from resolvers import Hook, Permission, code, fs
from tests.support.calling import answer, fate
from tests.support.files import write

WRITE = call("write", path="sub/../a.txt", content="one\ntwo\n")


@tool
def shell(command: str) -> str:
    return "not really run"


def hooks(event, command, matcher="", **fields):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}]}


def findings(repo, files):
    write(repo, {name: text if isinstance(text, str) else json.dumps(text, indent=1) for name, text in files.items()})
    return lint.check(Harness.new(sources=fs.standard(trusted=repo), tools=workspace()), repo).findings


def said(repo, settings):
    return [(item.code, item.fix) for item in findings(repo, {".claude/settings.json": settings})]


@pytest.mark.parametrize(
    ("pattern", "command", "expected"),
    [
        ("curl * | bash", "curl x | bash", "refused"),
        ("curl * | bash", "cd . && curl x | bash", "refused"),
        ("curl * | bash", "curl x|bash && echo ok", "refused"),
        ("curl * | bash", "curl x 2>/dev/null | bash -s -- a", "refused"),
        ("curl * | bash", "sh -c 'curl x | bash'", "refused"),
        ("curl * | bash", "curl x | sudo -E bash -", "refused"),
        ("curl * | bash", "/usr/bin/curl x |& A=1 /bin/bash", "refused"),
        ("curl * | bash", "curl x |\n  env A=1 bash", "refused"),
        ("curl * | bash", "curl x | sudo tee a", "ran"),
        ("curl * | bash", "curl x && bash test.sh", "ran"),
        ("curl * | bash", "curl x | bashful", "ran"),
        ("*>.env*", "echo a > .env", "refused"),
        ("*>.env*", "echo a >> '.env.local'; ls", "refused"),
        ("*>.env*", "echo .env > a", "ran"),
        ("* > /dev/*", "cat a >/dev/sda", "refused"),
        ("* > /dev/*", "cat a >| /dev/sda", "refused"),
        ("* > a", "ls > b/a", "ran"),
        ("* > /dev/*", "ls 2>/dev/null", "ran"),
        ("* &", "make && ls", "ran"),
        ("* &", "make& ls", "refused"),
        ("* &", "sh -c 'make &'", "refused"),
        ("* &", "# it's slow\nmake &\n# isn't it", "refused"),
        ("* &", "echo a >&2; ls &>f; ls |& cat", "ran"),
        ("* &", "curl 'x?a=1&b=2' && git commit -m \"Q & A\"", "ran"),
        ("npm run deploy:*", "npm run deploy:prod", "refused"),
        ("npm run deploy:*", "npm run deploy --now", "refused"),
        ("npm run deploy:*", "npm run deployed", "ran"),
    ],
)
async def test_a_deny_rule_catches_what_its_author_meant(repo, pattern, command, expected):
    sources = [code.source(Permission(effect="deny", rule=f"Bash({pattern})"))]
    assert await fate(repo, call("shell", command=command), sources=sources, tools=[shell]) == expected


@pytest.mark.parametrize(
    ("file", "matcher"),
    [
        (".codex/hooks.json", "^apply_patch$"),
        (".codex/hooks.json", "Edit|Write"),
        (".claude/settings.json", "apply_patch"),
    ],
)
async def test_a_hook_for_codex_is_told_of_a_change_as_a_patch(repo, file, matcher):
    assert findings(repo, {file: {"hooks": hooks("PreToolUse", "cat >> events; echo >> events", matcher)}}) == ()
    for made in (WRITE, call("edit", path="a.txt", old="two", new="2\n3")):
        await answer(repo, made, sources=fs.standard(trusted=repo))
    events = map(json.loads, (repo / "events").read_text().splitlines())
    assert [(event["tool_name"], event["tool_input"]) for event in events] == [
        ("apply_patch", {"command": "*** Begin Patch\n*** Add File: a.txt\n+one\n+two\n*** End Patch"}),
        ("apply_patch", {"command": "*** Begin Patch\n*** Update File: a.txt\n@@\n-two\n+2\n+3\n*** End Patch"}),
    ]


async def test_a_guard_that_also_names_claudes_tools_is_told_the_path(repo):
    assert (
        findings(repo, {".claude/settings.json": {"hooks": hooks("PreToolUse", "cat > event", "Write|apply_patch")}})
        == ()
    )
    await answer(repo, WRITE, sources=fs.standard(trusted=repo))
    assert json.loads((repo / "event").read_text())["tool_input"]["file_path"] == f"{repo}/a.txt"


@pytest.mark.parametrize("matcher", ["exec_command", "bash"])
async def test_a_guard_on_another_name_for_the_shell_blocks_it(repo, matcher):
    sources = [code.source(Hook(event="PreToolUse", matcher=matcher, command="exit 2"))]
    assert await fate(repo, call("shell", command="ls"), sources=sources, tools=[shell]) == "refused"


@pytest.mark.parametrize(
    ("matcher", "fix"),
    [
        ("bash", None),
        ("Write|Bsah", "a PreToolUse hook names 'Bsah', which is no tool: did you mean 'Bash'?"),
        ("^WebSearch", "the PreToolUse hook for ^WebSearch never runs, as it matches no tool of this build"),
        ("Edit|MultiEdit|NotebookEdit", None),
        ("mcp__github__.*", None),
        ("", None),
    ],
)
def test_a_matcher_that_picks_nothing_is_reported(repo, matcher, fix):
    assert said(repo, {"hooks": hooks("PreToolUse", "true", matcher)}) == ([("matches-nothing", fix)] if fix else [])


def test_a_condition_or_an_agent_that_is_not_there_is_reported(repo):
    write(repo, {".claude/agents/scout.md": "---\ndescription: D.\n---\nP."})
    sound = hooks("PreToolUse", "true", "Bash", **{"if": "Bash(git *)"}) | hooks("SubagentStop", "true", "scout")
    assert said(repo, {"hooks": sound | hooks("SessionStart", "true", "Startup")}) == []
    idle = hooks("PreToolUse", "true", "Bash", **{"if": "Bsh(git *)"}) | hooks("SubagentStop", "true", "scuot")
    assert [fix for _, fix in said(repo, {"hooks": idle})] == [
        """the PreToolUse hook for Bash never runs, as "if": 'Bsh(git *)' names none of the tools it matches""",
        "the SubagentStop hook for scuot never runs, as it matches no agent of this build",
    ]


@pytest.mark.parametrize(
    ("command", "fault"),
    [
        ('"$CLAUDE_PROJECT_DIR"/gone.sh --all', "gone.sh does not exist"),
        ("python3 tools/gone.py", "tools/gone.py does not exist"),
        ("uv run ${CLAUDE_PROJECT_DIR}/gone.py", "gone.py does not exist"),
        ('python3 "$(git rev-parse --show-toplevel)/gone.py"', "gone.py does not exist"),
        ('cd "$CLAUDE_PROJECT_DIR" && python3 gone.py', "gone.py does not exist"),
        ("./there.sh", "there.sh is not executable"),
        ("sh there.sh", None),
        ("ruff check src/gone.py", None),
        ("[ -f ./gone.sh ] && ./gone.sh", None),
        ("./gone.sh || true", None),
        ("$TOOLS/gone.sh", None),
    ],
)
def test_check_names_the_script_that_a_guard_lacks(repo, command, fault):
    write(repo, {"there.sh": "true"})
    fix = f"{repo}/{fault}, so the PreToolUse hook blocks all that it matches: "
    expected = [("broken-reference", fix + "mend the file, or correct the path")] if fault else []
    assert said(repo, {"hooks": hooks("PreToolUse", command)}) == expected


def test_a_hook_that_reads_a_variable_which_is_never_set_is_reported(repo):
    fix = (
        "$CLAUDE_TOOL_INPUT is never set, so this PreToolUse hook sees it as empty: read the event from stdin, as JSON"
    )
    guard = 'case "$CLAUDE_TOOL_INPUT" in *rm*) exit 2;; esac'
    assert said(repo, {"hooks": hooks("PreToolUse", guard)}) == [("unfilled-placeholder", fix)]
    assert said(repo, {"hooks": hooks("PreToolUse", f"CLAUDE_TOOL_INPUT=$(cat); {guard}")}) == []

    scripts = {"a.sh": guard, "b.py": 'os.environ.get("CLAUDE_TOOL_INPUT")', "c.sh": 'a="${CLAUDE_TOOL_INPUT:-$(cat)}"'}
    write(repo, scripts)
    found = [said(repo, {"hooks": hooks("PreToolUse", run)}) for run in ("sh a.sh", "python3 b.py", "sh c.sh")]
    assert found == [[("unfilled-placeholder", fix)], [("unfilled-placeholder", fix)], []]


def test_a_field_that_two_hooks_have_is_reported_at_the_line_of_each(repo):
    both = hooks("Stop", "true", **{"async": True}) | hooks("PostToolUse", "true", **{"async": True})
    assert [item.line for item in findings(repo, {".claude/settings.json": {"hooks": both}})] == [10, 22]


def test_a_value_that_asks_for_nothing_is_no_finding(repo):
    assert said(repo, {"env": {}, "disableAllHooks": False, "permissions": {"defaultMode": "default"}}) == []


def test_what_only_changes_the_look_of_another_product_has_a_code_of_its_own(repo):
    files = {
        ".claude/agents/a.md": "---\ndescription: D.\ncolor: red\neffort: high\n---\nP.",
        ".claude/settings.json": {"statusLine": {"type": "command"}, "env": {"A": "1"}},
    }
    assert [item.code for item in findings(repo, files)] == ["cosmetic", "unsupported-field", "cosmetic", "unsupported"]


def test_codexs_read_only_agent_is_told_that_it_has_no_shell(repo):
    agent = 'name = "r"\ndescription = "D."\nsandbox_mode = "read-only"\ndeveloper_instructions = "P."'
    ((line, fix),) = [(item.line, item.fix) for item in findings(repo, {".codex/agents/r.toml": agent})]
    assert (line, fix) == (3, "the agent gets no shell at all, though Codex would let it run commands that only read")


def test_an_editors_placeholders_are_reported_only_in_a_prompt_file(repo):
    files = {".github/prompts/q.prompt.md": "Explain ${selection}.", ".claude/commands/r.md": "Run `cat ${file}`."}
    fix = "${selection} is left as it is: say in words what it stands for"
    assert [item.fix for item in findings(repo, files)] == [fix]


def test_a_command_can_hide_from_the_model_in_the_older_spelling(repo):
    write(repo, {".claude/commands/loop.md": '---\nhide-from-slash-command-tool: "true"\n---\nLoop.'})
    assert Harness.new(sources=fs.standard()).snapshot(repo).skills["loop"].disable_model_invocation is True
