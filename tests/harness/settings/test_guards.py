"""What holds an agent back keeps holding: when a file is broken, a call waits, or the rules are many."""

import json
import os

import pytest

from durable import BuildChanged, UsageError
from harness import AgentDef, Harness, tool
from harness.policies.permissions import Permissions, allow
from harness.testing import ScriptedModel, call
from harness.tools import workspace
from resolvers import Hook, Permission, code, fs
from tests.support.calling import fate, results, scripted

SETTINGS = ".claude/settings.json"
WRITE = call("write", path="a.txt", content="a")
GUARD = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}}


def put(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def denying(*rules):
    return [code.source(*(Permission(effect="deny", rule=rule) for rule in rules))]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_text('{"permissions": {"deny": ["Write" "Edit"]}}'),
        lambda path: path.write_text('{"permissions": {"deny": ["Write(a.txt"]}}'),
        lambda path: path.write_text('{"permissions": {"deny": ["Write"]}}', "utf-16"),
        lambda path: path.symlink_to("gone.json"),
        lambda path: path.mkdir(),
    ],
)
async def test_nothing_runs_until_broken_settings_are_mended(repo, spoil):
    (repo / ".claude").mkdir()
    spoil(repo / SETTINGS)
    model = ScriptedModel([WRITE, "done"])
    h = Harness.new(model=model, sources=fs.standard(), tools=workspace(), store="memory://")
    with pytest.raises(UsageError, match=r"nothing runs while .*settings\.json:1: "):
        await h.agent("s", repo).run("go")
    assert not model.requests
    (repo / ".claude").rename(repo / "old")
    assert (await h.agent("s", repo).run("go")).text == "done"


@pytest.mark.skipif(os.getuid() == 0, reason="root can enter any folder")
async def test_settings_in_a_folder_that_cannot_be_entered_are_not_taken_for_missing(repo):
    folder = put(repo, SETTINGS, {"permissions": {"deny": ["Write"]}}).parent
    folder.chmod(0)
    try:
        with pytest.raises(UsageError, match="nothing runs while"):
            await scripted(repo, WRITE, sources=fs.standard()).run("go")
    finally:
        folder.chmod(0o700)


@pytest.mark.parametrize("recorded", [False, True])
async def test_a_session_whose_settings_break_can_be_read_but_not_run(repo, recorded):
    h = Harness.new(model=ScriptedModel(["one", "two"]), sources=fs.standard(), store="memory://")
    await h.agent("s", repo).run("go")
    put(repo, SETTINGS, "{")
    agent = await h.open("s", recorded=recorded, allow_changes=True)
    with pytest.raises(UsageError, match="mend its JSON"):
        await agent.run("again")
    assert [turn.text for turn in await agent.transcript()] == ["go", "one"]


async def test_a_session_remembers_its_rules_while_their_file_is_broken_and_no_server_starts(repo):
    put(repo, SETTINGS, {"permissions": {"deny": ["Write"]}})
    h = Harness.new(model=ScriptedModel(["one"]), sources=fs.standard(trusted=repo), store="memory://")
    await h.agent("s", repo).run("go")
    put(repo, SETTINGS, "{")
    servers = put(repo, ".mcp.json", {"mcpServers": {"a": {"command": "touch", "args": [str(repo / "started")]}}})
    with pytest.raises(UsageError, match="mend its JSON"):
        await (await h.open("s")).run("again")
    assert not (repo / "started").exists()
    servers.unlink()
    put(repo, SETTINGS, "{}")
    with pytest.raises(BuildChanged, match="the deny rule Write"):
        await (await h.open("s")).run("again")


@pytest.mark.parametrize("broken", ["hooks/hooks.json", ".claude-plugin/plugin.json"])
async def test_a_plugins_broken_file_stops_runs_only_if_its_hooks_would_have_run(repo, tmp_path, broken):
    put(tmp_path / "kit", "hooks/hooks.json", GUARD)
    put(tmp_path / "kit", broken, "{")
    assert await fate(repo, WRITE, sources=[fs.plugin(tmp_path / "kit")]) == "ran"
    with pytest.raises(UsageError, match="nothing runs while"):
        await fate(repo, WRITE, sources=[fs.plugin(tmp_path / "kit", trusted=True)])


async def test_headings_among_rules_and_pasted_spaces_are_read_as_meant(repo):
    put(repo, SETTINGS, {"permissions": {"deny": ["// Git", "# Never", "", "Bash(git\xa0push:*)"]}})
    assert await fate(repo, call("shell", command="git push"), sources=fs.standard()) == "refused"


@pytest.mark.parametrize("trusted", [True, ".", "shop", "s3://shop"])
def test_the_standard_sources_cannot_trust_whichever_repository_is_opened(trusted):
    with pytest.raises(ValueError, match="any repository that is opened"):
        fs.standard(trusted=trusted)


