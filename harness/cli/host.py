"""From flags to a harness and its agents. The command is a host like any other."""

import getpass
import os
import pkgutil
import re
import secrets
import sys
from collections.abc import Mapping
from importlib.util import find_spec

import click

from durable import Json, Log, Remedy, UsageError
from durable.models import from_env, resolve
from harness import Agent, Harness, Overlay, Session
from harness.cli import standard, startup, tiers
from harness.cli.flags import Flags
from harness.policies.permissions import Unattended
from harness.tools import workspace
from harness.workdir import FileTool, has_checkpoints, with_checkpoints
from resolvers import Artifact, Resolver, fs

_WITH_REF = re.compile(r"(?P<url>[^#]+?)(?:#(?P<ref>.+)|(?<=[^/:])@(?P<tag>[^@/:]+))")


def for_records(flags: Flags) -> Harness:
    """A harness to read and reshape stored sessions with."""
    return _closing(_load(flags, tools=False))


def stored_session(flags: Flags, session_id: str) -> Session:
    """Raises `SessionNotFound`."""
    return for_records(flags).session(session_id).wait()


def for_project(flags: Flags) -> Harness:
    """A harness that compiles what a run with these flags would."""
    h = _closing(_load(flags).overlaid(**_build_options(flags)))
    model = flags.model or _named_by_environment()
    h = _with_tiers(h, flags, model)
    return h.fetched(flags.workdir).wait()


def for_service(flags: Flags) -> Harness:
    """A harness for any session. The flags are its defaults, so what a session remembers is laid over them."""
    h = _load(flags).overlaid(**_build_options(flags))
    if flags.checkpoints:
        h = _with_checkpoints(h)
    if h.options.model is None:
        model = _model_from_environment()
        if model is None and h.options.configure is None:  # A service should stop at once, and not fail each run.
            raise UsageError("no model is configured", remedy=Remedy.CHOOSE_MODEL)
        h = h.overlaid(model=model)
    return _closing(_with_tiers(h, flags, h.options.model.name if h.options.model else None))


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
    remembered = log.setup.build.get("model") if log.setup else None
    h = _with_tiers(h, flags, str(options.get("model") or remembered or default_model))
    if not flags.app and standard.is_sandboxed(log):  # So that the model reads the same description of the shell.
        # As the build's own, every later build would need them too.
        h = h.overlaid(tools=workspace(sandbox=True, outside="ask"))
    if not flags.app and (flags.checkpoints or has_checkpoints(log)):
        h = _with_checkpoints(h)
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
    startup.tell_of_sources(agent)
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
        if flags.allow or flags.sandbox or flags.checkpoints:
            options = "--checkpoints, --allow and --sandbox"
            raise UsageError(f"{options} are for the built-in tools: with --app, your own harness decides")
        h = _import(flags.app).overlaid(store=flags.store)
    else:
        h = standard.harness(flags, tools=tools)
    if flags.max_steps:
        h = h.overlaid(max_steps=flags.max_steps)
    if flags.unattended:
        h = h.overlaid(middleware=[Unattended()])
    return h


def _with_checkpoints(h: Harness) -> Harness:
    return h.overlaid(tools=[with_checkpoints(tool) for tool in h.options.tools if isinstance(tool, FileTool)])


def _closing(h: Harness) -> Harness:
    """Closing sets a run in progress aside, however the command ends."""
    click.get_current_context().call_on_close(lambda: h.close().wait())
    return h


def _build_options(flags: Flags) -> Overlay:
    """The flags that a session remembers, if they are laid over its own build."""
    options = Overlay()
    if flags.plugins:
        options["sources"] = [_plugin(written) for written in flags.plugins]
    if flags.skills:
        options["skills"] = [fs.skills(path) for path in flags.skills]
    if flags.agents:
        options["agents"] = [fs.agents(path) for path in flags.agents]
    if flags.role:
        options["role"] = flags.role
    if flags.model:
        options["model"] = flags.model
    return options


def _plugin(written: str) -> Resolver[Artifact]:
    """A folder, or else a repository with an optional `#ref` or `@ref`."""
    path = os.path.abspath(os.path.expanduser(written))
    if os.path.isdir(path):
        return fs.plugin(path)
    from resolvers import git

    with_ref = _WITH_REF.fullmatch(written)
    url, ref = (with_ref["url"], with_ref["ref"] or with_ref["tag"]) if with_ref else (written, None)
    if ":" not in url:
        url = os.path.abspath(os.path.expanduser(url))
        if not os.path.isdir(url):
            raise UsageError(f"--plugin takes a folder or a git URL, and {url} is neither")
    try:
        return git.plugin(url, ref=ref)
    except ValueError as error:
        raise UsageError(f"--plugin: {error}") from None


def _with_tiers(h: Harness, flags: Flags, main: str | None) -> Harness:
    """As the harness's own, so that a session does not remember them. An app has its own table."""
    return h if flags.app else h.overlaid(models=tiers.models_for(main))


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


def _named_by_environment() -> str | None:
    """HARNESS_MODEL, or else the model of a provider whose key is set."""
    try:
        return from_env()
    except UsageError:
        return None


def _model_from_environment() -> str | None:
    name = _named_by_environment()
    if name is None:
        return None
    try:
        resolve(name)
    except UsageError as error:
        raise UsageError(f"HARNESS_MODEL is wrong: {error.problem}") from None
    return name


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
