"""The harness that the command uses when it is given no --app."""

from contextlib import suppress
from dataclasses import dataclass, replace

from durable import (
    AnyTool,
    Call,
    Custom,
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
)
from harness import Harness, Overlay
from harness.cli.flags import Flags
from harness.policies.permissions import Permissions, Rule, allow
from harness.tools import ask_user, workspace
from harness.workdir import users_trust_file
from resolvers import fs

_SANDBOXED = "harness.cli:sandboxed"
# The tools that --allow can name, each with the argument that a glob after its colon is matched against.
_GLOBBED = {"shell": "command", "read": "path", "write": "path", "edit": "path", "fetch": "url"}


def harness(flags: Flags, *, tools: bool) -> Harness:
    """The standard sources and, with `tools`, the built-in tools, of which all but the reading ones ask first."""
    options = Overlay(sources=fs.standard(), trust_file=users_trust_file())
    if tools:
        reading = allow("*", when=lambda call: call.tool.read_only and not call.tool.approval)
        inline = allow(
            "shell", when=lambda call: call.approved
        )  # A skill's own commands, which `harness trust` showed.
        permissions = Permissions(reading, inline, *map(_rule, flags.allow), default="ask")
        options["tools"] = _tools(flags.sandbox)
        options["general_agent"] = True
        options["middleware"] = [_Sandboxed(flags.sandbox), permissions]
    return Harness.new(store=flags.store, **options)


def is_sandboxed(log: Log) -> bool:
    """Whether the session has ever run with --sandbox."""
    return bool(log.state(_SANDBOXED))


@dataclass(frozen=True)
class _Sandboxed(Middleware):
    """A session that has run with --sandbox stays in it, whether `resume` or `serve` carries it on."""

    has_flag: bool
    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if self.has_flag and not is_sandboxed(run.log):
            run.add(Custom(_SANDBOXED, True))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.name == "shell" and not self.has_flag and is_sandboxed(run.root.log):
            sandboxed = toolbox(await in_thread(workspace, sandbox=True))
            call = replace(call, tool=sandboxed["shell"])
        return await next(call)


def _tools(sandbox: bool) -> list[AnyTool]:
    tools: list[AnyTool] = [*workspace(sandbox=sandbox, outside="ask"), ask_user]
    with suppress(ImportError):  # It needs an extra.
        from harness.tools.fetch import fetch_tool

        tools.append(fetch_tool())
    return tools


def _rule(written: str) -> Rule:
    name, colon, glob = written.partition(":")
    if name not in _GLOBBED or (colon and not glob):
        raise UsageError(f"--allow takes {', '.join(_GLOBBED)}, alone or as in 'shell:git status *', not {written!r}")
    if not glob:
        return allow(name)
    return allow(name, when=None, reason="", **{_GLOBBED[name]: glob})
