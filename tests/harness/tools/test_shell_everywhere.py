"""Output, stopping and background jobs: on this machine, under bubblewrap and behind a real sshd."""

import asyncio
import fcntl
import platform
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from durable import OUTCOME_UNKNOWN, Progress
from harness import AgentDef, Harness
from harness.policies.permissions import READ_ONLY, Permissions, allow, deny
from harness.testing import ScriptedModel, call
from harness.tools import Remote, workspace
from resolvers import Hook, code
from tests.support.calling import answer, fate, results, scripted
from tests.support.servers import require
from tests.support.sshd import Sshd, Wire
from tests.support.waiting import until

SHELL = [Permissions(allow("shell"))]
# It holds a lock, by which its end can be seen from outside any namespace, and leaves a file if it gets TERM.
SERVER = "exec 9>lock; flock 9; trap 'sleep 0.3; touch told; exit' TERM; echo ran >>count; echo up; sleep 300 & wait"
START = call("shell", command=SERVER, background=True)
AWAIT_IT = call("shell", command="until [ -s count ]; do sleep 0.05; done")


@pytest.fixture(scope="module")
def sshd():
    require("sshd", "ssh", "ssh-keygen")
    with Sshd() as server:
        yield server


@pytest.fixture(params=["local", "sandbox", "ssh"])
def where(request, tmp_path):
    """The keywords of `workspace`."""
    require("flock", "setsid")
    if request.param == "ssh":
        return {"backend": Remote([*request.getfixturevalue("sshd").ssh(), "sh"], root=tmp_path)}
    if request.param == "sandbox":
        require("bwrap")
    return {"sandbox": request.param == "sandbox"}


def agent_in(workdir, *turns, where=None, **options):
    return scripted(workdir, *turns, **{"tools": workspace(**where or {}), "middleware": SHELL, **options})


async def texts(agent):
    return [result.text for result in await results(agent)]


def is_running(workdir):
    with (workdir / "lock").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def was_stopped_gently(workdir):
    return (workdir / "told").exists() and not is_running(workdir)


def last_told(agent):
    return agent.model.requests[-1].messages[-1].text


# Output


async def test_a_line_in_the_middle_of_long_output_can_be_found(tmp_path, where):
    def search(request):
        assert len(request.messages[-1].text) < 2000
        return call("read_result", result=request.messages[-1].id, find="FAILED")

    agent = agent_in(tmp_path, call("shell", command="seq 90000; echo FAILED one; seq 90000"), search, where=where)
    await agent.run("go")
    assert "90000\nFAILED one\n1\n" in last_told(agent)


@pytest.mark.parametrize(
    ("printed", "shown", "redrawn"),
    [
        (r"\033[1;31mred\033[0m \033]8;;http://a\007link\033]8;;\007\033(B\033[?25h", "red link", 0),
        (r"1/3\r2/3\r\033[K3/3\r\nnext", "3/3\r\nnext", 2),
        (r"a\r\n\r\nb\r\nc", "a\r\n\r\nb\r\nc", 0),
        (r"a 1\nb 1\n\033[2Aa 2\nb 2\n\033[2Aa 3\033[2Bend", "a 3\nb 2\nend", 3),
        (r"wait |\b/\b-\bok\033[1Gdone\r\033[2K", "done", 1),
    ],
)
async def test_output_is_what_a_terminal_would_show(tmp_path, printed, shown, redrawn):
    note = f"\n[Left out: {redrawn} earlier forms of lines that were redrawn.]" if redrawn else ""
    assert (await answer(tmp_path, call("shell", command=f"printf '{printed}'"))).text == shown + note


async def test_frames_do_not_count_towards_the_limit(tmp_path):
    frames = r"seq 1000000 | tr '\n' '\r'; echo"
    text = (await answer(tmp_path, call("shell", command=f"{frames}; echo warning; {frames}"))).text
    assert "\nwarning\n" in text and len(text) < 1000


async def test_the_latest_lines_are_progress_while_it_runs(tmp_path, where):
    command = r"seq 9; printf '1%%\r2%%'; until [ -e seen ]; do sleep 0.05; done"
    notes = []
    async for event in agent_in(tmp_path, call("shell", command=command), where=where).run("go"):
        if isinstance(event, Progress):
            notes.append(event.text)
            (tmp_path / "seen").touch()
    assert notes == ["6\n7\n8\n9\n2%"]


