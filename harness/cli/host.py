"""From flags to a harness and its agents. The command is a host like any other."""

import getpass
import itertools
import os
import pkgutil
import re
import secrets
import shlex
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, cast

import click

from durable import AnthropicModel, Json, Log, OpenAIChatModel, OpenAIModel, Remedy, UsageError
from durable.models import from_env, resolve
from harness import Agent, Harness, Overlay, Session
from harness.cli import planning, rules, standard, startup, tiers
from harness.cli.flags import Flags
from harness.policies.permissions import Unattended
from harness.workdir import FileTool, has_checkpoints, with_checkpoints
from resolvers import Artifact, Resolver, code, fs

_PAGE = 200
_WITH_REF = re.compile(r"(?P<url>[^#]+?)(?:#(?P<ref>.+)|(?<=[^/:])@(?P<tag>[^@/:]+))")


def for_records(flags: Flags) -> Harness:
    """A harness to read and reshape stored sessions with."""
    return _closing(_load(flags, tools=False))


def stored_session(flags: Flags, session_id: str) -> Session:
    """Raises `SessionNotFound`."""
    return for_records(flags).session(session_id).wait()


def for_project(flags: Flags) -> Harness:
    """A harness that compiles what a run with these flags would."""
    h = _closing(_load(flags).overlaid(**build_options(flags)))
    model = flags.model or _named_by_environment()
    h = _with_tiers(h, flags, model)
    return h.fetched(flags.workdir).wait()


def for_service(flags: Flags) -> Harness:
    """A harness for any session. The flags are its defaults, so what a session remembers is laid over them."""
    h = _load(flags).overlaid(**build_options(flags))
    if flags.checkpoints:
        h = _with_checkpoints(h)
    if not flags.app:  # It may carry on a session that is in plan mode.
        h = h.overlaid(tools=planning.TOOLS)
    if h.options.model is None:
        model = _model_from_environment()
        if model is None and h.options.configure is None:  # A service should stop at once, and not fail each run.
            raise UsageError("no model is configured", remedy=Remedy.CHOOSE_MODEL)
        h = h.overlaid(model=model)
    return _closing(_with_tiers(h, flags, h.options.model.name if h.options.model else None))


