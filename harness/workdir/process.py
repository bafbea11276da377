"""A command on this machine."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

from harness.workdir.command import POLL_SECONDS, UNATTENDED, Command, Exit, OnOutput, ShouldStop

# Only the host holds the other end of stdin, so however the host dies, the watcher wakes and kills the group.
_WATCHED = 'exec 3<&0 <"$1"; shift; ( (read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_CHUNK_BYTES = 262_144
_SECONDS_FOR_LAST_OUTPUT = 1  # A daemon that left the group may hold the pipe open for ever.


def run_here(command: Command, folder: Path, on_output: OnOutput, should_stop: ShouldStop) -> Exit:
    if should_stop():
        return Exit(None)
    inherited = {name: os.environ[name] for name in command.inherited if name in os.environ}
    with ExitStack() as stack:
        errors = stack.enter_context(TemporaryFile()) if command.exact else None
        process = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHED, "sh", stack.enter_context(_file_of(command.stdin)), *command.argv],
            cwd=folder,
            env={**UNATTENDED, **inherited, **command.env},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors or subprocess.STDOUT,
            start_new_session=True,
        )
        stack.enter_context(process)
        selector = stack.enter_context(selectors.DefaultSelector())
        code = _Group(process, selector, on_output).finish(command, should_stop)
        if errors is None:
            return Exit(code)
        errors.seek(0)
        return Exit(code, errors.read())


@contextmanager
def _file_of(data: bytes) -> Iterator[str]:
    if not data:
        yield os.devnull
        return
    with NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        yield file.name


class _Group:
    """A command's process group. The end of its output is not the command's end: background jobs share the pipe."""

    def __init__(
        self, leader: "subprocess.Popen[bytes]", selector: selectors.BaseSelector, on_output: OnOutput
    ) -> None:
        assert leader.stdout
        self._leader = leader
        self._selector = selector
        self._on_output = on_output
        self._has_output = True
        selector.register(leader.stdout, selectors.EVENT_READ)

    def finish(self, command: Command, should_stop: ShouldStop) -> int | None:
        """The leader's exit code, or None if it had to be stopped."""
        try:
            self._relay_until(lambda: self._leader.poll() is not None or should_stop(), command.seconds)
            code = self._leader.poll()
            if code is None:
                self._signal(signal.SIGTERM)
                self._relay_until(self._is_empty, command.grace)
        finally:
            self._signal(signal.SIGKILL)
        self._relay_until(lambda: not self._has_output, _SECONDS_FOR_LAST_OUTPUT)
        return code

    def _relay_until(self, is_done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not is_done() and time.monotonic() < deadline:
            if self._has_output:
                self._relay()
            elif self._leader.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    self._leader.wait(POLL_SECONDS)
            else:
                time.sleep(POLL_SECONDS)

    def _relay(self) -> None:
        for pipe, _ in self._selector.select(POLL_SECONDS):
            if data := os.read(pipe.fd, _CHUNK_BYTES):
                self._on_output(data)
            else:
                self._has_output = False

    def _is_empty(self) -> bool:
        return self._leader.poll() is not None and not self._signal(0)

    def _signal(self, number: int) -> bool:
        """Whether any process was there to get it."""
        try:
            os.killpg(self._leader.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True
