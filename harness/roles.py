"""What running as an agent definition changes. A definition can narrow what the host allows, never widen it."""

import math
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeGuard

from resolvers import AgentDef, Skill

_STEP_KEYS = ("max_steps", "maxSteps", "maxTurns", "steps")
# Other products' names for our tools, in lower case.
_OURS = {
    "read": ("notebookread", "view", "readfile", "read/readfile"),
    "write": ("create", "edit/createfile", "editfiles", "edit/editfiles"),
    "edit": ("multiedit", "patch", "notebookedit", "editfiles", "edit/editfiles"),
    "list": ("ls", "glob", "search", "codebase", "search/codebase"),
    "grep": ("search", "codebase", "search/codebase"),
    "shell": ("bash", "execute", "terminal", "runcommands", "runinterminal", "execute/runinterminal"),
    "fetch": ("webfetch", "web", "web/fetch"),
    "todo": ("todowrite", "todos"),
    "ask_user": ("askuserquestion",),
    "agent": ("task", "runsubagent"),
}


def matching(written: str, names: Iterable[str]) -> list[str]:
    """The tools that a name in a definition stands for: by our name, another product's, or a wildcard."""
    lower = written.lower()
    pattern = re.sub(r"/|(?<=\w)__(?=.)", "_", lower.removeprefix("mcp__"))
    return [
        name
        for name in names
        if lower == name.lower() or lower in _OURS.get(name, ()) or fnmatchcase(name.lower(), pattern)
    ]


def tools_of(role: AgentDef | None, names: Collection[str]) -> list[str]:
    """Those of the host's tools that the role may use. `Bash(git *)` grants nothing, and forbids all of `shell`."""
    if role is None:
        return list(names)
    granted = names if role.tools is None else {name for written in role.tools for name in matching(written, names)}
    return [name for name in not_forbidden(role, names) if name in granted]


def not_forbidden(role: AgentDef | None, names: Collection[str]) -> list[str]:
    """For tools that a role need not list, those of middleware and of skills, but can forbid."""
    written = role.disallowed_tools if role else ()
    forbidden = {name for item in written for name in matching(item.partition("(")[0], names)}
    return [name for name in names if name not in forbidden]


def may_delegate(role: AgentDef | None) -> bool:
    """A role that lists its tools must list `agent` too, or it could act through others. One with none is a planner."""
    return bool(tools_of(role.model_copy(update={"tools": role.tools or None}) if role else None, ["agent"]))


def may_use(role: AgentDef | None, skill: Skill) -> bool:
    """Whether the skill is for this role, and the role for this skill."""
    if role is None:
        return not skill.applies_to
    if skill.applies_to:
        return not {role.name, role.key, "*"}.isdisjoint(skill.applies_to)
    return role.skills is None or not {skill.name, skill.key}.isdisjoint(role.skills)


def max_steps_of(role: AgentDef | None, allowed_by_host: int) -> int:
    """The most steps that the agent itself may take in a run."""
    if role is None:
        return allowed_by_host
    declared = [_declared_limits(role).get("steps"), *(role.extra.get(key) for key in _STEP_KEYS)]
    return max(1, min([allowed_by_host, *(int(amount) for amount in declared if _is_amount(amount))]))


def budget_of(role: AgentDef | None) -> dict[str, Any]:
    """The role's other limits, as keywords of `Limits`. They bind its sub-agents, or delegating would evade them."""
    declared = _declared_limits(role) if role else {}
    amounts = {name: declared.get(name) for name in ("tool_calls", "tokens", "cost", "seconds")}
    return {
        name: int(amount) if name == "tool_calls" else amount for name, amount in amounts.items() if _is_amount(amount)
    }


def _declared_limits(role: AgentDef) -> dict[str, Any]:
    limits = role.extra.get("limits")
    return limits if isinstance(limits, dict) else {}


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
