"""Files rewind with the conversation."""

import asyncio
import fcntl
import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from durable import SessionBusy, UsageError
from harness import AgentDef, Harness
from harness.policies.permissions import Permissions, allow
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from harness.workdir import MAX_BYTES, CheckpointError
from resolvers import code
from tests.support.servers import require
from tests.support.sshd import Sshd
from tests.support.waiting import until

ALLOWED = [Permissions(allow("shell"))]


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture
def h(work, store):
    with Harness.new(tools=workspace(checkpoints=True), middleware=ALLOWED, workdir=work, store=store) as h:
        yield h


def sh(folder, script):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    script = f'git() {{ command git {" ".join(who)} "$@"; }}; set -e; {script}'
    return subprocess.run(["sh", "-c", script], cwd=folder, check=True, capture_output=True, text=True).stdout


def files(folder):
    """Each file's bytes and mode, and each link's target."""
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
    return found


def texts(folder):
    return {name: value[0].decode() for name, value in files(folder).items() if ".git/" not in name}


def running(*commands):
    return ScriptedModel([*(call("shell", command=command) for command in commands), "Done."])


async def after(h, *commands, session="s", **options):
    """An agent that has run these commands, one a step, and the id of its input."""
    agent = h.agent(session, model=running(*commands), **options)
    assert (await agent.run("Go.")).status == "completed"
    turns = await agent.transcript()
    assert [turn.text for turn in turns if getattr(turn, "is_error", False)] == []
    return agent, [turn.id for turn in turns if turn.role == "user"][-1]


def stored(home):
    return sorted(home.glob(".local/state/pigo-harness/checkpoints/*/*"))


async def test_each_turn_has_the_files_of_its_time(h, work):
    (work / "a").write_text("0")
    steps = [call("shell", command="printf 1 >a"), call("read", path="a"), call("write", path="d/b", content="2")]
    agent = h.agent("s", model=ScriptedModel([*steps, "Done."]))
    await agent.run("Go.")
    seen = []
    for turn in await agent.transcript():
        await agent.branch(turn.id, files=True)
        seen.append(texts(work))
    assert seen == [{"a": "0"}] * 2 + [{"a": "1"}] * 4 + [{"a": "1", "d/b": "2"}] * 2
    await agent.branch(0, files=True)
    assert os.listdir(work) == ["a"]
    assert await agent.transcript() == []


async def test_a_restore_can_be_undone_with_what_the_user_had_changed_since(h, work):
    agent, start = await after(h, "printf 1 >a")
    leaf = (await agent.state()).leaf
    (work / "mine").write_text("by hand")
    undo = await agent.branch(start, files=True)
    assert texts(work) == {}
    for way_back in (undo, leaf):
        await agent.branch(way_back, files=True)
        assert texts(work) == {"a": "1", "mine": "by hand"}
        assert (await agent.transcript())[-1].text == "Done."
        await agent.branch(start, files=True)


async def test_undoing_a_run_keeps_what_the_user_changed_before_it(h, work):
    agent, _ = await after(h, "printf 1 >a")
    answer = (await agent.transcript())[-1].id
    (work / "mine").write_text("by hand")
    agent, second = await after(h, "rm a mine")
    for entry in (second, answer):
        await agent.branch(entry, files=True)
        assert texts(work) == {"a": "1", "mine": "by hand"}


async def test_a_branch_without_files_leaves_them(h, work):
    agent, start = await after(h, "printf 1 >a")
    assert await agent.branch(start) is None
    assert texts(work) == {"a": "1"}


ODD = r"""
printf '* text=auto eol=crlf ident filter=x\n*.u working-tree-encoding=UTF-16\n' >.gitattributes
printf 'a\r\nb\n$Id: 1 $\n' >mixed; printf 'no bom' >text.u; printf '\0\377' >binary; : >empty
for name in - -rf ':(top)x' '*' 'a b' 'new
line' '"q"' 'back\slash' "$(printf 'caf\351')" git~1 'end ' 'x ./'y
do mkdir -p "./$(dirname "./$name")"; echo x >"./$name"; done
echo key >private; chmod 600 private; echo run >script; chmod 750 script; echo ro >fixed; chmod 444 fixed
mkdir -p folder/deep other; echo 1 >folder/deep/f; echo 2 >other/f; echo 3 >file; echo 4 >mode
ln -s nowhere dangling; ln -s folder to-folder; ln -s /etc outside
git init -q nested; echo n >nested/n; git init -q nested/inner; echo i >nested/inner/i; git init -q bare-nest
"""
HAVOC = """
find . -name .git -prune -o -type f ! -name mode -exec sh -c 'for f; do rm -f "$f"; echo new >"$f"; done' sh {} +
rm -r folder other file dangling to-folder private; chmod 700 mode
echo now-a-file >folder; ln -s ../elsewhere other; mkdir -p file/x to-folder; echo y >file/x/y; echo z >to-folder/z
mkfifo pipe; echo more >nested/inner/more; echo more >bare-nest/more
"""


