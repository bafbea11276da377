"""Workspaces on another machine: behind a real sshd, and behind a vendor's one method."""

import asyncio
import functools
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from durable import OUTCOME_UNKNOWN, BuildChanged, UsageError
from harness import AgentDef, Harness, ToolContext, tool
from harness.gates import Gates, command
from harness.memory import Notes
from harness.policies.permissions import Permissions, allow, deny
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from harness.workdir import Command, Places, Unreachable, capture, conformance, preview
from resolvers import code, fs
from tests.support.calling import answer, fate, results, scripted
from tests.support.files import skill_file, write
from tests.support.servers import require
from tests.support.sshd import Sshd, Wire
from tests.support.waiting import until

SHELL = [Permissions(allow("shell"))]


class Box:
    """As a vendor's sandbox may be: a script is one argument, and its output comes at the end, as text."""

    def __init__(self, root, shell=("sh",), **env):
        self.root = str(root)
        self.scripts = []
        self._shell = shell
        self._env = {**os.environ, **env}

    def run(self, script):
        self.scripts.append(script)
        done = subprocess.run([*self._shell, "-c", script], input=b"", capture_output=True, env=self._env, check=False)
        return "Welcome!\n" + done.stdout.decode(errors="replace")


@pytest.fixture(scope="module")
def sshd():
    require("sshd", "ssh", "ssh-keygen")
    with Sshd() as server:
        yield server


@pytest.fixture
def here(tmp_path_factory):
    return tmp_path_factory.mktemp("host")


@pytest.fixture
def there(tmp_path_factory):
    return tmp_path_factory.mktemp("box")


@pytest.fixture
def twin(here, there):
    """A machine that has the files of `there` at the very path where the host has those of `here`."""
    require("bwrap")
    return Remote(["bwrap", "--dev-bind", "/", "/", "--bind", there, here, "sh"], root=here)


async def texts(workdir, backend, *calls, **options):
    agent = scripted(workdir, *calls, tools=workspace(backend=backend), **options)
    assert (await agent.run("go")).status == "completed"
    return [result.text for result in await results(agent)]


def has_ended(pid_file):
    status = Path("/proc", pid_file.read_text().strip(), "stat")
    return not status.exists() or ") Z " in status.read_text()


# Conformance


@pytest.mark.parametrize("check", conformance.CHECKS, ids=lambda check: check.__name__)
def test_ssh_conforms(sshd, there, check):
    check(Remote([*sshd.ssh(), "sh"], root=there))
    assert list(there.iterdir()) == []


async def test_one_method_that_returns_text_conforms(there):
    await conformance.verify(Box(there, shell=["bash"]))


async def test_a_machine_with_nothing_but_busybox_conforms(there, here):
    require("busybox")
    subprocess.run([shutil.which("busybox"), "--install", "-s", here], check=True)
    await conformance.verify(Box(there, shell=[here / "sh"], PATH=str(here)))


def test_the_suite_finds_a_backend_that_repeats_a_script(there):
    class Twice(Box):
        def run(self, script):
            if ">>count" in script:
                super().run(script)
            return super().run(script)

    with pytest.raises(AssertionError, match=r"ran\\nran"):
        conformance.CHECKS[0](Twice(there))


# The tools


async def test_every_tool_works_over_ssh(sshd, here, there):
    write(there, {".gitignore": "out/\n", "out/b.py": "x = 1\n"})
    assert await texts(
        here,
        Remote([*sshd.ssh(), "sh"], root=there),
        call("write", path="src/it's $(x).py", content="x = 1\n"),
        call("edit", path="src/it's $(x).py", old="1", new="`2`"),
        call("read", path=f"{there}/src/it's $(x).py"),
        call("list", glob="*.py"),
        call("grep", pattern="x ="),
        call("shell", command="pwd; cat src/*; echo ${SSH_CONNECTION-none}; exit 4"),
        middleware=SHELL,
    ) == [
        "Created src/it's $(x).py.",
        "Edited src/it's $(x).py at line 1.",
        "1\tx = `2`",
        "src/it's $(x).py",
        "src/it's $(x).py:1:x = `2`",
        f"{there}\nx = `2`\nnone\n[Exit code 4.]",
    ]
    assert list(here.iterdir()) == []


