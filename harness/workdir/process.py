"""A command on this machine."""

import os
import secrets
import selectors
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import TypeAlias

from harness.workdir import process_tree
from harness.workdir.command import POLL_SECONDS, UNATTENDED, Command, Exit, OnOutput, ShouldStop

_Process: TypeAlias = "subprocess.Popen[bytes]"

# The leader tells the watcher its id before anything runs. After that only the host holds the pipe, so the watcher
# wakes however the host dies. It has a session of its own, out of the reach of a sandboxed command's `kill 0`.
_LEADER = 'echo $$ >&0; exec <"$1"; shift; exec "$@"'
_WATCHER = """
read leader; read how
[ "$leader" != stop ] || leader=$how  # It was stopped before it could speak.
case $how in
    exact) kill -KILL "-$leader" || : ;;
    ended) end_tree "$leader" ;;
    *) end_tree "$leader" "$1" ;;
esac
"""
_CHUNK_BYTES = 262_144
_SECONDS_TO_KILL = 10
_SECONDS_FOR_LAST_OUTPUT = 1  # A daemon may hold the pipe open for ever.


def run_here(command: Command, folder: Path, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
    if should_stop():
        return Exit(None)
    if not folder.is_dir():
        raise OSError("the workdir is gone")
    inherited = {name: os.environ[name] for name in command.inherited if name in os.environ}
    mark = secrets.token_hex(16)
    with ExitStack() as stack:
        errors = stack.enter_context(TemporaryFile()) if command.exact else None
        watcher = stack.enter_context(_watcher(mark, command.grace))
        leader = subprocess.Popen(
            ["/bin/sh", "-c", _LEADER, "sh", stack.enter_context(_file_of(command.stdin)), *command.argv],
            cwd=folder,
            env={**UNATTENDED, **inherited, **command.env, process_tree.MARK: mark},
            stdin=watcher.stdin,
            stdout=subprocess.PIPE,
            stderr=errors or subprocess.STDOUT,
            start_new_session=True,
        )
        stack.enter_context(leader)
        selector = stack.enter_context(selectors.DefaultSelector())
        code = _Running(leader, watcher, selector, on_output).finish(command, should_stop)
        if errors is None:
            return Exit(code)
        errors.seek(0)
        return Exit(code, errors.read())


def _watcher(mark: str, grace: float) -> _Process:
    """The system's programs come first, as a folder on PATH may be one that a sandboxed command can write to."""
    return subprocess.Popen(
        ["/bin/sh", "-c", process_tree.functions(grace) + _WATCHER, "sh", mark],
        bufsize=0,
        cwd="/",
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


@contextmanager
def _file_of(data: bytes) -> Iterator[str]:
    if not data:
        yield os.devnull
        return
    with NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield file.name


class _Running:
    """A command under way. The end of its output is not its end: what it has put in the background shares the pipe."""

    def __init__(
        self, leader: _Process, watcher: _Process, selector: selectors.BaseSelector, on_output: OnOutput
    ) -> None:
        assert leader.stdout
        self._leader = leader
        self._watcher = watcher
        self._selector = selector
        self._on_output = on_output
        self._has_output = True
        selector.register(leader.stdout, selectors.EVENT_READ)

    def finish(self, command: Command, should_stop: ShouldStop) -> int | None:
        """The leader's exit code, or None if it had to be stopped."""
        try:
            self._relay_during(self._leader, command.seconds, should_stop)
            code = self._leader.poll()
            # A program whose output is data leaves nothing behind that is worth the time of a search.
            self._tell_watcher("stop" if code is None else "exact" if command.exact else "ended")
            self._relay_during(self._watcher, command.grace + _SECONDS_TO_KILL)
        finally:
            if self._watcher.poll() != 0:
                self._tell_watcher("stop")
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._leader.pid, signal.SIGKILL)
        deadline = time.monotonic() + _SECONDS_FOR_LAST_OUTPUT
        while self._has_output and time.monotonic() < deadline:
            self._relay()
        return code

    def _tell_watcher(self, how: str) -> None:
        assert self._watcher.stdin
        with suppress(BrokenPipeError):
            self._watcher.stdin.write(f"{how}\n".encode())

    def _relay_during(self, process: _Process, seconds: float, should_stop: ShouldStop = lambda: False) -> None:
        deadline = time.monotonic() + seconds
        while process.poll() is None and not should_stop() and time.monotonic() < deadline:
            if self._has_output:
                self._relay()
            else:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)

    def _relay(self) -> None:
        for pipe, _ in self._selector.select(POLL_SECONDS):
            if data := os.read(pipe.fd, _CHUNK_BYTES):
                self._on_output(data)
            else:
                self._has_output = False