async def check_that_odd_files_come_back(h, work):
    sh(work.parent, "mkdir elsewhere; echo theirs >elsewhere/f")
    sh(work, ODD)
    before = files(work)
    agent, start = await after(h, HAVOC)
    changed = files(work)
    undo = await agent.branch(start, files=True)
    assert files(work) == before
    await agent.branch(undo, files=True)
    assert files(work) == changed
    assert texts(work.parent / "elsewhere") == {"f": "theirs\n"}


async def test_odd_files_come_back_byte_for_byte(h, work):
    await check_that_odd_files_come_back(h, work)


async def test_no_repository_is_written_to_and_none_of_its_programs_run(h, work, home):
    ran = work.parent / "ran"
    sh(work, "git init -q; echo 1 >a; git add a; git commit -qm a; git init -q sub; cd sub; echo 1 >b; git add b")
    sh(work, "cd sub; git commit -qm b; cd ..; git submodule add -q ./sub sub; git submodule absorbgitdirs")
    (work / ".gitattributes").write_text("* filter=x\n")
    program = work.parent / "hooks/post-index-change"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\ntouch {ran}\n")
    program.chmod(0o755)
    settings = f'[core]\nfsmonitor={program}\nhooksPath={program.parent}\n[filter "x"]\nclean={program}\n'
    for config in (work / ".git/config", work / ".git/modules/sub/config", home / ".gitconfig"):
        with config.open("a") as file:
            file.write(f"{settings}smudge={program}\n")
    before = files(work)
    agent, start = await after(h, "echo 2 >a; echo 2 >sub/b")
    await agent.branch(start, files=True)
    assert files(work) == before
    assert not ran.exists()


async def test_ignored_files_are_left_alone_even_if_the_rules_changed(h, work):
    sh(work, "git init -q; echo local >.git/info/exclude; printf 'build/\\n.env\\n*.lock\\n' >.gitignore; mkdir build")
    sh(work, "for f in build/out .env local source a.lock; do printf 0 >$f; done; git add -f a.lock")
    rules = (work / ".gitignore").read_text()
    agent, start = await after(
        h,
        "for f in build/out build/new .env local source a.lock cache; do printf 1 >$f; done",
        "printf 'source\\ncache\\n' >.gitignore",
    )
    changed = texts(work)
    undo = await agent.branch(start, files=True)
    ignored = dict.fromkeys(["build/out", "build/new", ".env", "local", "cache"], "1")
    assert texts(work) == {".gitignore": rules, "source": "0", "a.lock": "0", **ignored}
    await agent.branch(undo, files=True)
    assert texts(work) == changed


@pytest.mark.parametrize(("rule", "left"), [("*.log", {"x.log": "1"}), ("app/", {})])
async def test_in_a_subfolder_the_rules_above_count_unless_they_ignore_all_of_it(h, work, rule, left):
    sh(work, f"git init -q; echo '{rule}' >.gitignore; mkdir app")
    agent, start = await after(h, "printf 1 >x.log; printf 1 >x; printf 1 >../beside", workdir=work / "app")
    await agent.branch(start, files=True)
    assert (texts(work / "app"), (work / "beside").read_text()) == (left, "1")
    assert (work / "app").is_dir()


async def test_a_huge_file_is_left_alone_unless_it_has_taken_a_recorded_ones_place(h, work, caplog):
    sh(work, f"truncate -s {MAX_BYTES + 1} shrinks stays; printf 0 >grows")
    agent, start = await after(h, f"printf 1 >shrinks; truncate -s {MAX_BYTES + 1} grows new")
    undo = await agent.branch(start, files=True)
    sizes = {path.name: path.stat().st_size for path in work.iterdir()}
    assert sizes == {"shrinks": 1, "grows": 1, "stays": MAX_BYTES + 1, "new": MAX_BYTES + 1}
    why = "checkpoints hold no file that is over 64 MB, unreadable, a pipe or a socket"
    assert caplog.messages == [f"not restored in session {agent.session_id!r}: 'new', 'shrinks', 'stays' ({why})"]
    await agent.branch(undo, files=True)
    assert (work / "grows").stat().st_size == MAX_BYTES + 1