async def test_the_model_is_told_the_limit_the_variables_and_the_platform(tmp_path, where):
    options = {**where, "timeout": 0.5, "env": ["CI"]}
    agent = agent_in(tmp_path, call("shell", command="sleep 300", timeout=900), where=options)
    await agent.run("go")
    description = agent.tools["shell"].description
    assert "up to 0.5." in description and "PATH, HOME, CI and the like" in description
    assert last_told(agent) == "[Killed after 0.5 seconds. It may have done part of its work. No command gets longer.]"
    assert f"The platform is {platform.system()} {platform.machine()}." in agent.model.requests[0].messages[0].text


async def test_the_platform_is_the_far_sides(tmp_path):
    far = Remote(["sh", "-c", "{ echo 'uname() { echo Plan9 mips; }'; cat; } | sh"], root=tmp_path)
    agent = agent_in(tmp_path, where={"backend": far})
    await agent.run("go")
    assert agent.model.requests[0].messages[0].text.endswith("The platform is Plan9 mips.</environment>")


# Stopping


@pytest.mark.parametrize(
    "start",
    [
        "bash server; :",
        "timeout 300 bash server; :",
        "setsid env -i bash server; :",
        "(setsid bash server &); sleep 300",
    ],
)
async def test_a_cancel_gives_every_process_term_and_time_to_tidy_up(tmp_path, where, start, slow_clock):
    (tmp_path / "server").write_text(SERVER)
    task = asyncio.create_task(run := agent_in(tmp_path, call("shell", command=start), where=where).run("go"))
    await until((tmp_path / "count").exists)
    slow_clock(unless=task.done)  # The grace itself is counted in naps, of which a stall uses up only one.
    run.cancel()
    assert (await task).status == "cancelled" and was_stopped_gently(tmp_path)


@pytest.mark.parametrize("machine", ["busybox", "perl"])
async def test_daemons_are_found_with_only_busybox_and_with_no_setsid(tmp_path, machine):
    require("busybox", "perl")
    programs = tmp_path / "bin"
    programs.mkdir()
    subprocess.run([shutil.which("busybox"), "--install", "-s", programs], check=True)
    for name in ("flock", "setsid"):
        (programs / name).unlink(missing_ok=True)
    for name in ("flock", "perl" if machine == "perl" else "setsid"):
        (programs / name).symlink_to(shutil.which(name))
    far = Remote(["env", f"PATH={programs}", "/bin/sh" if machine == "perl" else "sh"], root=tmp_path)
    (tmp_path / "server").write_text(SERVER)
    start = call("shell", command=f"({shutil.which('setsid')} sh server &); sleep 300", background=True)
    await agent_in(tmp_path, start, AWAIT_IT, call("shell_job", job=1, stop=True), where={"backend": far}).run("go")
    assert was_stopped_gently(tmp_path)


async def test_a_daemon_that_ignores_term_is_killed_at_the_time_limit(tmp_path, where, slow_clock):
    slow_clock(unless=(tmp_path / "held").exists)
    command = "trap '' TERM; (setsid flock lock sh -c 'touch held; sleep 300' &); sleep 300"
    await agent_in(tmp_path, call("shell", command=command, timeout=3), where=where).run("go")
    assert (tmp_path / "held").exists() and not is_running(tmp_path)


async def test_what_a_command_leaves_behind_gets_term(tmp_path, where, slow_clock):
    slow_clock(unless=lambda: not (tmp_path / "count").exists())
    (tmp_path / "server").write_text(SERVER)
    command = "timeout 300 bash server & " + AWAIT_IT.arguments["command"]
    await agent_in(tmp_path, call("shell", command=command), where=where).run("go")
    assert was_stopped_gently(tmp_path)


async def test_a_daemon_outlives_a_command_that_ends_by_itself_except_in_the_sandbox(tmp_path, where):
    daemon = "setsid flock lock sh -c 'echo >count; until [ -e enough ]; do sleep 0.05; done' >/dev/null 2>&1 & "
    await agent_in(tmp_path, call("shell", command=daemon + AWAIT_IT.arguments["command"]), where=where).run("go")
    lives = is_running(tmp_path)
    (tmp_path / "enough").touch()
    await until(lambda: not is_running(tmp_path))
    assert lives == (not where.get("sandbox"))


# Jobs


