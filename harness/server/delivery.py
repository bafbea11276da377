"""Sending an outbox to its client, and giving up on a client that does not read."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress

from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from harness.server.outbox import Outbox
from harness.server.shutdown import hang_up

POLL_SECONDS = 0.2
_PING_SECONDS = 15
_STALL_SECONDS = 60
_SECONDS_AT_SHUTDOWN = 2


class Delivery(StreamingResponse):
    """The request lasts as long as `work`, if that is given, since a server waits for requests before it stops."""

    def __init__(
        self,
        outbox: Outbox,
        stopping: Callable[[], bool],
        media_type: str,
        headers: Mapping[str, str],
        work: asyncio.Task[None] | None = None,
    ) -> None:
        self._outbox = outbox
        self._stopping = stopping
        self._work = work
        self._sending_since: float | None = None
        super().__init__(self._chunks(), headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.create_task(super().__call__(scope, receive, send))
        try:
            if await self._finishes_in_time(sending):
                with suppress(ClientDisconnect):
                    sending.result()
            else:
                hang_up(scope)
        finally:
            sending.cancel()
            sending.add_done_callback(_ignore_outcome)
            await self._outbox.abandon()
            await asyncio.gather(sending, return_exceptions=True)  # Else it may outlive `send`, and fail unseen.
        if self._work:
            await asyncio.wait([self._work])

    async def _chunks(self) -> AsyncIterator[bytes]:
        while True:
            was_complete = self._outbox.is_complete
            chunk = await self._outbox.take()
            if not chunk and was_complete:
                break
            if not chunk and not await self._more_comes_soon():
                chunk = b": ping\n\n"  # Proxies drop a stream that is silent through a long tool call.
            if chunk:
                self._sending_since = time.monotonic()
                yield chunk
                self._sending_since = None
        self._sending_since = time.monotonic()  # The end of the response has to be sent too.

    async def _more_comes_soon(self) -> bool:
        try:
            async with asyncio.timeout(_PING_SECONDS):
                await self._outbox.wait()
        except TimeoutError:
            return False
        return True

    async def _finishes_in_time(self, sending: asyncio.Task[None]) -> bool:
        """False once the client has read nothing for long, or is all that a shutdown still waits for."""
        deadline = None
        while True:
            await asyncio.wait([sending], timeout=POLL_SECONDS)
            if sending.done():
                return True
            now = time.monotonic()
            if self._sending_since is not None and now - self._sending_since > _STALL_SECONDS:
                return False
            if deadline is None and self._outbox.is_complete and self._stopping():
                deadline = now + _SECONDS_AT_SHUTDOWN
            if deadline is not None and now > deadline:
                return False


def _ignore_outcome(sending: asyncio.Task[None]) -> None:
    """The request is over, so sending may fail before its cancellation arrives. asyncio would log that as an error."""
    if not sending.cancelled():
        sending.exception()