async def test_a_folder_that_replaces_what_was_left_out_is_recorded(h, work):
    os.mkfifo(work / "pipe")
    sh(work, f"truncate -s {MAX_BYTES + 1} a")
    agent, _ = await after(h, "rm a; mkdir a; printf 1 >a/b", "rm a/b")
    await agent.branch((await agent.transcript())[2].id, files=True)
    assert texts(work) == {"a/b": "1"}


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read every file")
async def test_a_file_that_cannot_be_read_is_left_alone(h, work):
    sh(work, "printf 0 >closed; mkdir shut; printf 0 >shut/f; chmod 0 closed shut")
    agent, start = await after(h, "chmod 600 closed; printf 1 >a")
    await agent.branch(start, files=True)
    (work / "shut").chmod(0o700)
    assert texts(work) == {"closed": "0", "shut/f": "0"}


async def test_a_restore_stops_the_sessions_jobs_first(h, work, tmp_path):
    require("flock")
    alive = tmp_path / "alive"
    job = call("shell", command=f"exec 9>{alive}; flock 9; while :; do echo 1 >>log; done", background=True)
    agent = h.agent("s", model=ScriptedModel([job, "Started."]))
    await agent.run("Go.")
    await until((work / "log").exists)
    await agent.branch(0, files=True)
    with alive.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Once this is granted, the job has written all that it ever will.
    assert texts(work) == {}


async def test_a_cancelled_run_can_be_rewound(h, work):
    agent = h.agent("s", model=running("printf 1 >a; sleep 60"))
    run = asyncio.ensure_future(agent.run("Go."))
    while texts(work) != {"a": "1"}:
        await asyncio.sleep(0.01)
    await agent.cancel()
    assert (await run).status == "cancelled"
    undo = await agent.branch(0, files=True)
    assert texts(work) == {}
    await agent.branch(undo, files=True)
    assert texts(work) == {"a": "1"}


async def test_a_sandboxed_command_is_recorded_and_sees_no_checkpoint(h, home):
    require("bwrap")
    looking = "ls .local/state/pigo-harness/checkpoints >a"
    agent, start = await after(h, looking, workdir=home, tools=workspace(sandbox=True, checkpoints=True))
    assert (home / "a").read_text() == ""
    await agent.branch(start, files=True)
    assert not (home / "a").exists()


async def test_an_ignored_file_in_the_way_stops_a_restore_before_it_starts(h, work):
    sh(work, "echo '*.log' >.gitignore; echo 0 >a; echo 0 >b")
    agent, start = await after(h, "rm a b; mkdir a; echo 1 >a/x.log")
    before = files(work), await agent.entries()
    with pytest.raises(CheckpointError, match=r"nothing was changed.*a/x\.log is in the way"):
        await agent.branch(start, files=True)
    assert (files(work), await agent.entries()) == before


async def test_with_no_checkpoint_nothing_changes(h, work, home):
    agent, start = await after(h, "printf 1 >a", tools=workspace())
    with pytest.raises(CheckpointError, match=r"no checkpoint: use workspace\(checkpoints=True\)"):
        await agent.branch(start, files=True)
    assert stored(home) == []
    agent, recorded = await after(h, "printf 2 >a")
    agent, later = await after(h, "printf 3 >a", tools=workspace())
    entries = await agent.entries()
    for entry in (start, later, entries[-1].id):
        with pytest.raises(CheckpointError, match="they were not recorded then"):
            await agent.branch(entry, files=True)
    with pytest.raises(UsageError, match="has no entry"):
        await agent.branch(999, files=True)
    shutil.rmtree(stored(home)[0])
    with pytest.raises(CheckpointError, match="its checkpoint is no longer in"):
        await agent.branch(recorded, files=True)
    assert (texts(work), await agent.entries()) == ({"a": "3"}, entries)


async def test_a_checkpoint_is_not_restored_into_another_workdir(h, work, tmp_path):
    _, start = await after(h, "printf 1 >a")
    (tmp_path / "other").mkdir()
    agent, _ = await after(h, "printf 1 >b", workdir=tmp_path / "other")
    with pytest.raises(CheckpointError, match=f"its checkpoint is of {work}"):
        await agent.branch(start, files=True)


