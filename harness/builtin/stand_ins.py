"""Claude Code's own agents, which skills expect to find. Unless a source defines one, the caller stands in."""

from collections.abc import Mapping

from durable import AnyTool
from harness.options import Overlay
from resolvers import AgentDef

GENERAL = AgentDef(
    name="general-purpose",
    description=(
        "A copy of you, with your tools and a fresh context. Use it where a skill or the user asks for a sub-agent, "
        "or for a large, self-contained piece of work of which you need only the outcome."
    ),
    prompt="",
)
_READ_ONLY = ("Explore", "Plan")
NAMES = ("", GENERAL.name, *_READ_ONLY)


def with_general(agents: Mapping[str, AgentDef], role: AgentDef | None) -> Mapping[str, AgentDef]:
    """A planner is not offered it, since a copy of one could do nothing either."""
    if GENERAL.key in agents or (role and role.tools == ()):
        return agents
    return {**agents, GENERAL.key: GENERAL}


def overlay_for(name: str, role: AgentDef | None, callers_tools: Mapping[str, AnyTool]) -> Overlay:
    """What makes a sub-agent this role. Without one it keeps the caller's, so it can never do more than the caller."""
    if role and role is not GENERAL:
        return Overlay(role=role.key)
    if name in _READ_ONLY:
        return Overlay(allow_tools=[tool.name for tool in callers_tools.values() if tool.read_only])
    return Overlay()