async def test_a_job_runs_beside_other_calls_and_gives_each_line_once(tmp_path, where):
    command = "echo one; until [ -e go ]; do sleep 0.05; done; echo two; exit 3"
    turns = [call("shell", command=command, background=True), call("shell", command="touch go")]
    agent = agent_in(tmp_path, *turns, call("shell_job", job=1, wait=60), call("shell_job", job=1), where=where)
    await agent.run("go")
    started, _, ended, again = await texts(agent)
    assert "[Started job 1, for up to 3600 seconds." in started
    assert [line for line in f"{started}\n{ended}".split("\n") if line[0] != "["] == ["one", "two"]
    assert again == f"[Job 1 (`{command}`) is over. Exit code 3.]" and ended.endswith(again)


async def test_a_job_can_be_stopped(tmp_path, where):
    polls = [call("shell_job", job=1), call("shell_job", job=1, stop=True), call("shell_job", job=2)]
    agent = agent_in(tmp_path, START, AWAIT_IT, *polls, where=where)
    await agent.run("go")
    *_, running, stopped, unknown = await texts(agent)
    assert "`) has run for " in running and stopped.endswith("is over. Stopped, because you asked.]")
    assert unknown.startswith("There is no job 2. Your jobs: 1 (`exec 9>lock;") and was_stopped_gently(tmp_path)


@pytest.mark.parametrize(("asked", "options"), [({"timeout": 1.5}, {}), ({}, {"timeout": 1.5})])
async def test_a_job_has_a_time_limit(tmp_path, asked, options):
    start = call("shell", command="sleep 300", background=True, **asked)
    agent = agent_in(tmp_path, start, call("shell_job", job=1, wait=60), where=options)
    await agent.run("go")
    assert "is over. Killed after 1.5 seconds." in last_told(agent)


async def test_a_job_outlives_its_run_unless_sandboxed_and_the_model_hears_of_its_end_once(tmp_path, where):
    agent = agent_in(tmp_path, START, AWAIT_IT, "started", "heard", where=where)
    await agent.run("go")
    assert is_running(tmp_path) == (not where.get("sandbox"))
    await agent.cancel()
    assert was_stopped_gently(tmp_path)
    await agent.run("and now?")
    await agent.run("and now?")
    assert sum("is over. Stopped, because" in turn.text for turn in agent.model.requests[-1].messages) == 1


async def test_what_a_sandboxed_job_plants_is_set_aside_before_a_pause(tmp_path):
    require("bwrap")
    start = call("shell", command=f"touch AGENTS.md; {SERVER}", background=True)
    agent = agent_in(tmp_path, start, AWAIT_IT, call("write", path="CLAUDE.md", content=""), where={"sandbox": True})
    assert (await agent.run("go")).status == "paused"
    assert was_stopped_gently(tmp_path) and not (tmp_path / "AGENTS.md").exists()


async def test_a_job_lasts_through_approvals_and_steering_and_polling_needs_none(tmp_path):
    turns = [START, AWAIT_IT, call("shell_job", job=1)]
    agent = agent_in(tmp_path, *turns, middleware=[Permissions(default="ask")])
    result = await agent.run("go")
    for _ in range(2):
        await agent.approve(result.pending[0].call_id)
        await agent.steer("Carry on.")
        result = await agent.resume()
    assert result.status == "completed" and "has run for" in (await texts(agent))[-1] and is_running(tmp_path)
    await agent.harness.close()
    assert was_stopped_gently(tmp_path)


@pytest.mark.parametrize("rule", [deny("shell", command="touch *"), READ_ONLY, deny("shell", background=True)])
async def test_rules_judge_a_job_as_any_command(tmp_path, rule):
    start = call("shell", command="touch f", background=True)
    assert await fate(tmp_path, start) == "asked"
    assert await fate(tmp_path, start, middleware=[Permissions(allow("shell"), rule)]) == "refused"
    assert not (tmp_path / "f").exists()


async def test_a_hook_for_bash_judges_a_job_and_not_its_polling(tmp_path):
    hook = Hook(event="PreToolUse", matcher="Bash", command="grep -o run_in_background >&2; exit 2")
    agent = agent_in(tmp_path, START, call("shell_job", job=1), sources=[code.source(hook)])
    await agent.run("go")
    refused, polled = await texts(agent)
    assert "run_in_background" in refused and polled == "There is no job 1. Your jobs: none."


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_stopping_a_run_stops_its_jobs(tmp_path, where, how):
    agent = agent_in(tmp_path, START, call("shell_job", job=1, wait=300), where=where)
    task = asyncio.create_task(run := agent.run("go"))
    await until((tmp_path / "count").exists)
    await agent.harness.close() if how == "close" else run.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert was_stopped_gently(tmp_path)


