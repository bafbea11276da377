"""A stored session's build as it would be today. Making one starts no server and reaches no remote workspace."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from durable import AnyTool, BuildChanged, Log, Setup, Tool, ToolSpec, UsageError, in_thread, toolbox
from harness.build import configuring, recipes
from harness.build.compiler import compile_snapshot
from harness.build.fetching import fetch_sources
from harness.build.plan import Plan
from harness.build.reading import read_sources, revive
from harness.build.servers import server_that_may_offer
from harness.builtin.updating.head import Head
from harness.factory import Harness
from harness.index.search import is_for_a_budget
from harness.manifest import Artifacts, Manifest
from harness.options import RESERVED_TOOLS, SOURCE_OPTIONS, Folder, Options, Overlay, SessionRef
from harness.replay.recording import Recording
from harness.snapshot import Snapshot
from harness.tool_names import ServerTool
from harness.workdir.remote_sources import RemoteSources
from harness.workdir.screen import policies_among
from resolvers import AgentDef, Catalog, Instructions, Skill, far_path, fs

N = TypeVar("N", Skill, AgentDef)
_ANY_ARGUMENTS = {"type": "object", "properties": {}}


@dataclass(frozen=True, eq=False)
class Recorded:
    """A snapshot in the store. `specs` has the tools that its requests described."""

    manifest: Manifest
    artifacts: Artifacts
    specs: Mapping[str, ToolSpec]


@dataclass(frozen=True, eq=False)
class Build:
    """What is to take the place of a `recorded` snapshot.

    `borrowed` names the tools that are taken from the record, as today's options lack them. `lacks` is the code and the
    credentials that the session had and this has not.
    """

    options: Options
    snapshot: Snapshot
    recorded: Recorded | None
    borrowed: frozenset[str] = frozenset()
    lacks: tuple[str, ...] = ()
    above: "Build | None" = None
    below: "dict[Hashable, Build]" = field(default_factory=dict)


class Builds:
    """The builds under one overlay, each made once. With `as_recorded`, they have the text that the sessions had."""

    def __init__(self, h: Harness, overlay: Overlay, workdir: Folder, *, as_recorded: bool = False) -> None:
        self._base = h.options
        self._overlay = recipes.repeatable(overlay)
        self._base.overlaid(self._overlay)  # A mistake in it is the caller's, and not that of some session.
        self._default_folder = Plan.for_reading(self._base, workdir, {}).workdir
        self._has_one_folder = workdir is not None
        self._as_recorded = as_recorded
        self._recorded: dict[str, Recorded] = {}
        self._last_configured: tuple[SessionRef | None, Overlay] = None, {}
        self._builds: dict[Hashable, tuple[Overlay, Build]] = {}
        self._readings: dict[Hashable, tuple[Options, Artifacts]] = {}

    async def of(self, recording: Recording, setup: Setup) -> Build:
        """For the steps of a top-level session that ran with this setup."""
        session = SessionRef(recording.session_id, recording.log.meta, self._folder_for(setup))
        if session != self._last_configured[0]:
            self._last_configured = session, await configuring.awaited(self._base, session)
        _, configured = self._last_configured
        key = (
            session.workdir,
            setup.snapshot,
            json.dumps(setup.build, sort_keys=True),
            json.dumps(session.meta, sort_keys=True) if self._base.configure else bool(session.meta),
        )
        if key not in self._builds or not _are_alike(self._builds[key][0], configured):
            plan = Plan.of(self._base, session, configured, self._laid_over(setup, configured))
            self._builds[key] = configured, await self._build(plan, replace(setup, meta=dict(session.meta)))
        return self._builds[key][1]

    async def below(self, above: Build, overlay: Overlay, setup: Setup | None) -> Build:
        """For a sub-agent. One that the record does not have has no `setup`."""
        key = (setup.snapshot if setup else "", repr(overlay))
        if key not in above.below:
            options = replace(above.options, model=above.options.model_for(above.snapshot.env.role))
            recorded = await self._load(setup.snapshot) if setup and setup.snapshot else None
            build = await in_thread(
                self._compiled, options.overlaid(overlay), above.snapshot.env.workdir, above.snapshot, recorded, setup
            )
            above.below[key] = replace(build, above=above, borrowed=above.borrowed | build.borrowed)
        return above.below[key]

    async def check_has(self, recording: Recording, needs: tuple[str, ...]) -> None:
        """Raise `BuildChanged` if the session's last build had something of these kinds, and today's has not."""
        setup = recording.turns[-1].setup if recording.turns else None
        if setup is None or not setup.snapshot:
            return
        if missing := [item for item in (await self.of(recording, setup)).lacks if item.startswith(needs)]:
            raise BuildChanged.of(recording.session_id, missing)

    def _folder_for(self, setup: Setup) -> Path:
        """A store may have been copied from a machine whose folders this one lacks."""
        if self._has_one_folder or not setup.workdir or not Path(setup.workdir).is_dir():
            return self._default_folder
        return Path(setup.workdir)

    def _laid_over(self, setup: Setup, configured: Overlay) -> Overlay:
        """The overlay's sources go on top of those that the session remembers, since an edit does not remove those."""
        recipe = dict(setup.build)
        if self._has_one_folder or not Path(recipe.get("sources_in", ".")).is_dir():
            recipe.pop("sources_in", None)
        log = Log([replace(setup, id=1, parent=0, build=recipe)])
        remembered: dict[str, Any] = dict(recipes.read(log, configured, {}))
        given: dict[str, Any] = dict(self._overlay)
        for name in SOURCE_OPTIONS:
            if name in given:
                given[name] = [*remembered.get(name, ()), *given[name]]
        return recipes.read(log, configured, cast(Overlay, given))

    async def _build(self, plan: Plan, setup: Setup) -> Build:
        recorded = await self._load(setup.snapshot)
        lacks = tuple(plan.recipe.lacks(setup))
        artifacts = await self._read(plan)
        if self._as_recorded:
            artifacts = revive(recorded.artifacts, artifacts, plan.options, None)
        artifacts = _with_what_cannot_be_read(artifacts, recorded.artifacts, setup, lacks)
        build = await in_thread(self._compiled, plan.options, plan.workdir, artifacts, recorded, setup)
        return replace(build, lacks=lacks)

    async def _load(self, digest: str) -> Recorded:
        if digest not in self._recorded:
            store = self._base.store
            manifest = await Manifest.load(store, digest)
            head = await Head.load(store, digest)
            self._recorded[digest] = Recorded(manifest, await manifest.artifacts(store), head.tools if head else {})
        return self._recorded[digest]

    async def _read(self, plan: Plan) -> Artifacts:
        options = plan.options
        sources = [[fs.describe(item) or id(item) for item in getattr(options, name)] for name in SOURCE_OPTIONS]
        policies = tuple(map(id, policies_among(options.middleware)))
        key = (plan.workdir, options.sources_in, options.trust_file, plan.remote is None, repr(sources), policies)
        if key not in self._readings:
            unconnected = RemoteSources(plan.workdir, None) if plan.remote else None
            fetched = await fetch_sources(options, plan.workdir, unconnected)
            artifacts = await in_thread(read_sources, fetched, plan.workdir, unconnected)
            self._readings[key] = options, artifacts  # While the options are kept, no other object can take those ids.
        return self._readings[key][1]

    def _compiled(
        self, options: Options, workdir: Path, artifacts: Artifacts, recorded: Recorded | None, setup: Setup | None
    ) -> Build:
        borrowed = self._tools_to_borrow(options, artifacts, recorded, setup) if recorded and setup else []
        options = replace(options, tools=(*options.tools, *borrowed))
        above = artifacts if isinstance(artifacts, Snapshot) else None
        snapshot = compile_snapshot(options, workdir, artifacts, above)
        if self._as_recorded and recorded:
            snapshot = _with_head_of(recorded, snapshot)
        return Build(options, snapshot, recorded, frozenset(tool.name for tool in borrowed))

    def _tools_to_borrow(
        self, options: Options, artifacts: Artifacts, recorded: Recorded, setup: Setup
    ) -> list[AnyTool]:
        """Those of MCP servers, and those that the session's own keywords gave. Any other missing tool is an edit."""
        known = toolbox(options.tools, options.middleware)
        needs = setup.build.get("needs", {})
        had_own_middleware = any(need.startswith("middleware ") for need in needs)
        tools: list[AnyTool] = []
        for name in recorded.manifest.tools:
            if name in known or name in RESERVED_TOOLS or is_for_a_budget(name):
                continue
            server = server_that_may_offer(artifacts, name)
            if server or f"tool {name}" in needs or had_own_middleware or self._as_recorded:
                tools.append(_from_the_record(name, recorded, server))
        return tools


