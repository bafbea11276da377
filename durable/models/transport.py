"""aiohttp's connections beneath an SDK's client.

A reply comes as a chunk for each token, and the SDKs' default transport spends as much CPU on those as all the rest of
a step takes. Their own adapter for aiohttp is not used, because it has a cookie jar that tenants would share.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from ssl import SSLContext
from typing import Any

import aiohttp
import httpx2
from aiohttp.http import HttpProcessingError
from yarl import URL

_IDLE_SECONDS = 5  # Many servers close a connection after so long, and a request that crossed with that would fail.
_LONGEST_HEADER = 100 * 1024


class Transport(httpx2.AsyncBaseTransport):
    """Only moves bytes. The client above it follows redirects and decompresses, and `Exchange` ends a stall."""

    def __init__(self, tls: SSLContext) -> None:
        self._pool = _Pool(ssl=tls, limit=0, keepalive_timeout=_IDLE_SECONDS, resolver=aiohttp.ThreadedResolver())

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        session = aiohttp.ClientSession(  # One for each request, so that nothing but the connection is shared.
            connector=self._pool,
            connector_owner=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=request.extensions["timeout"]["connect"]),
            auto_decompress=False,
            max_field_size=_LONGEST_HEADER,
        )
        with _errors_as_the_sdks_expect():
            async with session:
                response = await session.request(
                    request.method,
                    URL(str(request.url), encoded=True).with_user(None),  # The client has made a header of any login.
                    headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                    data=_Upload(await request.aread()),
                    allow_redirects=False,
                    server_hostname=request.extensions.get("sni_hostname"),
                )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self._pool.close()


class _Pool(aiohttp.TCPConnector):
    def __del__(self, _warnings: object = None) -> None:
        """A host need not close its models before it exits, and aiohttp would log an error for that."""


class _Upload(aiohttp.Payload):
    """When a request is given up, aiohttp keeps its socket until the rest is sent, which a stuck server never takes."""

    _autoclose = True

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self._size = len(body)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: Any) -> None:
        transport = writer.transport
        try:
            await writer.write(self._value)
        except asyncio.CancelledError:
            transport.abort()
            raise


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _errors_as_the_sdks_expect():
            while chunk := await self._response.content.readany():
                yield chunk

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _errors_as_the_sdks_expect() -> Iterator[None]:
    """Several of aiohttp's own messages quote the whole URL, which may hold a secret."""
    try:
        yield
    except aiohttp.ConnectionTimeoutError:
        raise httpx2.ConnectTimeout("it timed out") from None
    except aiohttp.ClientConnectorCertificateError as error:
        raise httpx2.ConnectError(f"{error.certificate_error}. To trust its issuer, set SSL_CERT_FILE") from None
    except aiohttp.ClientConnectorError as error:
        raise httpx2.ConnectError(str(error.os_error)) from None
    except (aiohttp.ClientResponseError, HttpProcessingError):
        raise httpx2.RemoteProtocolError("the response is not valid HTTP") from None
    except aiohttp.ClientError as error:
        raise httpx2.ReadError(f"it broke before the response was whole ({type(error).__name__})") from None
