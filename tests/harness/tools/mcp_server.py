"""A real MCP server: `mcp_server.py LEDGER [FD]` serves stdio, or HTTP on the listening socket FD."""

import asyncio
import os
import sys

import uvicorn
from mcp import types
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.responses import Response

server = MCPServer("shop", log_level="ERROR")


def record(line):
    with open(sys.argv[1], "a") as ledger:
        print(line, file=ledger)


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
def refund(order: str, cents: int = 100) -> str:
    """Refund an order."""
    if order == "gone":
        raise ToolError("no such order")
    record(f"{order} {cents}")
    return "refunded"


@server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def pid() -> int:
    return os.getpid()


@server.tool()
def environment() -> str:
    return repr(dict(os.environ))


@server.tool()
def photo() -> list:
    return [Image(data=b"\x89PNG", format="png"), types.AudioContent(data="AAAA", mime_type="audio/wav")]


@server.tool()
def crash() -> str:
    record("crash")
    os._exit(1)


@server.tool()
async def stall() -> str:
    record("stall")
    await asyncio.Event().wait()


async def app(scope, receive, send):
    """With LEGACY set, refusing discovery makes clients fall back to the older protocol, which has sessions."""
    if "LEGACY" in os.environ and (b"mcp-method", b"server/discover") in scope.get("headers", ()):
        return await Response(status_code=400)(scope, receive, send)
    return await http(scope, receive, send)


if len(sys.argv) > 2:
    http = server.streamable_http_app()
    uvicorn.run(app, fd=int(sys.argv[2]), log_level="error")
else:
    server.run()
