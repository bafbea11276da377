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


class Unattended(Middleware):
    """Refuses whatever would wait for a person, so that a run never ends "paused". It works in any position."""

    required = False

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        try:
            return await next(call)
        except Pause as pause:
            run.add(CallPaused(call.call_id, pause.pending))  # So that the log knows how far the call had come.
            raise ToolError(_refusal(run, call.call_id, pause.pending)) from None

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        # Middleware listed earlier pauses outside `wrap_tool`, so its asks are answered here.
        result = await next()
        while result.status == "paused" and run.log.paused:
            for call_id, pending in list(run.log.paused.items()):
                refusal = _refusal(run, call_id, pending)
                run.add(ToolResult((refusal,), call_id, run.log.open_calls[call_id].name, is_error=True))
            result = await next()
        return result


def _refusal(run: RunContext, call_id: str, pending: tuple[Pending, ...]) -> str:
    if all(item.kind == "question" for item in pending):
        return "Nobody is here to answer. Use your own judgement, and say what you assumed."
    reasons = "; ".join(item.reason for item in pending)
    return run.refusal(call_id, f"nobody is here to approve it ({reasons}). Go on without it, or say what you need.")
