"""The conventional places of the user and of the project, as sources."""

import os
import posixpath
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from resolvers.afar import far_project, way_to_root
from resolvers.artifacts import Artifact
from resolvers.builtin.files import KIND_NAMES, LIBRARY_KINDS, FileResolver, spot_in
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.instructions import Instructions
from resolvers.layering import OneKindResolver
from resolvers.products import KEPT, MOVED_BY, Kept
from resolvers.sources import machine
from resolvers.sources.cache import Pass, cached
from resolvers.sources.guard import Guard, content_of
from resolvers.sources.instructions import NAMES, InstructionsReader, Spot
from resolvers.sources.layers import Known, Layers
from resolvers.sources.local import disk_tree
from resolvers.sources.places import Place
from resolvers.sources.project import Folder, Project
from resolvers.sources.tree import Tree, inside

_USERS = tuple(kept for kept in KEPT if kept.path.startswith(("~/", "/")))
_PROJECTS = tuple(kept for kept in KEPT if kept not in _USERS)
_ALSO_THE_USERS = {kept.path.removeprefix("~/") for kept in _USERS}
_NAMES = frozenset(kept.path.partition("/")[0] for kept in _PROJECTS)


class _Present(NamedTuple):
    """A row of the table, where it was found. `owner` is the folder that its relative paths start from."""

    kept: Kept
    spot: Spot
    owner: str
    scope: str = ""


@dataclass(frozen=True, repr=False)
class Standard(Layers):
    """One half of `fs.standard()`, or only its artifacts of one `kind`."""

    kind: type[Artifact] | None = None
    trusted: bool = False
    trusted_in: str | None = None
    """The folder whose files are trusted, if it is in the workdir's project."""
    whose: ClassVar[str]

    def __repr__(self) -> str:
        return f"<the {self.whose}'s part of {_call(self.kind)}>"

    def layers(self, workdir: Path) -> Iterator[Any]:
        if self.kind:
            yield _Empty(self.kind)
        project = Project(workdir)
        found: list[_Present] = []
        for item in self._find(project):
            if not isinstance(item, _Present):
                yield Known((item,))
            elif machine.exists(item.spot.path) or _is_shut_off(item):
                found.append(item)
            elif item.kept.kind not in ("plugin", "unsupported"):  # Tools ask before they write there.
                yield Known((), Path(machine.real(item.spot.path)))
        if instructions := tuple(item for item in found if item.kept.kind == "instructions"):
            yield self._instructions(instructions, project)
        for item in found:
            yield self._layer(item, self._trusts(item, project))

    @abstractmethod
    def _find(self, project: Project) -> Iterable[_Present | Diagnostic]:
        """The places that may exist, lowest first."""

    @abstractmethod
    def _instructions(self, found: tuple[_Present, ...], project: Project) -> "_Instructions":
        """One reading of them all, since one file may import or override another."""

    def _wanted(self, table: Sequence[Kept]) -> list[Kept]:
        kinds = {**LIBRARY_KINDS, "instructions": Instructions}
        return [kept for kept in table if self.kind in (None, kinds.get(kept.kind))]

    def _trusts(self, item: _Present, project: Project) -> bool:
        """A clone inside the trusted folder is another project, and so is that path on another machine."""
        if self.trusted_in is None or machine.current():
            return self.trusted
        folder = os.path.realpath(self.trusted_in)
        return self.trusted or (inside(folder, str(project.root)) and inside(item.owner, folder))

    def _layer(self, item: _Present, trusted: bool) -> Any:
        kind, spot = item.kept.kind, item.spot
        match kind:
            case "instructions":
                return Known((), Path(machine.real(spot.path)))
            case "commands" | "skills" | "agents":
                place = Place(spot.path, guard=spot.guard)
                return FileResolver(LIBRARY_KINDS[kind], place, trusted, kind == "commands", item.scope)
            case "settings" | "hooks" | "servers":
                from resolvers.builtin.settings_file import SettingsFile
                from resolvers.formats.json_file import Home

                return SettingsFile(kind, Home(spot.path, item.owner, trusted=trusted), spot.guard)
            case "plugin" | "unsupported":
                return Known(cached(item, lambda _: _reported(item)))


class UserPlaces(Standard):
    """What the user keeps in the home folder."""

    whose = "user"

    def _find(self, project: Project) -> Iterator[_Present]:
        wanted = self._wanted(_USERS)
        for name in dict.fromkeys(_first_folder(kept) for kept in wanted):
            if not machine.exists(_users_folder(name)):
                wanted = [kept for kept in wanted if _first_folder(kept) != name]
        root = way_to_root(project.workdir, project) if any(kept.rules for kept in wanted) else None
        for kept in wanted:
            name = _first_folder(kept)
            folder = _users_folder(name)
            path = folder + kept.path.removeprefix(name)
            spot = Spot(path, kept.path, None, Guard(), globs_from=root)
            if machine.exists(path):
                spot = spot._replace(guard=Place(path).open(project.workdir).guard)
            yield _Present(kept, spot, folder)

    def _instructions(self, found: tuple[_Present, ...], project: Project) -> "_Instructions":
        strangers = Place("~").open(project.workdir).project
        return _Instructions(found, strangers, project=strangers)


