"""What one agent is built from. Every way of opening a session makes a plan, and every plan is assembled alike."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from durable import (
    AnyTool,
    BuildChanged,
    Handle,
    Json,
    Log,
    Middleware,
    RunContext,
    SessionInfo,
    SessionNotFound,
    Setup,
    UsageError,
)
from harness.agent import Agent
from harness.build import configuring, recipes, servers, settings
from harness.build.compiler import compile_snapshot
from harness.build.reading import read_sources, revive
from harness.build.recipes import Recipe
from harness.builtin import tracing
from harness.builtin.deferring import spare_dispatcher
from harness.builtin.nested import InstructionsBeforeQuestions, NestedInstructions
from harness.builtin.plugin_copy import PluginCopy
from harness.builtin.recording import Recording, RecordingAnyway
from harness.builtin.seeding import Seeding
from harness.builtin.skills.middleware import skills_middleware
from harness.builtin.updating.middleware import Updating
from harness.manifest import Artifacts, Manifest
from harness.options import SOURCE_OPTIONS, Folder, Options, Overlay, SessionRef
from harness.policies.bounds import Clamping
from harness.policies.concealing import Concealing
from harness.policies.limits import Limits
from harness.roles import budget_of, max_steps_of
from harness.snapshot import Snapshot
from harness.workdir.checkpoints.sessions import SessionFiles
from harness.workdir.private import on_this_machine
from harness.workdir.remote_sources import RemoteSources
from harness.workdir.site import Site, UnlessRemote, site_among, wants_checkpoints

if TYPE_CHECKING:
    from harness.factory import Harness
    from harness.workdir.remote.workspace import RemoteWorkspace


class _RoleLimits(Limits):
    required = False  # They come from a definition, which may be edited between a run and its resume.


@dataclass(frozen=True)
class Plan:
    """`recorded` artifacts are used in place of today's. `remote` has the project's files, unless the host has."""

    options: Options
    workdir: Path
    recipe: Recipe
    meta: Mapping[str, Json] = field(default_factory=dict)
    remote: RemoteSources | None = None
    recorded: Artifacts | None = None
    recorded_prompt: str = ""
    last_build: Setup | None = None
    caller: RunContext | None = None
    follows_its_folder: bool = False  # The session's private folder has another path on this machine.

    @classmethod
    def for_reading(cls, base: Options, workdir: Folder, overlay: Overlay) -> Self:
        """A build that is for no session."""
        options, folder = base.overlaid(overlay), _folder(workdir or base.workdir)
        return cls(options, folder, Recipe(), remote=_remote_sources(options, folder, None))

    @classmethod
    def fresh(cls, session_id: str, base: Options, workdir: Folder, meta: Mapping[str, Json], overlay: Overlay) -> Self:
        """A build from the harness's options, its hook and these keywords, whatever the session was built with."""
        session = SessionRef(session_id, meta, _folder(workdir or base.workdir))
        plan = cls.of(base, session, configuring.at_once(base, session), overlay)
        return replace(plan, recipe=replace(plan.recipe, is_named_in_full=True))

    @classmethod
    async def for_session(
        cls,
        session: Handle,
        base: Options,
        workdir: Folder,
        meta: Mapping[str, Json],
        overlay: Overlay,
        *,
        create: bool,
        recorded: bool,
    ) -> Self:
        """A build that carries the session on, with the keywords laid over what it remembers."""
        log, info = await _log_and_info(session, create)
        if info and info.workdir and not workdir:
            folder = on_this_machine(info.workdir)  # Even if it is gone, since the session can still be read.
            follows = folder != Path(info.workdir)
        else:
            folder, follows = _folder(workdir or base.workdir), False
        if log.meta and meta:
            await session.assign(meta)  # Another's session is refused before the hook hears of it.
        known = SessionRef(session.session_id, log.meta or meta, folder)
        configured = await configuring.awaited(base, known)
        plan = cls.of(base, known, configured, recipes.read(log, configured, overlay))
        plan = replace(plan, last_build=log.setup, follows_its_folder=follows)
        if info and info.parent:  # It is opened only to be read, and no backend is to be made for its id.
            plan = replace(plan, remote=_remote_sources(plan.options, folder, None))
        if not (recorded and log.setup and log.setup.snapshot):
            return plan
        manifest = await Manifest.load(session.store, log.setup.snapshot)
        return replace(plan, recorded=await manifest.artifacts(session.store), recorded_prompt=manifest.system_prompt)

    @classmethod
    def of(cls, base: Options, session: SessionRef, configured: Overlay, own: Overlay) -> Self:
        """A build from three layers: the harness's options, what its hook gave, and the session's own keywords."""
        configured, own = recipes.repeatable(configured), recipes.repeatable(own)
        options = base.overlaid(configured).overlaid(own)
        is_remote = _site(options) is not None
        if is_remote and isinstance(own.get("sources_in"), UnlessRemote):
            return cls.of(base, session, configured, _without_sources_in(own))
        without_hook = base.overlaid(own) if configured else options
        recipe = Recipe(
            stored=recipes.write(base, own, configured, is_remote=is_remote),
            supplies=recipes.supplied(options, configured, own),
            supplies_without_hook=recipes.supplied(without_hook, own),
            configured_for=session.meta if base.configure else None,
        )
        return cls(options, session.workdir, recipe, session.meta, _remote_sources(options, session.workdir, session))

    @classmethod
    def below(cls, caller: RunContext, workdir: Folder, overlay: Overlay) -> Self:
        """A sub-agent's build. It has all that the calling agent has, and that agent's model unless it names one."""
        parent = _agent_of(caller)
        if workdir or any(name in overlay for name in SOURCE_OPTIONS):
            raise UsageError("a sub-agent has its caller's workdir and sources: with caller=, name no others")
        base = replace(parent.options, model=parent.model)
        overlay = recipes.repeatable(overlay)
        options = base.overlaid(overlay)
        stored = recipes.joined(parent.setup.build, recipes.write(base, overlay, Overlay()))
        return cls(options, parent.workdir, Recipe(stored, is_checked=False), caller=caller)

    def compile(self) -> Snapshot:
        """The snapshot alone. It starts no MCP server, and so lacks their tools."""
        with tracing.span("harness.build"):
            return self._compiled(self.options, self._artifacts())

    def _for_a_run(self) -> tuple[Options, Snapshot]:
        if self.caller:
            above = _agent_of(self.caller).snapshot
            return self.options, compile_snapshot(self.options, self.workdir, above, above)
        with tracing.span("harness.build"):
            options, artifacts = servers.connected(self.options, self._artifacts(), self.workdir)
            return options, self._compiled(options, artifacts)

    def _artifacts(self) -> Artifacts:
        artifacts = read_sources(self.options, self.workdir, self.remote)
        return revive(self.recorded, artifacts, self.options, self.remote) if self.recorded else artifacts

    def _compiled(self, options: Options, artifacts: Artifacts) -> Snapshot:
        if self.recorded:  # Not in the agent's own options, which its sub-agents inherit.
            options = replace(options, prompt_builder=lambda env: self.recorded_prompt)
        return compile_snapshot(options, self.workdir, artifacts)

    def assemble(self, harness: "Harness", session: Handle, *, may_move: bool) -> Agent:
        """Compile, and make the agent. This reads sources, so it may block."""
        try:
            return self._agent(harness, session, may_move)
        except UsageError as error:  # Such as a role whose source, or an allowed tool, was the session's own.
            missing = self.recipe.lacks(self.last_build) if self.last_build else []
            if not missing:
                raise
            raise BuildChanged.of(session.session_id, missing, error.problem) from error

    def _agent(self, harness: "Harness", session: Handle, may_move: bool) -> Agent:
        options, snapshot = self._for_a_run()
        # While a file is broken, its guards are unknown and not gone: the session goes on remembering them.
        recipe = self.recipe if settings.broken_guards(snapshot) else self.recipe.guarded_by(settings.guards(snapshot))
        if self.remote and self.remote.was_read and (site := _site(options)) and not site.is_fixed:
            recipe = replace(recipe, backend_for=self.meta)
        return Agent(
            session,
            harness=harness,
            options=options,
            snapshot=snapshot,
            middleware=self._middleware(snapshot),
            max_steps=max_steps_of(snapshot.env.role, self.options.max_steps),
            recipe=recipe.stored,
            lacks=recipe.lacks,
            spare=spare_dispatcher,
            meta=self.meta,
            may_move=may_move or self.follows_its_folder or self.caller is not None,
            caller=self.caller,
            files=SessionFiles(options),
        )

    def _middleware(self, snapshot: Snapshot) -> list[Middleware]:
        """The built-in middleware around the host's, outermost first."""
        recording = Recording(snapshot)
        middleware = [
            *tracing.middleware(),
            RecordingAnyway(recording),
            Seeding(self.options.seed, snapshot.env),
            Updating(snapshot),
            *skills_middleware(snapshot),
        ]
        if "shell_job" in snapshot.tools:
            from harness.tools.shell import Jobs

            middleware.append(Jobs())
        role = snapshot.env.role
        if role and role.plugin_root and role.plugin_root in role.prompt:
            middleware.append(PluginCopy(role))
        if amounts := budget_of(role):
            middleware.append(_RoleLimits(**amounts))
        policies = settings.around(list(self.options.middleware), snapshot, self.options)
        if below := [item for item in snapshot.instructions if item.nested]:
            nested = NestedInstructions(below)
            middleware += [InstructionsBeforeQuestions(nested), *policies, nested]
        else:
            middleware += policies
        middleware += [Concealing(), recording]
        if self.caller is None and wants_checkpoints(self.options.tools):
            from harness.builtin.checkpointing import Checkpointing

            middleware.append(Checkpointing())
        if any(map(Clamping.is_needed_by, _tools_and_functions(snapshot))):
            middleware.append(Clamping())
        return middleware


