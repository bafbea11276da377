"""Which agents and tools a policy applies to."""

from collections.abc import Collection

from durable import Middleware, RunContext, UsageError, get_logger
from harness import Agent
from harness.policies.diagnosis import ToolPolicy
from resolvers import AgentDef

__all__ = ["binds", "names"]

logger = get_logger(__name__)


def binds(run: RunContext, roles: Collection[str]) -> bool:
    """With no roles, the agent that a person started; else agents in those roles, where "*" is every agent."""
    if not roles:
        return run.caller is None
    role: AgentDef | None = None
    agents: list[AgentDef] = []
    if isinstance(run.agent, Agent):
        role = run.agent.snapshot.env.role
        agents = list(run.agent.snapshot.agents.values())
    keys = [agent.key for agent in agents]
    unknown = set(roles) - {"*", *keys, *(agent.name for agent in agents)}
    if unknown:
        raise UsageError(f"roles= names {sorted(unknown)}, but the agents are {keys}")
    if "*" in roles:
        return True
    return role is not None and (role.name in roles or role.key in roles)


def names(option: str, given: Collection[str]) -> tuple[str, ...]:
    """A list of names. A bare string would be read as its letters, and so match nothing."""
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise UsageError(f"{option}= takes a list of names, not {given!r}")
    return tuple(sorted(given))


def log_idle_names(policy: ToolPolicy, run: RunContext) -> None:
    """At the start of a run, warn of the policy's names that match no tool, unless a build has done so already.

    No build has if the policy is inside other middleware, or if the agent was made without a harness.
    """
    if run.caller or run.entries:
        return
    tools = list(run.agent.tools.values())
    if isinstance(run.agent, Agent):
        if isinstance(policy, Middleware) and policy in run.agent.middleware:
            return
        for functions in run.agent.snapshot.library.functions.values():
            tools += functions.values()
    for diagnostic in policy.diagnose_tools(tools):
        logger.warning("%s", diagnostic)
