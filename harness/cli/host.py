"""From flags to a harness and its agents. The command is a host like any other."""

import asyncio
import os
import pkgutil
import secrets
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import cast

import click

import durable
from durable import Call, Log, NextTool, RunContext, SessionNotFound, ToolResult, UsageError, WorkdirChanged
from durable.models import from_env
from harness import Agent, Harness
from harness.cli.flags import Flags
from harness.cli.output import line, note
from harness.options import Overlay
from harness.policies.permissions import Permissions, Rule, Unattended, allow
from harness.tools import ask_user, workspace
from resolvers import fs

_SETTING, _SANDBOXED = "harness.cli", "harness.cli:sandboxed"
_GLOBBED = {"shell": "command", "write": "path", "edit": "path", "fetch": "url"}


@dataclass(frozen=True)
class _Sandboxed(durable.Middleware):
    """A session that has run with --sandbox stays in it, whether `resume` or `serve` carries it on."""

    asked: bool
    name = ""

    async def wrap_run(self, run: RunContext, next: durable.NextRun) -> durable.Result[None]:
        if self.asked and not run.log.state(_SANDBOXED):
            run.add(durable.Custom(_SANDBOXED, True))
        return await next()

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        if call.name == "shell" and not self.asked and run.root.log.state(_SANDBOXED):
            *_, shell = await asyncio.to_thread(workspace, sandbox=True)
            call = replace(call, tool=shell)
        return await next(call)


def load(flags: Flags, *, tools: bool = True) -> Harness:
    """The host's own harness or the standard one, with the flags laid over it. It closes when the command ends."""
    h = _import(flags) if flags.app else _standard(flags, tools)
    overlay = Overlay(skills=map(fs.skills, flags.skills), agents=map(fs.agents, flags.agents), model=flags.model)
    if flags.role:
        overlay["role"] = flags.role
    if flags.max_steps:
        overlay["max_steps"] = flags.max_steps
    if flags.unattended:
        if flags.yes:
            raise UsageError("choose --yes or --unattended: one approves what the other refuses")
        overlay["middleware"] = [Unattended()]
    options = h.options.overlaid(overlay)
    return _closing(Harness(replace(options, store=durable.open_store(flags.store)) if flags.store else options))


def with_model(h: Harness, last: str | None = None) -> Harness:
    """`h`, with a model if it has none: HARNESS_MODEL, the session's `last`, or that of a key that is set."""
    if h.options.model:
        return h
    name = last if last and not os.environ.get("HARNESS_MODEL") else from_env()
    return _closing(Harness(h.options.overlaid({"model": name})))


def new_id() -> str:
    return secrets.token_hex(5)


def build(flags: Flags, session_id: str | None, *, by_id: bool = False) -> tuple[Agent, dict[str, object]]:
    """An agent, and the run settings by which a session remembers its flags. `by_id` goes to the recorded workdir."""
    h = load(flags)
    try:
        log = Log() if session_id is None else h.session(session_id).wait().log().wait()
    except SessionNotFound:
        if by_id:
            raise
        log = Log()
    last = log.started.settings.get(_SETTING, {}) if log.started else {}
    skills, agents = flags.skills or last.get("skills", ()), flags.agents or last.get("agents", ())
    overlay = cast(Overlay, dict(log.setup.build) if log.setup else {})
    overlay["skills"] = () if flags.skills else map(fs.skills, skills)
    overlay["agents"] = () if flags.agents else map(fs.agents, agents)
    if flags.role:
        overlay["role"] = flags.role
    if log.state(_SANDBOXED) and not flags.app:  # So the model reads the same description of the shell.
        overlay["tools"] = workspace(sandbox=True)
    session_id = new_id() if session_id is None else session_id
    workdir = flags.workdir or (_recorded_workdir(h, session_id, log.setup.workdir, by_id) if log.setup else None)
    agent = with_model(h, last.get("model")).agent(session_id, workdir, **overlay)
    if skipped := sum(item.severity == "error" for item in agent.snapshot.diagnostics):
        note(f"warning: {skipped} of your files could not be loaded: `harness check` says why")
    if log.setup and (changes := agent.changes().wait()):
        note(f"since the last run: {line(', '.join(map(str, changes)), 300)}")
    model = None if flags.app else agent.model.name
    return agent, {_SETTING: {"model": model, "skills": skills, "agents": agents}}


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


def _closing(h: Harness) -> Harness:
    click.get_current_context().call_on_close(lambda: h.close().wait())
    return h


def _recorded_workdir(h: Harness, session_id: str, recorded: str, by_id: bool) -> str:
    if not os.path.isdir(recorded):
        raise WorkdirChanged(f"session {session_id!r} ran in {recorded}, which is gone: name another with --workdir")
    if not by_id and os.path.realpath(recorded) != os.path.realpath(os.path.expanduser(h.options.workdir or ".")):
        raise WorkdirChanged(
            f"session {session_id!r} last ran in {recorded}: "
            "pass that folder as --workdir to carry on there, or `--workdir .` to move the session here"
        )
    return recorded
