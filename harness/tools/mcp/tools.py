"""Making our tools of the servers' listings."""

from collections.abc import Mapping
from typing import Any

from mcp import types

from durable import AnyTool, Arguments, ToolContext, ToolError, ToolResult, UsageError, text
from harness.tool_names import ServerTool
from harness.tools.mcp.calls import ServerCall
from harness.tools.mcp.connection import Connection
from harness.tools.mcp.exchange import Request
from harness.tools.mcp.listing import Listing, Offer
from harness.tools.mcp.names import tool_names
from harness.tools.mcp.servers import Http, Stdio

_CONTEXT = "tool context"  # The function's keyword for it, which no server's parameter is likely to share.


def tools_of(listings: Mapping[Connection, Listing]) -> tuple[AnyTool, ...]:
    """Sorted by name, so that the prompt does not depend on a server's order."""
    listed = []
    for connection, listing in listings.items():
        originals = sorted({*listing.offers, *listing.left_out})
        _check_approval(connection.server, originals)
        listed += [(connection.server.name, original) for original in originals]
    names = tool_names(listed)
    tools = []
    for connection, listing in listings.items():
        own_names = {original: names[connection.server.name, original] for original in listing.offers}
        instructions = _Instructions(connection.server.name, listing.instructions, min(own_names.values(), default=""))
        for original, offer in listing.offers.items():
            tools.append(_tool(own_names[original], original, offer, connection, instructions))
    return tuple(sorted(tools, key=lambda tool: tool.name))


def _check_approval(server: Stdio | Http, known: list[str]) -> None:
    if isinstance(server.approval, bool):
        return
    if unknown := [name for name in server.approval if name not in known]:
        raise UsageError(f"MCP server {server.name}: approval names {unknown}, but its tools are {known}")


class _Instructions:
    """A server's instructions reach the model once: in the description of its first tool."""

    def __init__(self, server: str, written: str, first_tool: str) -> None:
        self._text = f"MCP server {server} says this about all its tools:\n{written}" if written else ""
        self._first_tool = first_tool
        self._pin = f"mcp:{server}"

    def add_to(self, tool: str, description: str) -> str:
        if self._text and tool == self._first_tool:
            return f"{description}\n\n{self._text}".strip()
        return description

    def tell_if_unseen(self, ctx: ToolContext) -> None:
        """An agent that has not been shown the first tool is told when it uses one."""
        run = ctx.run
        first = run.agent.tools.get(self._first_tool)
        if self._text and (first is None or first.deferred) and self._pin not in run.log.pins:
            run.add(text(self._text, injection="meta", pin=self._pin))


def _tool(name: str, original: str, offer: Offer, connection: Connection, instructions: _Instructions) -> AnyTool:
    server = connection.server
    hints = offer.hints if server.trust_hints else types.ToolAnnotations()
    read_only = bool(hints.read_only_hint)
    idempotent = read_only or bool(hints.idempotent_hint)

    def validate(arguments: Arguments) -> Arguments:
        values = offer.signature.with_real_names(arguments)
        if faults := offer.signature.faults(values):
            lines = [f"- {fault}" for fault in faults]
            problem = "\n".join([f"Invalid arguments for {name}:", *lines, "Fix them and call again."])
            raise ToolError(connection.secrets.hide_in_result(problem))
        return offer.signature.with_defaults(values)  # They are sent too, so that the server gets what a policy judged.

    async def function(**arguments: Any) -> ToolResult:
        ctx: ToolContext | None = arguments.pop(_CONTEXT, None)
        if ctx:
            instructions.tell_if_unseen(ctx)
        request = Request(ctx.session_id if ctx else "", original, arguments)
        return await ServerCall(connection, request, ctx, idempotent).result()

    return ServerTool(
        name,
        instructions.add_to(name, offer.description),
        connection.secrets.hide_in_json(offer.signature.parameters),
        function,
        validate,
        context=_CONTEXT,
        approval=server.approval if isinstance(server.approval, bool) else original in server.approval,
        idempotent=idempotent,
        parallel=read_only,
        read_only=read_only,
        server=server.name,
        original=original,
    )