def overlay_of_subagent(setup: Setup) -> Overlay:
    """What made a recorded sub-agent differ from its caller."""
    return cast(Overlay, {name: setup.build[name] for name in ("role", "allow_tools") if name in setup.build})


def not_in_a_replay(*arguments: object, **values: object) -> NoReturn:
    """The function of each tool that is only described."""
    raise UsageError("a replay runs no tool: it answers calls from the log")


def _are_alike(one: Overlay, other: Overlay) -> bool:
    """Whether two answers of `configure=` compile alike. `deps` has no say in that, and may be anything."""
    return {**one, "deps": None} == {**other, "deps": None}


def _from_the_record(name: str, recorded: Recorded, server: str) -> AnyTool:
    """Only the name of a deferred tool is stored."""
    spec = recorded.specs.get(name, ToolSpec(name, "", _ANY_ARGUMENTS))
    parts = (name, spec.description, spec.parameters, not_in_a_replay)
    deferred = name in recorded.manifest.deferred
    if server:
        return ServerTool(*parts, deferred=deferred, server=server, original=name.removeprefix(f"{server}_"))
    return Tool(*parts, deferred=deferred)


def _with_head_of(recorded: Recorded, snapshot: Snapshot) -> Snapshot:
    tools = {}
    for name, tool in snapshot.tools.items():
        spec = recorded.specs.get(name)
        if spec and spec != tool.spec and name != "read_result":
            tool = replace(tool, description=spec.description, parameters=spec.parameters)
        if name in recorded.manifest.tools:
            tools[name] = tool
    return replace(snapshot, system_prompt=recorded.manifest.system_prompt, tools=tools)


