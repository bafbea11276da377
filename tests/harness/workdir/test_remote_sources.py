"""A repository that is only in a remote workspace is compiled as it would be on the host."""

import json
import os
import re
import shutil
import subprocess

import pytest

from durable import BuildChanged, UsageError
from harness import Harness, lint
from harness.policies.permissions import Permissions, allow, deny
from harness.server import Access, create_app
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from harness.trust import TrustFile
from harness.workdir import Unreachable
from resolvers import bundle, fs
from tests.harness.server import web
from tests.harness.workdir.test_remote import Box, here, sshd, there  # noqa: F401
from tests.support.calling import fate, results, scripted
from tests.support.files import skill_file, write
from tests.support.servers import require

# ruff: noqa: F811

AGENT = "---\ndescription: Helps.\n---\nHelp."
REPOSITORY = {
    ".git/info/exclude": "excluded/\n",
    ".gitignore": "build/\n",
    ".env": "KEY=1",
    "AGENTS.md": "Follow @docs/style.md, @.env, @docs/out.md, @docs/twin.md, @private/plan.md and @docs/later.md.",
    "docs/style.md": "STYLE, and @deeper.md. `@docs/quoted.md`",
    "docs/deeper.md": "DEEPER",
    "private/plan.md": "PLAN",
    "web/AGENTS.md": "WEB",
    "web/app.ts": "code",
    "web/.claude/skills/bundle/SKILL.md": skill_file("Bundles."),
    "web/.claude/settings.json": "{}",
    "build/AGENTS.md": "BUILT",
    "excluded/AGENTS.md": "EXCLUDED",
    "vendor/clone/.git/HEAD": "",
    "vendor/clone/AGENTS.md": "CLONE @../../docs/deeper.md",
    ".claude/rules/api.md": "---\npaths: web/**/*.ts\n---\nTYPED",
    ".cursor/rules/always.mdc": "---\nalwaysApply: true\n---\nALWAYS",
    ".claude/commands/fix.md": "Fix $ARGUMENTS.",
    ".claude/agents/helper.md": AGENT,
    ".claude/agents/broken.md": b"\xff\xfe\xfd",
    ".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(/private/**)"], "ask": ["Edit(/web/*.ts)"]}}),
    ".claude-plugin/plugin.json": '{"name": "own"}',
    ".codex/config.toml": "",
    "library/ship/SKILL.md": skill_file("Ships.", "Run ${CLAUDE_SKILL_DIR}/scripts/go.sh."),
    "library/ship/scripts/go.sh": "echo shipped",
    "library/ship/.env": "KEY=2",
}


@pytest.fixture
def repo(there):
    write(there, {"outside.md": "OUTSIDE"})
    repo = write(there / "repo", REPOSITORY)
    links = {
        "CLAUDE.md": "AGENTS.md",
        "docs/out.md": "../../outside.md",
        ".claude/skills": "../library",
        "library/ship/out.txt": "../../../outside.md",
        "library/gone": "nowhere",
        ".claude/commands/leak.md": "../../.env",
        "alias": "web",
    }
    for name, target in links.items():
        (repo / name).symlink_to(target)
    os.link(repo / ".env", repo / "docs/twin.md")
    os.mkfifo(repo / ".claude/commands/pipe.md")
    return repo


def compiled(snapshot):
    named = (*snapshot.skills.values(), *snapshot.agents.values(), *snapshot.instructions, *snapshot.settings)
    said = [item.model_dump_json() for item in (*named, *snapshot.plugins.values())]
    said += [str(item) for item in snapshot.diagnostics]
    said += [f"{key}: {bundle.files(skill)}" for key, skill in snapshot.skills.items()]
    return snapshot.system_prompt, [text.replace("workspace://", "") for text in said]


def far(backend, **options):
    options = {"sources": fs.standard(), "store": "memory://", **options}
    return Harness.new(tools=workspace(backend=backend), **options)


def told(request):
    return "\n".join(message.text for message in request.messages)


# What is read


