"""Finding the guards of a build that guard nothing: in agent definitions, and in the host's policies."""

from collections.abc import Iterator
from pathlib import Path

from durable import AnyTool, toolbox
from harness.build import settings
from harness.builtin.delegation import delegate
from harness.builtin.skills import functions
from harness.builtin.skills.library import Library
from harness.manifest import Artifacts
from harness.options import Options
from harness.policies.diagnosis import ToolPolicy
from harness.roles import idle_denials, idle_limits
from resolvers import AgentDef, Diagnostic


def idle_guards(options: Options, artifacts: Artifacts, library: Library, workdir: Path) -> Iterator[Diagnostic]:
    """Names are judged against the whole build, since a guard may be meant for a sub-agent's tools."""
    for agent in artifacts.agents.values():
        if agent.extra:
            yield from idle_limits(agent)

    yield from _unmapped_models(options, artifacts)

    forbidding = [agent for agent in artifacts.agents.values() if agent.disallowed_tools]
    policies = [item for item in options.middleware if isinstance(item, ToolPolicy)]
    has_settings = settings.has_rules_or_hooks(artifacts)
    if not forbidding and not policies and not has_settings:
        return
    tools = _every_tool(options, artifacts, library)
    # A definition cannot take `read_result` away, as a long result could then never be read.
    removable = {tool.name for tool in tools} - {"read_result"}
    for agent in forbidding:
        yield from idle_denials(agent, sorted(removable))
    # A call of a tool that only dispatches is judged as a call of the tool that it picks.
    judged = [tool for tool in tools if tool.route is None]
    for policy in policies:
        yield from policy.diagnose_tools(judged)
    if has_settings:
        yield from settings.diagnose(artifacts, workdir, judged)


def _unmapped_models(options: Options, artifacts: Artifacts) -> Iterator[Diagnostic]:
    """One warning for each model that is asked for and not given, at the first agent that asks."""
    asking: dict[str, list[AgentDef]] = {}
    for agent in artifacts.agents.values():
        if agent.model and agent.model != "inherit" and agent.model not in options.models:
            asking.setdefault(agent.model, []).append(agent)
    for model, (first, *others) in asking.items():
        if options.model is None or model not in options.model.name:
            who = f"{first.key!r} and {len(others):,} more agents run" if others else f"the agent {first.key!r} runs"
            fix = f"{who} on the session's model, as the host's models= table has no {model[:80]!r}"
            yield Diagnostic("unmapped-model", first.source, first.lines.of("model"), fix, "warning")


def _every_tool(options: Options, artifacts: Artifacts, library: Library) -> list[AnyTool]:
    tools = [*options.tools, *library.tools()]
    if artifacts.agents or options.general_agent:
        tools.append(delegate)
    return [*toolbox(tools, options.middleware).values(), *_skill_functions(artifacts, library)]


def _skill_functions(artifacts: Artifacts, library: Library) -> list[AnyTool]:
    """The library has those that this agent may use. The rest are slow to make, so they are made only if need be."""
    found = [function for by_name in library.functions.values() for function in by_name.values()]
    if library.function_names <= {function.name for function in found}:
        return found
    found = []
    for skill in artifacts.skills.values():
        by_name, _ = functions.of(skill)
        found += by_name.values()
    return found