class ProjectPlaces(Standard):
    """What a project keeps, from its root down to the workdir and below it."""

    whose = "project"

    def layers(self, workdir: Path) -> Iterator[Any]:
        far = far_project(workdir)
        if far is None:
            yield from super().layers(workdir)
            return
        if self.kind:
            yield _Empty(self.kind)
        yield from far.layers_of(self)

    def _find(self, project: Project) -> Iterator[_Present | Diagnostic]:
        wanted = self._wanted(_PROJECTS)
        for folder in project.down_to_workdir(_NAMES):
            yield from _in_folder(folder, wanted)
        if self.kind not in (None, Instructions):
            return  # A search would cost a build that reads only skills or agents more than all else.
        below, warnings = project.below_workdir(_NAMES)
        yield from warnings
        is_in_git = machine.exists(project.repo / ".git")
        for folder in below:
            is_the_projects = is_in_git and folder.guard.fence == str(project.repo)
            for item in _in_folder(folder, wanted):
                if machine.exists(item.spot.path):
                    yield from _from_below(item, folder, is_the_projects)

    def _instructions(self, found: tuple[_Present, ...], project: Project) -> "_Instructions":
        return _Instructions(found, str(project.root), root=str(project.root))


@dataclass(frozen=True)
class _Instructions:
    found: tuple[_Present, ...]
    top: str | None
    project: str | None = None
    root: str | None = None

    def resolve(self, workdir: Path) -> tuple[Any, ...]:
        return cached(self, lambda _: self._read())

    def _read(self) -> Pass:
        reader = InstructionsReader(disk_tree(self.top), self.project, self.root)
        for kept, spot, owner, _ in self.found:
            if kept.rules:
                reader.add_rules(spot, kept.rules)
            elif kept.replaces:
                reader.add_in_place_of(spot, posixpath.join(owner, kept.replaces))
            else:
                reader.add(spot)
        return reader.result


@dataclass(frozen=True, repr=False)
class _Empty(OneKindResolver[Any]):
    """It has only a kind, so that `standard_skills()` among agents is an error even with no files."""

    def resolve(self, workdir: Path) -> tuple[()]:
        return ()

    def __repr__(self) -> str:
        return _call(self.kind)


def _call(kind: type[Artifact] | None) -> str:
    return f"fs.standard_{KIND_NAMES[kind]}()" if kind else "fs.standard()"


def _is_shut_off(item: _Present) -> bool:
    """Whether settings may be in a folder that cannot be entered. Trying to read them then reports that."""
    folder = posixpath.dirname(item.spot.path)
    return item.kept.kind == "settings" and machine.is_shut(folder)


def _first_folder(kept: Kept) -> str:
    return "/".join(kept.path.split("/")[:2])


def _users_folder(name: str) -> str:
    moved = os.environ.get(MOVED_BY.get(name, ""))
    return os.path.abspath(os.path.expanduser(moved or name))


def _in_folder(folder: Folder, wanted: Sequence[Kept]) -> Iterator[_Present]:
    main = folder.in_main_checkout
    for kept in wanted:
        if folder.guard.users_own and kept.path in _ALSO_THE_USERS:
            continue
        is_borrowed = main and kept.is_personal and not machine.exists(posixpath.join(folder.path, kept.path))
        holder = main if main and is_borrowed else folder
        if kept.path.partition("/")[0] in holder.names:
            yield _Present(kept, spot_in(holder, kept.path), folder.path)


def _from_below(item: _Present, folder: Folder, is_the_projects: bool) -> Iterator[_Present | Diagnostic]:
    """What is used of a place below the workdir.

    Instructions apply once their folder is touched. Skills and agents take the folder as their scope. Settings would
    bind the whole session, so they are only reported.
    """
    kind = item.kept.kind
    if kind == "instructions":
        yield item
    elif not is_the_projects:
        return  # It belongs to another clone, or to one of many downloads.
    elif kind in ("settings", "hooks", "servers"):
        fix = f"it applies only when the workdir is {folder.governs} or below: start there, or move it up"
        yield Diagnostic("below-workdir", item.spot.path, 1, fix, "warning")
    else:
        yield item._replace(scope=folder.governs)


def _reported(item: _Present) -> Pass:
    """What there is to say of a file that is not applied."""
    kept, spot = item.kept, item.spot
    tree = disk_tree(spot.guard.fence)
    result = Pass(tree)
    try:
        if _is_another_name(tree, spot):
            return result
        if kept.only_with:
            text = (content_of(tree, spot.path, spot.guard) or b"").decode(errors="replace")
            if not re.search(kept.only_with, text):
                return result
        if kept.kind == "plugin":
            from resolvers.builtin.plugin_folder import declared_in

            result.items += declared_in(tree, item.owner, kept.path, spot.guard)
        else:
            result.items.append(Diagnostic("unsupported", spot.path, 1, kept.advice, "warning"))
    except BadFile as fault:
        if not kept.only_with:
            result.items.append(fault.warning_at(spot.path))
    return result


def _is_another_name(tree: Tree, spot: Spot) -> bool:
    """Whether it is a link to instructions that are read anyway, as GEMINI.md often is to AGENTS.md."""
    found = spot.guard.follow(tree, spot.path)
    return found is not None and found.through_link and posixpath.basename(found.path) in NAMES
