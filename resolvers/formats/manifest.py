"""What a plugin's manifest and a marketplace's list of plugins say."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from resolvers.diagnostics import BadFile
from resolvers.formats.json_file import JsonFile, is_remark
from resolvers.products import PLUGIN_PARTS
from resolvers.secrets import without_credentials

_NAME = re.compile(r"\w[\w.@+-]{0,127}")
_PORTABLE_NAME = re.compile(r"(?!.*(?:--|\.\.))[a-z0-9](?:[a-z0-9.-]{0,62}[a-z0-9])?")
_PORTABLE_SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"
_PARTS = {part.field for part in PLUGIN_PARTS}
# These describe a plugin to somebody who is choosing one, and change nothing in a build.
_DESCRIPTIVE = {
    *("name", "displayName", "author", "publisher", "homepage", "repository", "license", "keywords", "logo", "icon"),
    *("metadata", "interface", "category", "tags", "relevance", "policy", "defaultEnabled", "source", "strict"),
}


class Definition(NamedTuple):
    """A manifest, or a plugin's entry in a marketplace. `parts` are the fields that say where its parts are."""

    name: str
    version: str | None
    parts: dict[str, Any]
    file: JsonFile


class Entry(NamedTuple):
    """A plugin in a marketplace. Its `path` is from the marketplace's folder, and is None if it is `elsewhere`."""

    definition: Definition
    path: str | None
    elsewhere: str = ""


def is_portable(file: JsonFile) -> bool:
    """Whether a manifest is that of an Agent Plugin, in any version."""
    return "agent-plugins.org" in str(file.data.get("$schema"))


def read_manifest(file: JsonFile) -> Definition:
    """Raises `BadFile` if the plugin cannot be used. Lesser faults are left in `file.diagnostics`."""
    if not is_portable(file):
        return _definition(file.data, file, _PARTS)
    if file.data["$schema"] != _PORTABLE_SCHEMA:
        fix = f'only Agent Plugins 1.0.0 is read: set "$schema" to {_PORTABLE_SCHEMA}'
        raise BadFile("bad-plugin", fix, file.line_of("$schema"))
    definition = _definition(file.data, file, parts=set())
    if not _PORTABLE_NAME.fullmatch(definition.name):
        fix = 'give it a "name" of up to 64 lower-case letters, digits, and single hyphens or dots between them'
        raise BadFile("bad-plugin", fix, file.line_of("name"))
    return definition


def read_marketplace(file: JsonFile) -> Iterator[Entry]:
    """Raises `BadFile` if there is no list. A bad entry costs that entry alone."""
    listed = file.data.get("plugins")
    if not isinstance(listed, list):
        raise BadFile("bad-plugin", 'list its plugins, as in "plugins": [{"name": "review", "source": "./review"}]')
    metadata = file.data.get("metadata")
    base = metadata.get("pluginRoot") if isinstance(metadata, dict) else None
    for entry in listed:
        try:
            yield _entry(entry if isinstance(entry, dict) else {}, file, base if isinstance(base, str) else ".")
        except BadFile as fault:
            file.diagnostics.append(fault.at(file.home.source))


def name_from(folder: str) -> str:
    """The name of a plugin that has no manifest."""
    return re.sub(r"[^\w.@+-]+", "-", folder).strip(".-") or "plugin"


def _entry(data: dict[str, Any], file: JsonFile, base: str) -> Entry:
    definition = _definition(data, file, _PARTS)
    match data.get("source"):
        case str(path) | {"source": "local", "path": str(path)} if "://" not in path:
            return Entry(definition, path if path.startswith(".") else posixpath.join(base, path))
        case {"source": "github", "repo": str(repo)}:
            return Entry(definition, None, f"https://github.com/{repo}")
        case str(url) | {"url": str(url)}:
            return Entry(definition, None, without_credentials(url))
        case dict():
            return Entry(definition, None, "a package or a command")
    fix = f'give {definition.name!r} a "source", such as "./plugins/{definition.name}"'
    raise BadFile("bad-plugin", fix, file.line_of(definition.name))


def _definition(data: dict[str, Any], file: JsonFile, parts: set[str | None]) -> Definition:
    name = data.get("name")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        fix = 'give the plugin a "name" of letters, digits and hyphens, such as "code-review"'
        raise BadFile("bad-plugin", fix, file.line_of(str(name)))
    for key, value in data.items():
        if value and key not in parts and key not in _DESCRIPTIVE and not is_remark(key):
            file.warn("unsupported", key, f"the field {key[:80]!r} is not applied: it is for another product")
    version = data.get("version")
    written = {key: value for key, value in data.items() if key in parts and value is not None}
    return Definition(name, version if isinstance(version, str) else None, written, file)
