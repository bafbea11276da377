"""The tool `shell`."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Annotated, TypeAlias

from pydantic import Field

from durable import AnyTool, RunContext, ToolContext, ToolError, UsageError, in_thread, tool
from harness.tools.files.text import PAGE_CHARS
from harness.tools.shell.sandbox import Guarded, Sandbox
from harness.workdir import Places

Sandboxing: TypeAlias = bool | Iterable[str | os.PathLike[str]]
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")
_SET = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
# Only the host holds the other end of stdin, so however the host dies, the watcher wakes and kills the group.
_WATCHED = 'exec 3<&0 </dev/null; ( (read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_KEPT = PAGE_CHARS // 2


class Shell:
    """Runs commands in a run's workdir: with a time limit, bounded output and none of the host's secrets."""

    def __init__(self, sandbox: Sandboxing, most_seconds: float, env: Iterable[str] | Mapping[str, str]) -> None:
        if not isinstance(most_seconds, int | float) or not most_seconds > 0:
            raise UsageError(f"timeout= takes a number of seconds above 0, not {most_seconds!r}")
        if isinstance(env, str):
            raise UsageError("env= takes a list of variable names, or a dict of names and values")
        self._given = dict(env) if isinstance(env, Mapping) else {}
        self._inherited = (*_INHERITED, *env)
        self._most_seconds = most_seconds
        self._sandbox = None if sandbox is False else Sandbox(() if sandbox is True else sandbox)

    def tool(self) -> AnyTool:
        """The tool `shell`."""
        description = (
            "Run a shell command in the workdir and get its output. It has no input, `cd` and variables do not carry "
            "over to the next, and background jobs end with it."
        )
        if self._sandbox:
            description += (
                " There is no network, and only the workdir can be changed, apart from .git and agents' files."
            )

        @tool(approval=True, description=description)
        async def shell(ctx: ToolContext, command: str, timeout: Annotated[float, Field(gt=0)] = 120) -> str:
            """
            Args:
                timeout: Seconds until it is killed.
            """
            code, output = await self.run(ctx.run, command, timeout)
            if code:
                return f"{output}\n[{f'Exit code {code}' if code > 0 else f'Ended by signal {-code}'}.]".lstrip("\n")
            return output or "[No output.]"

        return shell

    async def run(self, run: RunContext, command: str, seconds: float) -> tuple[int, str]:
        """The exit code and the output. Raises `ToolError` if the command cannot start, or does not end in time."""
        argv, seconds = [shutil.which("bash") or "/bin/sh", "-c", "--", command], min(seconds, self._most_seconds)
        if not self._sandbox:
            return await self._spawn(run, argv, seconds)
        guarded = await in_thread(Guarded, places := Places.of(run))
        try:
            code, output = await self._spawn(run, self._sandbox.prefix(places, guarded.before.values()) + argv, seconds)
        finally:
            renamed = ", ".join(await in_thread(guarded.set_aside_new))
        note = f"\n[A command may not create files that git or agents obey. Renamed to: {renamed:.2000}.]"
        return code, (output + note).lstrip("\n") if renamed else output

    async def _spawn(self, run: RunContext, argv: list[str], seconds: float) -> tuple[int, str]:
        env = _SET | {name: os.environ[name] for name in self._inherited if name in os.environ} | self._given
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                _Output, "/bin/sh", "-c", _WATCHED, "sh", *argv, cwd=run.workdir, env=env,
                stdin=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True,
            )  # fmt: skip
        except (OSError, ValueError) as error:
            raise ToolError(f"The command could not be started: {error}.") from None
        try:
            finished, _ = await asyncio.wait([output.exited], timeout=seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
            try:  # A daemon that left the group may hold the pipe open for ever.
                await asyncio.wait([output.exited, output.closed], timeout=1)
            finally:
                process.close()
        if not finished or (code := process.get_returncode()) is None:
            raise ToolError(
                f"{output}\n[Killed after {seconds:g} seconds. It may have done part of its work.]".lstrip()
            )
        return code, str(output)


class _Output(asyncio.SubprocessProtocol):
    """Keeps the head and the tail. `Process.wait` would not do: it waits for background jobs to close the pipe."""

    def __init__(self) -> None:
        self.exited, self.closed = asyncio.Future[None](), asyncio.Future[None]()
        self._kept, self._dropped = bytearray(), 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._kept += data
        self._dropped += max(0, len(self._kept) - 2 * _KEPT)
        del self._kept[_KEPT:-_KEPT]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def __str__(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out.]\n".encode() if self._dropped else b""
        return (self._kept[:_KEPT] + gap + self._kept[_KEPT:]).decode(errors="replace").rstrip("\n")