async def test_a_link_cut_in_mid_command_leaves_the_outcome_unknown_and_repeats_nothing(sshd, here, there):
    with closing(Wire(sshd.port)) as wire:
        tools = workspace(backend=Remote([*sshd.ssh(wire.port), "sh"], root=there))
        slow = call("shell", command="echo ran >>count; echo $$ >p; mv p pid; sleep 60; echo end >>count")
        agent = scripted(here, slow, call("read", path="count"), tools=tools, middleware=SHELL)
        running = asyncio.create_task(agent.run("go"))
        await until((there / "pid").exists)
        wire.cut()
        assert (await running).status == "completed"
    cut, count = await results(agent)
    assert (cut.is_error, cut.text) == (True, f"[The link to the workspace failed. {OUTCOME_UNKNOWN}]")
    assert count.text == "1\tran"
    await until(lambda: has_ended(there / "pid"))


async def test_a_cancel_reaches_the_far_side_as_term(sshd, here, there):
    slow = call("shell", command="trap 'rm lock; exit' TERM; touch lock; sleep 60 & wait")
    agent = scripted(here, slow, tools=workspace(backend=Remote([*sshd.ssh(), "sh"], root=there)), middleware=SHELL)
    running = asyncio.create_task(agent.run("go"))
    await until((there / "lock").exists)
    await agent.cancel()
    assert (await running).status == "cancelled"
    await until(lambda: not (there / "lock").exists())


async def test_a_write_whose_script_is_cut_short_changes_nothing(here, there):
    write(there, {"f": "old"})
    cutting = Remote(["sh", "-c", "dd bs=1 count=20000 2>/dev/null | sh"], root=there)

    class Flaky(Box):
        def run(self, script):
            return cutting.run(script) if len(script) > 20_000 else super().run(script)

    _, text = await texts(here, Flaky(there), call("read", path="f"), call("write", path="f", content="new" * 10_000))
    assert text == f"The link to the workspace failed. {OUTCOME_UNKNOWN}"
    assert {file.name: file.read_text() for file in there.iterdir()} == {"f": "old"}


@pytest.mark.parametrize(
    ("made", "trips"),
    [
        (call("read", path="a/b/c.py"), 2),
        (call("write", path="a/new/d.py", content="x"), 2),
        (call("edit", path="a/b/c.py", old="x", new="y"), 3),
        (call("list"), 2),
        (call("list", glob="*.py"), 3),
        (call("grep", pattern="x"), 4),
        (call("shell", command="true"), 1),
    ],
    ids=lambda value: getattr(value, "name", value),
)
async def test_a_call_takes_few_round_trips(here, there, made, trips):
    require("rg")
    write(there, {".git/info/exclude": "z", ".gitignore": "y", "a/.gitignore": "w", "a/b/c.py": "x"})
    write(there, {f"pkg{number}/m.py": "x" for number in range(30)})
    box = Box(there)
    await texts(here, box, made, middleware=SHELL)
    assert len(box.scripts) == 1 + trips  # The first is the run's own.


async def test_a_name_that_is_not_utf8_is_searched(here, there):
    (there / os.fsdecode(b"caf\xe9")).write_text("found")
    assert await texts(here, Box(there), call("grep", pattern="found")) == ["'caf\\udce9':1:found"]


async def test_each_call_sees_what_others_have_changed(here, there):
    def meddle():
        """Put a link in."""
        (there / "f").unlink()
        (there / "f").symlink_to("g")

    write(there, {"f": "1", "g": "2"})
    reads = call("read", path="f")
    agent = scripted(here, reads, call("meddle"), reads, tools=[*workspace(backend=Box(there)), meddle])
    await agent.run("go")
    assert [result.text for result in await results(agent)][::2] == ["1\t1", "1\t2"]


