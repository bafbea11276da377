"""Reading a local folder that is a plugin, or a marketplace of them."""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from resolvers.afar import way_to_root
from resolvers.artifacts import PLUGIN_ROOT
from resolvers.builtin.files import LIBRARY_KINDS, FileResolver
from resolvers.builtin.settings_file import SettingsFile
from resolvers.diagnostics import BadFile, Diagnostic, SourceError
from resolvers.formats import settings
from resolvers.formats.json_file import Home, JsonFile
from resolvers.formats.manifest import Definition, Entry, is_portable, name_from, read_manifest, read_marketplace
from resolvers.formats.text import decode
from resolvers.plugins import Plugin
from resolvers.products import MANIFESTS, MARKETPLACES, PLUGIN_PARTS, PLUGIN_RULES, Kind, Part
from resolvers.sources.cache import Pass, cached
from resolvers.sources.guard import Guard, content_of
from resolvers.sources.instructions import InstructionsReader, Spot
from resolvers.sources.layers import Known
from resolvers.sources.local import disk_tree
from resolvers.sources.places import Place
from resolvers.sources.project import relative
from resolvers.sources.tree import Tree, inside

_REVERSED_DOMAIN = re.compile(r"[a-z]{2,3}(?:\.[a-z][\w-]+)+")


def layers_of(folder: str, trusted: bool, only: tuple[str, ...] | None) -> tuple[Any, ...]:
    """The layers of all the plugins in a real folder, or `only` of those with these names."""

    def scan(last: Pass | None) -> Pass:
        tree = disk_tree(folder)
        return Pass(tree, list(_Shelf(tree, folder, trusted, only).layers()))

    return cached((Plugin, folder, trusted, only), scan)


def declared_in(tree: Tree, folder: str, name: str, guard: Guard) -> list[Plugin]:
    """The plugins that a manifest or a marketplace declares, none of them loaded. Raises `BadFile`."""
    source = posixpath.join(folder, name)
    file = _json_file(tree, source, guard)
    if file is None:
        return []
    if name in MANIFESTS:
        return [Plugin(name=read_manifest(file).name, source=source, dir=folder, loaded=False)]
    plugins = []
    for entry in read_marketplace(file):
        path = None if entry.path is None else posixpath.normpath(posixpath.join(folder, entry.path))
        plugins.append(Plugin(name=entry.definition.name, source=source, dir=path, loaded=False))
    return plugins


class _Shelf:
    """The plugins in one folder: those that its marketplace lists, and the folder itself if it is one."""

    def __init__(self, tree: Tree, folder: str, trusted: bool, only: tuple[str, ...] | None) -> None:
        self._tree = tree
        self._folder = folder
        self._trusted = trusted
        self._only = only

    def layers(self) -> Iterator[Any]:
        itself = _PluginFolder(self._tree, self._folder, self._trusted)
        name = next((name for name in MARKETPLACES if self._tree.locate(f"{self._folder}/{name}")), None)
        if name is None:
            self._check_names([itself.name])
            yield from itself.layers()
            return
        source = f"{self._folder}/{name}"
        try:
            file = _json_file(self._tree, source, Guard(self._folder))
            entries = list(read_marketplace(file)) if file else []
        except BadFile as fault:
            yield Known((fault.at(source),))
            entries, file = [], None
        # A repository that is one plugin often lists itself by its URL, or not at all.
        is_listed = any(entry.path is not None and posixpath.normpath(entry.path) == "." for entry in entries)
        own = [itself.name] if itself.has_manifest and not is_listed else []
        entries = [entry for entry in entries if entry.definition.name not in own]
        if file:
            self._check_names([*own, *(entry.definition.name for entry in entries)])
        if own and self._is_chosen(itself.name):
            yield from itself.layers()
        for entry in entries:
            if self._is_chosen(entry.definition.name):
                yield from self._listed(entry)
        if file:
            yield Known(tuple(file.diagnostics), Path(source))

    def _listed(self, entry: Entry) -> Iterator[Any]:
        name, file = entry.definition.name, entry.definition.file
        if entry.path is None:
            fix = f"{name!r} is not fetched from {entry.elsewhere}: list it as a source, with git.plugin(url)"
            file.warn("plugin-not-loaded", name, fix)
            return
        folder = _located(self._tree, self._folder, entry.path, file)
        if folder is not None:
            is_shared = folder == self._folder
            yield from _PluginFolder(self._tree, folder, self._trusted, entry.definition, is_shared).layers()

    def _is_chosen(self, name: str) -> bool:
        return self._only is None or name in self._only

    def _check_names(self, names: Sequence[str]) -> None:
        if unknown := [name for name in self._only or () if name not in names]:
            raise SourceError(f"{self._folder} has no plugin {unknown[0]!r}: choose among {', '.join(names)}")


