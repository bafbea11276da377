"""What `harness check` finds: the faults in each file, and those between files."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from pydantic_core import to_json

from durable import estimate_tokens, toolbox
from harness.factory import Harness
from harness.options import RESERVED_TOOLS, Folder
from harness.roles import matching
from harness.snapshot import Snapshot
from resolvers import WRITING_TOOLS, AgentDef, Catalog, Diagnostic, Instructions, Skill, bundle, prose

__all__ = ["Findings", "check"]

# A relative path with an extension. Anything else, such as `[text](url)`, is as likely an example as a reference.
_LINK = re.compile(r"\]\(<?((?![/~])[^\s():#?<>{}$*\[\]]{1,500}\.\w{1,8})[>#? )]")
_IMPORT = re.compile(r"^\s*(?:[-*] +)?@((?![/~])[^\s@]+\.md)\s*$")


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
    snap, options = h.snapshot(workdir), h.options
    tools = {
        *toolbox(options.tools, options.middleware),
        *RESERVED_TOOLS,
        *snap.library.function_names,
    }
    found = [*snap.diagnostics, *_shadowed(snap)]
    for agent in snap.agents.values():
        found += _tools(agent, sorted(tools))
    found += _unknown("skill", "skills", ((agent, agent.skills) for agent in snap.agents.values()), snap.skills)
    found += _unknown(
        "agent", "applies.?to", ((skill, skill.applies_to) for skill in snap.skills.values()), snap.agents
    )
    for skill in snap.skills.values():
        found += _references(skill, skill.body)
        for key in skill.extra if strict else ():
            fix = f'move "{key}" under "metadata": the specification has no such field'
            found.append(Diagnostic("unknown-field", skill.source, _line(skill, re.escape(key)), fix, spec=True))
    for item in snap.instructions:
        found += _references(item, item.content)
    kept = {
        replace(item, severity="error") if strict and item.spec else item for item in found if item.code not in ignore
    }
    findings = tuple(sorted(kept, key=lambda item: (item.source, item.line, item.code, item.fix)))
    return Findings(findings, _tokens(snap), len(snap.skills) + len(snap.agents) + len(snap.instructions))


def _shadowed(snap: Snapshot) -> Iterator[Diagnostic]:
    for catalog in (snap.skills, snap.agents):
        for key, losers in catalog.replaced.items():
            for old in losers:
                fix = f"{catalog[key].source} replaces {key!r}: rename one of them if you want both"
                yield Diagnostic("shadowed-name", old.source, _line(old, "name"), fix, "warning")


def _tools(agent: AgentDef, tools: list[str]) -> Iterator[Diagnostic]:
    for field, names in ("(allowed.?)?tools", agent.tools or ()), ("disallowed.?tools", agent.disallowed_tools):
        for written in names:
            bare, scoped, _ = written.partition("(")
            meant = ", ".join(matching(bare, tools))
            if meant and scoped:
                effect = "forbids all of" if field.startswith("dis") else "grants nothing: write the bare name to grant"
                code, fix = "scoped-tool", f"{written!r} {effect} {meant}, and limit its use with a Permissions rule"
            elif not meant and not (field.startswith("dis") and written in WRITING_TOOLS):  # Implied by "readonly".
                code, fix = "unknown-tool", f"this harness has no tool {written!r}: {_remedy(bare, tools)}"
            else:
                continue
            # Only a warning: definitions are shared between products, and the agent works with the tools that exist.
            yield Diagnostic(code, agent.source, _line(agent, field), fix, "warning")


def _unknown(
    kind: Literal["skill", "agent"],
    field: str,
    uses: Iterable[tuple[Skill | AgentDef, tuple[str, ...] | None]],
    catalog: Catalog[Skill] | Catalog[AgentDef],
) -> Iterator[Diagnostic]:
    known = {*catalog, *(item.name for item in catalog.values())}
    for user, names in uses:
        for name in names or ():
            if name not in known and (kind, name) != ("agent", "*"):
                fix = f"there is no {kind} {name!r}: {_remedy(name, known)}"
                yield Diagnostic(f"unknown-{kind}", user.source, _line(user, field), fix)


def _remedy(name: str, known: Iterable[str]) -> str:
    near = get_close_matches(name.lower(), known, 1, 0.7)
    return f"did you mean {near[0]!r}?" if near else "add it, or remove the name"


def _references(item: Skill | Instructions, body: str) -> Iterator[Diagnostic]:
    """Links and imports, outside code, that lead to no file."""
    if "](" not in body and "@" not in body:
        return
    if text := _text(item.source):
        folder = os.path.dirname(item.source)
        targets = [(at, path) for at, path in _targets(text, item) if not os.path.exists(os.path.join(folder, path))]
    elif isinstance(item, Skill) and item.dir:
        files = {*bundle.files(item), "SKILL.md"}
        inside = ((at, path) for at, path in _targets(body, item) if not path.startswith("../"))
        targets = [(1, path) for _, path in inside if path.removeprefix("./") not in files]
    else:
        return
    for at, path in targets:
        yield Diagnostic(
            "broken-reference", item.source, at, f"{path} does not exist: add the file, or correct the path"
        )


def _targets(text: str, item: Skill | Instructions) -> Iterator[tuple[int, str]]:
    for at, row in prose(text):
        yield from ((at, unquote(path)) for path in _LINK.findall(row))
        if isinstance(item, Instructions):
            yield from ((at, path) for path in _IMPORT.findall(row))


def _text(source: str) -> str:
    """Artifacts keep no line numbers, so a local file is read again for them."""
    with suppress(OSError, ValueError):
        return Path(source).read_text("utf-8-sig") if os.path.isabs(source) else ""
    return ""


def _line(item: Skill | AgentDef, field: str) -> int:
    text = _text(item.source)
    found = re.search(rf"(?im)^[\"']?{field}[\"']?[ \t]*:", text)
    return text.count("\n", 0, found.start()) + 1 if found else 1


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
