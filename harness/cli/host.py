"""From flags to a harness and its agents. The command is a host like any other."""

import os
import pkgutil
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec

import click

import durable
from durable import Call, NextTool, Remedy, RunContext, ToolResult, UsageError, in_thread
from durable.models import from_env, resolve
from harness import Agent, Harness, Overlay
from harness.cli.flags import Flags
from harness.cli.output import line, note
from harness.policies.permissions import Permissions, Rule, Unattended, allow
from harness.tools import ask_user, workspace
from resolvers import fs

_SANDBOXED = "harness.cli:sandboxed"
_GLOBBED = {"shell": "command", "write": "path", "edit": "path", "fetch": "url"}


@dataclass(frozen=True)
class _Sandboxed(durable.Middleware):
    """A session that has run with --sandbox stays in it, whether `resume` or `serve` carries it on."""

    asked: bool
    required = False

    async def wrap_run(self, run: RunContext, next: durable.NextRun) -> durable.Result[None]:
        if self.asked and not run.log.state(_SANDBOXED):
            run.add(durable.Custom(_SANDBOXED, True))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.name == "shell" and not self.asked and run.root.log.state(_SANDBOXED):
            *_, shell = await in_thread(workspace, sandbox=True)
            call = replace(call, tool=shell)
        return await next(call)


def load(flags: Flags, *, tools: bool = True) -> Harness:
    """The host's own harness or the standard one. It closes when the command ends."""
    h = _import(flags) if flags.app else _standard(flags, tools)
    overlay = Overlay()
    if flags.max_steps:
        overlay["max_steps"] = flags.max_steps
    if flags.unattended:
        if flags.yes:
            raise UsageError("choose --yes or --unattended: one approves what the other refuses")
        overlay["middleware"] = [Unattended()]
    if h.options.model is None:
        overlay["model"] = _model_from_environment()
    h = h.overlaid(store=flags.store, **overlay)
    click.get_current_context().call_on_close(lambda: h.close().wait())
    return h


def overlay_of(flags: Flags) -> Overlay:
    """The flags that a session remembers, because they are laid over each build and not over the harness."""
    overlay = Overlay()
    if flags.skills:
        overlay["skills"] = [fs.skills(path) for path in flags.skills]
    if flags.agents:
        overlay["agents"] = [fs.agents(path) for path in flags.agents]
    if flags.role:
        overlay["role"] = flags.role
    if model := flags.model or (None if flags.app else os.environ.get("HARNESS_MODEL", "").strip()):
        overlay["model"] = model
    return overlay


def require_model(h: Harness, flags: Flags) -> None:
    """A service should stop at once, and not fail each of its runs."""
    if h.options.model is None and not flags.model:
        raise UsageError("no model is configured", remedy=Remedy.CHOOSE_MODEL)


def new_id() -> str:
    return secrets.token_hex(5)


def open_agent(flags: Flags, session_id: str | None, *, create: bool) -> Agent:
    """With `create`, a session starts or continues in the current folder. Without, it is found wherever it ran."""
    h = load(flags)
    session = h.session(new_id() if session_id is None else session_id, missing_ok=create).wait()
    log = session.log().wait()
    overlay = overlay_of(flags)
    if not flags.app and log.setup is None and h.options.model:  # So that it keeps the model that a key chose.
        overlay.setdefault("model", h.options.model.name)
    if not flags.app and log.state(_SANDBOXED):  # So that the model reads the same description of the shell.
        overlay["tools"] = workspace(sandbox=True)
    workdir = flags.workdir
    if create and not workdir:
        workdir = os.fspath(h.options.workdir or ".")

    agent = h.open(session.session_id, workdir=workdir, create=create, move=bool(flags.workdir), **overlay).wait()
    agent.check().wait()
    if skipped := sum(item.severity == "error" for item in agent.snapshot.diagnostics):
        note(f"warning: {skipped} of your files could not be loaded: `harness check` says why")
    if changes := agent.changes().wait():
        note(f"since the last run: {line(', '.join(map(str, changes)), 300)}")
    return agent


def _model_from_environment() -> str | None:
    """None leaves the choice to the session, which may remember a model."""
    try:
        name = from_env()
        resolve(name)
    except UsageError:
        return None
    return name


def _standard(flags: Flags, tools: bool) -> Harness:
    overlay = Overlay(skills=fs.standard_skills(), agents=fs.standard_agents(), instructions=fs.standard_instructions())
    if tools:
        overlay["tools"] = [*workspace(sandbox=flags.sandbox), ask_user]
        with suppress(ImportError):
            from harness.tools.fetch import fetch_tool

            overlay["tools"] = [*overlay["tools"], fetch_tool()]
        reading = allow("*", when=lambda call: call.tool.read_only and not call.tool.approval)
        rules = Permissions(reading, *map(_rule, flags.allow), default="ask")
        overlay["middleware"] = [_Sandboxed(flags.sandbox), rules]
    return Harness.new(store=flags.store, **overlay)


def _rule(written: str) -> Rule:
    name, colon, glob = written.partition(":")
    if name not in _GLOBBED or (colon and not glob):
        raise UsageError(f"--allow takes {', '.join(_GLOBBED)}, alone or as in 'shell:git *', not {written!r}")
    return allow(name, when=None, reason="", **({_GLOBBED[name]: glob} if glob else {}))


def _import(flags: Flags) -> Harness:
    if flags.allow or flags.sandbox:
        raise UsageError("--allow and --sandbox are for the built-in tools: with --app, your own harness decides")
    if not flags.app or ":" not in flags.app:
        raise UsageError(f"--app takes module:attribute, such as myapp.agents:h, not {flags.app!r}")
    try:
        # The folder may be a stranger's, so it joins the path only when the app is not installed.
        if not find_spec(flags.app.partition(":")[0].partition(".")[0]):
            sys.path.append(os.getcwd())
        found = pkgutil.resolve_name(flags.app)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot load --app {flags.app}: {error}") from error
    if not isinstance(found := found() if callable(found) else found, Harness):
        raise UsageError(f"--app {flags.app} is a {type(found).__name__}: name a Harness, or a function that gives one")
    return found
