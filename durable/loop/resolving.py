"""From a call as the model made it to the one that policies judge and that runs: the real tool, and valid arguments."""

from durable.entries import ToolCall
from durable.errors import ToolError
from durable.middleware.context import RunContext
from durable.tools.definition import Call
from durable.tools.repair import edited, repaired


def resolve(run: RunContext, asked: ToolCall) -> Call:
    """Raises `ToolError` if there is no such tool, or if the arguments do not fit it."""
    if asked.error:
        raise ToolError(asked.error)
    if asked.name in run.agent.tools:
        call = Call(asked.call_id, run.agent.tools[asked.name], asked.arguments)
    else:
        call = _claimed(run, asked)
    call = repaired(call)
    if call.tool.route:
        target, arguments = call.tool.route(run, call.values)
        call = repaired(Call(asked.call_id, target, arguments))
    if changes := run.log.edits(asked.call_id):
        call = edited(call, changes)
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
    raise ToolError(f"There is no tool {asked.name!r}. The tools are: {', '.join(tools) or 'none'}.")
