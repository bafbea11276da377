"""Reading files of instructions, and the files that they import."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.markdown import Mention, mentions, prose
from resolvers.formats.text import decode
from resolvers.instructions import Instructions
from resolvers.sources.cache import Pass
from resolvers.sources.guard import Guard, admit
from resolvers.sources.local import LocalTree
from resolvers.sources.places import Opened
from resolvers.sources.repository import leads_through
from resolvers.sources.tree import Tree, read_one

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_TEXT = 32_000_000
MAX_IMPORTS = 200
MAX_HOPS = 10
MAX_MENTIONS = 20_000
# Of the files that import another. Markdown that was made to be slow takes the parser many seconds a megabyte.
MAX_PARSED_TEXT = 2_000_000
MAX_PARSED_LINES = 100_000


class _File(NamedTuple):
    path: str
    """The real path."""
    governs: str | None
    guard: Guard
    """The rules for what it imports."""
    imported_by: str | None = None
    hops: int = 0


def scan_instructions(source: Opened) -> Pass:
    """The file that a source names, or the AGENTS.md of the folder that it names."""
    reader = InstructionsReader(source.tree, source.project)
    if not reader.add(source.root, None, source.guard):
        reader.add_first(source.root, NAMES, None, source.guard)
    return reader.result


class InstructionsReader:
    """One pass over a source. Whoever imports a file of the repository at `project`, that file stays a stranger's."""

    def __init__(self, tree: Tree, project: str | None = None) -> None:
        self.result = Pass(tree)
        self._tree = tree
        self._project = project
        self._included: set[tuple[str, str | None]] = set()
        self._imports = 0
        self._mentions = 0
        self._parsed_text = 0
        self._parsed_lines = 0

    def add_first(self, folder: str, names: Sequence[str], governs: str | None, guard: Guard) -> None:
        """Add the first of these files that the folder has."""
        for name in names:
            if self.add(posixpath.join(folder, name), governs, guard):
                return

    def add(self, path: str, governs: str | None, guard: Guard) -> bool:
        """Add a file and all that it imports, or a diagnostic. False if there is no file at this path."""
        self._imports = 0
        try:
            found = guard.follow(self._tree, path)
            if found is None or found.kind == "dir":
                return False
            # CLAUDE.md is often a link to AGENTS.md, which is then no stranger a file than the link.
            is_indirect = found.through_link and posixpath.basename(found.path) not in NAMES
            admit(self._tree, path, found.path, is_indirect=is_indirect)
            self._include(_File(found.path, governs, guard))
        except BadFile as fault:
            self.result.items.append(fault.at(self._tree.show(path)))
        return True

    def _include(self, file: _File) -> None:
        if (file.path, file.governs) in self._included:
            return
        self._included.add((file.path, file.governs))
        text = self._read(file)
        content = text.lstrip("\n").rstrip()
        if content:
            item = Instructions(
                content=content, dir=file.governs, source=self._source(file), imported_by=file.imported_by
            )
            self.result.items.append(item)
        for mention in self._imports_in(text, file):
            self._import(mention, file)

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
        for path in mention.targets(importer.path):
            try:
                found = importer.guard.follow(self._tree, path, imported=True)
                if found is None:
                    continue
                if found.kind != "dir":
                    guard = self._guard_within(path, importer.guard)
                    admit(self._tree, path, found.path, is_indirect=True)
                    self._include(_File(found.path, importer.governs, guard, self._source(importer), importer.hops + 1))
            except BadFile as fault:
                if not os.path.isdir(path):  # "@/" in a sentence about path aliases is not an import.
                    fix = f"the import of {self._tree.show(path)} is left out: {fault.fix}"
                    self._warn(fault.code, importer, mention.line, fix)
            return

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
                may_exist[mention.path] = any(map(self._may_be_a_file, mention.targets(file.path)))
            if may_exist[mention.path]:
                yield mention

    def _may_be_a_file(self, path: str) -> bool:
        if not isinstance(self._tree, LocalTree):
            return True  # Asking a server about each mention in code would cost more than parsing does.
        found = self._tree.locate(path)
        return found is not None and found.kind != "dir"

    def _stop_importing(self, file: _File, line: int, limit: str) -> None:
        self._warn("too-large", file, line, f"imports are not followed from here on: stay under {limit}")

    def _warn(self, code: str, file: _File, line: int, fix: str) -> None:
        self.result.items.append(Diagnostic(code, self._source(file), line, fix, "warning"))

    def _source(self, file: _File) -> str:
        """A path may hold bytes that are not UTF-8, which could not be stored."""
        return self._tree.show(file.path).encode(errors="backslashreplace").decode()
