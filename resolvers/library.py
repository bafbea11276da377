"""Finding and reading the skills or agents under one folder."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from resolvers.artifacts import AgentDef, Skill
from resolvers.cache import Parsed, Pass
from resolvers.diagnostics import BadFile, Diagnostic, SourceError
from resolvers.formats import decode, read_agent, read_skill
from resolvers.places import Place
from resolvers.trees import MAX_ENTRIES, MAX_FILE, MAX_TOTAL, SKIPPED, Kind, Tree

MAX_DEPTH = 32
_DOCUMENTS = frozenset({"readme", "license", "changelog", "contributing", "agents", "claude", "index"})


class _File(NamedTuple):
    path: str
    stem: str
    scope: str
    folder: str | None = None
    impl: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.impl) if self.impl else (self.path,)


@dataclass
class Library:
    """One pass over a source of skills, or of agents."""

    tree: Tree
    root: str
    place: Place
    skills: bool
    trusted: bool

    def scan(self, new: Pass, last: Pass) -> None:
        """Fill `new`, reading only the files whose stamp changed and parsing only those whose content did."""
        self._entered: dict[str, str] = {}
        self._entries = 0
        found = list(self._find())
        stamps = {file: tuple(map(self.tree.stamp, file.paths)) for file in found if isinstance(file, _File)}
        for file, stamp in stamps.items():
            if (old := last.parsed.get(file)) and old.stamp == stamp and None not in stamp:
                new.parsed[file] = old
        blobs = self.tree.read([path for file in stamps if file not in new.parsed for path in file.paths], MAX_FILE)
        for entry in found:
            if isinstance(entry, Diagnostic):
                new.items.append(entry)
                continue
            if not (parsed := new.parsed.get(entry)):
                data = tuple(islice(blobs, len(entry.paths)))
                sizes = [len(blob) for blob in data if isinstance(blob, bytes)]
                old, checksum, whole = last.parsed.get(entry), hash(data), len(sizes) == len(data)
                items = old.items if whole and old and old.checksum == checksum else self._parse(entry, *data)
                parsed = new.parsed[entry] = Parsed(whole and stamps[entry], checksum, sum(sizes), items)
            new.size += parsed.size
            if new.size > MAX_TOTAL:
                new.items.append(self._stopped(entry.path, f"{MAX_TOTAL:,} bytes"))
                break
            new.items += parsed.items
        new.size += 200 * self._entries

    def _find(self) -> Iterator[_File | Diagnostic]:
        try:
            top = self.tree.follow(self.root)
        except BadFile as fault:
            yield fault.at(self.tree.show(self.root))
            return
        if top is None:
            return
        (path, kind), name = top, posixpath.basename(self.root)
        if kind == "dir":
            yield from self._walk(path, name, "", 0)
        elif name.lower() == "skill.md" and self.skills and (folder := posixpath.dirname(path)):
            yield from self._skill(folder, posixpath.basename(folder), "", {posixpath.basename(path): "file"}, path)
        elif name.lower() == "skill.md" and not self.place.local:
            # A URL of the file alone, whose folder may not be listable.
            yield _File(path, self.tree.show(path).partition("::")[0].split("/")[-2], "")
        else:
            yield _File(path, posixpath.splitext(name)[0], "")

    def _walk(self, folder: str, name: str, scope: str, depth: int) -> Iterator[_File | Diagnostic]:
        try:
            entries = self.tree.list(folder)
        except BadFile as fault:
            if not depth:
                raise SourceError(f"cannot list {self.tree.show(folder)}: {fault.fix}") from None
            yield fault.at(self.tree.show(folder))
            return
        self._entered[folder] = name
        self._entries += len(entries)
        main = "SKILL.md" if "SKILL.md" in entries else min((n for n in entries if n.lower() == "skill.md"), default="")
        if main:
            if self.skills:
                yield from self._skill(folder, name, scope, entries, posixpath.join(folder, main))
            return
        if depth and not name.startswith("."):
            scope = posixpath.join(scope, name)
        for child, kind in sorted(entries.items()):
            path = posixpath.join(folder, child)
            if self._entries > MAX_ENTRIES or depth >= MAX_DEPTH:
                yield self._stopped(path, f"{MAX_ENTRIES:,} files or {MAX_DEPTH} levels")
                return
            if child in SKIPPED or child.startswith(("._", ".#")):  # macOS's and Emacs's side files.
                continue
            try:
                real, kind = self._follow(path, kind)
            except BadFile as fault:
                yield fault.at(self.tree.show(path))
                continue
            if real in self._entered:
                code = "link-loop" if f"{folder}/".startswith(f"{real}/") else "duplicate-link"
                fix = f"remove the link: {self.tree.show(real)} is already read"
                yield Diagnostic(code, self.tree.show(path), 1, fix, "warning")
            elif kind == "dir":
                yield from self._walk(real, child, scope, depth + 1)
            elif child.lower().endswith((".md", ".markdown")):
                self._entered[real] = child
                yield _File(real, child.rpartition(".")[0], scope)

    def _skill(
        self, folder: str, name: str, scope: str, entries: dict[str, Kind], main: str
    ) -> Iterator[_File | Diagnostic]:
        impl, path = None, posixpath.join(folder, "impl.py")
        try:
            if "impl.py" in entries and self.trusted:
                impl = self._follow(path, entries["impl.py"])[0]
            elif "impl.py" in entries:
                fix = "not loaded: to run it, list this source as fs.skills(path, trusted=True)"
                yield Diagnostic("untrusted-code", self.tree.show(path), 1, fix, "warning")
            path = main
            yield _File(self._follow(main, entries[main.rpartition("/")[2]])[0], name, scope, folder, impl)
        except BadFile as fault:
            yield fault.at(self.tree.show(path))

    def _follow(self, path: str, kind: Kind) -> tuple[str, Kind]:
        return (kind == "link" and self.tree.follow(path)) or (path, kind)

    def _parse(self, file: _File, *blobs: bytes | BadFile) -> Sequence[Skill | AgentDef | Diagnostic]:
        texts = []
        for path, blob in zip(file.paths, blobs, strict=True):
            try:
                if isinstance(blob, BadFile):
                    raise blob
                name = f"{path}{file.scope}{file.stem}"
                if not name.isprintable() and any(char < " " or "\ud800" <= char <= "\udfff" for char in name):
                    raise BadFile("bad-file-name", "rename it: the path is not UTF-8, or holds a control character")
                texts.append(decode(blob))
            except BadFile as fault:
                return [fault.at(self.tree.show(path))]
        source = self.tree.show(file.path)
        try:
            if not self.skills:
                return read_agent(texts[0], source, file.stem, file.scope)
            folder = None if file.folder is None else self.tree.show(file.folder)
            items = read_skill(texts[0], source, file.stem, file.scope, folder, texts[1] if file.impl else None)
        except BadFile as fault:
            # Collections keep notes beside their artifacts; only a file that was meant as one is a fault.
            stem, bare = file.stem.partition(".")[0], fault.code == "no-frontmatter"
            note = stem.lower() in _DOCUMENTS and (bare or stem.isupper() or stem in ("readme", "index"))
            if file.folder is None and fault.code != "too-large" and (note or (self.skills and bare)):
                return []
            return [fault.at(source)]
        if folder and not self.place.local:
            items[0].__dict__["_origin"] = self.place, file.folder  # For bundle, and out of every dump.
        return items

    def _stopped(self, path: str, limit: str) -> Diagnostic:
        return Diagnostic("source-too-large", self.tree.show(path), 1, f"not read from here on: stay under {limit}")
