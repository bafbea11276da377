"""The tool `shell`."""

import inspect
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any, TypeAlias

from pydantic import Field

from durable import AnyTool, RunContext, Tool, ToolContext, ToolError, UsageError, tool
from harness import Agent
from harness.tools.shell.jobs import start_job
from harness.tools.shell.output import Output, exit_note, not_started, out_of_time, shown_live, with_note
from harness.tools.shell.sandbox import Confined, Sandbox
from harness.workdir import Command, OnOutput, Places, Unreachable, Workspace, execute

Sandboxing: TypeAlias = bool | Iterable[str | os.PathLike[str]]
_LONGEST_JOB = 7 * 86_400  # Even with timeout=math.inf: where a host dies unnoticed, nothing else would end it.


@dataclass(frozen=True, eq=False, kw_only=True)
class _ShellTool(Tool[..., Any]):
    """It keeps its sandbox through `dataclasses.replace`, whatever name or function that gives it."""

    sandbox: Sandbox | None


def has_sandbox(tool: AnyTool) -> bool:
    """Whether this is a shell whose commands run in the sandbox."""
    return _sandbox_of(tool) is not None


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
    `most_chars` of the output are kept.
    """

    def __init__(
        self,
        sandbox: Sandboxing | None,
        most_seconds: float,
        env: Iterable[str] | Mapping[str, str],
        *,
        most_seconds_for_a_job: float | None = None,
        most_chars: int = 30_000,
    ) -> None:
        if not isinstance(most_seconds, int | float) or not most_seconds > 0:
            raise UsageError(f"timeout= takes a number of seconds above 0, not {most_seconds!r}")
        if isinstance(env, str):
            raise UsageError("env= takes a list of variable names, or a dict of names and values")
        self._given = dict(env) if isinstance(env, Mapping) else {}
        self._inherited = tuple(env)
        self._most_seconds = most_seconds
        self._most_seconds_for_a_job = min(most_seconds_for_a_job or most_seconds, _LONGEST_JOB)
        self._most_chars = most_chars
        self._follows_agent = sandbox is None
        self.sandbox: Sandbox | None = None
        if sandbox is True:
            self.sandbox = Sandbox(())
        elif sandbox is not None and sandbox is not False:
            self.sandbox = Sandbox(sandbox)

    def tool(self) -> AnyTool:
        """The tool `shell`."""
        plain = tool(self._answer, name="shell", approval=True, description=self._description())
        return _ShellTool(**{item.name: getattr(plain, item.name) for item in fields(Tool)}, sandbox=self.sandbox)

    def _description(self) -> str:
        variables = ", ".join(["PATH", "HOME", *sorted(self._inherited)])
        description = (
            "Run a shell command in the workdir, with no input. `cd` and variables do not carry over, and what `&` "
            f"starts ends with it. It inherits {variables} and the like, but no other tokens or settings. `timeout` is "
            f"in seconds, up to {self._most_seconds:g}. For a server or long work, `background` starts a job of up to "
            f"{self._most_seconds_for_a_job:g}. Long output is kept for you to search, so do not trim it."
        )
        if self.sandbox:
            description += (
                " There is no network, even between commands, and only the workdir can be changed, apart from .git"
                " and agents' files. Files that usually hold secrets, such as .env, cannot be opened."
            )
        return description

    async def _answer(
        self, ctx: ToolContext, command: str, timeout: Annotated[float, Field(gt=0)] = 120, background: bool = False
    ) -> str:
        output = Output(self._most_chars)
        if background:
            seconds = min(timeout if "timeout" in ctx.call.arguments else math.inf, self._most_seconds_for_a_job)
            return await start_job(ctx, *await self._prepare(ctx.run, command, seconds), output)
        with shown_live(ctx, output):
            code, text = await self._run(ctx.run, command, timeout, output, output.add)
        return with_note(text, exit_note(code)) if code else text or "[No output.]"

    async def run(
        self, run: RunContext, command: str, seconds: float, on_output: OnOutput | None = None
    ) -> tuple[int, str]:
        """The exit code, and the start and end of the output. `on_output` gets all of it in pieces, on a thread.

        Raises `ToolError` if the command cannot start, or does not end in time.
        """
        output = Output(self._most_chars)

        def add(data: bytes) -> None:
            output.add(data)
            if on_output:
                on_output(data)

        return await self._run(run, command, seconds, output, add)

    async def _run(
        self, run: RunContext, command: str, seconds: float, output: Output, add: OnOutput
    ) -> tuple[int, str]:
        workspace, line = await self._prepare(run, command, min(seconds, self._most_seconds))
        try:
            ended = await execute(workspace, line, add)
        except Unreachable as error:
            raise Unreachable(with_note(output.take(), str(error))) from error
        except (OSError, ValueError) as error:
            raise ToolError(not_started(error)) from None
        output.add(b"", is_last=True)
        text = with_note(output.take(), ended.note)
        if ended.code is None:
            cap = " No command gets longer." if seconds > line.seconds else ""
            raise ToolError(with_note(text, out_of_time(line.seconds) + cap))
        return ended.code, text

    async def _prepare(self, run: RunContext, command: str, seconds: float) -> tuple[Workspace, Command]:
        workspace = await Places.of(run).off_loop(lambda: self.workspace(run))
        return workspace, Command([workspace.shell, "-c", "--", command], seconds, self._given, self._inherited)

    def workspace(self, run: RunContext) -> Workspace:
        """The run's own, under the sandbox if there is one."""
        places = Places.of(run)
        sandbox = _sandbox_of_agent(run) if self._follows_agent else self.sandbox
        return places.workspace if sandbox is None else Confined(sandbox, places)
