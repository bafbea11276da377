"""What a host supplies for a workspace on another machine."""

import os
import selectors
import shlex
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from tempfile import TemporaryFile
from typing import IO, Protocol

from durable import UsageError

_CHUNK_BYTES = 262_144
_TICK_SECONDS = 1


class Backend(Protocol):
    """A machine with a POSIX shell. `root` is the absolute path of the workdir there."""

    @property
    def root(self) -> str: ...

    def run(self, script: str) -> str | bytes | Iterable[str] | Iterable[bytes]:
        """Run a script with `sh`, once, and return its standard output, or yield that as it comes.

        It is called on threads, several at a time. Its exit code and standard error are not needed.
        """


class Remote:
    """The backend for any command that starts a shell elsewhere, such as `ssh box sh` or `docker exec -i box sh`."""

    def __init__(self, command: Sequence[str | os.PathLike[str]], *, root: str | os.PathLike[str]) -> None:
        if isinstance(command, str) or not command:
            raise UsageError(f'Remote takes a command as a list, such as ["ssh", "box", "sh"], not {command!r}')
        self._command = [os.fspath(word) for word in command]
        self.root = checked_root(root)

    def run(self, script: str) -> Iterator[bytes]:
        """Yields an empty piece now and then, so that a reader can give up on a silent link."""
        with TemporaryFile() as errors:
            # With no terminal, a command that wants a password fails, and does not wait for one.
            process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, start_new_session=True
            )
            assert process.stdin and process.stdout
            try:
                # A shell runs nothing of a group until it has all of it. Its input stays open as long as the link does.
                with suppress(BrokenPipeError):
                    process.stdin.write(f"{{ lifeline=yes\n{script}\nexit; }}\n".encode())
                    process.stdin.flush()
                yield from _pieces(process.stdout)
            finally:
                _end(process)
            if process.returncode:
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip()[-500:]
                raise OSError(f"{shlex.quote(self._command[0])} ended with code {process.returncode}: {said}")


def checked_root(root: object) -> str:
    path = os.fspath(root) if isinstance(root, os.PathLike) else root
    if not isinstance(path, str) or not path.startswith("/") or "\0" in path:
        raise UsageError(f"a backend's root is the absolute path of a folder on its machine, not {root!r}")
    return path


def _pieces(pipe: IO[bytes]) -> Iterator[bytes]:
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while True:
            if not selector.select(_TICK_SECONDS):
                yield b""
            elif data := os.read(pipe.fileno(), _CHUNK_BYTES):
                yield data
            else:
                return


def _end(process: "subprocess.Popen[bytes]") -> None:
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(BrokenPipeError):
            pipe.close()
    try:
        process.wait(_TICK_SECONDS)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
