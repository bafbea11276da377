"""Skills with `context: fork`, which a sub-agent carries out."""

from collections.abc import Iterator, Sequence

from durable import Call, Message, ToolContext, ToolError, ToolResult
from harness.builtin import stand_ins
from harness.builtin.delegation import agent_of, delegate, hand_over
from harness.builtin.skills.inner_calls import through_middleware
from harness.options import Options, Overlay
from harness.roles import may_delegate_to
from resolvers import AgentDef, Catalog, Diagnostic, Skill, UnknownName


def idle_model(skill: Skill, options: Options) -> Iterator[Diagnostic]:
    if skill.model and skill.model not in options.models:
        fix = f"the skill {skill.key!r} runs on its caller's model: add {skill.model!r} to the host's models="
        yield Diagnostic("unknown-model", skill.source, skill.lines.of("model"), fix, "warning")


class Fork:
    """The sub-agent for one skill. Making this raises `ToolError` if the caller may not have it."""

    def __init__(self, ctx: ToolContext, skill: Skill) -> None:
        self._ctx = ctx
        self._skill = skill
        self._caller = agent_of(ctx.run)
        if self._caller.snapshot.depth >= self._caller.options.max_depth:
            raise ToolError(f"The skill {skill.key!r} runs in a sub-agent, and this agent is too deep to have one.")
        self._role = self._find_role()

    async def answer(self, task: Sequence[Message]) -> ToolResult:
        async def hand_it_over(call: Call) -> ToolResult:
            return ToolResult((await hand_over(self._ctx, task, name, self._overlay()),))

        name = self._role.key if self._role else self._skill.agent or self._skill.key
        call = Call(self._ctx.call_id, delegate, {"name": name, "task": task[-1].text})
        if self._role is None or self._role is self._caller.snapshot.env.role:  # It can do no more than the caller.
            return await hand_it_over(call)
        return await through_middleware(self._ctx.run, call, hand_it_over)

    def _find_role(self) -> AgentDef | None:
        name = self._skill.agent
        snapshot = self._caller.snapshot
        role = agent_named_by(self._skill, snapshot.agents)
        if role is None:
            if name in stand_ins.NAMES:
                return None
            raise ToolError(f"The skill {self._skill.key!r} needs the agent {name!r}, and there is no such agent.")
        own = snapshot.env.role
        if own and own.key == role.key:
            return own
        if not may_delegate_to(own, role, is_named=True):
            raise ToolError(f"The skill {self._skill.key!r} needs the agent {name!r}, which this agent may not use.")
        return role

    def _overlay(self) -> Overlay:
        overlay = stand_ins.overlay_for(self._skill.agent, self._role, self._caller.snapshot.tools)
        if model := self._caller.options.models.get(self._skill.model):
            overlay["model"] = model
        return overlay


def agent_named_by(skill: Skill, agents: Catalog[AgentDef]) -> AgentDef | None:
    """A plugin's skill means that plugin's agent, if it has one of the name."""
    plugin, _, _ = skill.scope.partition(":")
    try:
        return agents.get(f"{plugin}:{skill.agent}") or agents.find(skill.agent)
    except UnknownName:
        return None