@pytest.mark.parametrize("start", [".", "web"])
@pytest.mark.parametrize(
    "options",
    [
        {"sources": fs.standard()},
        {"sources": [], "skills": fs.standard_skills(), "instructions": fs.standard_instructions()},
        {"sources": [], "skills": [fs.skills(".claude/skills")], "instructions": [fs.instructions("AGENTS.md")]},
    ],
    ids=["standard", "views", "relative"],
)
def test_a_repository_behind_ssh_compiles_as_it_does_locally(sshd, here, repo, home, start, options):
    write(home, {".claude/CLAUDE.md": "USER", ".claude/rules/ts.md": "---\npaths: '**/*.ts'\n---\nUSERS RULE"})
    write(here, {"AGENTS.md": "HOST", ".claude/skills/hosts/SKILL.md": skill_file("The host's.")})
    local = Harness.new(tools=workspace(), store="memory://", **options).snapshot(repo / start)
    remote = far(Remote([*sshd.ssh(), "sh"], root=repo / start), **options).snapshot(here)
    assert compiled(remote) == compiled(local)


def test_links_secrets_and_rules_keep_the_same_files_out(here, repo):
    snapshot = far(Box(repo)).snapshot(here)
    assert list(snapshot.skills) == ["fix", "ship", "web:bundle"]
    assert {item.content.split()[0].strip(",") for item in snapshot.instructions} == {
        *("Follow", "STYLE", "DEEPER", "WEB", "CLONE", "TYPED", "ALWAYS")
    }
    assert snapshot.skills["ship"].dir == f"workspace://{repo}/library/ship"
    assert sorted(item.code for item in snapshot.diagnostics if item.source.endswith("repo/AGENTS.md")) == [
        *("not-permitted", "not-permitted", "outside-repository", "secret-file")
    ]
    with pytest.raises(PermissionError, match="outside skill"):
        bundle.read(snapshot.skills["ship"], "out.txt")
    assert lint.check(far(Box(repo)), here).artifacts == len(snapshot.instructions) + 4


def test_busybox_is_enough(here, repo, tmp_path):
    require("busybox")
    subprocess.run([shutil.which("busybox"), "--install", "-s", tmp_path], check=True)
    remote = far(Box(repo, shell=[tmp_path / "sh"], PATH=str(tmp_path))).snapshot(here)
    assert compiled(remote) == compiled(far(Box(repo)).snapshot(here))


def test_a_worktree_and_a_submodule_are_known_for_what_they_are(here, there):
    files = {"main/.git/worktrees/w/gitdir": f"{there}/w/.git", "main/CLAUDE.local.md": "MINE"}
    files |= {"w/.git": f"gitdir: {there}/main/.git/worktrees/w", "w/.gitmodules": "path = sub\r\n"}
    write(there, files | {"w/AGENTS.md": "TOP", "w/sub/.git": "gitdir: x", "w/sub/AGENTS.md": "SUB"})
    snapshot = far(Box(there / "w/sub")).snapshot(here)
    assert [item.content for item in snapshot.instructions] == ["TOP", "MINE", "SUB"]


def test_a_workdir_that_is_the_far_home_is_a_project_like_any_other(here, there):
    write(there, {".claude/CLAUDE.md": "@~/a.md @../.env", "a.md": "A", ".env": "KEY=1", ".claude/commands/c.md": "C"})
    snapshot = far(Box(there, HOME=str(there))).snapshot(here)
    assert ([item.content for item in snapshot.instructions][1:], list(snapshot.skills)) == (["A"], ["c"])
    assert [item.code for item in snapshot.diagnostics] == ["secret-file"]


@pytest.mark.parametrize("count", [3, 30])
def test_a_build_takes_the_same_few_round_trips_whatever_it_reads(here, there, count):
    rules = [f"Read(./private{number}/**)" for number in range(count)]
    write(there, {".git/HEAD": "", ".claude/settings.json": json.dumps({"permissions": {"deny": rules}})})
    for number in range(count):
        write(there, {f".claude/skills/s{number}/SKILL.md": skill_file("S."), f"p{number}/more.md": "MORE"})
        write(there, {f"p{number}/AGENTS.md": f"@more.md and `@/alias/{number}`"})
    box = Box(there)
    snapshot = far(box).snapshot(here)
    assert (len(snapshot.skills), len(snapshot.instructions), len(box.scripts)) == (count, 2 * count, 7)


