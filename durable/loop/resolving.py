"""From a call as the model made it to the one that policies judge and that runs: the real tool, and valid arguments."""

import json

from durable.entries import ToolCall
from durable.errors import ToolError
from durable.log.outcomes import progress_so_far
from durable.middleware.context import RunContext
from durable.tools.definition import Call
from durable.tools.repair import edited, repaired

MOST_DEATHS = 5


def resolve_where_it_stands(run: RunContext, asked: ToolCall) -> Call:
    """As `resolve`, for a call that may have started before.

    Such a call goes on only if it still leads to the same tool, and that tool is safe to enter again.
    """
    log, call_id = run.log, asked.call_id
    if not log.is_running(call_id) and not log.has_waited(call_id) and not log.steps(call_id):
        return resolve(run, asked)
    try:
        call = resolve(run, asked)
    except Exception:
        raise ToolError(progress_so_far(log, call_id)) from None
    may_be_entered_again = call.tool.resumable or (call.tool.idempotent and not log.steps(call_id))
    if not may_be_entered_again or call.name != log.started_as(call_id):
        raise ToolError(progress_so_far(log, call_id))
    if log.deaths(call_id) >= MOST_DEATHS and not call.tool.delegates:  # A sub-agent counts for its own calls.
        why = f"its process died {MOST_DEATHS} times while it ran, so the call itself may be the cause."
        raise ToolError(run.refusal(call_id, why))
    return call


def resolve(run: RunContext, asked: ToolCall) -> Call:
    """Raises `ToolError` if there is no such tool, or if the arguments do not fit it."""
    if asked.error:
        raise ToolError(asked.error)
    if tool := run.agent.tools.get(asked.name) or run.agent.spare_tool(asked.name):
        call = Call(asked.call_id, tool, asked.arguments)
    else:
        call = _claimed(run, asked)
    call = _valid(call)
    while call.tool.route:
        target, arguments = call.tool.route(run, call.values)
        call = _valid(Call(asked.call_id, target, arguments))
    if changes := run.log.edits(asked.call_id):
        call = edited(call, changes)
    return call


def _valid(call: Call) -> Call:
    """The model may never have seen a deferred tool's schema, so a wrong call is answered with it."""
    tool = call.tool
    if not tool.deferred:
        return repaired(call)
    try:
        call = repaired(call)
        missing = [name for name in tool.parameters.get("required", ()) if name not in call.arguments]
        if missing and tool.validate is dict:  # Nothing else would stop a guess from running.
            raise ToolError(f"Invalid arguments for {tool.name}: it needs {', '.join(missing)}.")
    except ToolError as error:
        schema = json.dumps(tool.parameters, ensure_ascii=False, separators=(",", ":"))
        raise ToolError(f"{error}\n{tool.name}: {tool.description}\nArguments: {schema}") from None
    return call


def _claimed(run: RunContext, asked: ToolCall) -> Call:
    """The call of the one tool that knows this name as something that it reaches."""
    tools = run.agent.tools
    calls = []
    for tool in tools.values():
        arguments = tool.claim(run, asked.name, asked.arguments) if tool.claim else None
        if arguments is not None:
            calls.append(Call(asked.call_id, tool, arguments))
    if len(calls) == 1:
        return calls[0]
    if calls:
        raise ToolError(f"{asked.name!r} is not a tool. Reach it through {' or '.join(call.name for call in calls)}.")
    in_view = [name for name, tool in tools.items() if not tool.deferred]
    raise ToolError(f"There is no tool {asked.name!r}. The tools are: {', '.join(in_view) or 'none'}.")
