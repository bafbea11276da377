"""Reading files of instructions, and the files that they import."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.markdown import Mention, mentions, prose
from resolvers.formats.rule import NotApplied, read_rule
from resolvers.formats.text import decode
from resolvers.instructions import Instructions, gist
from resolvers.products import RuleFormat
from resolvers.sources import machine
from resolvers.sources.cache import Pass
from resolvers.sources.guard import Guard, admit
from resolvers.sources.machine import DiskTree
from resolvers.sources.repository import leads_through
from resolvers.sources.tree import SKIPPED, Tree, inside, read_one

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_TEXT = 32_000_000
MAX_IMPORTS = 200
MAX_HOPS = 10
MAX_RULE_FOLDERS = 10_000
MAX_MENTIONS = 20_000
# Of the files that import another. Markdown that was made to be slow takes the parser many seconds a megabyte.
MAX_PARSED_TEXT = 2_000_000
MAX_PARSED_LINES = 100_000


class Spot(NamedTuple):
    """Where instructions may be, what the model is told they are from, and the folder that they govern."""

    path: str
    label: str
    governs: str | None
    guard: Guard
    globs_from: str | None = None
    """For those that govern everywhere, the folder that a rule's globs start from."""

    def below(self, name: str) -> "Spot":
        label = posixpath.normpath(posixpath.join(self.label, name))
        return self._replace(path=posixpath.join(self.path, name), label=label)


class _File(NamedTuple):
    path: str
    """The real path."""
    label: str
    governs: str | None
    guard: Guard
    """The rules for what it imports."""
    globs: tuple[str, ...] = ()
    imported_by: str | None = None
    hops: int = 0