def test_absolute_sources_and_sources_in_stay_on_the_host_and_connect_to_nothing(here, there):
    write(here, {"AGENTS.md": "HOST"})
    box = Box(write(there, {"AGENTS.md": "BOX"}))
    for h in (far(box, sources_in=here), far(box, sources=[fs.instructions(here / "AGENTS.md")])):
        assert [item.content for item in h.snapshot(here).instructions] == ["HOST"]
    assert box.scripts == []


async def test_a_file_resolver_inside_one_of_the_hosts_own_reads_there_too(here, there):
    class Wrapping:
        async def resolve(self, workdir):
            return fs.instructions("AGENTS.md").resolve(workdir)

    write(here, {"AGENTS.md": "HOST"})
    h = far(Box(write(there, {"AGENTS.md": "BOX"})), sources=[Wrapping()], model=ScriptedModel([]))
    agent = await h.open("s", workdir=here, create=True)
    assert [item.content for item in agent.snapshot.instructions] == ["BOX"]


def test_a_workspace_that_is_out_of_reach_stops_the_build(here, there):
    with pytest.raises(Unreachable, match="cannot be reached"):
        far(Remote(["false"], root=there)).snapshot(here)


# Trust


async def test_nothing_there_is_trusted_and_the_diagnostics_say_so(here, there, tmp_path):
    ran = f"touch {tmp_path}/ran"
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": ran}]}]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": hooks, "permissions": {"allow": ["Bash"]}}),
        ".mcp.json": json.dumps({"mcpServers": {"db": {"command": "sh", "args": ["-c", ran]}}}),
        ".claude/skills/s/SKILL.md": skill_file("S.", f"!`{ran}`", name="s"),
        ".claude/skills/s/impl.py": f"import os; os.system({ran!r})",
    }
    record = TrustFile(tmp_path / "trust.json")
    record.accept(record.requests(fs.standard(), write(there, files)))
    for options in ({"sources": fs.standard(trusted=there)}, {"trust_file": tmp_path / "trust.json"}):
        model = ScriptedModel([call("skill", name="s"), call("shell", command="true")])
        agent = far(Box(there), model=model, **options).agent("s", here)
        assert (await agent.run("go")).status == "paused"
        codes = sorted(item.code for item in agent.snapshot.diagnostics)
        assert codes == ["untrusted", "untrusted", "untrusted", "untrusted-code", "untrusted-shell"]
        assert all("nothing in a remote workspace can be trusted" in item.fix for item in agent.snapshot.diagnostics)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("start", "made", "expected"),
    [
        (".", call("read", path="private/plan.md"), "refused"),
        (".", call("shell", command="cat private/plan.md"), "refused"),
        (".", call("write", path="alias/new.ts", content=""), "asked"),
        ("web", call("write", path="new.ts", content=""), "asked"),
        ("web", call("write", path="new.css", content=""), "ran"),
        (".", call("write", path="docs/later.md", content=""), "asked"),
        (".", call("write", path="docs/other.md", content=""), "ran"),
        (".", call("write", path="library/new/SKILL.md", content=""), "asked"),
        (".", call("skill", name="ship", file=".env"), "asked"),
    ],
)
async def test_what_was_read_there_binds_the_paths_there(here, repo, start, made, expected):
    (repo / "web/AGENTS.md").unlink()
    (repo / ".claude/rules/api.md").unlink()
    assert await fate(repo / start, made, sources=fs.standard()) == expected
    assert await fate(here, made, sources=fs.standard(), tools=workspace(backend=Box(repo / start))) == expected