class _PluginFolder:
    """One plugin. `entry` is what a marketplace says of it, and `is_shared` that its folder is the marketplace's."""

    def __init__(
        self, tree: Tree, root: str, trusted: bool, entry: Definition | None = None, is_shared: bool = False
    ) -> None:
        self._tree = tree
        self._root = root
        self._guard = Guard(root)
        self._trusted = trusted
        self._entry = entry
        self._is_shared = is_shared
        self._faults: list[Diagnostic] = []
        self._manifests = self._read_manifests()
        self._definitions = [*self._manifests, entry] if entry else self._manifests
        self.has_manifest = bool(self._manifests or self._faults)
        # Several entries that share a folder must not all take the name in its manifest.
        named_by = entry if entry and is_shared else next(iter(self._definitions), None)
        self.name = named_by.name if named_by else name_from(os.path.basename(root))

    def layers(self) -> Iterator[Any]:
        if self._faults:
            yield Known(tuple(fault.of_a_guard() if self._may_guard() else fault for fault in self._faults))
            return
        parts = [layer for part in PLUGIN_PARTS for layer in self._part(part)]
        if not self._tree.locate(f"{self._root}/skills") and not self._written("skills"):
            parts += self._skills_at_the_top(is_all_there_is=not parts)
        if not parts and not self._definitions:
            raise SourceError(f"{self._root} is not a plugin: it has no plugin.json, skills, commands, agents or hooks")
        yield from parts
        source = self._definitions[0].file.home.source if self._definitions else self._root
        version = next((item.version for item in self._definitions if item.version), None)
        notes = [note for manifest in self._manifests for note in manifest.file.diagnostics]
        notes += self._extension_folders()
        if not parts:
            fix = f"{self.name!r} holds nothing that is read: put its parts in skills/, commands/ or agents/"
            notes.append(Diagnostic("bad-plugin", source, 1, fix, "warning"))
        yield Known((Plugin(name=self.name, version=version, dir=self._root, source=source), *notes), Path(self._root))

    def _may_guard(self) -> bool:
        parts = [part for part in PLUGIN_PARTS if settings.may_guard(part.kind, trusted=self._trusted)]
        return any(self._tree.locate(f"{self._root}/{path}") for part in parts for path in part.paths)

    def _read_manifests(self) -> list[Definition]:
        """The portable manifest, which only names the plugin, and the first of any product's own."""
        manifests = []
        for name in MANIFESTS:
            source = f"{self._root}/{name}"
            try:
                file = _json_file(self._tree, source, self._guard)
                if file is None:
                    continue
                manifests.append(read_manifest(file))
                if not is_portable(file):
                    break
            except BadFile as fault:
                self._faults.append(fault.at(source))
                break
        return manifests

    def _extension_folders(self) -> Iterator[Diagnostic]:
        """An Agent Plugin keeps what is for one product alone in a folder that is named like `com.example.client`."""
        if any(is_portable(manifest.file) for manifest in self._manifests):
            for name, kind in sorted(self._tree.list(self._root).items()):
                if kind == "dir" and _REVERSED_DOMAIN.fullmatch(name):
                    yield Diagnostic("unsupported", f"{self._root}/{name}", 1, "it is for another product", "warning")

    def _written(self, field: str | None) -> list[tuple[Any, JsonFile]]:
        """Each path or inline value that the manifest or the marketplace gives in a field."""
        written = []
        for definition in self._definitions:
            value = definition.parts.get(field or "", [])
            written += [(item, definition.file) for item in (value if isinstance(value, list) else [value])]
        return written

    def _part(self, part: Part) -> Iterator[Any]:
        written = self._written(part.field)
        usual = [path for name in part.paths if self._tree.locate(path := f"{self._root}/{name}")]
        if part.kind == "unsupported":
            yield from self._unsupported(part, written, usual)
            return
        paths = []
        for value, file in written:
            if isinstance(value, str):
                paths.append(_located(self._tree, self._root, value, file))
            elif isinstance(value, dict) and part.kind in ("hooks", "servers"):
                yield self._inline(part, value, file)
            else:
                file.reject(part.field or "", f'write "{part.field}" as a path in the plugin, or a list of them')
        chosen = [path for path in paths if path is not None]
        picks_its_own = self._is_shared and self._entry is not None and part.field in self._entry.parts
        is_replaced = bool(written) and (picks_its_own or not part.field_adds)
        if not is_replaced:
            chosen = [*usual, *(path for path in chosen if not any(inside(path, folder) for folder in usual))]
        elif not picks_its_own:
            yield from self._passed_over(part, usual, chosen)
        for path in dict.fromkeys(chosen):
            yield self._layer(part.kind, path)

    def _unsupported(self, part: Part, written: Sequence[tuple[Any, JsonFile]], usual: Sequence[str]) -> Iterator[Any]:
        if written:
            _, file = written[0]
            file.warn("unsupported", part.field or "", part.advice)
        elif usual:
            yield Known((Diagnostic("unsupported", usual[0], 1, part.advice, "warning"),))

    def _passed_over(self, part: Part, usual: Sequence[str], chosen: Sequence[str]) -> Iterator[Known]:
        for folder in usual:
            if not any(inside(path, folder) or inside(folder, path) for path in chosen):
                fix = f'it is not read, as the manifest\'s "{part.field}" replaces it: list it there too'
                yield Known((Diagnostic("overridden", folder, 1, fix, "warning"),))

    def _skills_at_the_top(self, is_all_there_is: bool) -> list[Any]:
        """A plugin may be one skill, and a plain library of skills may be named as a plugin."""
        self._tree.stamp(self._root)
        is_a_library = is_all_there_is and _has_a_skill(self._tree, self._root, depth=3)
        if is_a_library or self._tree.locate(f"{self._root}/SKILL.md"):
            return [self._layer("skills", self._root)]
        return []

    def _layer(self, kind: Kind, path: str) -> Any:
        if kind == "instructions":
            return _Rules(Spot(path, f"{self.name}:{relative(path, self._root)}", None, self._guard))
        if kind in LIBRARY_KINDS:
            place = Place(path, guard=self._guard)
            return FileResolver(LIBRARY_KINDS[kind], place, self._trusted, kind == "commands", self.name, self._root)
        return SettingsFile(kind, self._home(path), self._guard)

    def _inline(self, part: Part, value: dict[str, Any], file: JsonFile) -> Known:
        field = part.field or ""
        text = json.dumps(value if field in value else {field: value})
        items = settings.read(part.kind, text, self._home(file.home.source))
        line = file.line_of(field)
        return Known(tuple(replace(item, line=line) if isinstance(item, Diagnostic) else item for item in items))

    def _home(self, source: str) -> Home:
        return Home(source, self._root, self.name, self._root, self._trusted)