# Judged where the files are


async def test_links_and_rules_are_judged_there_and_not_on_the_host(here, there, twin):
    write(here, {"private/x": "host", "plain": "host"})
    write(there, {"private/x": "box", ".env": "KEY=1", "docs/a": "a", "fine": "box"})
    (here / "fine").symlink_to("private/x")
    (there / "plain").symlink_to("private/x")
    (there / "out").symlink_to("/etc")
    (there / "docs/up").symlink_to("..")
    os.link(there / ".env", there / "twin")
    options = {"tools": workspace(backend=twin), "middleware": [Permissions(deny("read", path="private/**"))]}
    fates = {path: await fate(here, call("read", path=path), **options) for path in ("fine", "plain", "out/x", "twin")}
    assert fates == {"fine": "ran", "plain": "refused", "out/x": "refused", "twin": "asked"}
    assert (await answer(here, call("grep", pattern="box|host"), **options)).text.split("\n")[0] == "fine:1:box"

    options["middleware"] = [Permissions(allow("write", path="docs/**"), default="deny")]
    assert await fate(here, call("write", path="docs/b", content=""), **options) == "ran"
    assert await fate(here, call("write", path="docs/up/b", content=""), **options) == "refused"


@pytest.mark.parametrize("made", [call("read", path="docs/f"), call("write", path="docs/new/f", content="x")])
async def test_a_link_put_in_after_the_judging_leads_nowhere(here, there, made):
    write(there, {"work/docs/f": "inside", "outside/f": "outside"})

    class Meddled(Box):
        def run(self, script):
            if "file=" in script:
                shutil.rmtree(there / "work/docs")
                (there / "work/docs").symlink_to("../outside")
            return super().run(script)

    [text] = await texts(here, Meddled(there / "work"), made)
    assert text == f"{made.arguments['path']}: Too many levels of symbolic links."
    assert os.listdir(there / "outside") == ["f"]


async def test_notes_gates_and_diffs_use_the_files_there(here, there, twin):
    write(here, {"NOTES.md": "- host\n", "AGENTS.md": "host"})
    write(there, {"NOTES.md": "- box\n", "AGENTS.md": "box"})
    turns = (
        call("remember", note="more"),
        call("read", path="AGENTS.md"),
        call("write", path="AGENTS.md", content="new"),
    )
    middleware = [Notes("NOTES.md"), Gates(command("grep new AGENTS.md && touch gated"))]
    agent = scripted(here, *turns, tools=workspace(backend=lambda session: twin), middleware=middleware)
    [pending] = (await agent.run("go")).pending
    assert preview(pending, here, agent.options, await agent.log()) == "box"
    assert preview(pending, here, agent.options) is None
    assert preview(pending, here, Harness.new(store="memory://").options, await agent.log()) is None

    await agent.approve(pending.call_id)
    assert (await agent.resume()).status == "completed"
    assert "Notes from earlier sessions:\n- box" in [turn.text for turn in agent.model.requests[0].messages]
    assert {file.name: file.read_text() for file in here.iterdir()} == {"NOTES.md": "- host\n", "AGENTS.md": "host"}
    expected = {"NOTES.md": "- box\n- more\n", "AGENTS.md": "new", "gated": ""}
    assert {file.name: file.read_text() for file in there.iterdir()} == expected


async def test_the_seed_names_the_root_once(here, there):
    agent = scripted(here, "first", tools=workspace(backend=Box(there)))
    await agent.run("one")
    await agent.run("two")
    [told] = [turn.text for turn in agent.model.requests[-1].messages if "working directory" in turn.text]
    assert f"The working directory is {there}." in told