async def test_a_sub_agents_changes_are_recorded(h, work):
    helper = code.agents(AgentDef(name="helper", description="Helps.", prompt="Help."))
    steps = [call("agent", name="helper", task="Write."), call("shell", command="printf 1 >a"), "Wrote."]
    agent = h.agent("s", agents=[helper], model=ScriptedModel([*steps, call("shell", command="rm a"), "Done."]))
    await agent.run("Go.")
    await agent.branch((await agent.transcript())[2].id, files=True)
    assert texts(work) == {"a": "1"}


async def test_a_pause_and_a_compaction_lose_no_checkpoint(work, store):
    steps = [call("write", path="a", content="1"), call("shell", command="printf 2 >a"), "Done.", "A summary."]
    h = Harness.new(model=ScriptedModel(steps), tools=workspace(checkpoints=True), workdir=work, store=store)
    agent = h.agent("s")
    await agent.approve((await agent.run("Go.")).pending[0].call_id)
    await agent.resume()
    turns = await agent.transcript()
    await agent.compact()
    async with Harness.new(store=store) as other:
        session = await other.session("s")
        for turn, expected in ((2, {"a": "1"}), (4, {"a": "2"}), (0, {})):
            await session.branch(turns[turn].id, files=True)
            assert texts(work) == expected
    await h.close()


async def test_a_running_session_is_not_restored(h, work):
    agent, start = await after(h, "printf 1 >a")
    async with (await h.session("s")).edit():
        with pytest.raises(SessionBusy):
            await agent.branch(start, files=True)
        with pytest.raises(SessionBusy):
            await agent.delete()
    await agent.branch(start, files=True)
    assert texts(work) == {}


async def check_that_a_fork_outlives_its_original(h, work, home):
    (work / "a").write_text("0")
    agent, start = await after(h, "printf 1 >a")
    await agent.fork("twin")
    await (await h.session("s")).delete()
    assert len(stored(home)) == 1
    twin = await h.session("twin")
    await twin.branch(start, files=True)
    assert texts(work) == {"a": "0"}
    await twin.delete()
    assert stored(home) == []


async def test_a_fork_has_checkpoints_of_its_own(h, work, home):
    await check_that_a_fork_outlives_its_original(h, work, home)


async def test_each_owners_checkpoints_are_private_and_are_erased_with_them(h, work, home):
    await after(h, "true", session="../a", meta={"tenant": "a"})
    (of_a,) = stored(home)
    await after(h, "printf 1 >b", session="b", meta={"tenant": "b"})
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in (of_a, of_a.parent, of_a.parent.parent)} == {0o700}
    shutil.rmtree(work)
    assert await h.erase(where={"tenant": "a"}) == ["../a"]
    assert len(stored(home)) == 1
    assert not of_a.parent.exists()


async def test_in_the_home_folder_the_store_and_the_checkpoints_are_out_of_reach(home):
    async with Harness.new(tools=workspace(checkpoints=True), middleware=ALLOWED, workdir=home) as h:
        agent, start = await after(h, "printf 1 >a")
        await agent.branch(start, files=True)
        assert not (home / "a").exists()
        model = ScriptedModel([call("read", path=f"{stored(home)[0]}/config"), lambda asked: asked.messages[-1].text])
        assert "off limits" in (await h.agent("s", model=model).run("Read.")).text
    async with Harness.new() as h:
        assert "Done." in [getattr(entry, "text", "") for entry in await (await h.session("s")).entries()]


async def test_without_git_a_run_says_so_before_the_model_is_called(h, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CheckpointError, match="checkpoints need git"):
        await h.agent("s", model=ScriptedModel([])).run("Go.")


async def test_a_step_that_cannot_be_recorded_does_not_stop_the_run(h, work, home, caplog):
    await after(h, "touch a")
    agent, _ = await after(h, f"touch b {stored(home)[0]}/index.lock", "touch c")
    assert "were not recorded" in caplog.text
    turns = await agent.transcript()
    with pytest.raises(CheckpointError, match="no checkpoint"):
        await agent.branch(turns[-4].id, files=True)
    await agent.branch(turns[-2].id, files=True)
    assert texts(work) == {"a": "", "b": "", "c": ""}


