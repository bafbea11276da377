"""Seeing what the model does in one trial, and ending a trigger case as soon as it is decided."""

from durable import Call, Json, Middleware, NextModel, NextTool, Reply, Request, RunContext, ToolResult
from harness.builtin.delegation import agent_of
from resolvers import Skill, UnknownName

_DECIDED = "the case is decided"


class Watching(Middleware):
    """One for each trial. It is listed first, so it sees a call whether or not a policy then lets that run."""

    required = False

    def __init__(self) -> None:
        self.loaded: list[str] = []
        self.calls: dict[str, tuple[str, dict[str, Json]]] = {}

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        self.note(run, call)
        return await next(call)

    def note(self, run: RunContext, call: Call) -> Skill | None:
        """The skill that the call loads, if it does."""
        skill = _skill_loaded_by(run, call)
        if skill is None:
            self.calls[call.call_id] = (call.name, call.arguments)
        elif skill.key not in self.loaded:
            self.loaded.append(skill.key)
        return skill


class WatchingForTrigger(Watching):
    """The model may look around for some `steps`. Once it loads the skill, answers or would act, nothing more runs."""

    def __init__(self, tested: str, steps: int) -> None:
        super().__init__()
        self._tested = tested
        self._steps = steps
        self._is_decided = False

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return await next(request)
        if self._is_decided or run.steps >= self._steps:  # A step limit would warn the model, which changes the case.
            run.stop(_DECIDED)
            return Reply(run.text)
        reply = await next(request)
        if not reply.calls and reply.text.strip():
            run.stop(_DECIDED)  # Before any gate runs.
        return reply

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        skill = self.note(run, call)
        if skill:
            self._is_decided |= skill.key == self._tested or skill.fork or (skill.trusted and bool(skill.commands))
        elif call.name != "skill":
            self._is_decided |= call.tool.delegates or not call.tool.read_only
        if self._is_decided:
            return ToolResult(("Not run: this case is over.",))
        return await next(call)


def _skill_loaded_by(run: RunContext, call: Call) -> Skill | None:
    """A call that names a file counts too: it loads the skill, or reads from it."""
    if call.name != "skill":
        return None
    try:
        return agent_of(run).snapshot.library.offered.find(call.values["name"])
    except UnknownName:
        return None
