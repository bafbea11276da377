"""Reading the skills, commands or agents of one source."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

from resolvers.artifacts import Access, AgentDef, Skill
from resolvers.diagnostics import BadFile, Diagnostic
from resolvers.formats.agent import read_agent
from resolvers.formats.codex import read_policy
from resolvers.formats.skill import read_command, read_skill
from resolvers.formats.text import decode
from resolvers.sources.cache import Parsed, Pass
from resolvers.sources.clashes import under_their_folders_names
from resolvers.sources.layout import Candidate, Layout, stopped_at
from resolvers.sources.places import Opened, Place
from resolvers.sources.tree import MAX_FILE, MAX_TOTAL

_BYTES_PER_ENTRY = 200  # Roughly what a tree keeps of each file and folder.
_NOTES = frozenset({"readme", "license", "changelog", "contributing", "agents", "claude", "index"})
_LOCAL_ACCESS = {known: Access(files_digest=known) for known in (None, "")}
_SETTINGS_IN_TOML = ("config", "pyproject")


class Library:
    """One pass over a source of skills, or of agents. With `commands`, each lone file among the skills is a command.

    `scope` goes before every key, and `plugin_root` is the folder of the plugin that the source is part of.
    """

    def __init__(
        self,
        place: Place,
        source: Opened,
        *,
        of_skills: bool,
        trusted: bool,
        commands: bool = False,
        scope: str = "",
        plugin_root: str | None = None,
    ) -> None:
        self._place = place
        self._is_local = place.is_local
        self._source = source
        self._tree = source.tree
        self._of_skills = of_skills
        self._trusted = trusted
        self._commands = commands
        self._scope = scope
        self._plugin_root = plugin_root or ""

    def scan(self, last: Pass | None) -> Pass:
        """Reads only the files whose stamp changed since the last pass, and parses only those whose content did."""
        layout = Layout(
            self._source, of_skills=self._of_skills, trusted=self._trusted, is_of_a_plugin=bool(self._plugin_root)
        )
        found = list(layout.find())
        earlier = last.parsed if last else {}
        stamps = {entry: self._stamp(entry) for entry in found if isinstance(entry, Candidate)}
        new = Pass(self._tree, parsed=_unchanged(stamps, earlier))

        # Asked for together, so that a remote source is read in batches. They come lazily, in this order.
        changed = [path for candidate in stamps if candidate not in new.parsed for path in candidate.paths]
        blobs = self._tree.read(changed, MAX_FILE)
        for entry in found:
            if isinstance(entry, Diagnostic):
                new.items.append(entry)
                continue
            parsed = new.parsed.get(entry)
            if parsed is None:
                own_blobs = list(islice(blobs, len(entry.paths)))
                parsed = self._parsed(entry, stamps[entry], own_blobs, earlier.get(entry))
                new.parsed[entry] = parsed
            new.size += parsed.size
            if new.size > MAX_TOTAL:
                new.items.append(stopped_at(self._tree.show(entry.path), f"{MAX_TOTAL:,} bytes"))
                break
            new.items += parsed.items
        if self._of_skills:
            new.items = under_their_folders_names(new.items)
        new.size += _BYTES_PER_ENTRY * layout.entries_seen
        return new

    def _stamp(self, candidate: Candidate) -> Hashable:
        stamps = tuple(map(self._tree.stamp, candidate.paths))
        return None if None in stamps else stamps

    def _parsed(
        self, candidate: Candidate, stamp: Hashable, blobs: list[bytes | BadFile], earlier: Parsed | None
    ) -> Parsed:
        contents = []
        for path, blob in zip(candidate.paths, blobs, strict=True):
            if isinstance(blob, BadFile):
                return Parsed(stamp=None, checksum=None, size=0, items=[blob.at(self._tree.show(path))])
            contents.append(blob)
        checksum = hash(tuple(contents))
        if earlier and earlier.checksum == checksum:
            items = earlier.items
        else:
            items = self._parse(candidate, contents)
        return Parsed(stamp, checksum, sum(map(len, contents)), items)

    def _parse(self, candidate: Candidate, contents: list[bytes]) -> Sequence[Skill | AgentDef | Diagnostic]:
        texts = {}
        for path, content in zip(candidate.paths, contents, strict=True):
            try:
                _check_name(f"{path}{candidate.scope}{candidate.stem}")
                texts[path] = decode(content)
            except BadFile as fault:
                return [fault.at(self._tree.show(path))]
        if self._is_command(candidate) and _is_named_as_a_note(candidate):
            return []
        try:
            if self._of_skills:
                return self._skill(candidate, texts)
            return self._agent(candidate, texts[candidate.path])
        except BadFile as fault:
            if self._is_a_note(candidate, fault):
                return []
            return [fault.at(self._tree.show(candidate.path))]

    def _skill(self, candidate: Candidate, texts: Mapping[str, str]) -> list[Skill | Diagnostic]:
        text = texts[candidate.path]
        known: dict[str, Any] = {"scope": self._scope_of(candidate)}
        of_policy: list[Diagnostic] = []
        if candidate.folder is not None:
            known["dir"] = self._tree.show(candidate.folder)
            known["access"] = self._access(candidate.folder, candidate.files_digest)
        if candidate.impl:
            known["code"] = texts[candidate.impl]
        if candidate.policy:
            is_hidden, of_policy = read_policy(texts[candidate.policy], self._tree.show(candidate.policy))
            if is_hidden:
                known["disable_model_invocation"] = True
        if self._plugin_root:
            known["plugin_root"] = self._plugin_root
        read = read_command if self._is_command(candidate) else read_skill
        skill, warnings = read(text, source=self._tree.show(candidate.path), stem=candidate.stem, **known)
        if self._trusted and skill.commands:
            skill = skill.model_copy(update={"trusted": True})
        return [skill, *warnings, *of_policy]

    def _agent(self, candidate: Candidate, text: str) -> Sequence[AgentDef | Diagnostic]:
        agent, warnings = read_agent(
            text,
            source=self._tree.show(candidate.path),
            stem=candidate.stem,
            scope=self._scope_of(candidate),
            plugin_root=self._plugin_root,
            is_toml=_is_toml(candidate),
        )
        if agent is None:
            return warnings
        return [agent, *warnings]

    def _access(self, folder: str, files_digest: str | None) -> Access:
        if self._is_local:
            return _LOCAL_ACCESS[files_digest]
        access = self._place.access_to(folder)
        access.files_digest = files_digest
        return access

    def _scope_of(self, candidate: Candidate) -> str:
        if not (self._scope and candidate.scope):
            return self._scope or candidate.scope
        return f"{self._scope}:{candidate.scope}"

    def _is_command(self, candidate: Candidate) -> bool:
        return self._commands and candidate.folder is None

    def _is_a_note(self, candidate: Candidate, fault: BadFile) -> bool:
        """Collections keep notes beside their artifacts. Only a file that was meant as an artifact is at fault."""
        if candidate.folder is not None or fault.code == "too-large":
            return False
        name, _, _ = candidate.stem.partition(".")
        if _is_toml(candidate):
            return name in _SETTINGS_IN_TOML
        if fault.code == "no-frontmatter":
            return self._of_skills or name.lower() in _NOTES
        return name == "index" or _is_named_as_a_note(candidate)


def _is_named_as_a_note(candidate: Candidate) -> bool:
    """While "CHANGELOG.md" is a note, "changelog.md" may well be an artifact."""
    name, _, _ = candidate.stem.partition(".")
    return name == "readme" or (name.isupper() and name.lower() in _NOTES)


def _is_toml(candidate: Candidate) -> bool:
    return candidate.path.lower().endswith(".toml")


def _unchanged(stamps: Mapping[Candidate, Hashable], earlier: Mapping[Hashable, Parsed]) -> dict[Hashable, Parsed]:
    kept: dict[Hashable, Parsed] = {}
    for candidate, stamp in stamps.items():
        parsed = earlier.get(candidate)
        if parsed and stamp is not None and parsed.stamp == stamp:
            kept[candidate] = parsed
    return kept


def _check_name(name: str) -> None:
    if name.isprintable():
        return
    for char in name:
        is_undecoded_byte = "\ud800" <= char <= "\udfff"
        if char < " " or is_undecoded_byte:
            raise BadFile("bad-file-name", "rename it: the path is not UTF-8, or holds a control character")
