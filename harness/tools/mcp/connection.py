"""Keeping a server connected. The SDK's objects belong to one task and loop, so they live on the background loop."""

import asyncio
import time
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from mcp import types

from durable import UsageError, background_loop, get_logger
from harness.tools.mcp.errors import Failed, Forgotten, McpError, NotDelivered
from harness.tools.mcp.exchange import Exchange, Interruption, Reply, Request
from harness.tools.mcp.link import Link, live_links
from harness.tools.mcp.listing import Listing
from harness.tools.mcp.secrets import Secrets
from harness.tools.mcp.servers import Http, Stdio, current_headers

T = TypeVar("T")
logger = get_logger(__name__)
_HOLD_SECONDS = 3600
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class _Held:
    """A request that is kept open while its run is paused for the server's question."""

    exchange: Exchange
    watcher: asyncio.Task[None]


class Connection:
    """One server, for use from any loop. A request is sent at most once; a lost link is replaced by the next one."""

    def __init__(self, server: Stdio | Http) -> None:
        self.server = server
        self.secrets = Secrets(server)
        self._is_closed = False
        self._held: dict[str, _Held] = {}

    async def open(self) -> Listing:
        """Connect, or raise `McpError`."""
        try:
            headers = await self._headers()
        except NotDelivered as failure:
            raise McpError(f"MCP server {self.server.name} {failure}") from None
        link = await _in_background(self._link(headers))
        if link.is_retired:
            raise McpError(self._explain_to_host(link))
        return link.listing

    async def send(self, request: Request, is_over: Callable[[], bool]) -> Reply:
        """Raises `Failed`. After an `Interruption`, the request stays open until `answer`, or until `is_over`."""
        return await _in_background(self._send(request, await self._headers(), is_over))

    async def answer(self, interruption_id: str, answer: types.ElicitResult, is_over: Callable[[], bool]) -> Reply:
        """Carry on the request that was interrupted. Raises `Forgotten` if this process does not hold it."""
        return await _in_background(self._answer(interruption_id, answer, await self._headers(), is_over))

    async def close(self) -> None:
        self._is_closed = True
        await _in_background(self._close())

    async def _headers(self) -> dict[str, str]:
        """The host's function runs on the caller's loop, where its own clients and locks belong."""
        try:
            async with asyncio.timeout(self.server.connect_timeout):
                headers = await current_headers(self.server)
        except UsageError as error:
            raise NotDelivered(f"got no headers: {error}") from None
        except Exception as error:
            # Its text may quote a token that we have not seen, so only its type and place are told.
            problem = f"got no headers: the function raised {type(error).__name__}"
            place = "".join(traceback.format_tb(error.__traceback__))
            logger.warning("MCP server %s %s\n%s", self.server.name, problem, self.secrets.hide_in_error(place))
            raise NotDelivered(problem) from None
        self.secrets.learn(headers)
        return headers

    # The rest runs on the background loop.

    def _links(self) -> list[Link]:
        """After a fork, those of the parent's loop are left alone."""
        loop = asyncio.get_running_loop()
        return [link for link in live_links if link.secrets is self.secrets and link.task.get_loop() is loop]

    async def _link(self, headers: dict[str, str]) -> Link:
        """The link in use, or a new one. It is retired if it did not connect."""
        in_use = [link for link in self._links() if not link.is_retired]
        link = in_use[0] if in_use else Link(self.server, self.secrets, headers)
        await link.settled.wait()
        return link

    def _explain_to_host(self, link: Link) -> str:
        fix = "command and env" if isinstance(self.server, Stdio) else "URL and credentials, and that it is running"
        problem = f"MCP server {self.server.name} did not connect: {link.failure or 'it ended'}. Check its {fix}."
        return "\n".join([problem, *link.stderr.copy()])

    async def _send(self, request: Request, headers: dict[str, str], is_over: Callable[[], bool]) -> Reply:
        if self._is_closed:
            raise NotDelivered("was closed")
        link = await self._link(headers)
        if link.is_retired:
            logger.warning("%s", self._explain_to_host(link))  # Its stderr and command are for the host alone.
            raise NotDelivered(f"is not available: {link.own_delivery.with_status('it did not connect')}")
        exchange = link.send(request, headers)
        return self._hold_if_interrupted(exchange, await exchange.reply(), is_over)

    async def _answer(
        self, interruption_id: str, answer: types.ElicitResult, headers: dict[str, str], is_over: Callable[[], bool]
    ) -> Reply:
        held = self._held.get(interruption_id)
        if held is None or held.watcher.get_loop() is not asyncio.get_running_loop():
            raise Forgotten("is no longer waiting")
        del self._held[interruption_id]
        held.watcher.cancel()
        held.exchange.delivery.headers = headers
        for link in self._links():
            link.own_delivery.headers = headers
        return self._hold_if_interrupted(held.exchange, await held.exchange.answer(answer), is_over)

    def _hold_if_interrupted(self, exchange: Exchange, reply: Reply, is_over: Callable[[], bool]) -> Reply:
        if isinstance(reply, Interruption):
            self._held[reply.id] = _Held(exchange, asyncio.create_task(self._watch(reply.id, is_over)))
        return reply

    async def _watch(self, interruption_id: str, is_over: Callable[[], bool]) -> None:
        """Free the server when no answer will come. Nothing tells a tool that its paused call was closed."""
        deadline = time.monotonic() + _HOLD_SECONDS
        while time.monotonic() < deadline and not is_over() and not self._is_closed:
            await asyncio.sleep(_POLL_SECONDS)
        with suppress(Failed):
            await self._held.pop(interruption_id).exchange.dismiss()

    async def _close(self) -> None:
        links = self._links()
        for link in links:
            link.end()
        if links:
            await asyncio.wait([link.task for link in links])


async def _in_background(work: Coroutine[Any, Any, T]) -> T:
    try:
        loop = background_loop()
    except UsageError:  # This is that loop.
        loop = asyncio.get_running_loop()
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
