"""One process, or one HTTP session, of a server."""

import asyncio
import contextvars
import math
import time
from collections import deque
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp import Client, types
from pydantic import ValidationError

from durable import get_logger
from harness.tools.mcp.exchange import Exchange, Request, current_exchange
from harness.tools.mcp.http import Delivery, http_streams
from harness.tools.mcp.listing import Listing
from harness.tools.mcp.results import repair_results
from harness.tools.mcp.secrets import Secrets, secrets_at_work
from harness.tools.mcp.servers import Http, Stdio
from harness.tools.mcp.stdio import stdio_streams

logger = get_logger(__name__)
_CANNOT_PLACE = types.ErrorData(
    code=types.INVALID_REQUEST,
    message="The user was not asked, because the question could have come from any of several calls.",
)
live_links: set["Link"] = set()
"""Held here, as collecting a forked child's copy would run its clean-up against the parent's server."""


class Link:
    """It starts to connect when it is made. Once retired it takes no new request, and it ends with its last one."""

    def __init__(self, server: Stdio | Http, secrets: Secrets, headers: dict[str, str]) -> None:
        self.server = server
        self.secrets = secrets
        self.listing = Listing(secrets)
        self.is_retired = False
        self.settled = asyncio.Event()
        """Set once it has connected, or failed to."""
        self.failure = ""
        self.stderr: deque[str] = deque(maxlen=10)
        self.own_delivery = Delivery(headers)
        self._client: Client | None = None
        self._exchanges: set[Exchange] = set()
        self._cancelled_until: dict[str, float] = {}
        """By session: how long the server may still be at work on a call that was cancelled."""
        self._placing_a_question = asyncio.Lock()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.connect_timeout)
        self.task = asyncio.create_task(self._hold(), context=contextvars.Context())
        live_links.add(self)

    def send(self, request: Request, headers: dict[str, str]) -> Exchange:
        assert self._client and not self.is_retired
        self.own_delivery.headers = headers
        session = self._client.session
        exchange = Exchange(session, request, Delivery(headers), self.secrets, self.server.timeout, self._retire)
        self._exchanges.add(exchange)
        exchange.task.add_done_callback(lambda _task: self._forget(exchange))
        return exchange

    def end(self) -> None:
        self.is_retired = True
        self._scope.cancel()

    def _retire(self) -> None:
        self.is_retired = True
        if self._client and not self._exchanges:
            self.end()

    def _forget(self, exchange: Exchange) -> None:
        self._exchanges.discard(exchange)
        if exchange.task.cancelled():
            now = time.monotonic()
            self._cancelled_until = {session: until for session, until in self._cancelled_until.items() if until > now}
            self._cancelled_until[exchange.session_id] = now + self.server.timeout
        if self.is_retired:
            self._retire()

    async def _hold(self) -> None:
        """The SDK's objects must be entered and left by one task."""
        secrets_at_work.set(self.secrets)
        reason = f"no answer within connect_timeout={self.server.connect_timeout:g} seconds"
        client = Client(
            self._streams(),
            cache=None,
            validate_tool_results=False,  # A result that misses its schema still did its work.
            middleware=[self.listing.repair_pages, repair_results],
            elicitation_callback=self._ask,
        )
        try:
            with self._scope:
                async with client:
                    await self.listing.read(client)
                    self._client = client
                    self._scope.deadline = math.inf
                    reason = "it ended as soon as it had connected"
                    self.settled.set()
                    await anyio.sleep_forever()
        except* ValidationError:
            reason = "its reply does not follow the protocol"
        except* Exception as errors:
            reason = self.secrets.explain(errors)
        finally:
            self.failure = self.own_delivery.with_status(reason)
            self.is_retired = True
            self.settled.set()
            live_links.discard(self)

    def _streams(self) -> AbstractAsyncContextManager[Any]:
        if isinstance(self.server, Http):
            return http_streams(self.server, self.secrets, self.own_delivery)
        return stdio_streams(self.server, self._note, self._retire)

    def _note(self, line: str) -> None:
        line = self.secrets.hide_in_error(line)
        self.stderr.append(line[:4000])
        logger.debug("MCP server %s: %s", self.server.name, line)

    async def _ask(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult | types.ErrorData:
        asker = current_exchange.get() or await self._find_asker()
        if asker is None:
            return _CANNOT_PLACE
        return await asker.ask(params)

    async def _find_asker(self) -> Exchange | None:
        """Over stdio a question does not name its call. That call cannot finish, so wait until the others have.

        One session's question must never be put to another's user, so in doubt there is no asker.
        """
        if self._placing_a_question.locked():  # Each of two questions would wait for the other's call.
            return None
        async with self._placing_a_question:
            suspects = [exchange for exchange in self._exchanges if not exchange.waits_for_an_answer]
            while len(suspects) > 1:
                await asyncio.wait([exchange.task for exchange in suspects], return_when=asyncio.FIRST_COMPLETED)
                suspects = [exchange for exchange in suspects if not exchange.task.done()]
        if not suspects:
            return None
        (asker,) = suspects
        for session_id, until in self._cancelled_until.items():
            if session_id != asker.session_id and until > time.monotonic():
                return None
        return asker
