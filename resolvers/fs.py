"""Artifacts in files: local paths, `~`, workdir-relative paths, fsspec URLs and package resources."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from resolvers.artifacts import AgentDef, Instructions, Skill
from resolvers.diagnostics import Diagnostic
from resolvers.layering import A
from resolvers.places import Base, Location, Place
from resolvers.trees import LocalTree, repository

_KIND_NAMES: dict[Any, str] = {Skill: "skills", AgentDef: "agents", Instructions: "instructions"}


@dataclass(frozen=True, repr=False)
class FileResolver(Generic[A]):
    """A source of one kind of artifact in files. Making one reads nothing."""

    kind: type[A]
    place: Place
    trusted: bool = False

    def resolve(self, workdir: Path) -> tuple[A | Diagnostic, ...]:
        """The artifacts as they are now, and a diagnostic for each bad file."""
        from resolvers.cache import cached
        from resolvers.library import Library
        from resolvers.rules import Rules

        if self.kind is Instructions and self.place.relative and re.fullmatch(r"(?i)[^/\\]+\.md", self.place.text):
            here, repo, name = Path(os.path.realpath(workdir)), repository(workdir), self.place.text
            return cached((here, repo, name), LocalTree(str(repo)), lambda new, _: Rules(new).around(here, repo, name))
        tree, root, key = self.place.open(workdir)
        if self.kind is Instructions:
            return cached((key, self.kind), tree, lambda new, _: Rules(new).at(root))
        library = Library(tree, root, self.place, self.kind is Skill, self.trusted)
        return cached((key, self.kind, self.trusted), tree, library.scan)

    def local_root(self, workdir: Path) -> Path | None:
        """The real path of the source's folder or file, whether or not it exists yet. None if it is not local."""
        path = self.place.path(workdir)
        return path and Path(os.path.realpath(path))

    def __repr__(self) -> str:
        return f"fs.{_KIND_NAMES[self.kind]}({self.place!r}{', trusted=True' * self.trusted})"


def skills(
    path: Location, *, trusted: bool = False, storage_options: Mapping[str, object] | None = None
) -> FileResolver[Skill]:
    """The `SKILL.md` folders and single-file skills under `path`. Only a trusted source's `impl.py` files are read."""
    place = Place(path, storage_options)
    if trusted and place.relative:
        raise ValueError(
            f"fs.skills({place!r}, trusted=True) would run the code of any repository that is opened: "
            "give an absolute path, a ~ path or a URL"
        )
    return FileResolver(Skill, place, trusted)


def agents(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[AgentDef]:
    """The Markdown agent definitions under `path`."""
    return FileResolver(AgentDef, Place(path, storage_options))


def instructions(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[Instructions]:
    """One file and its imports. A bare name, such as "AGENTS.md", is each such file above, in and below the workdir."""
    return FileResolver(Instructions, Place(path, storage_options))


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
    place = Place(data["path"], base=data.get("base", "given"))
    return FileResolver(kinds[data["kind"]], place, data.get("trusted", False))


def _standard(name: str) -> list[Place]:
    bases: tuple[tuple[str, Base], ...] = ("~/", "given"), ("", "root"), ("", "workdir")
    return [Place(f"{top}{dot}/{name}", base=base) for top, base in bases for dot in (".claude", ".agents")]
