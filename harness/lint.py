"""What `harness check` finds: the faults in each file, and those between files."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from urllib.parse import unquote

from pydantic_core import to_json

from durable import estimate_tokens, toolbox
from harness.factory import Harness
from harness.options import RESERVED_TOOLS, Folder
from harness.roles import matching
from harness.snapshot import Snapshot
from resolvers import WRITING_TOOLS, AgentDef, Diagnostic, Instructions, Skill, bundle, mentions, prose

__all__ = ["Findings", "check"]

# A relative path with an extension. Anything else, such as `[text](url)`, is as likely an example as a reference.
_LINK = re.compile(r"\]\(<?((?![/~])[^\s():#?<>{}$*\[\]]{1,500}\.\w{1,8})[>#? )]")
_ONE_WORD_LINE = re.compile(r"\s*(?:[-*] +)?(?P<word>\S+)\s*")


@dataclass(frozen=True)
class Findings:
    """`findings` are in file and line order. `tokens` estimates, by part, what each request starts with."""

    findings: tuple[Diagnostic, ...]
    tokens: Mapping[str, int]
    artifacts: int

    @property
    def errors(self) -> int:
        """How many findings are errors. The others are warnings."""
        return sum(item.severity == "error" for item in self.findings)


def check(h: Harness, workdir: Folder = None, *, strict: bool = False, ignore: Collection[str] = ()) -> Findings:
    """Lint what `h` compiles in `workdir`. `strict` makes each breach of the Agent Skills specification an error."""
    snap = h.snapshot(workdir)
    tools = sorted({*toolbox(h.options.tools, h.options.middleware), *RESERVED_TOOLS, *snap.library.function_names})
    found = [*snap.diagnostics, *_shadowed(snap), *_unknown_skills(snap), *_unknown_agents(snap)]
    for agent in snap.agents.values():
        found += _granted_tools(agent, tools)
        found += _forbidden_tools(agent, tools)
    for skill in snap.skills.values():
        found += _broken_references(skill, skill.body)
        if strict:
            found += _unknown_fields(skill)
    for item in snap.instructions:
        found += _broken_references(item, item.content)

    if strict:
        found = [replace(item, severity="error") if item.spec else item for item in found]
    kept = {item for item in found if item.code not in ignore}
    findings = sorted(kept, key=lambda item: (item.source, item.line, item.code, item.fix))
    return Findings(tuple(findings), _tokens(snap), len(snap.skills) + len(snap.agents) + len(snap.instructions))


def _shadowed(snap: Snapshot) -> Iterator[Diagnostic]:
    for catalog in (snap.skills, snap.agents):
        for key, losers in catalog.replaced.items():
            for old in losers:
                fix = f"{catalog[key].source} replaces {key!r}: rename one of them if you want both"
                yield Diagnostic("shadowed-name", old.source, _line(old, "name"), fix, "warning")


def _granted_tools(agent: AgentDef, tools: list[str]) -> Iterator[Diagnostic]:
    """Only warnings: definitions are shared between products, and the agent works with the tools that exist."""
    for written in agent.tools or ():
        if fault := _tool_fault(written, tools, if_scoped="grants nothing: write the bare name to grant"):
            code, fix = fault
            yield Diagnostic(code, agent.source, _line(agent, "(allowed.?)?tools"), fix, "warning")


def _forbidden_tools(agent: AgentDef, tools: list[str]) -> Iterator[Diagnostic]:
    for written in agent.disallowed_tools:
        if written in WRITING_TOOLS:
            continue  # `readonly: true` forbids these, whether or not this harness has them.
        if fault := _tool_fault(written, tools, if_scoped="forbids all of"):
            code, fix = fault
            yield Diagnostic(code, agent.source, _line(agent, "disallowed.?tools"), fix, "warning")


def _tool_fault(written: str, tools: list[str], if_scoped: str) -> tuple[str, str] | None:
    """The code and the fix for a name that matches no tool, or that has a scope, as `Bash(git *)` does."""
    bare, bracket, _ = written.partition("(")
    meant = ", ".join(matching(bare, tools))
    if not meant:
        return "unknown-tool", f"this harness has no tool {written!r}: {_remedy(bare, tools)}"
    if bracket:
        return "scoped-tool", f"{written!r} {if_scoped} {meant}, and limit its use with a Permissions rule"
    return None


def _unknown_skills(snap: Snapshot) -> Iterator[Diagnostic]:
    known = {*snap.skills, *(skill.name for skill in snap.skills.values())}
    for agent in snap.agents.values():
        for name in agent.skills or ():
            if name not in known:
                fix = f"there is no skill {name!r}: {_remedy(name, known)}"
                yield Diagnostic("unknown-skill", agent.source, _line(agent, "skills"), fix)


def _unknown_agents(snap: Snapshot) -> Iterator[Diagnostic]:
    known = {*snap.agents, *(agent.name for agent in snap.agents.values())}
    for skill in snap.skills.values():
        for name in skill.applies_to:
            if name not in known and name != "*":
                fix = f"there is no agent {name!r}: {_remedy(name, known)}"
                yield Diagnostic("unknown-agent", skill.source, _line(skill, "applies.?to"), fix)


def _unknown_fields(skill: Skill) -> Iterator[Diagnostic]:
    for key in skill.extra:
        fix = f'move "{key}" under "metadata": the specification has no such field'
        yield Diagnostic("unknown-field", skill.source, _line(skill, re.escape(key)), fix, spec=True)


def _remedy(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name.lower(), known, n=1, cutoff=0.7)
    return f"did you mean {near[0]!r}?" if near else "add it, or remove the name"


def _broken_references(item: Skill | Instructions, body: str) -> Iterator[Diagnostic]:
    """Links and imports, outside code, that lead to no file."""
    if "](" not in body and "@" not in body:
        return
    for line, path in _missing_files(item, body):
        fix = f"{path} does not exist: add the file, or correct the path"
        yield Diagnostic("broken-reference", item.source, line, fix)


def _missing_files(item: Skill | Instructions, body: str) -> list[tuple[int, str]]:
    if text := _local_text(item.source):
        folder = os.path.dirname(item.source)
        return _missing(item, text, lambda path: os.path.exists(os.path.join(folder, path)))
    if isinstance(item, Skill) and item.dir:
        # Of a remote skill, only the body and the bundle are known: not its lines, nor what is beside its folder.
        files = {*bundle.files(item), "SKILL.md"}
        missing = _missing(item, body, lambda path: path.startswith("../") or path.removeprefix("./") in files)
        return [(1, path) for _, path in missing]
    return []


def _missing(item: Skill | Instructions, text: str, exists: Callable[[str], bool]) -> list[tuple[int, str]]:
    if all(exists(path) for _, path in _references(item, text)):
        return []  # Whichever of them are in code, so the Markdown need not be parsed.
    return [(line, path) for line, path in _references(item, prose(text)) if not exists(path)]


def _references(item: Skill | Instructions, text: str) -> Iterator[tuple[int, str]]:
    """The line and the relative path of each link, and of each mention that can only be meant as an import."""
    lines = text.split("\n")
    for number, line in enumerate(lines, start=1):
        for path in _LINK.findall(line):
            yield number, unquote(path)
    if isinstance(item, Instructions):
        for number, path in mentions(text):
            line_match = _ONE_WORD_LINE.fullmatch(lines[number - 1])
            is_alone = line_match is not None and line_match["word"] == f"@{path}"
            if is_alone and path.endswith(".md") and not path.startswith(("/", "~")):
                yield number, path


def _local_text(source: str) -> str:
    """Artifacts keep no line numbers, so a local file is read again for them. Empty for any other source."""
    if not os.path.isabs(source):
        return ""
    try:
        return Path(source).read_text("utf-8-sig")
    except (OSError, ValueError):
        return ""


def _line(item: Skill | AgentDef, key_pattern: str) -> int:
    """The line of a field in the artifact's file, or else 1."""
    text = _local_text(item.source)
    found = re.search(rf"(?im)^[\"']?{key_pattern}[\"']?[ \t]*:", text)
    if found is None:
        return 1
    return text.count("\n", 0, found.start()) + 1


def _tokens(snap: Snapshot) -> dict[str, int]:
    def listed(named: Mapping[str, Skill] | Mapping[str, AgentDef]) -> int:
        return estimate_tokens("".join(f"- {key}: {item.description}\n" for key, item in named.items()))

    tokens = {
        "instructions": estimate_tokens("".join(item.content for item in snap.instructions if not item.nested)),
        "skills": listed(snap.env.skills),
        "agents": listed(snap.env.agents),
    }
    tokens["other prompt"] = max(0, estimate_tokens(snap.system_prompt) - sum(tokens.values()))
    tokens["tools"] = estimate_tokens("".join(to_json(tool.spec).decode() for tool in snap.tools.values()))
    return tokens
