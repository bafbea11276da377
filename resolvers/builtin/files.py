"""Skills, agents or instructions in one place. The standard sources and plugins are made of such sources."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resolvers.afar import FarProject, far_project
from resolvers.artifacts import AgentDef, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.instructions import Instructions
from resolvers.layering import A, OneKindResolver
from resolvers.products import Kind
from resolvers.sources import machine
from resolvers.sources.cache import Pass, cached
from resolvers.sources.instructions import NAMES, InstructionsReader, Spot
from resolvers.sources.local import disk_tree
from resolvers.sources.places import Opened, Place
from resolvers.sources.project import Folder, Project
from resolvers.sources.repository import repository

KIND_NAMES: dict[Any, str] = {Skill: "skills", AgentDef: "agents", Instructions: "instructions"}
LIBRARY_KINDS: dict[Kind, Any] = {"commands": Skill, "skills": Skill, "agents": AgentDef}
_BARE_FILE_NAME = re.compile(r"(?i)[^/\\]+\.md")


@dataclass(frozen=True, repr=False)
class FileResolver(OneKindResolver[A]):
    """A source of one kind of artifact in files. Making one reads nothing."""

    place: Place
    trusted: bool = False
    commands: bool = False
    """Whether its skills are commands, whose frontmatter is optional."""
    scope: str = ""
    plugin_root: str | None = None

    def resolve(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        """The artifacts as they are now, and a diagnostic for each bad file."""
        if far := self._far(workdir):
            return tuple(item for layer in far.layers_of(self) for item in layer.items)
        if self.kind is not Instructions:
            return self._library(workdir)
        if self.place.is_relative and _BARE_FILE_NAME.fullmatch(self.place.text):
            return _each_named(self.place.text, Project(workdir))
        return self._instructions(workdir)

    def local_root(self, workdir: Path) -> Path | None:
        """The real path of the source's folder or file, whether or not it exists yet. None if it is not local."""
        if not self.place.is_local or self._far(workdir):
            return None
        return Path(machine.real(self.place.local_path(workdir)))

    def __repr__(self) -> str:
        trust = ", trusted=True" if self.trusted else ""
        return f"fs.{KIND_NAMES[self.kind]}({self.place!r}{trust})"

    def _far(self, workdir: Path) -> FarProject | None:
        return far_project(workdir) if self.place.is_relative else None

    def _library(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        from resolvers.sources.library import Library

        source = self.place.open_existing(workdir)
        library = Library(
            self.place,
            source,
            of_skills=self.kind is Skill,
            trusted=self.trusted,
            commands=self.commands,
            scope=self.scope,
            plugin_root=self.plugin_root,
        )
        reading = (self.kind, self.trusted, self.commands, self.scope, self.plugin_root)
        return cached((reading, self.place.identity(source)), library.scan)

    def _instructions(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        source = self.place.open_existing(workdir)
        label = self.place.label(source, repository(workdir))
        key = (self.kind, self.place.identity(source), source.project, label)
        return cached(key, lambda _: _file_or_folders(source, label))


def spot_in(folder: Folder, name: str) -> Spot:
    label = posixpath.normpath(posixpath.join(folder.label, name))
    return Spot(posixpath.join(folder.path, name), label, folder.governs, folder.guard)


def _file_or_folders(source: Opened, label: str) -> Pass:
    """The file that a source names, or the AGENTS.md of the folder that it names."""
    reader = InstructionsReader(source.tree, source.project)
    spot = Spot(source.root, label, None, source.guard)
    reader.add_first([spot, *(spot.below(name) for name in NAMES)])
    return reader.result


def _each_named(name: str, project: Project) -> tuple[Any, ...]:
    """Each file of this name above, in and below the workdir. Where there is no AGENTS.md, a CLAUDE.md counts."""
    choices = (*NAMES, ".claude/CLAUDE.md") if name == "AGENTS.md" else (name,)
    names = frozenset(choice.partition("/")[0] for choice in choices)
    below, warnings = project.below_workdir(names)
    folders = (*project.down_to_workdir(names), *below)

    def scan(last: Pass | None) -> Pass:
        reader = InstructionsReader(disk_tree(str(project.root)), root=str(project.root))
        for folder in folders:
            # In the home folder, .claude/CLAUDE.md is the user's, and no project's.
            own = choices[: len(NAMES)] if folder.guard.users_own else choices
            reader.add_first([spot_in(folder, choice) for choice in own])
        return reader.result

    return (*warnings, *cached((Instructions, name, folders), scan))
