"""Finding and reading AGENTS.md files, and the files that they import."""

import os
import posixpath
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from resolvers.artifacts import Instructions
from resolvers.cache import Pass
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats import decode
from resolvers.ignores import Ignores
from resolvers.trees import MAX_ENTRIES, MAX_FILE, SKIPPED, Kind, LocalTree, check_inside, home, repository

NAMES = ("AGENTS.md", "CLAUDE.md")
MAX_FOLDERS = 10_000
MAX_IMPORTS = 200
MAX_HOPS = 10
MAX_MENTIONS = 20_000
MAX_TEXT = 32_000_000

_FENCE = re.compile(r"[ \t>]*(?:[-*+] +|\d+[.)] +)?(`{3,}(?=[^`]*$)|~{3,})(.*)")
_SPAN = re.compile(r"(?<!`)(`{1,4})(?!`)(?:[^\n]|\n(?!\n)){1,1000}?(?<!`)\1(?!`)")
_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s`]){1,1000})")


class Rules:
    """One pass over a source of instructions, which it adds to `into`."""

    def __init__(self, into: Pass) -> None:
        self._into, self._tree = into, into.tree
        self._included: set[tuple[str, str | None]] = set()
        self._fence: str | None = None
        self._imports = self._mentions = self._work = 0

    def at(self, path: str) -> None:
        """The file at this path, or a folder's own AGENTS.md."""
        if self._include(path, None) == "dir":
            self._first(path, NAMES, None)

    def around(self, workdir: Path, repo: Path, name: str) -> None:
        """Each file of this name from the repository's root down to the workdir, then those below it."""
        names = NAMES if name == NAMES[0] else (name,)
        ignores = self._ignores(Ignores(), str(repo), ".git/info/exclude")
        for folder in reversed([workdir, *(up for up in workdir.parents if up.is_relative_to(repo))]):
            governs = Path(os.path.relpath(folder, workdir)).as_posix()
            dotted = (".claude/CLAUDE.md",) if names is NAMES and folder != home() else ()  # That one is the user's.
            self._first(str(folder), (*names, *dotted), governs)
            ignores = self._ignores(ignores, str(folder), ".gitignore")
        for below, governs in sorted(self._below(str(workdir), names, ignores)):
            # A clone below the workdir, or a download below the home folder, may not import its neighbours' files.
            own = repository(Path(below))
            self._fence = str(own) if os.path.lexists(own / ".git") or home().is_relative_to(repo) else None
            self._first(below, names, governs)

    def _below(self, workdir: str, names: Sequence[str], ignores: Ignores) -> Iterator[tuple[str, str]]:
        """Breadth first, so that a walk cut short has still seen the folders nearest the top."""
        queue, folders = deque([(workdir, "", ignores)]), 0
        while queue:
            folder, relative, ignores = queue.popleft()
            if folders >= MAX_FOLDERS or self._work > MAX_ENTRIES:
                fix = (
                    f"{names[0]} was not looked for from here on, past {MAX_FOLDERS:,} folders or {MAX_ENTRIES:,} "
                    "files: list generated folders in .gitignore, or choose a narrower workdir"
                )
                self._into.items.append(Diagnostic("walk-stopped", folder, 1, fix, "warning"))
                break
            folders += 1
            self._work += len(ignores.patterns) // 50  # So that a vast .gitignore ends the walk too.
            if relative and ignores.cover(folder):
                continue
            try:
                entries = self._tree.list(folder)
            except BadFile:
                continue
            self._work += len(entries)
            if relative and "pyvenv.cfg" in entries:
                continue
            if relative and any(name in entries for name in names):
                yield folder, relative
            children = [name for name, kind in entries.items() if kind == "dir" and name[0] != "."]
            if children and relative and ".gitignore" in entries:
                ignores = self._ignores(ignores, folder, ".gitignore")
            for name in sorted(children):
                if name not in SKIPPED and name.isprintable():
                    queue.append((posixpath.join(folder, name), posixpath.join(relative, name), ignores))
        self._into.size += 400 * folders

    def _ignores(self, outer: Ignores, folder: str, name: str) -> Ignores:
        path = posixpath.join(folder, name)
        self._tree.stamp(path)
        data = next(self._tree.read([path], MAX_FILE)) if os.path.isfile(path) else b""
        if isinstance(data, BadFile):
            return outer
        self._work += data.count(b"\n")
        return outer.with_file(folder, data.decode("utf-8-sig", "replace"))

    def _first(self, folder: str, names: Sequence[str], governs: str | None) -> None:
        for name in names:
            if self._include(posixpath.join(folder, name), governs) == "file":
                return

    def _include(self, path: str, governs: str | None, hops: int = 0, by: tuple[str, int] | None = None) -> Kind | None:
        """Add a file, then what it imports. A fault in an import is reported at the line that asked for it."""
        try:
            if not (found := self._tree.follow(path)) or found[1] == "dir":
                return found and found[1]
            check_inside(real := found[0], self._fence)
            if (real, governs) in self._included:
                return "file"
            self._included.add((real, governs))
            self._imports = self._imports + 1 if by else 0
            if hops > MAX_HOPS or self._imports > MAX_IMPORTS or self._into.size > MAX_TEXT:
                fix = f"stay under {MAX_IMPORTS} imports, {MAX_HOPS} deep, and {MAX_TEXT:,} bytes in all"
                raise BadFile("too-large", fix)
            if isinstance(data := next(self._tree.read([real], MAX_FILE)), BadFile):
                raise data
            self._into.size += len(data)
            text = decode(data)
        except BadFile as fault:
            if not by:
                self._into.items.append(fault.at(self._tree.show(path)))
            elif not os.path.isdir(path):  # "@/" in a sentence about path aliases is not an import.
                fix = f"the import of {self._tree.show(path)} is left out: {fault.fix}"
                self._into.items.append(Diagnostic(fault.code, *by, fix, "warning"))
            return "file"
        source = self._tree.show(real).encode(errors="backslashreplace").decode()
        if content := text.lstrip("\n").rstrip():
            self._into.items.append(Instructions(content=content, dir=governs, source=source))
        for line, target in _imports(text):
            self._mentions += 1
            if self._mentions > MAX_MENTIONS:
                fix = f"imports are not followed from here on: stay under {MAX_MENTIONS:,} @ mentions"
                self._into.items.append(Diagnostic("too-large", source, line, fix, "warning"))
                break
            # A sentence's full stop or bracket is not part of the path, unless such a file exists.
            for name in dict.fromkeys([target, target.partition("#")[0].rstrip(".,;:!?)*\"'")]):
                name = os.path.expanduser(name) if name[:2] == "~/" and isinstance(self._tree, LocalTree) else name
                joined = posixpath.normpath(posixpath.join(posixpath.dirname(real), name))
                if name and self._include(joined, governs, hops + 1, (source, line)):
                    break
        return "file"


def prose(text: str) -> Iterator[tuple[int, str]]:
    """The numbered lines of Markdown, without code blocks and code spans."""
    lines, fence = [], ""
    for line in text.split("\n"):
        match = _FENCE.match(line)
        lines.append("" if fence or match else line)
        if match and not fence:
            fence = match[1]
        elif match and match[1].startswith(fence) and not match[2].strip():
            fence = ""
    return enumerate(_SPAN.sub(lambda span: "`" + "\n" * span[0].count("\n"), "\n".join(lines)).split("\n"), 1)


def _imports(text: str) -> Iterator[tuple[int, str]]:
    """Each distinct `@path` outside code and comments, with its line."""
    seen, hidden = set(), False
    for number, line in prose(text) if "@" in text else ():
        hidden = hidden or line.lstrip().startswith("<!--")
        if hidden:
            _, closed, line = line.partition("-->")
            hidden = not closed
        for target in _IMPORT.findall(line):
            if target not in seen:
                seen.add(target)
                yield number, target.replace("\\ ", " ")
