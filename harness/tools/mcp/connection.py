"""Keeping a server connected. The SDK's objects belong to one task and loop, so they live on the background loop."""

import asyncio
import contextvars
import logging
import math
from collections import deque
from collections.abc import Coroutine
from contextlib import nullcontext
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.shared.exceptions import SessionNotFoundError

from durable import OUTCOME_UNKNOWN, Arguments, HarnessError, ToolError, UsageError, background_loop, redact
from harness.tools.mcp.transports import Http, Stdio

T = TypeVar("T")
logger = logging.getLogger(__name__)
_PAGES = 1000
# Held here, as collecting a forked child's copy would run its clean-up against the parent's server.
_live: set["_Link"] = set()


class McpError(HarnessError):
    """A server could not be started or reached."""


class Connection:
    """One server. A call is sent at most once; a lost link is replaced by the call after it."""

    def __init__(self, server: Stdio | Http) -> None:
        self.server, self._closed = server, False

    async def open(self) -> list[types.Tool]:
        return (await _in_background(self._link())).tools

    async def call(self, name: str, arguments: Arguments) -> types.CallToolResult:
        return await _in_background(self._call(name, arguments))

    async def close(self) -> None:
        self._closed = True
        await _in_background(self._close())

    def redact(self, text: str) -> str:
        return redact(text, self.server.secrets)

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self.redact(str(error) or type(error).__name__)

    def _links(self) -> list["_Link"]:
        loop = asyncio.get_running_loop()
        return [link for link in _live if link.connection is self and link.task.get_loop() is loop]

    async def _link(self) -> "_Link":
        if self._closed:
            raise McpError(f"MCP server {self.server.name} was closed: connect again")
        link = next((link for link in self._links() if not link.retired), None) or _Link(self)
        await link.settled.wait()
        if not link.client:
            raise McpError(f"MCP server {self.server.name} did not connect: {link.failure}")
        return link

    async def _call(self, name: str, arguments: Arguments) -> types.CallToolResult:
        try:
            link = await self._link()
        except McpError as error:
            logger.warning("%s", error)  # It quotes the server's stderr, which is for the host alone.
            raise ToolError(f"MCP server {self.server.name} is not available. The call was not run.") from error
        assert link.client
        link.calls += 1
        try:
            with anyio.fail_after(self.server.timeout):
                # Not `Client.call_tool`, which sends a call again after some replies.
                return await link.client.session.call_tool(name, arguments)
        except TimeoutError:
            link.retired = True
            raise ToolError(
                f"MCP server {self.server.name} gave no answer in {self.server.timeout:g} seconds. {OUTCOME_UNKNOWN}"
            ) from None
        except Exception as error:
            code = error.code if isinstance(error, MCPError) else None
            unsent = isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError)
            link.retired |= unsent or code == types.CONNECTION_CLOSED
            if code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND) and not unsent:
                raise ToolError(f"MCP server {self.server.name} refused the call: {self.explain(error)}") from error
            outcome = "The call was not run. You may try again." if unsent else OUTCOME_UNKNOWN
            raise ToolError(f"MCP server {self.server.name} failed: {self.explain(error)}. {outcome}") from error
        finally:
            link.calls -= 1
            if link.retired and not link.calls:
                link.scope.cancel()

    async def _close(self) -> None:
        for link in (links := self._links()):
            link.scope.cancel()
        if links:
            await asyncio.wait([link.task for link in links])


class _Link:
    """One process or HTTP session. Once `retired` it takes no new call, and it ends with its last one."""

    def __init__(self, connection: Connection) -> None:
        self.connection, self.calls, self.retired, self.failure = connection, 0, False, ""
        self.client: Client | None = None
        self.tools: list[types.Tool] = []
        self.settled = asyncio.Event()
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + connection.server.connect_timeout)
        self._notes: deque[str] = deque(maxlen=10)
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())
        _live.add(self)

    async def _hold(self) -> None:
        server = self.connection.server
        reason = f"no answer within connect_timeout={server.connect_timeout:g} seconds"
        try:
            with self.scope:
                async with server.streams(self._note) as (read, write), anyio.create_task_group() as group:
                    send, receive = anyio.create_memory_object_stream[Any]()
                    group.start_soon(self._relay, read, send)
                    transport: Any = nullcontext((receive, write))
                    # A result that misses its schema still did its work, so it must not look like a failure.
                    async with Client(transport, cache=None, validate_tool_results=False) as client:
                        self.tools = await _list_tools(client)
                        self.client, self.scope.deadline = client, math.inf
                        self.settled.set()
                        await anyio.sleep_forever()
        except Exception as error:
            reason = self.connection.explain(error)
        finally:
            fix = "command and env" if isinstance(server, Stdio) else "URL and headers, and that it is running"
            self.failure = "\n".join([f"{reason}. Check its {fix}.", *self._notes.copy()])
            self.retired = True
            self.settled.set()
            _live.discard(self)

    async def _relay(self, read: Any, send: Any) -> None:
        """The SDK does not tell of a server that ends between calls, so watch its messages for their end."""
        async with send:
            try:
                async for message in read:
                    await send.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                pass
            self.retired = True
        if self.client and not self.calls:
            self.scope.cancel()

    def _note(self, line: str) -> None:
        self._notes.append(line := self.connection.redact(line))
        logger.debug("MCP server %s: %s", self.connection.server.name, line)


async def _list_tools(client: Client) -> list[types.Tool]:
    tools, cursor = list[types.Tool](), None
    for _ in range(_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise McpError(f"its list of tools has more than {_PAGES} pages")


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    try:
        loop = background_loop()
    except UsageError:  # This is that loop.
        loop = asyncio.get_running_loop()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
