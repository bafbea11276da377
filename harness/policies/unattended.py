"""Running with nobody to ask."""

from durable import (
    Call,
    CallPaused,
    Middleware,
    NextRun,
    NextTool,
    Pause,
    Pending,
    Result,
    RunContext,
    ToolError,
    ToolResult,
)

_GO_ON = "Use your own judgement, and say what you assumed."


class Unattended(Middleware):
    """Refuses whatever would wait for a person, so that no run is paused for one. It works in any position."""

    required = False

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        try:
            return await next(call)
        except Pause as pause:
            if not _for_people(pause.pending):
                raise
            run.add(CallPaused(call.call_id, pause.pending))  # So that the log knows how far the call had come.
            raise ToolError(_refusal(run, call.call_id, pause.pending)) from None

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        # Middleware listed earlier pauses outside `wrap_tool`, so its asks are answered here.
        result = await next()
        while result.status == "paused" and (asking := _calls_that_ask(run)):
            for call_id in asking:
                refusal = _refusal(run, call_id, run.log.paused[call_id])
                run.add(ToolResult((refusal,), call_id, run.log.unanswered[call_id].name, is_error=True))
            result = await next()
        return result


def _for_people(pending: tuple[Pending, ...]) -> list[Pending]:
    return [item for item in pending if item.needs_person]


def _calls_that_ask(run: RunContext) -> list[str]:
    return [call_id for call_id, pending in run.log.paused.items() if _for_people(pending)]


def _refusal(run: RunContext, call_id: str, pending: tuple[Pending, ...]) -> str:
    reasons = "; ".join(item.reason for item in _for_people(pending))
    if any(item.kind == "approval" for item in pending):
        why = f"nobody is here to approve it ({reasons}). Go on without it, or say what you need."
        return run.refusal(call_id, why)
    if _may_have_changed_something(run, call_id, pending):
        return run.refusal(call_id, f"Nobody is here to answer its question ({reasons}). {_GO_ON}")
    return f"Nobody is here to answer. {_GO_ON}"


def _may_have_changed_something(run: RunContext, call_id: str, pending: tuple[Pending, ...]) -> bool:
    if run.log.may_have_acted(call_id) or run.log.has_waited(call_id):
        return True
    tools = [run.agent.tools.get(item.name) for item in pending]  # A skill's function is not among them.
    return run.log.has_asked(call_id) and not all(tool and tool.read_only for tool in tools)