def _with_what_cannot_be_read(today: Artifacts, recorded: Artifacts, setup: Setup, lacks: Iterable[str]) -> Artifacts:
    """What was in a remote workspace, or in a source that the session was given as an object, counts as unchanged."""

    def had_own(kind: str, among: Iterable[str]) -> bool:
        return not {f"a source of {kind}", "a source in sources="}.isdisjoint(among)

    needs = setup.build.get("needs", {})
    skills = _merged(today.skills, recorded.skills, had_own("skills", needs), _without_far_files)
    agents = _merged(today.agents, recorded.agents, had_own("agents", needs), lambda agent: agent)
    instructions = list(today.instructions)
    for position, item in enumerate(recorded.instructions):
        is_out_of_reach = far_path(item.source) or had_own("instructions", lacks)
        if is_out_of_reach and not any(_is_version_of(item, other) for other in today.instructions):
            instructions.insert(position, item)
    if skills is today.skills and agents is today.agents and len(instructions) == len(today.instructions):
        return today
    bundles = {key: digest for key, digest in recorded.bundles.items() if key in skills and key not in today.skills}
    return replace(today, skills=skills, agents=agents, instructions=tuple(instructions), bundles=bundles)


def _merged(today: Catalog[N], recorded: Catalog[N], had_own: bool, adapt: Callable[[N], N]) -> Catalog[N]:
    borrowed = {key: item for key, item in recorded.items() if key not in today and (had_own or far_path(item.source))}
    if not borrowed:
        return today
    items = {**today, **{key: adapt(item) for key, item in borrowed.items()}}
    return Catalog(items[key] for key in dict.fromkeys([*recorded, *today]) if key in items)


def _without_far_files(skill: Skill) -> Skill:
    return skill.model_copy(update={"dir": None}) if far_path(skill.source) else skill


def _is_version_of(old: Instructions, new: Instructions) -> bool:
    return old.source == new.source and (old.source != "code" or old.content == new.content)
