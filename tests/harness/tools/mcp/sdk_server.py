"""A real MCP server: `sdk_server.py LEDGER [FD]` serves stdio, or HTTP on the listening socket FD."""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp import MCPError, UrlElicitationRequiredError, types
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

server = MCPServer("shop", log_level="CRITICAL", instructions="Amounts are in cents.")
LEDGER = Path(sys.argv[1])
TOKEN = LEDGER.with_suffix(".token")
IS_OLD = "LEGACY" in os.environ


def record(line):
    with LEDGER.open("a") as ledger:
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


@server.tool(structured_output=False)
async def catalogue(ctx: Context) -> str:
    await ctx.report_progress(1)  # So that the answer comes as an event stream.
    return "x" * 3_000_000


@server.tool()
def whoami(ctx: Context, fail: bool = False) -> str:
    request = ctx.request_context.request
    credentials = f"{request.url} {request.headers['authorization']}" if request else os.environ["SHOP_TOKEN"]
    if fail:
        if not request:
            print(credentials, file=sys.stderr, flush=True)
        raise MCPError(types.INTERNAL_ERROR, f"rejected {credentials}", {"seen": credentials})
    return f"you are {credentials}"


async def ask(ctx, message, schema):
    """The answer, or on the current protocol the result that asks for it. Earlier answers travel in the state."""
    if IS_OLD:
        return await ctx.session.elicit_form(message, schema, related_request_id=ctx.request_id)
    if ctx.input_responses:
        return ctx.input_responses.pop("q")
    request = types.ElicitRequest(params=types.ElicitRequestFormParams(message=message, requested_schema=schema))
    return types.InputRequiredResult(input_requests={"q": request}, request_state="asked")


async def cancel_at(line, scope):
    while line not in LEDGER.read_text().splitlines():
        await asyncio.sleep(0.01)
    scope.cancel()


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True), structured_output=False)
async def book(ctx: Context, trip: str, fields: dict | None = None, gives_up_at: str = ""):
    """It has one effect before its question, and one after."""
    if ctx.request_state is None:
        record(f"held {trip}")
    fields = fields or {"seats": {"type": "integer"}}
    schema = {"type": "object", "properties": fields, "required": list(fields)[:1]}
    with anyio.CancelScope() as patience:
        watch = asyncio.create_task(cancel_at(gives_up_at, patience))
        try:
            answer = await ask(ctx, f"How many for {trip}?", schema)
        finally:
            watch.cancel()
        if isinstance(answer, types.InputRequiredResult):
            return answer
        record(f"{answer.action} {trip}")
        return f"{answer.action} {json.dumps(answer.content, sort_keys=True)}"
    record(f"released {trip}")
    return "released"


class Sure(BaseModel):
    sure: bool


def first_check() -> Elicit[Sure]:
    return Elicit("Sure?", Sure)


def second_check(first: Annotated[Sure, Resolve(first_check)]) -> Elicit[Sure]:
    return Elicit("Sure?", Sure)


@server.tool()
def close_account(first: Annotated[Sure, Resolve(first_check)], second: Annotated[Sure, Resolve(second_check)]) -> str:
    return f"{first.sure} {second.sure}"


@server.tool()
def pay() -> str:
    if "signed in" not in LEDGER.read_text():
        page = types.ElicitRequestURLParams(message="Sign in.", url="https://bank.test/login", elicitation_id="1")
        raise UrlElicitationRequiredError([page])
    return "paid"


@server.tool()
async def wait_for(line: str) -> str:
    record("waiting")
    while line not in LEDGER.read_text().splitlines():
        await asyncio.sleep(0.01)
    return "seen"


async def app(scope, receive, send):
    respond = http
    if scope["type"] == "http":
        respond = gateway(Request(scope)) or http
    await respond(scope, receive, send)


def gateway(request):
    """What stands in front of the server: an OAuth server that gives out the required token, and the check of it."""
    origin = str(request.base_url).rstrip("/")
    if request.url.path != "/mcp" and "x-team" in request.headers:
        record("the OAuth server was sent the host's headers")
    if request.url.path.startswith("/.well-known/oauth-protected-resource"):
        return JSONResponse({"resource": f"{origin}/mcp", "authorization_servers": [origin]})
    if request.url.path == "/.well-known/oauth-authorization-server":
        endpoints = {"authorization_endpoint": f"{origin}/authorize", "token_endpoint": f"{origin}/token"}
        return JSONResponse({"issuer": origin, "response_types_supported": ["code"], **endpoints})
    if request.url.path == "/token":
        return JSONResponse({"access_token": TOKEN.read_text(), "token_type": "Bearer", "expires_in": 3600})
    if TOKEN.exists() and request.headers.get("authorization") != f"Bearer {TOKEN.read_text()}":
        return Response(status_code=401, headers={"www-authenticate": "Bearer"})
    if IS_OLD and request.headers.get("mcp-method") == "server/discover":
        return Response(status_code=400)
    return None


def refuse_discovery():
    """The client then falls back to the older protocol, which has sessions."""
    request = json.loads(sys.stdin.buffer.raw.readline())
    error = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)


if len(sys.argv) > 2:
    http = server.streamable_http_app()
    uvicorn.run(app, fd=int(sys.argv[2]), log_level="error")
else:
    if IS_OLD:
        refuse_discovery()
    server.run()
