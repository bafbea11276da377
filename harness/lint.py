"""What `harness check` finds: the faults in each file, and those between files."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from durable import AnyTool, estimate_tokens, toolbox
from harness.builtin import stand_ins
from harness.builtin.skills import forking
from harness.costs import Cost, costs
from harness.factory import Harness
from harness.index import findability
from harness.options import RESERVED_TOOLS, Folder, Options
from harness.roles import agents_named_by
from harness.scripts import script_fault, unset_variables
from harness.snapshot import Snapshot
from harness.tool_names import grants, is_group, is_of_server, slip_for
from resolvers import Diagnostic, Hook, Instructions, Server, Skill, bundle, mentions, prose

__all__ = ["Cost", "Findings", "against_host", "check", "costs"]

# A relative path with an extension. Anything else, such as `[text](url)`, is as likely an example as a reference.
_LINK = re.compile(r"\]\(<?((?![/~])[^\s():#?<>{}$*\[\]]{1,500}\.\w{1,8})[>#? )]")
_ONE_WORD_LINE = re.compile(r"\s*(?:[-*] +)?(?P<word>\S+)\s*")


@dataclass(frozen=True)
class Findings:
    """`findings` are in file and line order. `tokens` estimates, by part, what each request starts with.

    `past_budget` has each skill, agent and tool that a budget leaves with only its name, or unlisted.
    """

    findings: tuple[Diagnostic, ...]
    tokens: Mapping[str, int]
    artifacts: int
    past_budget: tuple[Cost, ...] = ()

    @property
    def errors(self) -> int:
        """How many findings are errors. The others are warnings."""
        return sum(item.severity == "error" for item in self.findings)


def check(h: Harness, workdir: Folder = None, *, strict: bool = False, ignore: Collection[str] = ()) -> Findings:
    """Lint what `h` compiles in `workdir`. `strict` makes each breach of the Agent Skills specification an error."""
    snap = h.snapshot(workdir)
    found = [*snap.diagnostics, *_shadowed(snap), *_unknown_skills(snap), *_unknown_agents(snap)]
    found += against_host(snap, h.options)
    for skill in snap.skills.values():
        found += _broken_references(skill, skill.body)
        if strict and (skill.dir or not os.path.isabs(skill.source)):  # No specification covers a lone file.
            found += _unknown_fields(skill)
    found += findability.problems(snap.skills.values())
    for item in snap.instructions:
        found += _broken_references(item, item.content)

    if strict:
        found = [replace(item, severity="error") if item.spec else item for item in found]
    kept = {item for item in found if item.code not in ignore}
    findings = sorted(kept, key=lambda item: (item.source, item.line, item.code, item.fix))
    artifacts = len(snap.skills) + len(snap.agents) + len(snap.instructions)
    past_budget = tuple(cost for cost in costs(snap) if cost.shown in ("name", "unlisted"))
    return Findings(tuple(findings), _tokens(snap), artifacts, past_budget)


def against_host(snap: Snapshot, options: Options) -> list[Diagnostic]:
    """What the files ask for and this host lacks: an agent's tools, and a hook's scripts and variables."""
    return [*_unknown_tools(snap, options), *_of_hooks(snap, options.sources_in or snap.env.workdir)]


def _unknown_tools(snap: Snapshot, options: Options) -> list[Diagnostic]:
    """Only warnings: definitions are shared between products, and the agent works with the tools that exist."""
    tools: list[AnyTool | str] = [*toolbox(options.tools, options.middleware).values()]
    tools += [*RESERVED_TOOLS, *snap.library.function_names]  # Of those that a build adds, only the names matter.
    servers = [item.prefix for item in snap.settings if isinstance(item, Server)]  # They are not started to be asked.

    @cache
    def is_known(name: str) -> bool:
        return any(grants(name, tool) for tool in tools) or any(is_of_server(name, server) for server in servers)

    found = []
    for agent in snap.agents.values():
        for written in agent.tools or ():
            if not is_known(written.partition("(")[0]):
                # No near name is offered, since following that advice would give the agent one more tool.
                fix = f"this harness has no tool {written!r}: it grants nothing here, and can stay for other products"
                found.append(Diagnostic("unknown-tool", agent.source, agent.lines.of("tools"), fix, "warning"))
    return found


def _of_hooks(snap: Snapshot, workdir: Path) -> Iterator[Diagnostic]:
    for hook in (item for item in snap.settings if isinstance(item, Hook)):
        if fault := script_fault(hook, workdir):
            effect = "blocks all that it matches" if hook.is_guard else "fails"
            fix = f"{fault}, so the {hook.title} {effect}: mend the file, or correct the path"
            yield Diagnostic("broken-reference", hook.source, hook.line, fix)
        for name in unset_variables(hook, workdir):
            fix = (
                f"${name} is never set, so this {hook.event} hook sees it as empty: read the event from stdin, as JSON"
            )
            yield Diagnostic("unfilled-placeholder", hook.source, hook.line, fix, "warning")


def _shadowed(snap: Snapshot) -> Iterator[Diagnostic]:
    for catalog in (snap.skills, snap.agents):
        for key, losers in catalog.replaced.items():
            for old in losers:
                fix = f"{catalog[key].source} replaces {key!r}: rename one of them if you want both"
                yield Diagnostic("shadowed-name", old.source, old.lines.of("name"), fix, "warning")


def _unknown_skills(snap: Snapshot) -> Iterator[Diagnostic]:
    known = {*snap.skills, *(skill.name for skill in snap.skills.values())}
    for agent in snap.agents.values():
        for name in agent.skills or ():
            if name not in known:
                fix = f"there is no skill {name!r}: {_remedy(name, known)}"
                yield Diagnostic("unknown-skill", agent.source, agent.lines.of("skills"), fix)


def _unknown_agents(snap: Snapshot) -> Iterator[Diagnostic]:
    known = {*snap.agents, *(agent.name for agent in snap.agents.values())}
    for skill in snap.skills.values():
        for name in skill.applies_to:
            if name not in known and name != "*":
                fix = f"there is no agent {name!r}: {_remedy(name, known)}"
                yield Diagnostic("unknown-agent", skill.source, skill.lines.of("applies_to"), fix)
        is_built_in = skill.agent in stand_ins.NAMES
        if not is_built_in and forking.agent_named_by(skill, snap.agents) is None:
            fix = f"there is no one agent {skill.agent!r}: {_remedy(skill.agent, snap.agents)}"
            yield Diagnostic("unknown-agent", skill.source, skill.lines.of("agent"), fix)
    in_lower_case = {name.lower() for name in (*known, *snap.env.agents)}
    for agent in snap.agents.values():
        for name in agents_named_by(agent):
            if name.lower() not in in_lower_case and not is_group(name):
                fix = f"there is no agent {name!r} to delegate to: {_remedy(name, known)}"
                yield Diagnostic("unknown-agent", agent.source, agent.lines.of("tools"), fix, "warning")


def _unknown_fields(skill: Skill) -> Iterator[Diagnostic]:
    for key in skill.extra:
        fix = f'the specification has no field "{key}": it keeps data of your own under "metadata"'
        yield Diagnostic("unknown-field", skill.source, skill.lines.of(key), fix, spec=True)


def _remedy(name: str, known: Collection[str]) -> str:
    """It never says to remove the name: without its last one, a list would limit nothing."""
    meant = slip_for(name, known)
    return f"did you mean {meant!r}?" if meant else "add it, or correct the name"


def _broken_references(item: Skill | Instructions, body: str) -> Iterator[Diagnostic]:
    """Links and imports, outside code, that lead to no file."""
    if "](" not in body and "@" not in body:
        return
    for line, path in _missing_files(item, body):
        fix = f"{path} does not exist: add the file, or correct the path"
        if isinstance(item, Skill) and item.source == "code":
            fix = f"skill {item.key!r}: {fix}"
        yield Diagnostic("broken-reference", item.source, line, fix)


def _missing_files(item: Skill | Instructions, body: str) -> list[tuple[int, str]]:
    if text := _local_text(item.source):
        folder = os.path.dirname(item.source)
        return _missing(item, text, lambda path: os.path.exists(os.path.join(folder, path)))
    if isinstance(item, Skill) and (item.dir or item.files or "://" not in item.source):
        # Of any other skill, only the body and the bundle are known: not its lines, nor what is beside its folder.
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
    """A body keeps no line numbers, so a local file is read again for them. Empty for any other source."""
    if not os.path.isabs(source):
        return ""
    try:
        return Path(source).read_text("utf-8-sig")
    except (OSError, ValueError):
        return ""


def _tokens(snap: Snapshot) -> dict[str, int]:
    tokens = dict.fromkeys(("instructions", "skills", "agents", "other prompt", "tools"), 0)
    in_prompt = 0
    for cost in costs(snap):
        tokens[cost.kind] += cost.tokens
        if cost.kind != "tools" or cost.shown != "whole":
            in_prompt += cost.tokens
    tokens["other prompt"] = max(0, estimate_tokens(snap.system_prompt) - in_prompt)
    return tokens
