"""Which cases an evaluation runs."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from durable import UsageError
from harness.snapshot import Snapshot
from resolvers import Diagnostic, Skill, UnknownName, evals
from resolvers.evals import Case


def chosen_cases(
    snapshot: Snapshot, names: Collection[str], patterns: Collection[str], exact_only: bool
) -> tuple[list[tuple[Skill, Case]], list[Diagnostic]]:
    """With no names, those of every skill. Raises `UsageError` if there is none, and no fault that would explain it."""
    chosen: list[tuple[Skill, Case]] = []
    diagnostics = [] if names else list(_broken_skills(snapshot))
    for skill in _skills(snapshot, names):
        cases, faults = evals.read(skill)
        diagnostics += faults
        for case in cases:
            if patterns and not any(_is_named(case, pattern) for pattern in patterns):
                continue
            if exact_only:
                case = replace(case, checks=tuple(check for check in case.checks if check.kind != "graded"))
            if reason := _reason_to_skip(snapshot, skill, case):
                fix = f"{case.name} is not run: {reason}"
                diagnostics.append(Diagnostic("skipped-case", case.source, case.line, fix, "warning"))
            else:
                chosen.append((skill, case))
    if not chosen and not diagnostics:
        if patterns:
            raise UsageError(f"no case is named {', '.join(patterns)}: a name is a file and an id, as in evals:1")
        whose = f"{', '.join(names)} has no" if names else f"none of the {len(snapshot.skills)} skills here has"
        raise UsageError(f"{whose} cases: write some in evals/evals.json, beside a SKILL.md")
    return chosen, diagnostics


def _skills(snapshot: Snapshot, names: Collection[str]) -> list[Skill]:
    if not names:
        return list(snapshot.skills.values())
    try:
        return list(dict.fromkeys(map(snapshot.skills.find, names)))
    except UnknownName as error:
        raise UsageError("; ".join([str(error), *map(str, _broken_skills(snapshot))])) from None


def _broken_skills(snapshot: Snapshot) -> Iterator[Diagnostic]:
    """A skill that no longer loads takes its cases with it, and that must not pass for success."""
    return (item for item in snapshot.skills.diagnostics if item.severity == "error")


def _is_named(case: Case, pattern: str) -> bool:
    return pattern == case.name or fnmatchcase(case.name, pattern) or case.name.startswith(f"{pattern}:")


def _reason_to_skip(snapshot: Snapshot, skill: Skill, case: Case) -> str:
    if skill.key not in snapshot.library.usable:
        return "this agent may not use the skill, so evaluate it in a role that may"
    if case.should_trigger is None and not case.checks:
        return 'it has nothing to check here, so give it "should_trigger" or an assertion that is exact'
    if case.should_trigger is not None and skill.key in snapshot.library.given:
        return "this role starts with the skill loaded"
    return ""