@dataclass(frozen=True)
class _Rules:
    """A plugin's rules, whose globs start from the root of whichever project it is used in."""

    spot: Spot

    def resolve(self, workdir: Path) -> tuple[Any, ...]:
        spot = self.spot._replace(globs_from=way_to_root(workdir))

        def scan(last: Pass | None) -> Pass:
            reader = InstructionsReader(disk_tree(spot.guard.fence))
            reader.add_rules(spot, PLUGIN_RULES)
            return reader.result

        return cached((_Rules, spot), scan)


def _has_a_skill(tree: Tree, folder: str, depth: int) -> bool:
    """Whether there is a SKILL.md in this folder, or at most `depth` folders below it."""
    try:
        entries = tree.list(folder)
    except BadFile:
        return False
    if "SKILL.md" in entries:
        return True
    below = (tree.locate(f"{folder}/{name}") for name, kind in entries.items() if depth and kind != "file")
    return any(_has_a_skill(tree, found.path, depth - 1) for found in below if found and found.kind == "dir")


def _json_file(tree: Tree, path: str, guard: Guard) -> JsonFile | None:
    data = content_of(tree, path, guard)
    return None if data is None else JsonFile(decode(data), Home(path))


def _located(tree: Tree, root: str, written: str, file: JsonFile) -> str | None:
    """The real path that a manifest names. If that is missing or outside `root`, None and a diagnostic in the file."""
    path = posixpath.normpath(posixpath.join(root, written.removeprefix(f"{PLUGIN_ROOT}/")))
    try:
        if not inside(path, root) or "\0" in path:
            raise BadFile("outside-repository", "a path here starts with ./ and stays in the plugin's folder")
        found = Guard(root).follow(tree, path)
        if found is None:
            raise BadFile("bad-plugin", "nothing is there: add it, or correct the path")
    except BadFile as fault:
        file.reject(written, f"{written[:200]!r} is left out: {fault.fix}", code=fault.code)
        return None
    return found.path
