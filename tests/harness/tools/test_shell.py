import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from durable import UsageError
from harness.policies.permissions import Permissions, allow, deny
from harness.testing import call
from harness.tools import workspace
from resolvers import fs
from tests.support.calling import answer, fate, results, scripted
from tests.support.files import skill_file, write

BACKGROUND = "sleep 300 & echo $! > draft; mv draft pid; "


async def output(workdir, command, **options):
    return (await answer(workdir, call("shell", command=command), tools=workspace(**options))).text


async def gone(workdir):
    ps = ["ps", "-o", "stat=", "-p", (workdir / "pid").read_text().strip()]
    async with asyncio.timeout(30):
        while subprocess.run(ps, capture_output=True, check=False).stdout.strip()[:1] not in (b"", b"Z"):
            await asyncio.sleep(0.02)
    return True


async def test_the_shell_asks_first(tmp_path):
    assert await fate(tmp_path, call("shell", command="touch f")) == "asked"
    assert not (tmp_path / "f").exists()


async def test_it_runs_in_the_workdir_without_input_and_reports_failure(tmp_path):
    text = await output(tmp_path, r"cat; pwd; printf 'oops\377\n' >&2; exit 3")
    assert text == f"{tmp_path}\noops\ufffd\n[Exit code 3.]"


async def test_it_inherits_only_listed_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "hunter2")
    assert "hunter2" not in await output(tmp_path, "env")
    assert await output(tmp_path, "echo $DATABASE_URL", env=["DATABASE_URL"]) == "hunter2"
    assert await output(tmp_path, "echo $CI", env={"CI": "1"}) == "1"


async def test_long_output_keeps_its_head_and_tail(tmp_path):
    text = await output(tmp_path, "seq 1000000")
    assert text.startswith("1\n2\n") and text.endswith("999999\n1000000") and len(text) < 2_000_100
    assert "[4,888,896 characters were not kept. Send such output to a file.]" in text


async def test_a_timeout_kills_the_group_and_keeps_the_output(tmp_path, slow_clock):
    slow_clock(unless=(tmp_path / "ready").exists)
    text = await output(tmp_path, BACKGROUND + "echo begun; trap '' TERM; touch ready; wait", timeout=1)
    assert text.startswith("begun\n[Killed after 1 seconds") and await gone(tmp_path)


async def test_a_background_job_ends_with_its_command(tmp_path):
    assert await output(tmp_path, BACKGROUND + "echo over") == "over"
    assert await gone(tmp_path)


async def test_a_cancel_kills_the_group(tmp_path):
    agent = scripted(tmp_path, call("shell", command=BACKGROUND + "wait"), middleware=[Permissions(allow("shell"))])
    task = asyncio.create_task(run := agent.run("go"))
    while not (tmp_path / "pid").exists():
        await asyncio.sleep(0.02)
    run.cancel()
    assert (await task).status == "cancelled" and await gone(tmp_path)


async def test_a_command_ends_when_its_host_is_killed(tmp_path):
    code = f"""
import asyncio
from tests.support.calling import answer
from harness.testing import call
asyncio.run(answer({str(tmp_path)!r}, call("shell", command={BACKGROUND + "wait"!r})))"""
    with subprocess.Popen([sys.executable, "-c", code]) as host:
        while not (tmp_path / "pid").exists() and host.poll() is None:
            await asyncio.sleep(0.02)
        host.kill()
    assert await gone(tmp_path)


