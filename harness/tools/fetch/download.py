"""Getting a URL's bytes from addresses that passed the check."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass

import httpx2

from harness.tools.fetch.addresses import Allowed, FetchError, parse_url, resolve

OnRedirect = Callable[[str], Awaitable[None]]
"""It is given the next URL, and raises if that may not be fetched."""
_REDIRECTS = 10
_CONNECT_SECONDS = 5
_HEADERS = {"user-agent": "pigo-harness", "accept": "text/html, */*;q=0.8", "accept-encoding": "gzip"}


@dataclass(frozen=True)
class Download:
    """The last response after redirects, read and decompressed, and whether every server let it be cached."""

    response: httpx2.Response
    may_be_cached: bool


async def download(url: httpx2.URL, allowed: Allowed, max_bytes: int, on_redirect: OnRedirect) -> Download:
    """Follow the URL to its body. The address of each redirect is checked like the first."""
    may_be_cached = True
    try:
        for _ in range(_REDIRECTS + 1):
            addresses = await resolve(url, allowed)
            # A bare transport takes no proxy, cookie or .netrc. It is new for each request, because a shared pool would
            # mix up two names at one address, and one session could fill it.
            async with (
                httpx2.AsyncHTTPTransport() as transport,
                aclosing(await _get_from_any(transport, url, addresses)) as response,
            ):
                if _forbids_caching(response):
                    may_be_cached = False
                if not response.has_redirect_location:
                    return Download(await _read(url, response, max_bytes), may_be_cached)
                url = parse_url(response.headers["location"], url)
            await on_redirect(str(url))
    except (httpx2.HTTPError, OSError) as error:
        raise FetchError(f"{url} could not be fetched: {str(error) or type(error).__name__}") from error
    raise FetchError(f"{url} redirects more than {_REDIRECTS} times. Try another source.")


async def _get_from_any(transport: httpx2.AsyncHTTPTransport, url: httpx2.URL, addresses: list[str]) -> httpx2.Response:
    """Each address gets a few seconds to connect, and the last one all the time that is left."""
    *earlier, last = addresses
    for address in earlier:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await transport.handle_async_request(_request(url, address, _CONNECT_SECONDS))
    return await transport.handle_async_request(_request(url, last, None))


def _request(url: httpx2.URL, address: str, connect_seconds: float | None) -> httpx2.Request:
    return httpx2.Request(
        "GET",
        url.copy_with(host=address),
        headers={"host": url.netloc.decode(), **_HEADERS},
        extensions={"sni_hostname": url.raw_host.decode(), "timeout": {"connect": connect_seconds}},
    )


def _forbids_caching(response: httpx2.Response) -> bool:
    directives = response.headers.get_list("cache-control", split_commas=True)
    names = {directive.partition("=")[0].strip().lower() for directive in directives}
    return "private" in names or "no-store" in names


async def _read(url: httpx2.URL, response: httpx2.Response, max_bytes: int) -> httpx2.Response:
    if not response.is_success:
        raise FetchError(f"{url} answered {response.status_code} {response.reason_phrase}. Try another source.")
    body = bytearray()
    async for chunk in response.aiter_bytes():  # Decompressed a bounded piece at a time.
        body += chunk
        if len(body) > max_bytes:
            raise FetchError(f"{url} is larger than the limit of {max_bytes:,} bytes. Try a smaller source.")
    headers = [(name, value) for name, value in response.headers.raw if name.lower() == b"content-type"]
    return httpx2.Response(200, headers=headers, content=bytes(body), request=httpx2.Request("GET", url))
