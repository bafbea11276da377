"""The tool `shell`."""

import asyncio
import inspect
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from durable import AnyTool, RunContext, Tool, ToolContext, ToolError, UsageError, in_thread, tool
from harness import Agent
from harness.tools.files.text import PAGE_CHARS
from harness.tools.shell.sandbox import Sandbox
from harness.workdir import Places

Sandboxing: TypeAlias = bool | Iterable[str | os.PathLike[str]]
OnOutput: TypeAlias = Callable[[bytes], None] | None
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR", "VIRTUAL_ENV")
_SET = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
# Only the host holds the other end of stdin, so however the host dies, the watcher wakes and kills the group.
_WATCHED = 'exec 3<&0 </dev/null; ( (read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-'
_KEPT_AT_EACH_END = PAGE_CHARS // 2


@dataclass(frozen=True, eq=False, kw_only=True)
class _ShellTool(Tool[..., Any]):
    """It keeps its sandbox through `dataclasses.replace`, whatever name or function that gives it."""

    sandbox: Sandbox | None


def _sandbox_of_agent(run: RunContext) -> Sandbox | None:
    tools = list(run.agent.tools.values())
    if isinstance(run.agent, Agent):  # An agent with no shell may still write what is run.
        tools += {item.name: item for item in run.agent.options.tools}.values()
    return next(filter(None, map(_sandbox_of, tools)), None)


def _sandbox_of(tool: AnyTool) -> Sandbox | None:
    """Also of a tool that was made anew around the shell or its function, with `functools.wraps`."""
    wrapped = inspect.unwrap(tool.function)
    for candidate in (tool, wrapped, getattr(wrapped, "__self__", None)):
        if isinstance(candidate, _ShellTool | Shell):
            return candidate.sandbox
    return None


class Shell:
    """Runs commands in a run's workdir: with a time limit, bounded output and none of the host's secrets.

    With `sandbox=None`, a command runs in the sandbox of the agent's own `shell` tool, if that has one.
    """

    def __init__(self, sandbox: Sandboxing | None, most_seconds: float, env: Iterable[str] | Mapping[str, str]) -> None:
        if not isinstance(most_seconds, int | float) or not most_seconds > 0:
            raise UsageError(f"timeout= takes a number of seconds above 0, not {most_seconds!r}")
        if isinstance(env, str):
            raise UsageError("env= takes a list of variable names, or a dict of names and values")
        self._given = dict(env) if isinstance(env, Mapping) else {}
        self._inherited = (*_INHERITED, *env)
        self._most_seconds = most_seconds
        self._follows_agent = sandbox is None
        self.sandbox: Sandbox | None = None
        if sandbox is True:
            self.sandbox = Sandbox(())
        elif sandbox is not None and sandbox is not False:
            self.sandbox = Sandbox(sandbox)

    def tool(self) -> AnyTool:
        """The tool `shell`."""
        description = (
            "Run a shell command in the workdir and get its output. It has no input, `cd` and variables do not carry "
            "over to the next, and background jobs end with it."
        )
        if self.sandbox:
            description += (
                " There is no network, and only the workdir can be changed, apart from .git and agents' files."
                " Files that usually hold secrets, such as .env, cannot be opened."
            )
        plain = tool(self._answer, name="shell", approval=True, description=description)
        return _ShellTool(**{item.name: getattr(plain, item.name) for item in fields(Tool)}, sandbox=self.sandbox)

    async def _answer(self, ctx: ToolContext, command: str, timeout: Annotated[float, Field(gt=0)] = 120) -> str:
        """
        Args:
            timeout: Seconds until it is killed.
        """
        code, output = await self.run(ctx.run, command, timeout)
        if code > 0:
            return _with_note(output, f"Exit code {code}.")
        if code < 0:
            return _with_note(output, f"Ended by signal {-code}.")
        return output or "[No output.]"

    async def run(self, run: RunContext, command: str, seconds: float, on_output: OnOutput = None) -> tuple[int, str]:
        """The exit code, and the start and end of the output. `on_output` is given all of it, piece by piece.

        Raises `ToolError` if the command cannot start, or does not end in time.
        """
        argv = [shutil.which("bash") or "/bin/sh", "-c", "--", command]
        seconds = min(seconds, self._most_seconds)
        sandbox = _sandbox_of_agent(run) if self._follows_agent else self.sandbox
        if sandbox is None:
            return await self._spawn(run, argv, seconds, on_output)
        places = Places.of(run)
        survey = await in_thread(sandbox.survey, places)
        try:
            with TemporaryDirectory(prefix="harness-sandbox-") as scratch:
                prefix = await in_thread(sandbox.prefix, places, survey, Path(scratch))
                code, output = await self._spawn(run, prefix + argv, seconds, on_output)
        finally:
            renamed = ", ".join(await in_thread(survey.set_aside_new))
        if renamed:
            note = f"A command may not create files that git or agents obey. Renamed to: {renamed:.2000}."
            output = _with_note(output, note)
        return code, output

    async def _spawn(self, run: RunContext, argv: list[str], seconds: float, on_output: OnOutput) -> tuple[int, str]:
        inherited = {name: os.environ[name] for name in self._inherited if name in os.environ}
        watched = ["/bin/sh", "-c", _WATCHED, "sh", *argv]
        try:
            process, output = await asyncio.get_running_loop().subprocess_exec(
                lambda: _Output(on_output),
                *watched,
                cwd=run.workdir,
                env=_SET | inherited | self._given,
                stdin=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ToolError(
                f"The command could not be started: {error.strerror if isinstance(error, OSError) else error}."
            ) from None
        try:
            finished, _ = await asyncio.wait([output.exited], timeout=seconds)
        finally:
            await _end(process, output)
        code = process.get_returncode()
        if not finished or code is None:
            note = f"Killed after {seconds:g} seconds. It may have done part of its work."
            raise ToolError(_with_note(output.text(), note))
        return code, output.text()


class _Output(asyncio.SubprocessProtocol):
    """Keeps the head and the tail. `Process.wait` would not do: it waits for background jobs to close the pipe."""

    def __init__(self, on_output: OnOutput) -> None:
        self.exited: asyncio.Future[None] = asyncio.Future()
        self.closed: asyncio.Future[None] = asyncio.Future()
        self._on_output = on_output
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._size += len(data)
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_KEPT_AT_EACH_END]
        if self._on_output:
            self._on_output(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.closed.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out.]\n" if dropped else ""
        kept = self._head + gap.encode() + self._tail
        return kept.decode(errors="replace").rstrip("\n")


async def _end(process: asyncio.SubprocessTransport, output: _Output) -> None:
    """Kill what is left of the command's process group, and read the last of its output."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.get_pid(), signal.SIGKILL)
    try:  # A daemon that left the group may hold the pipe open for ever.
        await asyncio.wait([output.exited, output.closed], timeout=1)
    finally:
        process.close()


def _with_note(output: str, note: str) -> str:
    return f"{output}\n[{note}]".lstrip("\n")
