"""The SDK's HTTP transport, with fresh headers and an account of how far each request got."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2
from mcp.client.oauth import OAuthError
from mcp.client.streamable_http import streamable_http_client

from harness.tools.mcp.secrets import Secrets
from harness.tools.mcp.servers import Http

# These turn a request away before any tool sees it. After another status, such as a gateway's 502, it may have run.
_TURNED_AWAY = frozenset({301, 307, 308, 401, 403, 404, 405, 406, 407, 413, 414, 415, 429, 431})
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_EXTENSION = "harness.delivery"


@dataclass
class Delivery:
    """The headers for a request, and what became of it. The SDK's errors tell neither the status nor if it was sent."""

    headers: dict[str, str]
    posted: bool = False
    status: int | None = None

    def never_arrived(self, error: Exception) -> bool:
        """Whether the request that ended in this error is known to have reached no tool."""
        if self.status is not None:
            return self.status in _TURNED_AWAY
        if isinstance(error, OAuthError):
            return not self.posted
        return isinstance(error.__cause__, _NEVER_CONNECTED)

    def with_status(self, reason: str) -> str:
        """The reason for a failure, after the HTTP status if that was the cause."""
        if self.status is None or self.status < 300:
            return reason
        status = f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()
        if self.status in (401, 403):
            return f"{status}, so its credentials are missing, expired or not enough ({reason})"
        return f"{status} ({reason})"


call_delivery = ContextVar[Delivery | None]("call_delivery", default=None)
"""That of the call which this task is making. The SDK sends each message in the context of the task that gave it."""


class _Client(httpx2.AsyncClient):
    """Requests that belong to no call, such as the handshake, use `own_delivery`."""

    def __init__(self, server: Http, secrets: Secrets, own_delivery: Delivery) -> None:
        super().__init__(
            auth=server.auth,
            timeout=httpx2.Timeout(server.connect_timeout, read=None),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),  # No session can fill it.
            event_hooks={"request": [self._before_sending], "response": [self._after_sending]},
        )
        self._secrets = secrets
        self._own_delivery = own_delivery

    def build_request(self, *args: Any, **options: Any) -> httpx2.Request:
        """An OAuth provider builds its requests itself, so its servers get none of the headers that are added here."""
        delivery = call_delivery.get() or self._own_delivery
        headers = httpx2.Headers(delivery.headers)
        headers.update(options.pop("headers", None))  # Those that the protocol sets win.
        request = super().build_request(*args, headers=headers, **options)
        message = options.get("json") or {}
        if "method" in message and "id" in message:  # Not a notification, or an answer to the server.
            request.extensions[_EXTENSION] = delivery
        return request

    async def _before_sending(self, request: httpx2.Request) -> None:
        if token := request.headers.get("authorization"):  # It may have come from `auth`, or from the URL.
            self._secrets.learn({"authorization": token})
        if delivery := request.extensions.get(_EXTENSION):
            delivery.posted = True
            delivery.status = None

    async def _after_sending(self, response: httpx2.Response) -> None:
        if delivery := response.request.extensions.get(_EXTENSION):
            delivery.status = response.status_code


@asynccontextmanager
async def http_streams(server: Http, secrets: Secrets, own_delivery: Delivery) -> AsyncIterator[Any]:
    """Reach the server. A result may be of any size, as it may over stdio."""
    async with (
        _Client(server, secrets, own_delivery) as client,
        streamable_http_client(
            server.url, http_client=client, max_sse_event_size=None, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams
