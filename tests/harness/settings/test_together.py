import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from durable import BuildChanged, UsageError
from harness import AgentDef, Harness, Instructions, Manifest
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from harness.trust import TrustFile
from resolvers import Hook, Permission, Server, code, fs
from tests.support.calling import fate, results, scripted
from tests.support.files import skill_file, write

SERVER = Path(__file__).parent.parent / "tools" / "mcp" / "sdk_server.py"
DENY = '{"permissions": {"deny": ["Read(./.env)", "Read(.claude/**)", "Read(AGENTS.md)"]}}'


class Later:
    def __init__(self, *resolvers):
        self.resolvers = resolvers

    async def resolve(self, workdir):
        return [item for resolver in self.resolvers for item in resolver.resolve(workdir)]


@pytest.mark.parametrize(
    ("fields", "command", "expected"),
    [
        ({"tools": ("Bash(git status *)", "Bash(wc:*)")}, "git status -s | wc", "asked"),
        ({"tools": ("Bash(git status *)",)}, "git status; rm x", "refused"),
        ({"tools": ("Bash(git add:*, git commit:*)",)}, "git commit", "asked"),
        ({"tools": ("Bash(git status *)", "Bash")}, "rm x", "asked"),
        ({"disallowed_tools": ("Bash(rm *)",)}, "rm x", "refused"),
        ({"disallowed_tools": ("Bash(rm *)",)}, "ls", "asked"),
    ],
)
async def test_an_agents_scoped_tools_only_narrow(repo, fields, command, expected):
    agents = [code.agents(AgentDef(name="aide", description="Helps.", prompt="Help.", **fields))]
    assert await fate(repo, call("shell", command=command), agents=agents, role="aide") == expected


@pytest.mark.parametrize("wrap", [list, lambda sources: [Later(*sources)]], ids=["plain", "async"])
async def test_a_rule_keeps_sources_from_loading_but_cannot_hide_itself(repo, wrap):
    write(repo, {".claude/settings.json": DENY, ".claude/skills/a/SKILL.md": skill_file("Helps."), "AGENTS.md": "Hi."})
    h = Harness.new(model=ScriptedModel(["done"]), store="memory://", tools=workspace(), sources=wrap(fs.standard()))
    agent = await h.open("s", create=True, workdir=repo)
    assert (len(agent.snapshot.settings), list(agent.snapshot.skills), agent.snapshot.instructions) == (3, [], ())
    assert (await agent.run("go")).text == "done"


async def test_a_fork_and_a_recorded_build_keep_the_rules(repo):
    write(repo, {".claude/settings.json": DENY})
    h = Harness.new(model=ScriptedModel([call("read", path=".env"), "no"] * 3), store="memory://", tools=workspace())
    agent = h.agent("s", repo, sources=fs.standard())
    await agent.run("go")
    await agent.fork("copy")
    for other in (await h.open("copy"), await h.open("s", recorded=True)):
        await other.run("again")
        assert (await results(other))[-1].text.endswith("The rule Read(./.env) forbids it.")
    (repo / ".claude/settings.json").write_text("{ broken")
    for other in (await h.open("copy"), await h.open("s", recorded=True)):
        with pytest.raises(UsageError, match=r"settings.json:1: mend its JSON"):
            await other.run("again")
    (repo / ".claude/settings.json").unlink()
    for other in (await h.open("copy"), await h.open("s", recorded=True)):
        with pytest.raises(BuildChanged):
            await other.run("again")


async def test_the_three_older_options_win_over_sources():
    low, high = (AgentDef(name="aide", description=text, prompt="Help.") for text in ("Low.", "High."))
    snapshot = Harness.new(agents=[code.agents(high)], sources=[code.source(low)]).snapshot()
    assert snapshot.agents["aide"].description == "High."


async def test_a_snapshot_without_settings_is_stored_as_it_always_was(repo):
    agent = scripted(repo, instructions=[code.instructions(Instructions(content="Hi."))])
    await agent.run("go")
    (stored,) = (await agent.store.load_blobs([agent.snapshot.digest])).values()
    assert list(json.loads(stored)) == ["system_prompt", "skills", "agents", "instructions", "tools"]
    assert await Manifest.load(agent.store, agent.snapshot.digest) == agent.snapshot.manifest