async def test_deleting_or_rewinding_a_session_stops_its_job(tmp_path):
    agent = agent_in(tmp_path, "hello", START, AWAIT_IT, "started", "rewound", START, AWAIT_IT)
    await agent.run("hi")
    before = (await agent.transcript())[-1].id
    await agent.run("go")
    await agent.branch(before)
    await agent.run("again")
    assert was_stopped_gently(tmp_path)
    (tmp_path / "count").unlink()
    await agent.run("go")
    assert is_running(tmp_path)
    await agent.delete()
    await until(lambda: not is_running(tmp_path))


async def test_no_other_session_reaches_a_job(tmp_path):
    stop = call("shell_job", job=1, stop=True)
    agent = agent_in(tmp_path, START, AWAIT_IT, "started", stop, "a", stop, "b")
    await agent.run("go")
    fork, other, namesake = await agent.fork("f"), agent.harness.agent("t", tmp_path), agent_in(tmp_path, stop)
    for stranger in (fork, other, namesake):
        await stranger.run("stop it")
        await stranger.cancel()
    await namesake.harness.close()
    assert "is out of reach" in (await texts(fork))[-1]
    assert await texts(other) == await texts(namesake) == ["There is no job 1. Your jobs: none."]
    assert is_running(tmp_path)
    await agent.cancel()


async def test_a_sub_agents_job_ends_with_its_work(tmp_path):
    agents = [code.agents(AgentDef(name="helper", description="Helps.", prompt="Help.", tools=["Bash"]))]
    turns = [call("agent", name="helper", task="Serve."), START, AWAIT_IT, "served"]
    agent = agent_in(tmp_path, *turns, lambda request: str(was_stopped_gently(tmp_path)), agents=agents)
    assert (await agent.run("go")).text == "True"


def test_shell_job_goes_where_the_shell_does(tmp_path):
    def has_it(**options):
        return "shell_job" in agent_in(tmp_path, **options).tools

    assert has_it(allow_tools=["shell"]) and not has_it(allow_tools=["read"])
    assert not has_it(tools=[tool for tool in workspace() if tool.name != "shell"])


async def test_without_shell_job_nothing_starts(tmp_path):
    tools = [tool for tool in workspace() if tool.name != "shell_job"]
    assert (await answer(tmp_path, START, tools=tools)).text.startswith("This agent cannot run a command in the back")
    assert not (tmp_path / "lock").exists()


async def test_after_a_crash_the_job_has_ended_and_is_not_started_again(tmp_path, where, request):
    store = f"sqlite:///{tmp_path.with_suffix('.db')}"
    keywords = repr(where)
    if "backend" in where:
        keywords = f"dict(backend=Remote({[*request.getfixturevalue('sshd').ssh(), 'sh']}, root={str(tmp_path)!r}))"
    program = f"""
from tests.harness.tools.test_shell_everywhere import *
turns = START, call("shell", command="touch begun"), call("shell_job", job=1, wait=300)
agent_in({str(tmp_path)!r}, *turns, where={keywords}, store={store!r}).run("go").wait()"""
    with subprocess.Popen([sys.executable, "-c", program]) as host:
        await until(lambda: (tmp_path / "count").exists() and (tmp_path / "begun").exists())
        host.kill()
    await until(lambda: was_stopped_gently(tmp_path))
    model = ScriptedModel(["done"])
    async with Harness.new(model=model, tools=workspace(**where), middleware=SHELL, store=store) as h:
        assert (await (await h.open("s")).resume()).text == "done"
    assert "Its outcome is unknown, and it has not been started again." in model.requests[0].messages[-1].text
    assert (tmp_path / "count").read_text() == "ran\n"


async def test_a_job_whose_link_is_cut_is_ended_and_reported(tmp_path, sshd):
    with closing(Wire(sshd.port)) as wire:
        where = {"backend": Remote([*sshd.ssh(wire.port), "sh"], root=tmp_path)}
        agent = agent_in(tmp_path, START, AWAIT_IT, "started", call("shell_job", job=1, wait=60), where=where)
        await agent.run("go")
        wire.cut()
        await until(lambda: was_stopped_gently(tmp_path))
        await agent.run("and now?")
    assert (await texts(agent))[-1].endswith(f"The link to the workspace failed. {OUTCOME_UNKNOWN}]")
