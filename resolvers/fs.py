"""Artifacts in files: local paths, `~`, workdir-relative paths, fsspec URLs and package resources."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resolvers.artifacts import AgentDef, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.instructions import Instructions
from resolvers.layering import A, OneKindResolver
from resolvers.sources.cache import cached
from resolvers.sources.places import Location, Place
from resolvers.sources.repository import repository

_KIND_NAMES: dict[Any, str] = {Skill: "skills", AgentDef: "agents", Instructions: "instructions"}
_BARE_FILE_NAME = re.compile(r"(?i)[^/\\]+\.md")


@dataclass(frozen=True, repr=False)
class FileResolver(OneKindResolver[A]):
    """A source of one kind of artifact in files. Making one reads nothing."""

    place: Place
    trusted: bool = False

    def resolve(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        """The artifacts as they are now, and a diagnostic for each bad file."""
        if self.kind is not Instructions:
            return self._library(workdir)
        if self.place.is_relative and _BARE_FILE_NAME.fullmatch(self.place.text):
            return self._project_instructions(workdir)
        return self._instructions(workdir)

    def local_root(self, workdir: Path) -> Path | None:
        """The real path of the source's folder or file, whether or not it exists yet. None if it is not local."""
        if not self.place.is_local:
            return None
        return Path(os.path.realpath(self.place.local_path(workdir)))

    def __repr__(self) -> str:
        trust = ", trusted=True" if self.trusted else ""
        return f"fs.{_KIND_NAMES[self.kind]}({self.place!r}{trust})"

    def _library(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        from resolvers.sources.library import Library

        source = self.place.open(workdir)
        library = Library(self.place, source, of_skills=self.kind is Skill, trusted=self.trusted)
        return cached((self.kind, self.trusted, self.place.identity(source)), library.scan)

    def _instructions(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        from resolvers.sources.instructions import scan_instructions

        source = self.place.open(workdir)
        key = (self.kind, self.place.identity(source), source.project)
        return cached(key, lambda _: scan_instructions(source))

    def _project_instructions(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        from resolvers.sources.project import scan_project

        workdir = Path(os.path.realpath(workdir))
        repo = repository(workdir)
        name = self.place.text
        return cached((workdir, repo, name), lambda _: scan_project(workdir, repo, name))


def skills(
    path: Location, *, trusted: bool = False, storage_options: Mapping[str, object] | None = None
) -> FileResolver[Skill]:
    """The `SKILL.md` folders and single-file skills under `path`. Only a trusted source's `impl.py` files are read."""
    place = Place.of(path, storage_options)
    if trusted and place.is_relative:
        raise ValueError(
            f"fs.skills({place!r}, trusted=True) would run the code of any repository that is opened: "
            "give an absolute path, a ~ path or a URL"
        )
    return FileResolver(Skill, place, trusted)


def agents(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[AgentDef]:
    """The Markdown agent definitions under `path`."""
    return FileResolver(AgentDef, Place.of(path, storage_options))


def instructions(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[Instructions]:
    """One file and its imports. A bare name, such as "AGENTS.md", is each such file above, in and below the workdir."""
    return FileResolver(Instructions, Place.of(path, storage_options))


def standard_skills() -> list[FileResolver[Skill]]:
    """`.claude/skills` then `.agents/skills`, in the home folder, the repository's root and the workdir."""
    return [FileResolver(Skill, place) for place in _standard("skills")]


def standard_agents() -> list[FileResolver[AgentDef]]:
    """`.claude/agents` then `.agents/agents`, in the home folder, the repository's root and the workdir."""
    return [FileResolver(AgentDef, place) for place in _standard("agents")]


def standard_instructions() -> list[FileResolver[Instructions]]:
    """The user's `~/.claude/CLAUDE.md` and `~/.agents/AGENTS.md`, then the project's AGENTS.md files."""
    return [instructions(path) for path in ("~/.claude/CLAUDE.md", "~/.agents/AGENTS.md", "AGENTS.md")]


def describe(resolver: object) -> dict[str, Any] | None:
    """A file resolver as JSON data for `restore`. None for any other, and for one with credentials or in a package."""
    if not isinstance(resolver, FileResolver) or not resolver.place.is_plain_data:
        return None
    place = resolver.place
    return {"kind": _KIND_NAMES[resolver.kind], "path": place.text, "base": place.base, "trusted": resolver.trusted}


def restore(data: Mapping[str, Any]) -> FileResolver[Any]:
    """The resolver that `describe` gave this data for."""
    kinds = {name: kind for kind, name in _KIND_NAMES.items()}
    place = Place.of(data["path"], base=data.get("base", "given"))
    return FileResolver(kinds[data["kind"]], place, data.get("trusted", False))


def _standard(name: str) -> list[Place]:
    folders = [f".claude/{name}", f".agents/{name}"]
    return [
        *(Place(f"~/{folder}") for folder in folders),
        *(Place(folder, base="root") for folder in folders),
        *(Place(folder, base="workdir") for folder in folders),
    ]
