"""The harness that the command uses when it is given no --app."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from durable import (
    AnyTool,
    Call,
    Custom,
    Handle,
    Log,
    Middleware,
    NextRun,
    NextTool,
    Result,
    RunContext,
    ToolResult,
    UsageError,
    in_thread,
    toolbox,
    verb,
)
from harness import Harness, Overlay
from harness.cli import always, harmless, planning, rules
from harness.cli.flags import Flags
from harness.memory import Todo
from harness.policies.permissions import Permissions, allow
from harness.tools import ask_user, workspace
from harness.workdir import users_trust_file
from resolvers import fs

_SANDBOXED = "harness.cli:sandboxed"


def harness(flags: Flags, *, tools: bool, is_users_own: bool = False) -> Harness:
    """The standard sources and, with `tools`, the built-in tools. All but the reading ones ask first.

    `is_users_own` says that every input comes from the user, which is not so in a service. Harmless commands, and the
    calls that the user always allows, then run unasked too.
    """
    options = Overlay(sources=fs.standard(), trust_file=users_trust_file())
    if tools:
        env = _variables(flags)
        allowed = [
            allow("*", when=lambda call: call.tool.read_only and not call.tool.approval),
            allow("shell", when=lambda call: call.approved),  # A skill's own commands, which `harness trust` showed.
            *map(rules.allowing, flags.allow),
        ]
        middleware: list[Middleware] = [_Sandboxed(flags.sandbox, env)]
        if is_users_own:
            allowed.append(always.Remembered("allow", ("*",), {}))
        if is_users_own and harmless.is_possible_with(env):
            allowed.append(harmless.FILTERS)
            middleware.append(harmless.Harmless())
        options["tools"] = [*workspace(sandbox=flags.sandbox, outside="ask", env=env), *_other_tools()]
        options["general_agent"] = True
        options["middleware"] = [*middleware, planning.PlanMode(), Permissions(*allowed, default="ask")]
    return Harness.new(store=flags.store, **options)


def tools_for(log: Log, flags: Flags) -> list[AnyTool]:
    """What this session has beside the standard tools, or in their place."""
    tools: list[AnyTool] = []
    if is_sandboxed(log):  # So that the model reads the same description of the shell.
        tools += workspace(sandbox=True, outside="ask", env=_variables(flags))
    if flags.plan or planning.mode_of(log):
        tools += planning.TOOLS
    return tools


def is_sandboxed(log: Log) -> bool:
    """Whether the session has ever run with --sandbox, even on a branch that it has left."""
    return bool(log.state(_SANDBOXED)) or any(log.everywhere(Custom, _SANDBOXED))


@verb
async def keep_in_sandbox(session: Handle) -> None:
    async with session.edit() as editor:
        editor.add(Custom(_SANDBOXED, True))


@dataclass(frozen=True)
class _Sandboxed(Middleware):
    """A session that has run with --sandbox stays in it, whether `resume` or `serve` carries it on."""

    has_flag: bool
    env: dict[str, str]
    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        await run.log.recall(Custom, _SANDBOXED)
        if self.has_flag and not is_sandboxed(run.log):
            run.add(Custom(_SANDBOXED, True))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.name == "shell" and not self.has_flag and is_sandboxed(run.root.log):
            sandboxed = toolbox(await in_thread(workspace, sandbox=True, env=self.env))
            call = replace(call, tool=sandboxed["shell"])
        return await next(call)


def _other_tools() -> list[AnyTool]:
    tools: list[AnyTool] = [ask_user, *Todo().tools]
    with suppress(ImportError):  # It needs an extra.
        from harness.tools.fetch import fetch_tool

        tools.append(fetch_tool())
    return tools


def _variables(flags: Flags) -> dict[str, str]:
    variables = {}
    for written in flags.env:
        name, equals, value = written.partition("=")
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UsageError("--env takes a variable's name, alone or as NAME=VALUE")
        if not equals and name not in os.environ:
            raise UsageError(f"--env {name}: that variable is not set: export it, or write --env {name}=VALUE")
        variables[name] = value if equals else os.environ[name]
    return variables