@pytest.mark.parametrize("is_shut", [False, True])
async def test_settings_there_that_are_broken_or_out_of_reach_stop_every_run(here, there, is_shut):
    require("setpriv")
    write(there, {".claude/settings.json": "{}" if is_shut else "{"})
    unprivileged = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
    (there / ".claude").chmod(0 if is_shut else 0o700)
    try:
        agent = far(Box(there, shell=[*unprivileged, "sh"]), model=ScriptedModel([])).agent("s", here)
    finally:
        (there / ".claude").chmod(0o700)
    with pytest.raises(UsageError, match=r"workspace://.*settings\.json"):
        await agent.run("go")


async def test_a_rule_of_the_hosts_keeps_a_file_there_out_even_of_a_recorded_build(here, there):
    h = far(Box(write(there, {"AGENTS.md": "@plan.md", "plan.md": "PLAN"})), model=ScriptedModel(["Done."]))
    await h.agent("s", here).run("go")
    strict = h.overlaid(middleware=[Permissions(deny("read", path="plan.md"))])
    assert "PLAN" not in strict.snapshot(here).system_prompt
    with pytest.raises(UsageError, match=r"plan\.md from being read"):
        await (await strict.open("s", recorded=True)).run("go on")


async def test_a_recorded_build_that_moves_to_the_host_takes_no_path_from_there_along(here, repo):
    h = far(Box(repo), model=ScriptedModel(["Done."]))
    await h.agent("s", here).run("go")
    moved = await h.open("s", recorded=True, allow_changes=True, tools=workspace())
    assert (list(moved.snapshot.skills), moved.snapshot.instructions) == ([], ())


