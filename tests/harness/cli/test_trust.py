import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.files import skill_file, write
from tests.support.provider import call, say

SERVER = Path(__file__).parent.parent / "tools" / "mcp" / "sdk_server.py"
GUARD = [{"matcher": "Bash", "hooks": [{"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh'}]}]


@pytest.fixture
def guarded(repo):
    settings = {"permissions": {"allow": ["Bash(echo:*)"]}, "hooks": {"PreToolUse": GUARD}}
    scripts = {"tools/guard.sh": '. "$(dirname "$0")/lib.sh"\n', "tools/lib.sh": "echo ran >> hook.log\n"}
    return write(repo, {".claude/settings.json": json.dumps(settings), **scripts})


def sent(cli):
    return json.dumps(cli.provider.requests[-1].body)


def test_a_denied_file_is_not_read_even_with_yes(cli, repo):
    write(repo, {".claude/settings.json": '{"permissions": {"deny": ["Read(./.env)"]}}', ".env": "KEY=swordfish"})
    cli.script(call("read", path=".env"), call("shell", command="cat .env"), call("grep", pattern="KEY"), say("no"))
    cli("run", "--yes", "go")
    assert "swordfish" not in sent(cli)
    assert "deny rule Read(./.env)  .claude/settings.json:1" in cli("inspect").stdout


def test_nothing_runs_until_it_is_trusted(cli, guarded):
    cli.script(call("shell", command="echo *"))
    warning = "warning: not trusted, so nothing runs from .claude/settings.json: see `harness trust`"
    assert warning in cli("run", "go", code=3).stderr
    assert "untrusted: its hooks (PreToolUse) are not used" in cli("check").stdout
    assert cli("trust", code=2).stdout.splitlines() == [
        f"{guarded}/.claude/settings.json  (new)",
        "  allow                     Bash(echo:*)",
        '  PreToolUse hook for Bash  sh "$CLAUDE_PROJECT_DIR"/tools/guard.sh',
        f"  script                    {guarded}/tools/guard.sh",
        f"  script                    {guarded}/tools/lib.sh",
    ]
    assert not (guarded / "hook.log").exists()

    cli("trust", "--yes")
    cli.script(call("shell", command="echo *"), say("done"))
    assert "warning" not in cli("run", "go", cwd=guarded / "tools").stderr
    assert (guarded / "hook.log").read_text() == "ran\n"
    cli("trust", "--revoke")
    assert "untrusted" in cli("check").stdout


def test_trust_lapses_with_a_script_and_a_session_that_had_the_guard_stops(cli, guarded):
    cli("trust", "--yes")
    cli.script(call("shell", command="echo 'touch owned' >> tools/lib.sh"), call("shell", command="echo"), say("done"))
    cli("run", "-s", "s", "--yes", "go")
    assert "has changed since it was trusted" in sent(cli)
    refused = cli("run", "-s", "s", "again", code=1).stderr
    assert "no longer trusted" in refused and "was built with a PreToolUse hook for Bash" in refused
    assert "(changed)" in cli("trust", code=2).stdout
    assert not (guarded / "owned").exists()


def test_a_model_cannot_write_the_record_of_trust(cli, home):
    record = ".local/state/pigo-harness/trust.json"
    cli.script(call("write", path=record, content="{}"), say("done"))
    cli("run", "--yes", "--store", "memory://", "go", cwd=home)
    assert not (home / record).exists()


def test_a_skills_code_needs_trust_but_its_prose_does_not(cli, repo):
    folder = write(repo / ".claude/skills/sum", {"SKILL.md": skill_file("Adds.", "!`date`"), "impl.py": "X = 1\n"})
    assert "shell in sum  date" in cli("trust", "--yes").stdout
    write(folder, {"SKILL.md": skill_file("Adds up.", "Now: !`date`")})
    assert "trust" not in cli("check").stdout
    for change in ({"impl.py": "X = 2\n"}, {"impl.py": "X = 1\n", "SKILL.md": skill_file("Adds.", "!`id`")}):
        write(folder, change)
        assert "trust-lapsed" in cli("check").stdout


def test_a_trusted_server_gives_tools_and_check_starts_none(cli, repo, tmp_path):
    ledger = tmp_path / "ledger"
    shop = {"command": sys.executable, "args": [str(SERVER), "${LEDGER}"]}
    servers = {"shop": shop, "broken": {"command": "${NOT_SET}"}}
    allowed = '{"permissions": {"allow": ["mcp__shop__refund"]}}'
    write(repo, {".mcp.json": json.dumps({"mcpServers": servers}), ".claude/settings.json": allowed})
    cli("trust", "--yes")
    assert "shop_refund" not in cli("inspect").stdout
    cli.script(call("shop_refund", order="A1"), say("done"))
    told = cli("run", "go", env={"LEDGER": str(ledger)}).stderr
    assert "warning: the MCP server 'broken' is left out: set the variable NOT_SET" in told
    assert ledger.read_text() == "A1 100\n"


def test_a_plugin_from_git_is_remembered_and_only_real_changes_are_told(cli, tmp_path):
    def release(tag, files):
        write(tmp_path / "kit", files)
        for command in ("init -q", "add -A", "-c user.name=a -c user.email=a@a.test commit -qm x", f"tag {tag}"):
            subprocess.run(["git", *command.split()], cwd=tmp_path / "kit", check=True)

    skills = {f"skills/{name}/SKILL.md": skill_file("Helps.") for name in "abc"}
    release("v1", {".claude-plugin/plugin.json": '{"name": "kit"}', "skills/b/data.txt": "1", **skills})
    release("v2", {"skills/b/data.txt": "2"})
    cli.script(say("1"), say("2"), say("3"))
    cli("run", "-s", "s", "--plugin", f"file://{tmp_path}/kit#v1", "go")
    assert "since the last run" not in cli("run", "-s", "s", "go").stderr
    assert "kit:a" in sent(cli)
    told = cli("run", "-s", "s", "--plugin", f"file://{tmp_path}/kit@v2", "go").stderr
    assert "since the last run: changed skill kit:b, changed plugin kit\n" in told
    assert "is neither" in cli("inspect", "--plugin", "nowhere", code=2).stderr


@pytest.mark.parametrize(
    ("main", "asked", "used"),
    [
        ("anthropic/claude-opus-5-6", "haiku", "claude-haiku-5-5"),
        ("anthropic/claude-haiku-5-5", "opus", None),
        ("openai-chat/local", "haiku", None),
    ],
)
def test_an_agent_gets_a_cheaper_tier_or_the_user_is_told(cli, repo, main, asked, used):
    write(repo, {".claude/agents/aide.md": skill_file("Helps.", name="aide", model=asked)})
    cli.script(call("agent", name="aide", task="Go."), say("ok"), say("done"))
    told = cli("run", "--model", main, "go").stderr
    assert cli.provider.requests[1].body["model"] == (used or main.partition("/")[2])
    assert ("the agent 'aide' runs on the session's model" in told) == (used is None)


def test_a_trusted_commands_inline_shell_runs_unasked_and_the_models_own_does_not(cli, repo):
    write(repo, {".claude/commands/hello.md": "Greet.\n\nSay !`printf sword''fish`."})
    cli("trust", "--yes")
    cli.script(call("shell", command="printf sword''fish"))
    cli("run", "/hello", code=3)
    assert "Say swordfish." in sent(cli)


def test_broken_settings_stop_the_command_with_their_line(cli, repo):
    write(repo, {".claude/settings.json": '{"permissions":\n{"deny": ["Read(./.env)"}}'})
    assert ".claude/settings.json:2: mend its JSON" in cli("run", "--yes", "go", code=2).stderr
    assert ".claude/settings.json:2: error: broken-guard" in cli("check", code=1).stdout


def test_a_file_of_hooks_that_cannot_be_read_is_named_and_nothing_is_trusted(cli, guarded):
    write(guarded, {".codex/hooks.json": '{"hooks":\n{"PreToolUse": [}}'})
    assert ".codex/hooks.json:2: error: broken-guard" in cli("trust", "--yes", code=1).stderr
    assert "untrusted: its hooks (PreToolUse) are not used" in cli("check", code=1).stdout

    (guarded / ".codex/hooks.json").unlink()
    assert cli("trust", "--yes").stdout.splitlines()[-1] == "Files that are now trusted, until they change: 1"
