"""A skill's `disallowed-tools`, which hold from when it is loaded until the run ends, and bind sub-agents too."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from durable import Call, Entry, Middleware, NextTool, RunContext, ToolResult
from harness.policies.diagnosis import Origin
from harness.policies.shared import Shared
from harness.policies.written import scopes_in, tool_in
from harness.policies.written_patterns import Anchor
from harness.policies.written_rules import Written, rules_for
from resolvers import Skill

__all__ = ["SkillRules"]


@dataclass
class _Seen:
    """How many of a run's entries have been read, and the keys of the skills that those load."""

    count: int = 0
    keys: set[str] = field(default_factory=set)


class SkillRules(Middleware):
    """It goes outside the permission rules, which enforce what it finds. `loads` tells if an entry loads a skill."""

    required = False

    def __init__(
        self, skills: Iterable[Skill], preloaded: Iterable[str], loads: Callable[[Entry, Skill], bool]
    ) -> None:
        self._loads = loads
        self._skills = list(skills)
        self._preloaded = set(preloaded)
        self._rules = {skill.key: list(_rules_of(skill)) for skill in self._skills}

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        of_callers = Shared.of(run.caller).of_skills if run.caller else ()
        own = [rule for key in sorted(self._in_force(run)) for rule in self._rules.get(key, ())]
        Shared.of(run).of_skills = [*of_callers, *own]
        return await next(call)

    def _in_force(self, run: RunContext) -> set[str]:
        seen: _Seen = run.locals.setdefault(_Seen, _Seen(keys=set(self._preloaded)))
        entries = run.entries
        for entry in entries[seen.count :]:
            seen.keys.update(skill.key for skill in self._skills if self._loads(entry, skill))
        seen.count = len(entries)
        return seen.keys


def _rules_of(skill: Skill) -> Iterator[Written]:
    origin = Origin(skill.source, skill.lines.of("disallowed-tools"))
    for entry in skill.disallowed_tools:
        for text in scopes_in(entry) or [tool_in(entry)]:
            for rule in rules_for("deny", text, Anchor(), origin):
                yield replace(rule, reason=f"The skill {skill.key!r} forbids {text}.")