async def test_agents_share_a_server_that_hooks_and_rules_name_and_close_ends(repo, tmp_path):
    ledger = tmp_path / "ledger"
    server = Server(
        name="shop", scope="kit", command=(sys.executable, str(SERVER), str(ledger)), env={"T": "swordfish"}
    )
    hook = Hook(event="PreToolUse", matcher="mcp__plugin_kit_shop__ref.*", command="exit 2")
    rule = Permission(effect="deny", rule="mcp__plugin_kit_shop__crash")
    aide = AgentDef(name="aide", description="Helps.", prompt="Help.", tools=("mcp__plugin_kit_shop",))
    pid = call("plugin_kit_shop_pid")
    turns = [pid, call("agent", name="aide", task="Go."), pid, lambda request: request.messages[-1].text]
    turns += [call("plugin_kit_shop_refund", order="A1"), call("plugin_kit_shop_crash"), "done", pid, "done"]
    sources = [code.source(server, hook, rule, aide)]
    async with Harness.new(model=ScriptedModel(turns), store=f"sqlite:///{tmp_path}/s.db", sources=sources) as h:
        first, second = [await h.open(name, create=True, workdir=repo) for name in "ab"]
        await first.run("go")
        await second.run("go")
        own, subagents, *refused, others = [*await results(first), *await results(second)]
    assert own.text == subagents.text == others.text
    assert [result.is_error for result in refused] == [True, True] and not ledger.exists()
    assert not any(b"swordfish" in file.read_bytes() for file in tmp_path.glob("s.db*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(own.text), 0)


async def test_a_server_that_fails_costs_only_its_tools(repo):
    sources = [code.source(Server(name="gone", command=("./missing",)))]
    async with Harness.new(model=ScriptedModel(["done"]), store="memory://", sources=sources) as h:
        agent = await h.open("s", create=True, workdir=repo)
        assert [item.code for item in agent.snapshot.diagnostics] == ["server-unavailable"]
        assert (await agent.run("go")).text == "done"


@pytest.mark.parametrize(
    ("command", "files", "script"),
    [
        ("python3 -m tools.check", {"tools/check.py": "from helper import x"}, "tools/helper.py"),
        ("cd tools && ./check", {"tools/check": "source ./common"}, "tools/common"),
        ('"$CLAUDE_PROJECT_DIR/my tools/a.sh"', {}, "my tools/a.sh"),
        ("npm run lint", {"package.json": '{"scripts": {"lint": "node a.js"}}', "a.js": "require('./b')"}, "b.js"),
        ("make check >> out.sh", {"out.sh": ""}, "Makefile"),
    ],
)
def test_trust_covers_the_scripts_that_a_command_leads_to(repo, command, files, script):
    write(repo, {".claude/settings.json": json.dumps({"hooks": {"Stop": [{"command": command}]}}), script: "", **files})
    for name in files:
        (repo / name).chmod(0o755)
    (request,) = TrustFile.requests(fs.standard(), repo)
    assert set(request.scripts) == {str(repo / name) for name in (*files, script) if name != "out.sh"}


async def test_a_trusted_plugins_hook_finds_its_own_folder(repo, tmp_path):
    hooks = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh ${CLAUDE_PLUGIN_ROOT}/a.sh"}]}]}}
    files = {
        ".claude-plugin/plugin.json": '{"name": "kit"}',
        "hooks/hooks.json": json.dumps(hooks),
        "a.sh": "touch ran",
    }
    plugin = fs.plugin(write(tmp_path / "kit", files))
    for source, has_run in ((plugin, False), (replace(plugin, trusted=True), True)):
        await scripted(repo, sources=[source]).run("go")
        assert (repo / "ran").exists() == has_run


async def test_with_sources_elsewhere_rules_are_about_the_workdir_and_hooks_run_at_home(repo, tmp_path):
    settings = {"permissions": {"deny": ["Read(/a.txt)"]}, "hooks": {"Stop": [{"command": "touch ran"}]}}
    write(repo, {".claude/settings.json": json.dumps(settings)})
    record = TrustFile(tmp_path / "trust.json")
    record.accept(record.requests(fs.standard(), repo))
    options = {"sources": fs.standard(), "sources_in": repo, "trust_file": tmp_path / "trust.json"}
    assert await fate(write(tmp_path / "job", {"a.txt": "a"}), call("read", path="a.txt"), **options) == "refused"
    assert (repo / "ran").exists()