async def test_a_skills_files_are_copied_once_without_its_secrets(here, there, tmp_path):
    write(here, {"s/SKILL.md": skill_file("s"), "s/scripts/go.sh": "#!/bin/sh\necho went", "s/.env": "KEY=1"})

    @tool
    def use(ctx: ToolContext) -> str:
        """Run the skill's script."""
        places = Places.of(ctx.run)
        folder = places.skill_folder(ctx.run.agent.snapshot.skills["s"])
        _, output = capture(places.workspace, Command([f"{folder}/scripts/go.sh"]))
        with places.open(ctx.call, f"{folder}/scripts/go.sh") as script:
            return f"{output.decode()}{script.size}"

    box = Box(there, HOME=str(tmp_path))
    tools = [*workspace(backend=box), use]
    turns = call("use"), call("use"), call("skill", name="s", file="scripts/go.sh")
    agent = scripted(here, *turns, tools=tools, skills=[fs.skills(here)])
    await agent.run("go")
    assert [result.text for result in await results(agent)] == ["went\n19", "went\n19", "#!/bin/sh\necho went"]
    assert sum("tar xf" in script for script in box.scripts) == 1
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["go.sh"]


# Whose it is


async def test_each_owner_has_its_own_backend_and_sub_agents_share_it(here, there):
    asked = []

    def box_of(session):
        asked.append((session.id, session.meta))
        (there / session.meta["user"]).mkdir()
        return Box(there / session.meta["user"])

    helper = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))
    h = Harness.new(store="memory://", tools=workspace(backend=box_of), agents=[helper])
    for user in ("ann", "bob"):
        turns = [call("agent", name="helper", task="Write."), call("write", path="f", content=user), "Done.", "Done."]
        await h.agent(f"of-{user}", here, meta={"user": user}, model=ScriptedModel(turns)).run("go")
    assert asked == [("of-ann", {"user": "ann"}), ("of-bob", {"user": "bob"})]
    assert [(there / user / "f").read_text() for user in ("ann", "bob")] == ["ann", "bob"]


async def test_one_backend_is_refused_to_a_second_owner(here, there):
    h = Harness.new(store="memory://", model=ScriptedModel(["Hello."]), tools=workspace(backend=Box(there)))
    await h.agent("a", here, meta={"user": "ann"}).run("go")
    with pytest.raises(UsageError, match="would share its files"):
        await h.agent("b", here, meta={"user": "bob"}).run("go")


async def test_a_session_that_ran_remotely_comes_to_the_local_disk_only_if_the_host_says_so(here, there):
    local = Harness.new(store="memory://", model=ScriptedModel(lambda request: "Done."), tools=workspace())
    remote = local.overlaid(tools=workspace(backend=Box(there)))
    await remote.agent("s", here).run("go")
    await (await remote.open("s")).fork("copy")
    for agent in (await local.open("s"), await local.open("copy"), local.agent("s", here)):
        with pytest.raises(BuildChanged, match="a workspace with a backend"):
            await agent.run("go on")
    await (await local.open("s", allow_changes=True)).run("go on")
    assert (await (await local.open("s")).run("go on")).status == "completed"


async def test_a_tool_that_is_wrapped_stays_remote(here, there):
    write(there, {"f": "box"})
    read = workspace(backend=Box(there))[0]

    @functools.wraps(read.function)
    def logged(*args, **kwargs):
        return read.function(*args, **kwargs)

    assert (await answer(here, call("read", path="f"), tools=[tool(logged)])).text == "1\tbox"


async def test_a_backend_that_cannot_be_used_stops_the_run_and_says_why(here, there):
    async def start(backend):
        await scripted(here, tools=workspace(backend=backend)).run("go")

    with pytest.raises(Unreachable, match="cannot be reached") as caught:
        await start(Remote(["sh", "-c", "echo no route >&2; exit 255"], root=there))
    assert str(caught.value.__cause__) == "sh ended with code 255: no route"
    with pytest.raises(UsageError, match="missing cannot be used there"):
        await start(Box(there / "missing"))
    with pytest.raises(UsageError, match="NoneType has none"):
        await start(lambda session: None)
    with pytest.raises(UsageError, match="absolute path"):
        Remote(["sh"], root="work")
    with pytest.raises(UsageError, match="choose one"):
        workspace(backend=Box(there), sandbox=True)
