"""What a build makes of its permission rules and hooks. A build that has none imports none of this."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from durable import AnyTool, Middleware, NextRun, Result, RunContext, UsageError
from harness.builtin import stand_ins
from harness.builtin.skills import loading
from harness.manifest import Artifacts
from harness.options import Options
from harness.snapshot import Snapshot
from resolvers import AgentDef, Diagnostic, Hook, Permission

_MOST_FAULTS = 3


@dataclass(frozen=True)
class _Refusing(Middleware):
    """A guard that cannot be applied fails closed. The session can still be opened, read and cancelled."""

    faults: tuple[Diagnostic, ...]
    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        faults = "; ".join(f"{item.source}:{item.line}: {item.fix}" for item in self.faults[:_MOST_FAULTS])
        raise UsageError(f"nothing runs while a rule or hook that may hold the agent back cannot be read. {faults}")


def around(host: list[Middleware], snapshot: Snapshot, options: Options) -> list[Middleware]:
    """The host's middleware, with the hooks before it and the rules after it."""
    if faults := broken_guards(snapshot):
        return [_Refusing(faults), *host]
    role = snapshot.env.role
    narrowing = [skill for skill in snapshot.skills.values() if skill.disallowed_tools]
    if not snapshot.settings and not _has_scopes(role) and not narrowing:
        return host
    from harness.policies.written import WrittenRules

    base = options.sources_in or snapshot.env.workdir
    middleware = [*host, WrittenRules(_permissions(snapshot), base, role, snapshot.tools.values())]
    if narrowing:
        from harness.policies.skill_rules import SkillRules

        middleware.insert(0, SkillRules(narrowing, snapshot.library.given, loading.loads))
    if hooks := _hooks(snapshot):
        from harness.policies.hooks import middleware_for

        return [*middleware_for(hooks, base), *middleware]
    return middleware


def diagnose(artifacts: Artifacts, workdir: Path, tools: list[AnyTool]) -> Iterator[Diagnostic]:
    """What cannot take effect in the rules of settings and of agents, and in the matchers of hooks."""
    from harness.policies.written import WrittenRules

    yield from WrittenRules(_permissions(artifacts), workdir).diagnose_tools(tools)
    for agent in filter(_has_scopes, artifacts.agents.values()):
        yield from WrittenRules((), workdir, agent, tools).diagnose_tools(tools)
    if hooks := _hooks(artifacts):
        from harness.policies.hooks import idle_matchers

        agents = [*stand_ins.NAMES, *artifacts.agents, *(agent.name for agent in artifacts.agents.values())]
        yield from idle_matchers(hooks, tools, agents)


def has_rules_or_hooks(artifacts: Artifacts) -> bool:
    return bool(_permissions(artifacts) or _hooks(artifacts)) or any(map(_has_scopes, artifacts.agents.values()))


def guards(artifacts: Artifacts) -> list[str]:
    """The settings that hold an agent back, by the names under which its session remembers them."""
    rules = [f"the {item.title}" for item in _permissions(artifacts) if item.effect != "allow"]
    hooks = [f"a {item.title}" for item in _hooks(artifacts) if item.is_guard]
    return sorted([*set(rules), *hooks])


def broken_guards(artifacts: Artifacts) -> tuple[Diagnostic, ...]:
    """The faults that keep anything from running."""
    return tuple(item for item in artifacts.diagnostics if item.stops_runs)


def _permissions(artifacts: Artifacts) -> list[Permission]:
    return [item for item in artifacts.settings if isinstance(item, Permission)]


def _hooks(artifacts: Artifacts) -> list[Hook]:
    return [item for item in artifacts.settings if isinstance(item, Hook)]


def _has_scopes(role: AgentDef | None) -> bool:
    return role is not None and any("(" in entry for entry in (*(role.tools or ()), *role.disallowed_tools))