KILLED = """
import os, signal, subprocess, sys
from harness import Harness

store, entry, left = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])

class Counted(subprocess.Popen):
    def __init__(self, *args, **options):
        global left
        super().__init__(*args, **options)
        left -= 1
        if not left:
            try:
                self.wait(0.01)
            finally:
                os.kill(os.getpid(), signal.SIGKILL)

subprocess.Popen = Counted
print(Harness.new(store=store).session("s").wait().branch(entry, files=True).wait(), -left)
"""


async def test_a_restore_that_is_killed_can_be_finished_or_undone(h, work, store):
    sh(work, "mkdir d; for n in $(seq 50); do echo $n >d/$n; done; echo 0 >a; chmod 600 a")
    before = files(work)
    agent, start = await after(h, "rm -r d a; mkdir a; echo 1 >a/b; echo 1 >d")
    (work / "mine").write_text("by hand")
    changed = files(work)

    def restore_killed_at(command):
        argv = [sys.executable, "-c", KILLED, store, str(start), str(command)]
        return subprocess.run(argv, capture_output=True, text=True)

    undo, commands = map(int, restore_killed_at(0).stdout.split())
    for command in (3, *range(commands - 5, commands + 1)):  # The others only look.
        await agent.branch(undo, files=True)
        assert files(work) == changed
        assert restore_killed_at(command).returncode == -signal.SIGKILL
        undo = await agent.branch(start, files=True)
        assert files(work) == before
    await agent.branch(undo, files=True)
    assert files(work) == changed


@pytest.fixture(scope="module")
def sshd():
    require("sshd", "ssh", "ssh-keygen")
    with Sshd() as server:
        yield server


@pytest.fixture
def far(sshd, work, store, tmp_path):
    """Its backend comes from `configure`, as a tenant's would."""
    shutil.rmtree(sshd.folder / ".local", ignore_errors=True)
    shared = ["-oControlMaster=auto", f"-oControlPath={sshd.folder}/link", "-oControlPersist=2"]
    ssh, *arguments = sshd.ssh()
    tools = workspace(backend=lambda session: Remote([ssh, *shared, *arguments, "sh"], root=work), checkpoints=True)
    (tmp_path / "host").mkdir()
    options = {"middleware": ALLOWED, "workdir": tmp_path / "host", "store": store}
    with Harness.new(configure=lambda session: {"tools": tools}, **options) as h:
        yield h


async def test_odd_files_come_back_over_ssh(far, work, home, sshd):
    await check_that_odd_files_come_back(far, work)
    assert (len(stored(sshd.folder)), stored(home)) == (1, [])


async def test_odd_files_come_back_with_busybox(work, store, tmp_path):
    require("busybox")
    (tmp_path / "bin").mkdir()
    sh(tmp_path / "bin", 'for p in $(busybox --list); do ln -s "$(command -v busybox)" "$p"; done')
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    backend = Remote(["env", f"PATH={tmp_path}/bin", "sh"], root=work)
    tools = workspace(backend=backend, checkpoints=True)
    async with Harness.new(tools=tools, middleware=ALLOWED, workdir=work, store=store) as h:
        await check_that_odd_files_come_back(h, work)


async def test_forking_and_deleting_work_over_ssh(far, work, sshd):
    await check_that_a_fork_outlives_its_original(far, work, sshd.folder)


async def test_a_remote_session_is_never_restored_on_the_host(far, work, store, sshd):
    _, start = await after(far, "printf 1 >a", meta={"tenant": "a"})
    async with Harness.new(store=store) as local:
        with pytest.raises(CheckpointError, match="on another machine"):
            await (await local.session("s")).branch(start, files=True)
    await far.erase(where={"tenant": "a"})
    assert (texts(work), stored(sshd.folder)) == ({"a": "1"}, [])


async def test_a_remote_sessions_checkpoints_are_forked_and_erased_after_its_root_was_removed(far, work, sshd):
    agent, _ = await after(far, "printf 1 >a", meta={"tenant": "a"})
    shutil.rmtree(work)
    await agent.fork("copy")
    assert len(stored(sshd.folder)) == 2
    await far.erase(where={"tenant": "a"})
    assert stored(sshd.folder) == []


async def test_a_workdir_that_was_removed_comes_back_once_its_folder_is_there(h, work):
    sh(work, "echo kept >a")
    agent, start = await after(h, 'rm -r "$PWD"')
    with pytest.raises(CheckpointError, match="cannot be restored: the workdir is gone"):
        await agent.branch(start, files=True)
    work.mkdir()
    await agent.branch(start, files=True)
    assert (work / "a").read_text() == "kept\n"