def _site(options: Options) -> Site | None:
    return site_among([*options.tools, *(tool for item in options.middleware for tool in item.tools)])


def _remote_sources(options: Options, workdir: Path, session: SessionRef | None) -> RemoteSources | None:
    """None if the project's sources are on the host."""
    site = _site(options)
    if site is None or options.sources_in:
        return None
    if session is None and not site.is_fixed:
        return RemoteSources(workdir, None)
    asking = session or SessionRef("", {}, workdir)

    def connect() -> "RemoteWorkspace":
        with configuring.explaining_missing_meta(asking, "backend="):
            return site.connect(asking)

    return RemoteSources(workdir, connect)


def _without_sources_in(overlay: Overlay) -> Overlay:
    rest = overlay.copy()
    del rest["sources_in"]
    return rest


async def _log_and_info(session: Handle, create: bool) -> tuple[Log, SessionInfo | None]:
    try:
        info = await session.info()
    except SessionNotFound:
        if create:
            return Log(), None
        raise
    return await session.log(lazy=True), info


def _tools_and_functions(snapshot: Snapshot) -> Iterator[AnyTool]:
    yield from snapshot.tools.values()
    for functions in snapshot.library.functions.values():
        yield from functions.values()


def _agent_of(run: RunContext) -> Agent:
    if not isinstance(run.agent, Agent):
        raise UsageError("caller= takes the run of an agent that a harness built")
    return run.agent


def _folder(workdir: Folder) -> Path:
    folder = Path(os.path.abspath(os.path.expanduser(workdir or ".")))
    if not folder.is_dir():
        raise UsageError(f"the workdir {folder} is not a folder: create it, or name another")
    return folder