def test_the_standard_sources_trust_the_named_project_alone(repo, tmp_path):
    for folder in (repo, tmp_path / "other", repo / "vendor/clone"):
        (folder / ".git").mkdir(parents=True, exist_ok=True)
        put(folder, SETTINGS, GUARD)
    (repo / "src").mkdir()
    h = Harness.new(sources=[fs.restore(fs.describe(source)) for source in fs.standard(trusted=repo)])
    folders = (repo, repo / "src", tmp_path / "other", repo / "vendor/clone")
    assert [len(h.snapshot(folder).settings) for folder in folders] == [1, 1, 0, 0]


@pytest.mark.parametrize("is_frozen", [True, False])
async def test_a_guard_sees_a_call_again_once_it_is_approved(repo, is_frozen):
    hook = Hook(event="PreToolUse", command="echo >> seen; if [ -e freeze ]; then echo frozen >&2; exit 2; fi")
    agent = scripted(repo, call("shell", command="echo ran"), sources=[code.source(hook)])
    (pending,) = (await agent.run("go")).pending
    if is_frozen:
        (repo / "freeze").touch()
    await agent.approve(pending.call_id)
    await agent.resume()
    (result,) = await results(agent)
    assert result.text == ("Not carried out: a hook blocked this call. frozen" if is_frozen else "ran")
    assert (repo / "seen").read_text() == "\n\n"


def auditing(repo, *turns, more="", **options):
    text = f"---\nname: audit\ndescription: Audits.\ndisallowed-tools: Write, Bash(rm *)\n{more}---\nAudit."
    put(repo, ".claude/skills/audit/SKILL.md", text)
    return scripted(repo, *turns, sources=fs.standard(), **options)


async def test_a_skill_forbids_its_disallowed_tools_until_the_run_ends(repo):
    load = call("skill", name="audit")
    turns = [load, WRITE, call("shell", command="rm a.txt"), "one", WRITE, "two", load, WRITE, "three", WRITE]
    agent = auditing(repo, *turns, middleware=[Permissions()])
    assert agent.snapshot.diagnostics == ()
    for prompt in ("first", "second", "third", agent.skill("audit")):
        await agent.run(prompt)
    found = await results(agent)
    assert [result.is_error for result in found] == [False, True, True, False, False, True, True]
    assert found[2].text.endswith("The skill 'audit' forbids Bash(rm *).")


async def test_a_skills_disallowed_tools_bind_a_sub_agent_and_outlast_a_pause(repo):
    helper = AgentDef(name="helper", description="Helps.", prompt="Help.")
    turns = [call("skill", name="audit"), call("shell", command="true"), call("agent", name="helper", task="Write.")]
    agent = auditing(repo, *turns, WRITE, "could not", WRITE, agents=[code.agents(helper)])
    (pending,) = (await agent.run("go")).pending
    await agent.approve(pending.call_id)
    assert (await agent.resume()).text == "done"
    assert not (repo / "a.txt").exists()


async def test_a_forked_skill_forbids_tools_to_its_sub_agent_alone(repo):
    turns = [call("skill", name="audit"), WRITE, "could not", call("write", path="b.txt", content="b")]
    await auditing(repo, *turns, more="context: fork\n").run("go")
    assert [path.name for path in repo.glob("*.txt")] == ["b.txt"]


MANY = [f"Read(./vault{number}/**)" for number in range(40)]


async def test_a_rule_among_many_still_covers_the_target_of_a_link_that_it_names(repo):
    put(repo, "data/a.txt", "needle")
    read = call("read", path="data/a.txt")

    def link(request):
        (repo / "vault7").symlink_to("data")
        return read

    turns = [read, link, call("shell", command="cat data/a.txt"), call("grep", pattern="needle")]
    agent = scripted(repo, *turns, sources=denying(*MANY))
    await agent.run("go")
    assert ["needle" in result.text for result in await results(agent)] == [True, False, False, False]


WITH_TEXT = ["docs/a.md", "other/d", "plain.txt", "real/b.txt", "real/c", "secrets/a", "src/a.py", "src/sub/e"]
FILES = """.conf .CONF.local k.crt secrets/a src/secrets/a docs/a.md real/b.txt link/c real/c src/a.py src/[id]/p
src/i/p src/sub/l/d other/d café/x plain.txt src"""
LINES = """git -C . push; rm -f -r x; git commit --no-verify; sh -c 'npm run x'; g""it pu\\sh; echo "a b"; /bin/ls
; ls; a[1] x; cd real && cat c; cat .co*; echo > docs/a.md; cat other/d; sudo rm -fr /; cat plain.txt; cat $PWD/k.crt"""
READS = [call("read", path=name) for name in FILES.split()]
EDITS = [call("edit", path=name, old="absent", new="x") for name in FILES.split()]
COMMANDS = [call("shell", command=line.strip()) for line in LINES.split(";")]