class Opener:
    """Builds the agents of one command. They share a harness, and so its store, MCP servers and background jobs."""

    def __init__(self, flags: Flags) -> None:
        h = _load(flags, is_users_own=True)
        self.flags = flags
        self._options = build_options(flags)
        self._effort = flags.effort
        self._default_model = None
        if h.options.model is None and not flags.model:
            self._default_model = _model_from_environment()
        self._harness = _closing(h.overlaid(model=self._default_model))

    def open(self, session_id: str | None, *, create: bool, meta: Mapping[str, Json] | None = None) -> Agent:
        """With `create`, a session starts or continues in the current folder. Without, it is found wherever it ran."""
        agent = self._build(new_id() if session_id is None else session_id, create, meta)
        if self.flags.plan:
            planning.enter(agent, planning.PLAN).wait()
        startup.tell_of_sources(agent)
        return agent

    def start(self, session_id: str | None, latest: bool, meta: Mapping[str, Json] | None) -> Agent:
        """The session that is named, the latest of this folder, or a new one."""
        if latest and session_id is not None:
            raise UsageError("choose --continue or --session: each says which session to use")
        return self.open(self._latest(meta) if latest else session_id, create=True, meta=meta)

    def reopen(self, agent: Agent) -> Agent:
        """The same session, from the sources as they are now."""
        rebuilt = self._build(agent.session_id, True, None)
        if rebuilt.snapshot.diagnostics != agent.snapshot.diagnostics:
            startup.tell_of_faults(rebuilt)
        if rebuilt.snapshot.digest != agent.snapshot.digest:
            startup.tell_of_changes(rebuilt)
        return rebuilt

    def open_like(self, agent: Agent) -> Agent:
        """A new session, with all that this one remembers of its build and its owner."""
        build, log = agent.setup.build, agent.log(lazy=True).wait()
        remembered: dict[str, Any] = {name: build[name] for name in ("model", "role", "allow_tools") if name in build}
        for name in ("sources", "skills", "agents"):
            if name in build:
                remembered[name] = [fs.restore(data) for data in build[name]]
        self._options = cast(Overlay, {**remembered, **self._options})
        successor = self._build(new_id(), True, log.meta or None, like=log)
        if planning.mode_of(log) == planning.PLAN:
            planning.enter(successor, planning.PLAN).wait()
        return successor

    def _latest(self, meta: Mapping[str, Json] | None) -> str:
        """The id of the session that last ran in this folder."""
        folder = os.path.realpath(os.path.expanduser(self._workdir()))
        for offset in itertools.count(step=_PAGE):
            page = self._harness.sessions(where=meta, limit=_PAGE, offset=offset).wait()
            for info in page:
                if info.workdir and os.path.realpath(info.workdir) == folder:
                    return info.id
            if not page:
                break
        raise UsageError(f"no session has run in {folder}: leave out --continue to start one")

    def choose_model(self, name: str) -> None:
        name = tiers.models_for(None).get(name, name)
        resolve(name)
        self._options["model"] = name

    def choose_effort(self, level: str, agent: Agent) -> None:
        """This changes the build's model. A session that was given a new model object would need one ever after."""
        if not isinstance(agent.model, AnthropicModel | OpenAIModel | OpenAIChatModel):
            raise UsageError(f"the model {agent.model.name} has no effort to set")
        agent.model.effort = None if level == "default" else level
        self._effort = level

    def how_to_carry_on(self, agent: Agent) -> str:
        return f"To carry on: harness chat --session {shlex.quote(agent.session_id)}{self.flags.to_run_a_session()}"

    def _workdir(self) -> str:
        return self.flags.workdir or os.fspath(self._harness.options.workdir or ".")

    def _build(self, session_id: str, create: bool, meta: Mapping[str, Json] | None, like: Log | None = None) -> Agent:
        h, flags, options = self._harness, self.flags, self._options.copy()
        log = h.session(session_id, missing_ok=create).wait().log(lazy=True).wait()
        if self._default_model and "model" not in options and _becomes_the_sessions_model(h, log):
            options["model"] = self._default_model
        remembered = log.setup.build.get("model") if log.setup else None
        main = options.get("model") or remembered or self._default_model
        if isinstance(main, str):
            h = _with_tiers(h, flags, main)
        if not flags.app:
            h = self._with_tools_of(h, log if like is None else like)

        agent = h.open(
            session_id,
            workdir=self._workdir() if create else flags.workdir,
            create=create,
            meta=meta,
            allow_changes=flags.allow_changes,
            move=bool(flags.workdir),
            **options,
        ).wait()
        if flags.max_steps:  # The app's hook, or what the session remembers, may have replaced the harness's.
            agent.max_steps = min(agent.max_steps, flags.max_steps)
        if self._effort:
            self.choose_effort(self._effort, agent)
        agent.check().wait()
        if like is not None and standard.is_sandboxed(like):
            standard.keep_in_sandbox(agent).wait()
        return agent

    def _with_tools_of(self, h: Harness, log: Log) -> Harness:
        """They go on the harness. A session would remember them as keywords, and refuse a build that lacks them."""
        h = h.overlaid(tools=standard.tools_for(log, self.flags))
        if self.flags.checkpoints or has_checkpoints(log):
            h = _with_checkpoints(h)
        return h


def new_id() -> str:
    return secrets.token_hex(5)


def user() -> str:
    """Who decides, as the operating system knows them."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _load(flags: Flags, *, tools: bool = True, is_users_own: bool = False) -> Harness:
    """The host's own harness or the standard one, with the flags that no session remembers."""
    if flags.unattended and flags.yes:
        raise UsageError("choose --yes or --unattended: one approves what the other refuses")
    if flags.app:
        if flags.allow or flags.sandbox or flags.checkpoints or flags.env or flags.plan:
            options = "--plan, --env, --checkpoints, --allow and --sandbox"
            raise UsageError(f"{options} are for the built-in tools: with --app, your own harness decides")
        h = _import(flags.app).overlaid(store=flags.store)
    else:
        h = standard.harness(flags, tools=tools, is_users_own=is_users_own)
    if flags.deny:
        h = h.overlaid(sources=[code.source(*map(rules.denying, flags.deny))])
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


def build_options(flags: Flags) -> Overlay:
    """The flags that a session remembers, as the keywords of a build."""
    options = Overlay()
    if flags.plugins:
        options["sources"] = [_plugin(written) for written in flags.plugins]
    if flags.skills:
        options["skills"] = [fs.skills(path) for path in flags.skills]
    if flags.agents:
        options["agents"] = [fs.agents(path) for path in flags.agents]
    if flags.choose_skills:
        options["choose_skills"] = True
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
    """They go on the harness, so that a session does not remember them. An app has its own table."""
    return h if flags.app else h.overlaid(models=tiers.models_for(main))


def _becomes_the_sessions_model(h: Harness, log: Log) -> bool:
    """Whether to pass the environment's model as a keyword, which overrides the session's and is remembered.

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