class InstructionsReader:
    """One pass over a source. Whoever imports a file of the repository at `project`, that file stays a stranger's.

    An import of a file below `root` is labelled with its path from there.
    """

    def __init__(self, tree: Tree, project: str | None = None, root: str | None = None) -> None:
        self.result = Pass(tree)
        self._tree = tree
        self._project = project
        self._root = root
        self._home = machine.named_home()
        self._included: set[tuple[str, str | None, tuple[str, ...]]] = set()
        self._overridden: set[tuple[str, str | None]] = set()
        self._listed: set[tuple[str, str | None]] = set()
        self._imports = 0
        self._mentions = 0
        self._parsed_text = 0
        self._parsed_lines = 0

    def add_first(self, spots: Sequence[Spot]) -> None:
        """Add the first of these that is a file."""
        for spot in spots:
            if self.add(spot):
                return

    def add(self, spot: Spot, format: RuleFormat | None = None) -> bool:
        """Add a file and all that it imports, or a diagnostic. False if there is no file at this path."""
        self._imports = 0
        try:
            file = self._file_at(spot)
            if file is None:
                return False
            if format is None:
                self._include(file)
            else:
                self._include_rule(file, format, spot.governs or spot.globs_from)
        except NotApplied as fault:
            self.result.items.append(fault.warning_at(self._tree.show(spot.path)))
        except BadFile as fault:
            self.result.items.append(fault.at(self._tree.show(spot.path)))
        return True

    def add_in_place_of(self, spot: Spot, replaced: str) -> None:
        """Add a file that overrides another. Unless it imports that one, no link, import or copy brings it back."""
        before = len(self.result.items)
        self.add(spot)
        added = {gist(item.content) for item in self.result.items[before:] if isinstance(item, Instructions)}
        with suppress(BadFile):  # It is reported when the file's own turn comes.
            file = self._file_at(spot._replace(path=replaced))
            if added and file and (text := gist(self._read(file))) and text not in added:
                self._overridden.add((text, spot.governs))
                fix = f"it is not read, as {spot.label} takes its place: to have both, import it from there"
                self._warn("overridden", file, 1, fix)

    def add_rules(self, spot: Spot, formats: Sequence[RuleFormat], depth: int = 0) -> None:
        """Add the rules in a folder and those below it, in order of path."""
        try:
            found = spot.guard.follow(self._tree, spot.path)
            if found is None or (found.path, spot.governs) in self._listed:
                return
            if found.kind != "dir":
                self._add_if_a_rule(spot, formats)
                return
            if depth > MAX_HOPS or len(self._listed) > MAX_RULE_FOLDERS:
                raise BadFile("too-large", f"keep rules in under {MAX_RULE_FOLDERS:,} folders, {MAX_HOPS} deep")
            self._listed.add((found.path, spot.governs))
            names = sorted(self._tree.list(found.path))
        except BadFile as fault:
            self.result.items.append(fault.at(self._tree.show(spot.path)))
            return
        for name in names:
            if not name.startswith(".") and name not in SKIPPED:
                self.add_rules(spot.below(name), formats, depth + 1)

    def _add_if_a_rule(self, spot: Spot, formats: Sequence[RuleFormat]) -> None:
        name = posixpath.basename(spot.path).lower()
        format = next((format for format in formats if name.endswith(format.ending)), None)
        if format is not None:
            self.add(spot, format)
        elif name.endswith((".md", ".mdc")) and name != "readme.md":
            fix = f"it is not read as a rule: end its name in {formats[0].ending}"
            self.result.items.append(Diagnostic("unsupported", self._tree.show(spot.path), 1, fix, "warning"))

    def _file_at(self, spot: Spot) -> _File | None:
        found = spot.guard.follow(self._tree, spot.path)
        if found is None or found.kind == "dir":
            return None
        # CLAUDE.md is often a link to AGENTS.md, which is then no stranger a file than the link.
        is_indirect = found.through_link and posixpath.basename(found.path) not in NAMES
        admit(self._tree, spot.path, found.path, is_indirect=is_indirect)
        return _File(found.path, spot.label, spot.governs, spot.guard)

    def _include(self, file: _File) -> None:
        if self._is_new(file):
            text = self._read(file)
            self._keep(file, text, text)

    def _include_rule(self, file: _File, format: RuleFormat, globs_from: str | None) -> None:
        text = self._read(file)
        rule = read_rule(text, format)
        if rule.globs:
            file = file._replace(governs=globs_from, globs=rule.globs)
        if self._is_new(file):
            self._keep(file, text, rule.body)

    def _is_new(self, file: _File) -> bool:
        key = (file.path, file.governs, file.globs)
        is_new = key not in self._included
        self._included.add(key)
        return is_new

    def _keep(self, file: _File, text: str, body: str) -> None:
        if self._overridden and (gist(body), file.governs) in self._overridden:
            return
        content = body.lstrip("\n").rstrip()
        if content and not self._only_points_back(content, file):
            item = Instructions(
                content=content,
                dir=file.governs,
                globs=file.globs,
                label=_storable(file.label),
                source=self._source(file),
                imported_by=file.imported_by,
            )
            self.result.items.append(item)
        for mention in self._imports_in(text, file):
            self._import(mention, file)

    def _only_points_back(self, content: str, file: _File) -> bool:
        """Whether all that it says is `@AGENTS.md`, which has been read. Where git cannot link, it leaves out the @."""
        pointer = gist(content).removeprefix("@")
        if file.imported_by or posixpath.basename(pointer) not in NAMES:
            return False
        target = posixpath.normpath(posixpath.join(posixpath.dirname(file.path), pointer))
        return target != file.path and (target, file.governs, file.globs) in self._included

    def _read(self, file: _File) -> str:
        if file.imported_by:
            self._imports += 1
        if file.hops > MAX_HOPS or self._imports > MAX_IMPORTS or self.result.size > MAX_TEXT:
            fix = f"stay under {MAX_IMPORTS} imports, {MAX_HOPS} deep, and {MAX_TEXT:,} bytes in all"
            raise BadFile("too-large", fix)
        data = read_one(self._tree, file.path)
        self.result.size += len(data)
        return decode(data)

    def _import(self, mention: Mention, importer: _File) -> None:
        """A fault in an import is reported at the line that asked for it."""
        for path in mention.targets(importer.path, self._home):
            try:
                found = importer.guard.follow(self._tree, path, imported=True)
                if found is None:
                    continue
                if found.kind != "dir":
                    guard = self._guard_within(path, importer.guard)
                    admit(self._tree, path, found.path, is_indirect=True)
                    label = self._label(mention, path, importer)
                    file = importer._replace(path=found.path, label=label, guard=guard, hops=importer.hops + 1)
                    self._include(file._replace(imported_by=self._source(importer)))
            except BadFile as fault:
                if not machine.is_folder(path):  # "@/" in a sentence about path aliases is not an import.
                    fix = f"the import of {self._tree.show(path)} is left out: {fault.fix}"
                    self._warn(fault.code, importer, mention.line, fix)
            return

    def _label(self, mention: Mention, path: str, importer: _File) -> str:
        """A name for an imported file that tells nothing of where this machine keeps things."""
        if self._root and inside(path, self._root):
            return posixpath.relpath(path, self._root)
        if mention.path.startswith("/"):
            return posixpath.basename(path)
        if mention.path.startswith("~/") and os.path.isabs(path):
            return f"~/{posixpath.relpath(path, self._home)}"
        step = posixpath.relpath(path, posixpath.dirname(importer.path) or ".")
        return posixpath.normpath(posixpath.join(posixpath.dirname(importer.label), step))

    def _guard_within(self, path: str, importers: Guard) -> Guard:
        """The rules for an imported file. Raises `BadFile` if it is a link of the project's that breaks them."""
        if importers.fence or not self._project or not leads_through(path, self._project):
            return importers
        guard = Guard(fence=self._project)
        guard.follow(self._tree, path)
        return guard

    def _imports_in(self, text: str, file: _File) -> list[Mention]:
        """The first mention in prose of each path. Most mentions name no file, which spares parsing the Markdown."""
        candidates = list(self._possible_imports(text, file))
        if not candidates:
            return []
        self._parsed_text += len(text)
        self._parsed_lines += text.count("\n")
        if self._parsed_text > MAX_PARSED_TEXT or self._parsed_lines > MAX_PARSED_LINES:
            limit = f"{MAX_PARSED_TEXT:,} characters and {MAX_PARSED_LINES:,} lines in the files that import others"
            self._stop_importing(file, candidates[0].line, limit)
            return []
        in_prose = set(mentions(prose(text)))
        firsts: dict[str, Mention] = {}
        for mention in candidates:
            if mention in in_prose:
                firsts.setdefault(mention.path, mention)
        return list(firsts.values())

    def _possible_imports(self, text: str, file: _File) -> Iterator[Mention]:
        may_exist: dict[str, bool] = {}
        for mention in mentions(text):
            if mention.path not in may_exist:
                self._mentions += 1
                if self._mentions > MAX_MENTIONS:
                    self._stop_importing(file, mention.line, f"{MAX_MENTIONS:,} @ mentions")
                    return
                may_exist[mention.path] = any(map(self._may_be_a_file, mention.targets(file.path, self._home)))
            if may_exist[mention.path]:
                yield mention

    def _may_be_a_file(self, path: str) -> bool:
        if not isinstance(self._tree, DiskTree):
            return True  # Asking a server about each mention in code would cost more than parsing does.
        found = self._tree.locate(path)
        return found is not None and found.kind != "dir"

    def _stop_importing(self, file: _File, line: int, limit: str) -> None:
        self._warn("too-large", file, line, f"imports are not followed from here on: stay under {limit}")

    def _warn(self, code: str, file: _File, line: int, fix: str) -> None:
        self.result.items.append(Diagnostic(code, self._source(file), line, fix, "warning"))

    def _source(self, file: _File) -> str:
        return _storable(self._tree.show(file.path))


def _storable(path: str) -> str:
    """A path may hold bytes that are not UTF-8, which could not be stored."""
    return path.encode(errors="backslashreplace").decode()
