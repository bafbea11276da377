"""From flags to a harness and its agents. The command is a host like any other."""

import getpass
import os
import pkgutil
import secrets
import sys
from collections.abc import Mapping
from importlib.util import find_spec

import click

from durable import Handle, Json, Log, Remedy, UsageError
from durable.models import from_env, resolve
from harness import Agent, Harness, Overlay
from harness.cli import standard
from harness.cli.flags import Flags
from harness.cli.output import line, note
from harness.policies.permissions import Unattended
from harness.tools import workspace
from resolvers import fs


def for_records(flags: Flags) -> Harness:
    """A harness to read and reshape stored sessions with."""
    return _closing(_load(flags, tools=False))


def stored_session(flags: Flags, session_id: str) -> Handle:
    """Raises `SessionNotFound`."""
    return for_records(flags).session(session_id).wait()


def for_project(flags: Flags) -> Harness:
    """A harness that compiles what a run with these flags would."""
    h = _closing(_load(flags).overlaid(**_build_options(flags)))
    return h.fetched(flags.workdir).wait()


def for_service(flags: Flags) -> Harness:
    """A harness for any session. The flags are its defaults, so what a session remembers is laid over them."""
    h = _load(flags).overlaid(**_build_options(flags))
    if h.options.model is None:
        model = _model_from_environment()
        if model is None and h.options.configure is None:  # A service should stop at once, and not fail each run.
            raise UsageError("no model is configured", remedy=Remedy.CHOOSE_MODEL)
        h = h.overlaid(model=model)
    return _closing(h)


def open_agent(flags: Flags, session_id: str | None, *, create: bool, meta: Mapping[str, Json] | None = None) -> Agent:
    """With `create`, a session starts or continues in the current folder. Without, it is found wherever it ran."""
    h = _load(flags)
    options = _build_options(flags)
    default_model = None
    if h.options.model is None and not flags.model:
        default_model = _model_from_environment()
    h = _closing(h.overlaid(model=default_model))

    if session_id is None:
        session_id = new_id()
    log = h.session(session_id, missing_ok=create).wait().log(lazy=True).wait()
    if default_model and _becomes_the_sessions_model(h, log):
        options["model"] = default_model
    if not flags.app and standard.is_sandboxed(log):  # So that the model reads the same description of the shell.
        h = h.overlaid(tools=workspace(sandbox=True))  # As the build's own, every later build would need them too.
    workdir = flags.workdir
    if create and not workdir:
        workdir = os.fspath(h.options.workdir or ".")

    agent = h.open(
        session_id,
        workdir=workdir,
        create=create,
        meta=meta,
        allow_changes=flags.allow_changes,
        move=bool(flags.workdir),
        **options,
    ).wait()
    if flags.max_steps:  # The app's hook, or what the session remembers, may have replaced the harness's.
        agent.max_steps = min(agent.max_steps, flags.max_steps)
    agent.check().wait()
    _tell_of_sources(agent)
    return agent


def new_id() -> str:
    return secrets.token_hex(5)


def user() -> str:
    """Who decides, as the operating system knows them."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _load(flags: Flags, *, tools: bool = True) -> Harness:
    """The host's own harness or the standard one, with the flags that no session remembers."""
    if flags.unattended and flags.yes:
        raise UsageError("choose --yes or --unattended: one approves what the other refuses")
    if flags.app:
        if flags.allow or flags.sandbox:
            raise UsageError("--allow and --sandbox are for the built-in tools: with --app, your own harness decides")
        h = _import(flags.app).overlaid(store=flags.store)
    else:
        h = standard.harness(flags, tools=tools)
    if flags.max_steps:
        h = h.overlaid(max_steps=flags.max_steps)
    if flags.unattended:
        h = h.overlaid(middleware=[Unattended()])
    return h


def _closing(h: Harness) -> Harness:
    """Closing sets a run in progress aside, however the command ends."""
    click.get_current_context().call_on_close(lambda: h.close().wait())
    return h


def _build_options(flags: Flags) -> Overlay:
    """The flags that a session remembers, if they are laid over its own build."""
    options = Overlay()
    if flags.skills:
        options["skills"] = [fs.skills(path) for path in flags.skills]
    if flags.agents:
        options["agents"] = [fs.agents(path) for path in flags.agents]
    if flags.role:
        options["role"] = flags.role
    if flags.model:
        options["model"] = flags.model
    return options


def _becomes_the_sessions_model(h: Harness, log: Log) -> bool:
    """Whether the environment's model is among the build's own options, which win and are remembered.

    It never takes the place of a hook's model or of a model object, since either may hold a tenant's key.
    """
    if h.options.configure:
        return False
    if log.setup is None:
        return True
    had_a_model_object = "model" in log.setup.build.get("needs", {})
    return bool(os.environ.get("HARNESS_MODEL", "").strip()) and not had_a_model_object


def _model_from_environment() -> str | None:
    """HARNESS_MODEL, or else the model of a provider whose key is set."""
    try:
        name = from_env()
    except UsageError:
        return None
    try:
        resolve(name)
    except UsageError as error:
        raise UsageError(f"HARNESS_MODEL is wrong: {error.problem}") from None
    return name


def _tell_of_sources(agent: Agent) -> None:
    errors = [item for item in agent.snapshot.diagnostics if item.severity == "error"]
    if errors:
        note(f"warning: {len(errors)} of your files could not be loaded: `harness check` says why")
    changes = agent.changes().wait()
    if changes:
        note(f"since the last run: {line(', '.join(map(str, changes)), 300)}")


def _import(app: str) -> Harness:
    module, colon, _ = app.partition(":")
    if not colon:
        raise UsageError(f"--app takes module:attribute, such as myapp.agents:h, not {app!r}")
    package, _, _ = module.partition(".")
    try:
        # The folder may be a stranger's, so it joins the path only when the app is not installed.
        if not find_spec(package):
            sys.path.append(os.getcwd())
        found = pkgutil.resolve_name(app)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"cannot load --app {app}: {error}") from error
    if callable(found):
        found = found()
    if not isinstance(found, Harness):
        raise UsageError(f"--app {app} is a {type(found).__name__}: name a Harness, or a function that gives one")
    return found