def test_a_sandbox_that_is_missing_or_broken_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="no bwrap on PATH"):
        workspace(sandbox=True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(UsageError, match="no namespaces"):
        workspace(sandbox=True)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
class TestSandbox:
    async def test_it_writes_only_in_the_workdir_and_not_in_git(self, tmp_path):
        (tmp_path / "work/.git").mkdir(parents=True)
        command = "touch inside ../outside .git/config; mv .git moved; test -w /var || echo read-only"
        assert (await output(tmp_path / "work", command, sandbox=True)).endswith("\nread-only")
        assert sorted(path.name for path in tmp_path.rglob("*")) == [".git", "inside", "work"]

    async def test_it_reads_only_programs_and_what_the_host_names(self, tmp_path, monkeypatch):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:  # /tmp would be hidden in any case.
            write(Path(disk), {"me/.ssh/key": "a", "me/.cargo/token": "b", "other/file": "c", "me/data/file": "d"})
            write(Path(disk), {"me/.cargo/bin/tool": "e"})
            monkeypatch.setenv("HOME", f"{disk}/me")
            monkeypatch.setenv("PATH", f"{disk}/me/.cargo/bin:{disk}/me:{os.environ['PATH']}")
            command = "cd; cat .ssh/key .cargo/token ../other/file data/file .cargo/bin/tool 2>/dev/null; :"
            assert await output(tmp_path, command) == "abcde"
            assert await output(tmp_path, command, sandbox=True) == "e"
            assert await output(tmp_path, command, sandbox=["~/data"]) == "de"

    async def test_the_python_on_path_runs_with_its_packages(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
        assert await output(tmp_path, "python -c 'import yaml; print(1)'", sandbox=True) == "1"

    async def test_it_leaves_no_new_file_that_git_or_an_agent_obeys(self, tmp_path):
        write(tmp_path, {"AGENTS.md": "See @more.md", "old/AGENTS.md": "kept", "old/.git/config": "kept"})
        command = (
            "echo x | tee old/AGENTS.md old/.git/config; mv old moved; mkdir -p .git old elsewhere/skills; "
            "ln -s elsewhere conf; touch CLAUDE.md old/AGENTS.md more.md plain"
        )
        sources = {"skills": [fs.skills("conf/skills")], "instructions": [fs.instructions("AGENTS.md")]}
        result = await answer(tmp_path, call("shell", command=command), tools=workspace(sandbox=True), **sources)
        for name in (".git", "conf", "CLAUDE.md", "old/AGENTS.md", "more.md"):
            assert not (tmp_path / name).exists() and f"{name}.blocked-" in result.text
        assert (tmp_path / "moved/AGENTS.md").read_text() == (tmp_path / "moved/.git/config").read_text() == "kept"
        assert (tmp_path / "plain").exists()

    async def test_it_leaves_no_new_repository_or_other_agents_settings_and_changes_no_old_ones(self, tmp_path):
        write(tmp_path, {"bare/HEAD": "", "bare/objects/x": "", "bare/refs/x": "", "bare/config": "kept"})
        write(tmp_path, {".github/agents/a.md": "kept", "config": "mine"})
        command = (
            "echo x | tee bare/config .github/agents/a.md; mkdir objects refs .codex; "
            "touch HEAD .mcp.json .github/copilot-instructions.md .github/plain"
        )
        text = await output(tmp_path, command, sandbox=True)
        renamed = re.findall(r"(\S+)\.blocked-", text)
        assert sorted(renamed) == [".codex", ".github/copilot-instructions.md", ".mcp.json", "HEAD"]
        assert [(tmp_path / name).read_text() for name in ("bare/config", ".github/agents/a.md", "config")] == [
            *("kept", "kept", "mine")
        ]

    async def test_it_reads_no_secrets_and_nothing_that_a_rule_keeps_from_read(self, tmp_path):
        work = tmp_path / "repo/work"
        hidden = (".env", "a/.aws/credentials", "b/private/AGENTS.md", "prod.cfg", ".codex/auth.json", "../.env")
        write(work, {**dict.fromkeys(hidden, "HIDDEN"), ".env.test": "allowed", "plain": "plain", "../.git/x": ""})
        write(tmp_path, {"skills/s/SKILL.md": skill_file("S."), "skills/s/.env": "HIDDEN"})
        os.link(work / ".env", work / "twin")
        (work / ".envrc").symlink_to("prod.cfg")
        moves = "mv .env e; mv a/.aws a/w; mv b c; ln .env f; :"
        reads = f"grep -rhs . {work.parent} {tmp_path}/skills/s/.env | sort"
        rules = allow("shell"), allow("read", path=".env.test"), deny("read", path="b/private")
        options = {"tools": workspace(sandbox=[work.parent]), "skills": [fs.skills(tmp_path / "skills")]}
        calls = [call("shell", command=command) for command in (moves, reads)]
        agent = scripted(work, calls, middleware=[Permissions(*rules)], **options)
        await agent.run("go")
        assert (await results(agent))[1].text == "allowed\nplain"
        assert [(work / name).read_text() for name in hidden] == ["HIDDEN"] * len(hidden)

    @pytest.mark.skipif(os.geteuid() == 0, reason="no folder is locked to root")
    async def test_git_passes_over_tracked_files_that_are_hidden(self, tmp_path):
        write(tmp_path, {".npmrc": "HIDDEN\n", "private/plan": "HIDDEN\n", "plain": "old\n"})
        commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@b.test commit -qm a"
        subprocess.run(commit, shell=True, cwd=tmp_path, check=True)
        write(tmp_path, {"plain": "new\n"})
        index = (tmp_path / ".git/index").read_bytes()
        made = call("shell", command="git status -s && git diff HEAD --numstat && git diff -U0 | tail -n +6")
        options = {"tools": workspace(sandbox=True), "middleware": [Permissions(deny("read", path="private"))]}
        assert (await answer(tmp_path, made, **options)).text == " M plain\n1\t1\tplain\n-old\n+new"
        assert (tmp_path / ".git/index").read_bytes() == index

    async def test_locking_a_folder_hides_nothing_in_it_from_the_sandboxs_rules(self, tmp_path):
        write(tmp_path, {"a/.env": "HIDDEN"})
        (tmp_path / "a").chmod(0)
        text = await output(tmp_path, "chmod 700 a; cat a/.env; mkdir b; touch b/AGENTS.md; chmod 0 b", sandbox=True)
        (tmp_path / "a").chmod(0o700)
        assert "HIDDEN" not in text and "b/AGENTS.md.blocked-" in text

    async def test_it_has_no_network(self, tmp_path):
        with socket.create_server(("127.0.0.1", 0)) as server:
            command = f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo connected"
            assert await output(tmp_path, command) == "connected"
            assert "refused" in await output(tmp_path, command, sandbox=True)

    async def test_it_cannot_read_the_session_store(self, tmp_path):
        options = {"tools": workspace(sandbox=True), "store": f"sqlite:///{tmp_path}/s.db"}
        result = await answer(tmp_path, call("shell", command="cat s.db s.db-wal 2>/dev/null | wc -c"), **options)
        assert result.text == "0"

    async def test_even_a_daemon_ends_with_it(self, tmp_path, slow_clock):
        slow_clock(unless=(tmp_path / "held").exists)
        await output(tmp_path, "setsid flock lock sh -c 'touch held; sleep 300' & sleep 300", sandbox=True, timeout=1)
        assert (tmp_path / "held").exists()
        assert await output(tmp_path, "flock -w 30 lock echo free") == "free"
