import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time

import pytest

from tests.support.provider import MODELS, Provider


class Shell:
    """Runs the command in a process of its own, in `cwd`, against the loopback `provider`."""

    def __init__(self, cwd, provider):
        self.cwd, self.provider = cwd, provider
        self.env = os.environ | provider.env | {"HARNESS_MODEL": MODELS["openai-chat"], "PYTHONIOENCODING": "utf-8"}
        self.command = [sys.executable, "-m", "harness"]

    def script(self, *turns):
        self.provider.script += turns

    def start(self, *arguments, cwd=None, env=(), **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command, env = [*self.command, *map(str, arguments)], self.env | dict(env)
        return subprocess.Popen(command, cwd=cwd or self.cwd, env=env, **pipes | options)

    def __call__(self, *arguments, input=None, code=0, **options):
        with self.start(*arguments, **options | ({} if input is None else {"stdin": subprocess.PIPE})) as process:
            out, err = (data.decode() for data in process.communicate(input, timeout=120))
        assert process.returncode == code, err
        assert "Traceback" not in err.replace("shows the traceback", "")
        return subprocess.CompletedProcess(arguments, code, out, err)

    def forget_model(self):
        self.env = {k: v for k, v in self.env.items() if not k.startswith(("ANTHROPIC_", "OPENAI_", "HARNESS_"))}


class Terminal:
    def __init__(self, cli, socket):
        self.cli, self.socket = cli, socket

    def tmux(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *arguments]
        return subprocess.run(command, env=self.cli.env, cwd=self.cli.cwd, capture_output=True).stdout.decode()

    def start(self, *arguments):
        command = f'trap : INT; {shlex.join([*self.cli.command, *arguments])}; echo "exit $?"; read done'
        self.tmux("new", "-d", "-x", "200", "-y", "100", "sh", "-c", command)

    def see(self, pattern):
        for _ in range(600):
            if re.search(pattern, screen := self.tmux("capture-pane", "-p").rstrip()):
                return screen
            time.sleep(0.1)
        raise AssertionError(f"{pattern!r} is not on the screen:\n{screen}")

    def type(self, *keys, at="\n›$"):
        self.see(at)
        self.tmux("send-keys", *keys)

    def enter(self, text, at="›$"):
        self.type("-l", text, at=at)
        self.tmux("send-keys", "Enter")


@pytest.fixture
def terminal(cli):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    with tempfile.TemporaryDirectory() as short:  # A socket's path has a small limit.
        yield (terminal := Terminal(cli, f"{short}/socket"))
        terminal.tmux("kill-server")


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo" / ".git").mkdir(parents=True)
    return tmp_path / "repo"


@pytest.fixture
def cli(repo, home):
    with Provider() as provider:
        yield Shell(repo, provider)
        assert not provider.rejections