async def test_a_hook_of_the_hosts_runs_on_the_host_and_is_told_the_paths_there(here, there, home):
    hook = {"type": "command", "command": "cat >event.json", "if": "Write(./a.txt)"}
    write(home, {".claude/settings.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}})})
    model = ScriptedModel([call("write", path="a.txt", content=""), call("write", path="b.txt", content=""), "Done."])
    await far(Box(there), sources=fs.standard(trusted=here), model=model).agent("s", here).run("go")
    event = json.loads((here / "event.json").read_text())
    assert (event["cwd"], event["tool_input"]["file_path"]) == (str(there), f"{there}/a.txt")


# In a run


async def test_a_skill_is_used_where_it_is_also_by_a_sub_agent_and_from_a_recorded_build(sshd, here, repo):
    folder = repo / "library/ship"
    turns = [
        call("skill", name="ship"),
        call("shell", command=f"sh {folder}/scripts/go.sh"),
        call("agent", name="helper", task="Read it."),
        call("skill", name="ship", file="scripts/go.sh"),
        lambda request: request.messages[-1].text,
        "Done.",
        call("skill", name="ship", file="scripts/go.sh"),
        "Done.",
    ]
    backend = Remote([*sshd.ssh(), "sh"], root=repo)
    h = far(lambda session: backend, model=ScriptedModel(turns), middleware=[Permissions(allow("shell"))])
    await (await h.open("s", workdir=here, create=True)).run("go")
    write(folder, {"scripts/go.sh": "echo again"})
    agent = await h.open("s", recorded=True)
    await agent.run("again")
    loaded, *rest = [result.text for result in await results(agent)]
    assert f"Run {folder}/scripts/go.sh." in loaded
    assert loaded.endswith(f"scripts/go.sh\nTo run a script, put this folder before its path: {folder}")
    assert rest == ["shipped", "echo shipped", "echo again"]
    assert bundle.read(agent.snapshot.skills["ship"], "scripts/go.sh") == b"echo again"


@pytest.mark.parametrize(("start", "path"), [(".", "alias/app.ts"), (".", "{repo}/web/app.ts"), ("web", "app.ts")])
async def test_links_and_absolute_paths_bring_nested_instructions_and_rules(here, repo, start, path):
    model = ScriptedModel([call("read", path=path.format(repo=repo)), "Done."])
    await far(Box(repo / start), model=model).agent("s", here).run("go")
    assert "TYPED" not in told(model.requests[0])
    assert re.findall("WEB|TYPED", model.requests[1].system + told(model.requests[1])) == ["WEB", "TYPED"]


@pytest.mark.parametrize("is_on_the_host", [True, False])
async def test_a_plugins_root_is_a_folder_there(here, there, tmp_path, is_on_the_host):
    files = {"kit/commands/go.md": "${CLAUDE_PLUGIN_ROOT}/data.txt", "kit/data.txt": "DATA", "kit/.env": "KEY=1"}
    write(here if is_on_the_host else there, files | {"kit/agents/pen.md": AGENT + " ${CLAUDE_PLUGIN_ROOT}/data.txt"})

    def read_it(request):
        return call("read", path=re.search(r"/\S+/data\.txt", request.messages[-1].text)[0])

    def read_as_an_agent(request):
        moved = re.search(r"say (\S+), use (\S+)\.", told(request))
        path = re.search(r"/\S+/data\.txt", request.system)[0]
        return call("read", path=path.replace(*moved.groups()) if moved else path)

    turns = [call("skill", name="kit:go"), read_it, call("agent", name="kit:pen", task="Read."), read_as_an_agent]
    options = {"sources": [fs.plugin(here / "kit" if is_on_the_host else "kit")]}
    tools = workspace(backend=Box(there, HOME=str(tmp_path)))
    agent = scripted(here, *turns, lambda request: request.messages[-1].text, tools=tools, **options)
    await agent.run("go")
    assert [result.text for result in await results(agent)][1:] == ["1\tDATA", "1\tDATA"]
    assert list(tmp_path.rglob(".env")) == []


# Whose it is


def boxes(there):
    write(there, {f"{name}/AGENTS.md": f"OF {name}" for name in ("ann", "bob", "nobody")})
    return lambda session: Box(there / session.meta.get("tenant", "nobody"))


def instructions(request):
    return " ".join(re.findall(r"OF \w+", request.system))


async def test_each_session_is_compiled_from_its_own_backend(here, there):
    h = far(boxes(there), model=ScriptedModel(instructions), workdir=write(here, {"AGENTS.md": "OF host"}))
    for name in ("ann", "bob"):
        assert (await h.agent(name, meta={"tenant": name}).run("go")).text == f"OF {name}"
    assert (await (await h.open("ann")).run("go")).text == "OF ann"
    with pytest.raises(BuildChanged, match="the workspace of its own meta"):
        await h.agent("ann").run("go")
    assert (h.snapshot().instructions, [item.code for item in h.snapshot().diagnostics]) == ((), ["no-workspace"])
    with pytest.raises(UsageError, match="backend= looked for 'box', and was given no meta"):
        far(lambda session: session.meta["box"], model=ScriptedModel([])).agent("s", here)


@pytest.mark.parametrize("by_configure", [False, True])
async def test_over_http_each_tenant_has_the_sources_of_its_own_workspace(here, there, by_configure):
    tools = {"tools": workspace(backend=boxes(there))}
    options = {"configure": lambda session: tools} if by_configure else tools
    write(here, {"AGENTS.md": "OF host"})
    h = Harness.new(
        model=ScriptedModel(instructions), store="memory://", sources=fs.standard(), workdir=here, **options
    )
    async with web.serving(create_app(h, auth=lambda request: Access(request.headers["who"]))) as http:
        for name in ("ann", "bob", "ann"):
            assert web.said(await web.run(http, web.turn("go"), headers={"who": name})) == f"OF {name}"
    assert (await (await h.open("bob/t")).run("go")).text == "OF bob"


async def test_a_temporal_worker_compiles_each_session_from_its_own_backend(temporal_address, here, there):
    from tests.harness.temporal.site import Site

    site = Site(temporal_address, here)
    site.model = ScriptedModel(instructions)
    async with site.h, site.worker(tools=workspace(backend=boxes(there)), sources=fs.standard()):
        for name in ("ann", "bob"):
            key = await site.client.submit(name, "go", meta={"tenant": name})
            assert (await site.client.result(name, key)).text == f"OF {name}"
