"""Which files under a source's folder are its skills or agents."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from resolvers.diagnostics import BadFile, Diagnostic, SourceError
from resolvers.formats.vocabulary import PLUGIN_FOLDER, SKILL_POLICY
from resolvers.sources.folder_digest import digests_of
from resolvers.sources.guard import admit
from resolvers.sources.machine import DiskTree
from resolvers.sources.places import Opened
from resolvers.sources.remote import RemoteTree
from resolvers.sources.tree import MAX_ENTRIES, SKIPPED, Kind

MAX_DEPTH = 32
_SIDE_FILES = ("._", ".#")  # Those of macOS and of Emacs.
_DISABLED = ".disabled"
_MARKDOWN = (".md", ".markdown")


class Candidate(NamedTuple):
    """A file that may hold an artifact. A skill's may come with a `folder` of its own.

    In that may be an `impl.py` and Codex's `policy`. `files_digest` is that of the rest, if the listing tells it.
    """

    path: str
    stem: str
    scope: str
    folder: str | None = None
    impl: str | None = None
    policy: str | None = None
    files_digest: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        if self.impl or self.policy:
            return tuple(filter(None, (self.path, self.impl, self.policy)))
        return (self.path,)


class Layout:
    """One walk over a source of skills, or of agents. Every path that it gives is real."""

    def __init__(self, source: Opened, *, of_skills: bool, trusted: bool, is_of_a_plugin: bool) -> None:
        self._tree = source.tree
        self._root = source.root
        self._guard = source.guard
        self._of_skills = of_skills
        self._suffixes = _MARKDOWN if of_skills else (*_MARKDOWN, ".toml")
        self._trusted = trusted
        self._reports_plugins = of_skills and not is_of_a_plugin
        self._visited: set[str] = set()
        self.entries_seen = 0

    def find(self) -> Iterator[Candidate | Diagnostic]:
        """In order of path."""
        try:
            top = self._guard.follow(self._tree, self._root)
        except BadFile as fault:
            yield fault.at(self._tree.show(self._root))
            return
        if top is None:
            return
        name = posixpath.basename(self._root)
        if top.kind == "dir":
            yield from self._folder(top.path, name, scope="", depth=0)
        else:
            yield from self._lone_file(top.path, name)

    def _lone_file(self, path: str, name: str) -> Iterator[Candidate | Diagnostic]:
        """The source names a file, not a folder."""
        folder, real_name = posixpath.split(path)
        is_skill_file = name.lower() == "skill.md"
        if is_skill_file and self._of_skills and folder:
            for found in self._skill(folder, posixpath.basename(folder), "", {real_name: "file"}, real_name):
                yield found._replace(files_digest=None) if isinstance(found, Candidate) else found  # It is not listed.
        elif is_skill_file and not isinstance(self._tree, DiskTree):
            # Its folder may not be listable, but still gives it a name.
            url, _, _ = self._tree.show(path).partition("::")
            *_, folder_name, _ = url.split("/")
            yield Candidate(path, folder_name, "")
        else:
            stem, _ = posixpath.splitext(name)
            yield self._admitted(self._root, Candidate(path, stem, ""))

    def _folder(self, folder: str, name: str, scope: str, depth: int) -> Iterator[Candidate | Diagnostic]:
        try:
            entries = self._tree.list(folder)
        except BadFile as fault:
            if depth == 0:
                raise SourceError(f"cannot list {self._tree.show(folder)}: {fault.fix}") from None
            yield fault.at(self._tree.show(folder))
            return
        self._visited.add(folder)
        self.entries_seen += len(entries)
        if self._reports_plugins and PLUGIN_FOLDER in entries:
            fix = "only its skills are read here: for the rest, load it with --plugin or fs.plugin(path)"
            yield Diagnostic("plugin-not-loaded", self._tree.show(folder), 1, fix, "warning")
        if main := _skill_file(entries):
            if self._of_skills:
                yield from self._skill(folder, name, scope, entries, main)
            return  # A skill owns its folder.
        if depth > 0 and not name.startswith("."):
            scope = posixpath.join(scope, name)
        yield from self._children(folder, entries, scope, depth)

    def _children(
        self, folder: str, entries: Mapping[str, Kind], scope: str, depth: int
    ) -> Iterator[Candidate | Diagnostic]:
        inside = posixpath.join(folder, "")
        for name, kind in sorted(entries.items()):
            path = inside + name
            if self.entries_seen > MAX_ENTRIES or depth >= MAX_DEPTH:
                yield stopped_at(self._tree.show(path), f"{MAX_ENTRIES:,} files or {MAX_DEPTH} levels")
                return
            if name in SKIPPED or name.startswith(_SIDE_FILES):
                continue
            if name == _DISABLED and kind != "file":
                fix = "nothing in this folder is read: move out what you want to use"
                yield Diagnostic("disabled", self._tree.show(path), 1, fix, "warning")
                continue
            try:
                real, kind = self._follow(path, kind)
            except BadFile as fault:
                yield fault.at(self._tree.show(path))
                continue
            if real in self._visited:
                is_above = f"{folder}/".startswith(f"{real}/")
                code = "link-loop" if is_above else "duplicate-link"
                fix = f"remove the link: {self._tree.show(real)} is already read"
                yield Diagnostic(code, self._tree.show(path), 1, fix, "warning")
            elif kind == "dir":
                yield from self._folder(real, name, scope, depth + 1)
            elif name.lower().endswith(self._suffixes):
                self._visited.add(real)
                stem, _, _ = name.rpartition(".")
                yield self._admitted(path, Candidate(real, stem, scope))

    def _skill(
        self, folder: str, name: str, scope: str, entries: Mapping[str, Kind], main: str
    ) -> Iterator[Candidate | Diagnostic]:
        impl = None
        if "impl.py" in entries:
            path = posixpath.join(folder, "impl.py")
            if not self._trusted:
                fix = (
                    "not loaded: to run it, use `harness trust`, which covers the standard folders and plugins, "
                    "or list this source as fs.skills(path, trusted=True)"
                )
                yield Diagnostic("untrusted-code", self._tree.show(path), 1, fix, "warning")
            else:
                try:
                    impl, _ = self._follow(path, entries["impl.py"])
                except BadFile as fault:
                    yield fault.at(self._tree.show(path))
                    return
        path = posixpath.join(folder, main)
        try:
            real, _ = self._follow(path, entries[main])
            policy = self._policy(folder, entries)
        except BadFile as fault:
            yield fault.at(self._tree.show(path))
            return
        files_digest = self._files_digest(folder, main) if len(entries) > 1 else ""
        yield self._admitted(path, Candidate(real, name, scope, folder, impl, policy, files_digest))

    def _policy(self, folder: str, entries: Mapping[str, Kind]) -> str | None:
        subfolder, name = SKILL_POLICY
        if subfolder not in entries:
            return None
        real, kind = self._follow(posixpath.join(folder, subfolder), entries[subfolder])
        inside = self._tree.list(real) if kind == "dir" else {}
        if name not in inside:
            return None
        path, _ = self._follow(posixpath.join(real, name), inside[name])
        return path

    def _files_digest(self, folder: str, main: str) -> str | None:
        """A remote source has been listed whole, and asking it again for each skill would be slow."""
        tree = self._tree
        if not isinstance(tree, RemoteTree):
            return None
        marks = sorted((name, mark) for name, mark in tree.marks_below(folder) if name != main)
        return digests_of(marks).files

    def _admitted(self, written: str, candidate: Candidate) -> Candidate | Diagnostic:
        try:
            admit(self._tree, written, candidate.path)
        except BadFile as fault:
            return fault.at(self._tree.show(written))
        return candidate

    def _follow(self, path: str, kind: Kind) -> tuple[str, Kind]:
        if kind == "link" and (found := self._guard.follow(self._tree, path)):
            return found.path, found.kind
        return path, kind


def stopped_at(source: str, limit: str) -> Diagnostic:
    return Diagnostic("source-too-large", source, 1, f"not read from here on: stay under {limit}")


def _skill_file(entries: Mapping[str, Kind]) -> str | None:
    if "SKILL.md" in entries:
        return "SKILL.md"
    return min((name for name in entries if name.lower() == "skill.md"), default=None)
