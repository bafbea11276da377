"""Which agents a policy about final answers applies to."""

from collections.abc import Collection

from durable import RunContext, UsageError
from harness import Agent

__all__ = ["binds", "names"]


def binds(run: RunContext, roles: Collection[str]) -> bool:
    """With no roles, the agent that a person started; else agents in those roles, where "*" is every agent."""
    if not roles:
        return run.caller is None
    role, agents = None, []
    if isinstance(run.agent, Agent):
        role, agents = run.agent.snapshot.env.role, list(run.agent.snapshot.agents.values())
    if unknown := {*roles} - {"*", *(name for agent in agents for name in (agent.name, agent.key))}:
        raise UsageError(f"roles= names {sorted(unknown)}, but the agents are {[agent.key for agent in agents]}")
    return "*" in roles or (role is not None and (role.name in roles or role.key in roles))


def names(option: str, given: Collection[str]) -> tuple[str, ...]:
    """A list of names. A bare string would be read as its letters, and so match nothing."""
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise UsageError(f"{option}= takes a list of names, not {given!r}")
    return tuple(sorted(given))
