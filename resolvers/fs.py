"""Artifacts in files: local paths, `~`, workdir-relative paths, fsspec URLs and package resources."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from resolvers.artifacts import AgentDef, Artifact, Skill
from resolvers.builtin.files import KIND_NAMES
from resolvers.builtin.files import FileResolver as FileResolver
from resolvers.builtin.plugin import PluginResolver, chosen_names
from resolvers.builtin.standard import ProjectPlaces, Standard, UserPlaces
from resolvers.git import GitResolver
from resolvers.instructions import Instructions
from resolvers.layering import Resolver
from resolvers.sources.places import Location, Place

_WOULD_TRUST_ANY = "would run the code of any repository that is opened"


def skills(
    path: Location, *, trusted: bool = False, storage_options: Mapping[str, object] | None = None
) -> FileResolver[Skill]:
    """The `SKILL.md` folders and single-file skills under `path`. Only a trusted source's `impl.py` files are read."""
    place = Place.of(path, storage_options)
    _check_trust("skills", place, trusted)
    return FileResolver(Skill, place, trusted)


def agents(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[AgentDef]:
    """The Markdown agent definitions under `path`."""
    return FileResolver(AgentDef, Place.of(path, storage_options))


def instructions(path: Location, *, storage_options: Mapping[str, object] | None = None) -> FileResolver[Instructions]:
    """One file and its imports. A bare name, such as "AGENTS.md", is each such file above, in and below the workdir."""
    return FileResolver(Instructions, Place.of(path, storage_options))


def plugin(path: Location, *, trusted: bool = False, only: Iterable[str] | None = None) -> Resolver[Artifact]:
    """All that a plugin's folder holds, under keys such as `plugin:name`. Only a trusted one's code runs.

    Of a marketplace, it is each plugin in that folder, or `only` those with these names.
    """
    place = Place.of(path)
    if not place.is_local:
        raise ValueError(f"fs.plugin({place!r}) needs a local folder: for a repository, use git.plugin(url)")
    _check_trust("plugin", place, trusted)
    return PluginResolver(place, trusted, chosen_names(only))


def standard(*, trusted: str | os.PathLike[str] | Literal[False] = False) -> list[Resolver[Artifact]]:
    """For `sources=`: all that Claude Code, Codex, Cursor and Copilot keep for the user, and then for the project.

    `trusted` names the folder of one project whose code may run, beside the user's. Any other workdir's does not.
    """
    if not trusted:
        return [UserPlaces(), ProjectPlaces()]
    place = Place.of("." if isinstance(trusted, bool) else trusted)
    if place.is_relative or not place.is_local:
        raise ValueError(
            f"fs.standard(trusted={trusted!r}) {_WOULD_TRUST_ANY}: "
            'give the project\'s folder as an absolute or ~ path, as in trusted="/srv/shop"'
        )
    return [UserPlaces(trusted=True), ProjectPlaces(trusted_in=os.path.expanduser(place.text))]


def standard_skills() -> list[Resolver[Skill]]:
    """The skills and commands of `standard()`, without those below the workdir."""
    return [UserPlaces(Skill), ProjectPlaces(Skill)]


def standard_agents() -> list[Resolver[AgentDef]]:
    """The agents of `standard()`, without those below the workdir."""
    return [UserPlaces(AgentDef), ProjectPlaces(AgentDef)]


def standard_instructions() -> list[Resolver[Instructions]]:
    """The instructions and rules of `standard()`."""
    return [UserPlaces(Instructions), ProjectPlaces(Instructions)]


def describe(resolver: object) -> dict[str, Any] | None:
    """A resolver of `fs` or `git` as JSON data for `restore`. None for any other, or with credentials or a package."""
    match resolver:
        case FileResolver(place=place) if place.is_plain_data:
            data: dict[str, Any] = {"kind": KIND_NAMES[resolver.kind], "path": place.text, "base": place.base}
        case PluginResolver(place=place):
            data = {"kind": "plugin", "path": place.text, "only": _as_list(resolver.only)}
        case Standard():
            data = {"kind": resolver.whose, "of": KIND_NAMES.get(resolver.kind), "trusted_in": resolver.trusted_in}
        case GitResolver() if not resolver.has_credentials:
            data = {"kind": "git", "url": resolver.url, "ref": resolver.ref, "path": resolver.path}
            data["only"] = _as_list(resolver.only)
        case _:
            return None
    return {**data, "trusted": resolver.trusted}


def restore(data: Mapping[str, Any]) -> Resolver[Any]:
    """The resolver that `describe` gave this data for."""
    kinds = {name: kind for kind, name in KIND_NAMES.items()}
    trusted = data.get("trusted", False)
    match data["kind"]:
        case "plugin":
            return PluginResolver(Place.of(data["path"]), trusted, chosen_names(data["only"]))
        case "user":
            return UserPlaces(kinds.get(data["of"]), trusted)
        case "project":
            return ProjectPlaces(kinds.get(data["of"]), trusted, data.get("trusted_in"))
        case "git":
            return GitResolver(data["url"], data["ref"], data["path"], chosen_names(data["only"]), trusted)
    return FileResolver(kinds[data["kind"]], Place.of(data["path"], base=data.get("base", "given")), trusted)


def _as_list(names: tuple[str, ...] | None) -> list[str] | None:
    return None if names is None else list(names)


def _check_trust(function: str, place: Place, trusted: bool) -> None:
    if trusted and place.is_relative:
        raise ValueError(
            f"fs.{function}({place!r}, trusted=True) {_WOULD_TRUST_ANY}: give an absolute path, a ~ path or a URL"
        )
