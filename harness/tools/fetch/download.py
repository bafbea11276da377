"""Getting a URL's bytes from addresses that passed the check."""

from contextlib import aclosing

import httpx2

from harness.tools.fetch.addresses import Allowed, FetchError, parse_url, resolve

_REDIRECTS = 10
_CONNECT_SECONDS = 5
_HEADERS = {"user-agent": "pigo-harness", "accept": "text/html, */*;q=0.8", "accept-encoding": "gzip"}


async def download(url: httpx2.URL, allowed: Allowed, max_bytes: int) -> httpx2.Response:
    """The last response after redirects, read and decompressed."""
    try:
        for _ in range(_REDIRECTS + 1):
            addresses = await resolve(url, allowed)
            # A bare transport takes no proxy, cookie or .netrc. A new one, as a pool would mix up names at one address.
            async with (
                httpx2.AsyncHTTPTransport() as transport,
                aclosing(await _get(transport, url, addresses)) as response,
            ):
                if not response.has_redirect_location:
                    return await _read(url, response, max_bytes)
                url = parse_url(response.headers["location"], url)
    except (httpx2.HTTPError, OSError) as error:
        raise FetchError(f"{url} could not be fetched: {str(error) or type(error).__name__}") from error
    raise FetchError(f"{url} redirects more than {_REDIRECTS} times. Try another source.")


async def _get(transport: httpx2.AsyncHTTPTransport, url: httpx2.URL, addresses: list[str]) -> httpx2.Response:
    address, *others = addresses
    request = httpx2.Request(
        "GET",
        url.copy_with(host=address),
        headers={"host": url.netloc.decode(), **_HEADERS},
        extensions={
            "sni_hostname": url.raw_host.decode(),
            "timeout": {"connect": _CONNECT_SECONDS if others else None},
        },
    )
    try:
        return await transport.handle_async_request(request)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if not others:
            raise
        return await _get(transport, url, others)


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
