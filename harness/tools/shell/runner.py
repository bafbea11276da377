"""The tool `shell`."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from durable import AnyTool, RunContext, Tool, ToolContext, ToolError, UsageError, tool
from harness import Agent
from harness.tools.files.text import PAGE_CHARS
from harness.tools.shell.sandbox import Confined, Sandbox
from harness.workdir import Command, OnOutput, Places, Unreachable, Workspace, execute

Sandboxing: TypeAlias = bool | Iterable[str | os.PathLike[str]]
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
        self._inherited = tuple(env)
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

    async def run(
        self, run: RunContext, command: str, seconds: float, on_output: OnOutput | None = None
    ) -> tuple[int, str]:
        """The exit code, and the start and end of the output. `on_output` gets all of it in pieces, on a thread.

        Raises `ToolError` if the command cannot start, or does not end in time.
        """
        seconds = min(seconds, self._most_seconds)
        workspace = await Places.of(run).off_loop(lambda: self.workspace(run))
        line = Command([workspace.shell, "-c", "--", command], seconds, self._given, self._inherited)
        output = _Output(on_output)
        try:
            ended = await execute(workspace, line, output.add)
        except Unreachable as error:
            raise Unreachable(_with_note(output.text(), str(error))) from error
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            raise ToolError(f"The command could not be started: {cause}.") from None
        text = _with_note(output.text(), ended.note) if ended.note else output.text()
        if ended.code is None:
            raise ToolError(_with_note(text, f"Killed after {seconds:g} seconds. It may have done part of its work."))
        return ended.code, text

    def workspace(self, run: RunContext) -> Workspace:
        """The run's own, under the sandbox if there is one."""
        places = Places.of(run)
        sandbox = _sandbox_of_agent(run) if self._follows_agent else self.sandbox
        return places.workspace if sandbox is None else Confined(sandbox, places)


class _Output:
    """Keeps the head and the tail."""

    def __init__(self, on_output: OnOutput | None) -> None:
        self._on_output = on_output
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-_KEPT_AT_EACH_END]
        if self._on_output:
            self._on_output(data)

    def text(self) -> str:
        dropped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[{dropped:,} bytes left out.]\n" if dropped else ""
        kept = self._head + gap.encode() + self._tail
        return kept.decode(errors="replace").rstrip("\n")


def _with_note(output: str, note: str) -> str:
    return f"{output}\n[{note}]".lstrip("\n")
