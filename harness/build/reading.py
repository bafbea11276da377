"""From sources to artifacts."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from durable import HarnessError, UsageError
from harness.build.settings import broken_guards
from harness.manifest import Artifacts
from harness.options import Options
from harness.workdir.loading import SourceScreen
from harness.workdir.remote_sources import RemoteSources, reading_from
from harness.workdir.screen import PathPolicy, policies_among
from resolvers import (
    AgentDef,
    Artifact,
    Catalog,
    Diagnostic,
    Hook,
    Instructions,
    LocalResolver,
    Mixed,
    Permission,
    Server,
    Skill,
    SourceError,
    bundle,
    expanded,
    far_path,
    gather,
    is_async,
    layer,
    screening,
)


class Unreachable(SourceError, HarnessError):
    """`resolvers` cannot import the root of the error tree, so its error joins the tree here."""


def read_sources(options: Options, workdir: Path, remote: RemoteSources | None) -> Artifacts:
    """The sources as they are now, less the files that the host's rules or their own keep from being read."""
    if unfetched := [source for source in options.every_source if is_async(source)]:
        raise UsageError(
            f"{type(unfetched[0]).__name__}.resolve is async, and this call cannot await it: "
            "use `await h.open(session_id, create=True)`, or `(await h.fetched()).snapshot()`"
        )
    with reading_from(remote):
        artifacts = _permitted(options, workdir, remote)
    return remote.with_roots(artifacts) if remote else artifacts


def _permitted(options: Options, workdir: Path, remote: RemoteSources | None) -> Artifacts:
    policies = policies_among(options.middleware)
    first = _Reading(options, workdir, policies, remote)
    artifacts = first.artifacts()
    rules = [item for item in artifacts.settings if isinstance(item, Permission) and item.effect != "allow"]
    if not rules:
        return artifacts
    from harness.policies.written import WrittenRules

    second = _Reading(options, workdir, [*policies, WrittenRules(rules, options.sources_in or workdir)], remote)
    if second.would_differ_from(first):
        artifacts = _with_settings_of(artifacts, second.artifacts())
    return _without(artifacts, set(second.screen.ruled_out(artifacts)))


def revive(recorded: Artifacts, current: Artifacts, options: Options, remote: RemoteSources | None) -> Artifacts:
    """Recorded artifacts around today's code and settings: neither functions nor commands are stored."""
    if remote is None:  # The session has left its workspace, and those paths are not the host's.
        items = (*recorded.skills.values(), *recorded.agents.values(), *recorded.instructions)
        recorded = _without(recorded, {item.source for item in items if far_path(item.source)})
    skills = []
    for key, skill in recorded.skills.items():
        if key in current.skills:
            skill = skill.model_copy(update={"functions": current.skills[key].functions})
        skills.append(bundle.through(skill, lambda: remote.survey.live_tree()) if remote else skill)
    bundle.reconnect(skills, (*options.sources, *options.skills))
    faults = broken_guards(current)
    return replace(
        recorded,
        skills=Catalog(skills),
        roots=current.roots,
        far_roots=current.far_roots,
        settings=current.settings,
        diagnostics=faults,
    )


class _Reading:
    """One pass over the sources, under some policies."""

    def __init__(
        self, options: Options, workdir: Path, policies: Sequence[PathPolicy], remote: RemoteSources | None
    ) -> None:
        self._options = options
        self._base = options.sources_in or workdir
        self.screen = SourceScreen(workdir, policies, remote)
        self.admitted: set[tuple[str, bool]] = set()

    def artifacts(self) -> Artifacts:
        try:
            return self._artifacts()
        except SourceError as error:
            raise Unreachable(*error.args) from None

    def would_differ_from(self, other: "_Reading") -> bool:
        return self.screen.has_rules and any(self.screen.by_rules_and_hard_links(*file) for file in other.admitted)

    def _artifacts(self) -> Artifacts:
        options, base = self._options, self._base
        with screening(self._with_hard_links):
            sources = expanded(self._sources(), base)
            mixed = Mixed(sources, base)
        with screening(self._by_rules) if self.screen.has_rules or sources else nullcontext():
            of_skills, of_agents = expanded(options.skills, base), expanded(options.agents, base)
            skills = layer([*mixed.sources_of(Skill), *of_skills], base, Skill)
            agents = layer([*mixed.sources_of(AgentDef), *of_agents], base, AgentDef)
        with screening(self._with_hard_links):
            of_instructions = expanded(options.instructions, base)
            instructions, problems = gather([*mixed.sources_of(Instructions), *of_instructions], base)
        layers = (*sources, *of_skills, *of_agents, *of_instructions)
        roots = [source.local_root(base) for source in layers if isinstance(source, LocalResolver)]
        roots += _scripts_run_by([*mixed.settings, *skills.values()] if options.sources else (), base)
        return Artifacts(
            skills,
            agents,
            instructions,
            (*mixed.diagnostics, *skills.diagnostics, *agents.diagnostics, *problems),
            tuple(filter(None, (*roots, options.trust_file))),
            settings=mixed.settings,
            plugins=mixed.plugins,
        )

    def _sources(self) -> Sequence[object]:
        options = self._options
        if options.trust_file is None or not options.trust_file.exists():
            return options.sources
        from harness.trust import TrustFile

        return list(TrustFile(options.trust_file).applied_to(options.sources, self._base))

    def _by_rules(self, path: str, is_indirect: bool) -> str | None:
        return self._noted(path, is_indirect, self.screen.by_rules(path, is_indirect))

    def _with_hard_links(self, path: str, is_indirect: bool) -> str | None:
        return self._noted(path, is_indirect, self.screen.by_rules_and_hard_links(path, is_indirect))

    def _noted(self, path: str, is_indirect: bool, objection: str | None) -> str | None:
        if objection is None:
            self.admitted.add((path, is_indirect))
        return objection


def _scripts_run_by(items: Iterable[Artifact], workdir: Path) -> list[Path]:
    """Whoever can change one of these can have commands run, so tools ask first."""
    runners = [item for item in items if isinstance(item, Hook | Server) or (isinstance(item, Skill) and item.trusted)]
    if not runners:
        return []
    from harness.scripts import Scripts

    return [Path(path).resolve() for item in runners for path in Scripts(item, workdir).checksums]


def _with_settings_of(first: Artifacts, second: Artifacts) -> Artifacts:
    """A rule must not hide the file that it is written in, nor what was said of that file."""
    files = {item.source for item in first.settings}
    diagnostics = [item for item in first.diagnostics if item.source in files]
    diagnostics += [item for item in second.diagnostics if item.source not in files]
    return replace(second, settings=first.settings, roots=first.roots, diagnostics=tuple(diagnostics))


def _without(artifacts: Artifacts, files: set[str]) -> Artifacts:
    """For what no screen has seen, because an async resolver read it before the rules were known."""
    if not files:
        return artifacts
    fix = "a permission rule keeps it from being read: narrow that rule"
    return replace(
        artifacts,
        skills=Catalog(item for item in artifacts.skills.values() if item.source not in files),
        agents=Catalog(item for item in artifacts.agents.values() if item.source not in files),
        instructions=tuple(item for item in artifacts.instructions if item.source not in files),
        diagnostics=(*artifacts.diagnostics, *(Diagnostic("ruled-out", file, 1, fix) for file in sorted(files))),
    )