@pytest.fixture
def among_many(repo):
    """Makes calls under one rule and many idle ones, and gives the texts of their results."""
    for name in WITH_TEXT:
        put(repo, name, "needle")
    (repo / "link").symlink_to("real")
    (repo / "src/sub/l").symlink_to("../../other")

    @tool(name="shell")
    def inert(command: str) -> str:
        """Run nothing."""
        return "ran"

    async def attempt(rule, *calls):
        tools = [*(item for item in workspace() if not item.name.startswith("shell")), inert]
        sources = denying(*MANY[:9], rule, *MANY[9:17])
        agent = scripted(repo, list(calls), sources=sources, tools=tools, middleware=[Permissions(allow("*"))])
        await agent.run("go")
        told = {result.call_id: result.text for result in await results(agent)}
        return [told[made.call_id] for made in (await agent.transcript())[1].calls]

    return attempt


async def barred(attempt, rule, *calls):
    """The first argument of each of the calls that the rule forbids."""
    told = zip(calls, await attempt(rule, *calls), strict=True)
    return [next(iter(made.arguments.values())) for made, text in told if f"The rule {rule} forbids it" in text]


@pytest.mark.parametrize(
    ("pattern", "files", "readers", "writers"),
    [
        (".conf", ".conf", ["cat .co*"], []),
        ("./.conf*", ".conf .CONF.local", [], []),
        ("*.crt", "k.crt", ["cat $PWD/k.crt"], []),
        ("Secrets/**", "secrets/a src/secrets/a", [], []),
        ("/docs/**", "docs/a.md", [], ["echo > docs/a.md"]),
        ("./link/**", "real/b.txt link/c real/c", ["cd real && cat c"], []),
        ("link", "real/b.txt link/c real/c", ["cd real && cat c"], []),
        ("../repo/src/a.py", "src/a.py", [], []),
        ("src/*.{py,ts}", "src/a.py", [], []),
        ("src/?.py", "src/a.py", [], []),
        ("src/[id]/**", "src/[id]/p src/i/p", [], []),
        ("src/../docs/a.md", "docs/a.md", [], ["echo > docs/a.md"]),
        ("**/b.txt", "real/b.txt", [], []),
        ("src/sub/l/**", "src/sub/l/d other/d", ["cat other/d"], []),
        ("café/**", "café/x", [], []),
        ("~/x", "", [], []),
        ("//nowhere/**", "", [], []),
    ],
)
async def test_a_rule_on_paths_among_many_bars_just_what_it_names(among_many, pattern, files, readers, writers):
    files = files.split()
    assert await barred(among_many, f"Read({pattern})", *READS, *COMMANDS) == [*files, *readers]
    assert await barred(among_many, f"Edit({pattern})", *EDITS, *COMMANDS) == [*files, *writers]
    edits = [call("edit", path=name, old="absent", new="x") for name in files]
    found, *edited = await among_many(f"Read({pattern})", call("grep", pattern="needle"), *edits)
    assert all("forbids it" in text for text in edited)
    assert found.splitlines() == [f"{name}:1:needle" for name in WITH_TEXT if name not in files]


async def test_a_rule_on_the_whole_workdir_among_many_bars_every_file(among_many):
    readers = ["cd real && cat c", "cat .co*", "cat other/d", "cat plain.txt", "cat $PWD/k.crt"]
    writers = ["rm -f -r x", "echo > docs/a.md", "sudo rm -fr /"]
    grep = call("grep", pattern="needle")
    assert await barred(among_many, "Read(./)", *READS, *COMMANDS, grep) == [*FILES.split(), *readers, "needle"]
    assert await barred(among_many, "Edit(./)", *EDITS, *COMMANDS, grep) == [*FILES.split(), *writers]


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("git push:*", ["git -C . push", 'g""it pu\\sh']),
        ("rm -rf *", ["rm -f -r x", "sudo rm -fr /"]),
        ("* --no-verify*", ["git commit --no-verify"]),
        ("npm run *", ["sh -c 'npm run x'"]),
        ("echo 'a b'", ['echo "a b"']),
        ("cat *.crt", ["cat $PWD/k.crt"]),
        ("/bin/ls", ["/bin/ls"]),
        ("a[1] *", ["a[1] x"]),
    ],
)
async def test_a_rule_on_commands_among_many_bars_just_what_it_names(among_many, pattern, lines):
    assert await barred(among_many, f"Bash({pattern})", *COMMANDS) == lines
