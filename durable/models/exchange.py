"""Posts one request through an SDK client, and feeds the response to a decoder."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from durable.entries import Reply
from durable.errors import AccessDenied, ModelError, ModelUnavailable, UsageError
from durable.models.decoder import Decoder
from durable.models.endpoint import Endpoint
from durable.models.faults import Fault
from durable.models.wire import EventSplitter, dump, load

_CONNECT_SECONDS = 10.0
_SECONDS_TO_CLOSE = 5.0  # How long a stream may stay open after its last event.


class Exchange:
    """One request and its response. What the provider refuses is raised as a `Fault`, all else as a `ModelError`."""

    def __init__(self, endpoint: Endpoint, client: Any, decoder: Decoder, idle_timeout: float) -> None:
        self._endpoint = endpoint
        self._sdk = endpoint.sdk
        self._client = client
        self._decoder = decoder
        self._idle_timeout = idle_timeout
        self._last_put_off = time.monotonic()

    async def reply_to(self, path: str, body: bytes) -> Reply:
        import httpx2

        sdk = self._sdk.module
        try:
            # A timeout on the connection would not be enough: keep-alives would satisfy it for ever.
            async with asyncio.timeout(self._idle_timeout) as deadline:
                async with aclosing(await self._post(path, body)) as response:
                    self._put_off(deadline)
                    with _misshapen_is_unavailable():
                        await self._read(response, deadline)
        except sdk.APIStatusError as error:
            raise Fault(error.body, error.status_code, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:  # TimeoutError is an OSError.
            if not self._decoder.ended:
                raise self._unavailable(error) from None
        except self._sdk.error_class as error:
            raise ModelError(str(error)) from None
        if not self._decoder.ended:
            raise ModelUnavailable("the response ended before the reply did")
        with _misshapen_is_unavailable():
            return self._decoder.finish()

    async def _post(self, path: str, body: bytes) -> Any:
        import httpx2

        timeout = httpx2.Timeout(self._idle_timeout, connect=min(self._idle_timeout, _CONNECT_SECONDS))
        options = {"max_retries": 0, "timeout": timeout, "headers": self._endpoint.headers(self._client)}
        if type(self._client) is self._sdk.client_class:
            payload = {"content": body}
            path = _whole_url(self._client.base_url, path)
        else:  # The clients for cloud platforms rewrite the body, so they need it parsed.
            payload = {"body": load(body)}
        try:
            return await self._client.post(path, cast_to=httpx2.Response, stream=True, options=options, **payload)
        except TypeError as error:  # This is how the SDKs say that a host's client has no key.
            if "authentication" not in str(error):
                raise
            raise AccessDenied(f"the client has no key: give it one, or set {self._sdk.key_variable}") from None

    async def _read(self, response: Any, deadline: asyncio.Timeout) -> None:
        content_type = response.headers.get("content-type", "")
        if "html" in content_type:
            raise ModelError("the server answered with a web page. Check the base URL")
        if "vnd.amazon.eventstream" in content_type:
            await self._read_bedrock(response, deadline)
        elif "json" in content_type:
            await self._read_whole(response, deadline)
        else:
            await self._read_events(response, deadline)

    async def _read_bedrock(self, response: Any, deadline: asyncio.Timeout) -> None:
        """The stream is in binary frames, which the SDK's client for Bedrock knows how to read."""
        try:
            from botocore.eventstream import ParserError  # type: ignore[import-untyped]
        except ImportError:
            raise UsageError("Bedrock's replies cannot be read without botocore: install anthropic[bedrock]") from None

        try:
            async for event in self._sdk.module.AsyncStream(cast_to=object, response=response, client=self._client):
                if self._decode([dump(event)]):  # Encoding it again takes out any lone surrogate.
                    self._put_off(deadline)
        except ParserError as error:
            raise ValueError(str(error)) from None

    async def _read_whole(self, response: Any, deadline: asyncio.Timeout) -> None:
        body = []
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body.append(chunk)
                if chunk.strip():  # Some servers keep the connection alive with blank lines.
                    self._put_off(deadline)
        self._decoder.body(load(b"".join(body)))

    async def _read_events(self, response: Any, deadline: asyncio.Timeout) -> None:
        splitter = EventSplitter()
        async with aclosing(_chunks_of(response)) as chunks:
            async for chunk in chunks:
                if self._decode(splitter.feed(chunk)):
                    self._put_off(deadline)
        self._decode(splitter.feed(b"\n\n"))  # Some servers leave out the blank line after their last event.
        self._decoder.closed()

    def _decode(self, events: list[bytes]) -> bool:
        """Pass the events on, and say whether any was more than a keep-alive."""
        has_progressed = False
        for data in events:
            if data == b"[DONE]":
                self._decoder.done()
                has_progressed = True
            elif self._decoder.event(load(data)):
                has_progressed = True
        return has_progressed

    def _put_off(self, deadline: asyncio.Timeout) -> None:
        """Moving a timer costs more than decoding an event, so it is left alone while it is nearly right."""
        now = time.monotonic()
        if self._decoder.ended:
            seconds = min(self._idle_timeout, _SECONDS_TO_CLOSE)
        elif now - self._last_put_off > self._idle_timeout / 100:
            seconds = self._idle_timeout
        else:
            return
        self._last_put_off = now
        if not deadline.expired():
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def _unavailable(self, error: Exception) -> ModelUnavailable:
        import httpx2

        host = urlsplit(str(self._client.base_url)).netloc.rpartition("@")[2]
        cause = error.__cause__ or error
        if isinstance(error, TimeoutError | httpx2.ReadTimeout) or isinstance(cause, httpx2.ReadTimeout):
            return ModelUnavailable(f"{host} sent nothing of its reply for {self._idle_timeout:g} s (idle_timeout)")
        return ModelUnavailable(f"the connection to {host} failed: {str(cause) or type(cause).__name__}")


def _whole_url(base: Any, path: str) -> str:
    """Given only the path, an SDK parses the URL three times over for each request."""
    if base.query:
        return path
    return f"{str(base).rstrip('/')}{path}"


def _chunks_of(response: Any) -> Any:
    """A stream has a chunk for each token. Unless it is compressed or was read by a hook, they need no decoding."""
    if response.is_stream_consumed or "content-encoding" in response.headers:
        return response.aiter_bytes()
    chunks = aiter(response.stream)
    return chunks if isinstance(chunks, AsyncGenerator) else response.aiter_bytes()


@contextmanager
def _misshapen_is_unavailable() -> Iterator[None]:
    """A decoder takes the shape of what it reads for granted, and fails in these ways if that is wrong."""
    try:
        yield
    except UsageError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ModelUnavailable(f"the response cannot be read: {error!r}") from None
