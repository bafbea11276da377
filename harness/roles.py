"""What running as an agent definition changes. A definition can narrow what the host allows, never widen it."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, TypeGuard

from durable import AnyTool
from harness.tool_names import advice, forbids, grants
from resolvers import WRITING_TOOLS, AgentDef, Diagnostic, Skill

_STEP_KEYS = ("max_steps", "maxSteps", "maxTurns", "steps")
_SHARED_LIMITS = ("tool_calls", "tokens", "cost", "seconds")


def tools_of(role: AgentDef | None, tools: Iterable["AnyTool | str"]) -> list[str]:
    """The host's tools that the role may use, by name. `Bash(make *)` grants `shell`, and a rule limits its use."""
    by_name = {tool if isinstance(tool, str) else tool.name: tool for tool in tools}
    allowed = not_forbidden(role, by_name)
    if role is None or role.tools is None:
        return allowed
    granted = [_without_scope(written) for written in role.tools if _scope_of(written)]
    return [name for name in allowed if any(grants(bare, by_name[name]) for bare in granted)]


def not_forbidden(role: AgentDef | None, names: Collection[str]) -> list[str]:
    """For tools that a role need not list, those of middleware and of skills, but can forbid."""
    if role is None:
        return list(names)
    whole = [written for written in role.disallowed_tools if _scope_of(written) in ("", "*")]
    forbidden = {name for written in whole for name in _forbidden_by(written, names)}
    return [name for name in names if name not in forbidden]


def may_delegate_to(role: AgentDef | None, agent: AgentDef, *, is_named: bool = False) -> bool:
    """Whether the role may hand a task to this agent. `is_named` says that a skill, not the model, has chosen it."""
    is_offered = is_named or not agent.disable_model_invocation
    if role is None:
        return is_offered
    if _is_among(agent, _agents_in(role.disallowed_tools, forbids)):
        return False
    # A role that lists its tools must list `agent` too, or it could act through others. One with none is a planner.
    lists = [_agents_in(role.tools, grants) if role.tools else ["*"], ["*"] if role.agents is None else role.agents]
    if not all(_is_among(agent, names) for names in lists):
        return False
    return is_offered or any(agent.key in names or agent.name in names for names in lists)


def agents_named_by(role: AgentDef) -> list[str]:
    """Those that it says it may delegate to."""
    return [*_agents_in(role.tools or (), grants), *(role.agents or ())]


def _agents_in(tools: Iterable[str], stands_for: Callable[[str, str], bool]) -> list[str]:
    """The names in each `Agent(a, b)` among these tools. `Agent` alone gives "*"."""
    scopes = [_scope_of(written) for written in tools if stands_for(_without_scope(written), "agent")]
    return [name.strip(" \"'") for scope in scopes for name in scope.split(",")]


def _is_among(agent: AgentDef, names: Iterable[str]) -> bool:
    return any(fnmatchcase(own.lower(), name.lower()) for name in names for own in (agent.key, agent.name))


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
    written = [_limits_in(role).get("steps"), *(role.extra.get(key) for key in _STEP_KEYS)]
    amounts = [int(amount) for amount in written if _is_amount(amount)]
    return max(1, min([allowed_by_host, *amounts]))


def budget_of(role: AgentDef | None) -> dict[str, Any]:
    """The role's other limits, as keywords of `Limits`. They bind its sub-agents, or delegating would evade them."""
    if role is None:
        return {}
    written = _limits_in(role)
    budget = {name: written[name] for name in _SHARED_LIMITS if _is_amount(written.get(name))}
    if "tool_calls" in budget:
        budget["tool_calls"] = int(budget["tool_calls"])
    return budget


def idle_denials(role: AgentDef, names: Collection[str]) -> Iterator[Diagnostic]:
    """A warning for each name in `disallowedTools` that forbids none of these tools."""
    for written in role.disallowed_tools:
        if written in WRITING_TOOLS:  # The author wrote "readonly", and may never have heard of these.
            continue
        if not _forbidden_by(written, names):
            remedy = advice(_without_scope(written), names)
            fix = f"the agent {role.key!r} disallows {written!r}, which forbids no tool of this build: {remedy}"
            yield Diagnostic("matches-nothing", role.source, role.lines.of("disallowedTools"), fix, "warning")


def idle_limits(role: AgentDef) -> Iterator[Diagnostic]:
    """A warning for each limit that is not applied, because its name is unknown or its value is no amount."""
    for key, fault in _limit_faults(role):
        fix = f"a limit of the agent {role.key!r} is not applied: {fault}"
        yield Diagnostic("bad-limit", role.source, role.lines.of(key), fix, "warning")


def _limit_faults(role: AgentDef) -> Iterator[tuple[str, str]]:
    """The field that each fault is in, and its fix."""
    known = ("steps", *_SHARED_LIMITS)
    if not isinstance(role.extra.get("limits"), dict | None):
        yield "limits", "write its limits as in `limits: {steps: 10}`"
    amounts = {key: role.extra[key] for key in _STEP_KEYS if key in role.extra}
    for name, amount in _limits_in(role).items():
        if name in known:
            amounts[f"limits.{name}"] = amount
        else:
            yield "limits", f"replace {name!r} with one of {', '.join(known)}"
    for name, amount in amounts.items():
        if amount is not None and not _is_amount(amount):
            key, _, _ = name.partition(".")
            yield key, f"give {name} a plain number, not {amount!r:.40}"


def _forbidden_by(written: str, names: Iterable[str]) -> list[str]:
    bare = _without_scope(written)
    return [name for name in names if forbids(bare, name)]


def _without_scope(written: str) -> str:
    return written.partition("(")[0]


def _scope_of(written: str) -> str:
    """What is in the brackets of `Bash(make *)`. With no brackets it is "*"."""
    _, bracket, rest = written.partition("(")
    return rest.rstrip().removesuffix(")").strip() if bracket else "*"


def _limits_in(role: AgentDef) -> dict[str, Any]:
    limits = role.extra.get("limits")
    return limits if isinstance(limits, dict) else {}


def _is_amount(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf
