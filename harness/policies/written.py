"""The permission rules of settings files and of an agent's scoped tools. Every build that has some applies them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from durable import AnyTool, Call, NextRun, Result, RunContext
from harness.policies.diagnosis import Origin
from harness.policies.permissions import Permissions
from harness.policies.rules import allow
from harness.policies.shared import Shared
from harness.policies.sieve import Sieve, file_judge
from harness.policies.written_patterns import Anchor
from harness.policies.written_rules import Outside, Written, rules_for
from harness.tool_names import grants
from harness.workdir import Judge
from resolvers import AgentDef, Diagnostic, Permission, split_rule

__all__ = ["WrittenRules"]

_BETWEEN_PATTERNS = re.compile(r"(?<=\*),\s*")  # As in `Bash(git add:*, git commit:*)`.


class WrittenRules(Permissions):
    """It goes inside the host's middleware, and so judges each call as that has left it.

    The host's `Permissions` take these rules on too, so that nobody is asked twice, or about what is forbidden.
    """

    required = False  # The build records each deny and ask rule, and refuses to resume without it.

    def __init__(
        self, written: Iterable[Permission], workdir: Path, role: AgentDef | None = None, tools: Iterable[AnyTool] = ()
    ) -> None:
        super().__init__()
        self._of_settings = [_translated(item, workdir) for item in written]
        self._of_role = [*_forbidden_scopes(role), *_granted_scopes(role, tools)] if role else []
        self._all = Sieve([*(rule for rules in self._of_settings for rule in rules), *self._of_role])
        self._for_builds = Sieve(rules[0] for rules in self._of_settings) if self._of_role else self._all

    def judge_files(self, workdir: Path, run: RunContext | None, call: Call | None) -> Judge | None:
        """A role's rules have no say in what a build loads, since all its agents share that."""
        if run is not None:
            return super().judge_files(workdir, run, call)
        judge = file_judge([self._for_builds], allow("*"), workdir, None)
        return judge if judge.limits_reading else None

    def diagnose_tools(self, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
        """One warning for each file's rules that name no tool, and one for each pattern that is not applied."""
        idle: dict[str, list[Written]] = defaultdict(list)
        for rule in self._as_written():
            named = [tool for tool in tools if rule.names(tool.name)]
            if not named and not rule.text.startswith("mcp__"):  # A server's tools are unknown until it is connected.
                idle[rule.origin.file].append(rule)
            for tool in named:
                lacking = rule.lacking(tool)
                if fault := rule.fault or (lacking and f"the tool has no argument {lacking[0]!r}"):
                    effect = "allows no" if rule.effect == "allow" else "holds for every"
                    fix = f"{rule} {effect} call of {tool.name}: {fault}"
                    yield Diagnostic("bad-rule", rule.origin.file, rule.origin.line, fix, "warning")
        for rules in idle.values():
            names = ", ".join(dict.fromkeys(rule.tools[0] for rule in rules))
            yield rules[0].origin.warning(f"the rules for {names[:300]} do nothing, as this build has no such tool")

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        Shared.of(run).rules = self._all
        return await super().wrap_run(run, next)

    def rules_in_force(self, run: RunContext, call: Call | None) -> list[Sieve]:
        _, *of_skills_and_hooks = Shared.of(run).sieves(call)
        return [self._all, *of_skills_and_hooks]

    def _as_written(self) -> Iterator[Written]:
        yield from (rules[0] for rules in self._of_settings)
        for rule in self._of_role:
            if isinstance(rule, Outside):
                yield from rule.allowed
            elif rule.fault:
                yield rule


def _translated(item: Permission, workdir: Path) -> list[Written]:
    return rules_for(item.effect, item.rule, Anchor.of(item, workdir), Origin(item.source, item.line))


def _forbidden_scopes(role: AgentDef) -> Iterator[Written]:
    origin = Origin(role.source, role.lines.of("disallowedTools"))
    for entry in role.disallowed_tools:
        for text in scopes_in(entry):
            yield from rules_for("deny", text, Anchor(), origin)


def _granted_scopes(role: AgentDef, tools: Iterable[AnyTool]) -> Iterator[Outside]:
    """A tool that the role lists only with scopes may be used only within them."""
    origin = Origin(role.source, role.lines.of("tools"))
    for tool in tools:
        entries = [entry for entry in role.tools or () if grants(entry.partition("(")[0], tool)]
        if entries and all(map(scopes_in, entries)):
            texts = [text for entry in entries for text in scopes_in(entry)]
            allowed = tuple(rules_for("allow", text, Anchor(), origin)[0] for text in texts)
            reason = f"This agent may use only {', '.join(entries)}."
            yield Outside("deny", (tool.name,), {}, None, reason, origin, allowed=allowed)


def scopes_in(entry: str) -> list[str]:
    """The rules in one entry of an agent's tools. There are none if it is about every call."""
    _, bracket, rest = entry.partition("(")
    tool = tool_in(entry)
    _, pattern = split_rule(f"{tool}({rest.rstrip().removesuffix(')')})")
    return [f"{tool}({part})" for part in _BETWEEN_PATTERNS.split(pattern)] if bracket and pattern else []


def tool_in(entry: str) -> str:
    """The name in one entry of a list of tools, made fit for a rule."""
    return re.sub(r"[\s,)]", "_", entry.partition("(")[0].strip()) or "_"
