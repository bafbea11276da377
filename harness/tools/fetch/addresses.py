"""Which URLs and addresses may be fetched."""

import asyncio
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

from httpx2 import URL, InvalidURL

from durable import ToolError, UsageError

Allowed: TypeAlias = frozenset[tuple[str, int | None]]
_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Not the public internet, though some versions of Python say so. The third is a cloud's service for its own machines.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32", "2001::/23", "3fff::/20")))


class FetchError(ToolError):
    """A page was refused, or could not be fetched or read."""


def is_public(address: str) -> bool:
    """Whether this is an IP address on the public internet, as is any IPv4 address inside it. It looks nothing up."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        tail = str(IPv4Address(ip.packed[-4:]))
        if ip.ipv4_mapped or ip in _NAT64:
            return is_public(tail)
        isatap = ip.packed[9:12] == b"\x00\x5e\xfe"
        if ip not in _UNICAST or ip.scope_id or ip.sixtofour or (isatap and not is_public(tail)):
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


def parse_url(written: str, base: URL | None = None) -> URL:
    """An http or https URL, without its fragment."""
    try:
        url = base.join(written.strip()) if base else URL(written.strip())
        if url.userinfo:
            raise FetchError(f"The URL for {url.host} has a user name or password. Give one without.")
        if url.scheme in ("http", "https") and url.host and "%" not in url.host and 0 < _port(url) < 65536:
            return url.copy_with(fragment=None, raw_path=url.raw_path)
    except (InvalidURL, ValueError):
        pass
    raise FetchError(f"{written[:200]!r} is not a web address. Give a whole URL that starts with https:// or http://.")


def parse_allowed(entries: Sequence[str]) -> Allowed:
    """Each `host` or `host:port`, spelled as a URL would spell it."""
    if isinstance(entries, str):
        raise UsageError(f"fetch: allow takes a list: allow=[{entries!r}]")
    allowed = set()
    for entry in entries:
        try:
            url = URL(f"any://{entry}")  # A scheme with no default port, so that :80 is kept.
        except InvalidURL:
            url = URL()
        if not url.raw_host or set(entry) & set("/*@?# "):
            raise UsageError(f"fetch: allow takes hosts such as 'wiki.corp', 'wiki.corp:80' or '[::1]', not {entry!r}")
        allowed.add((_host(url), url.port))
    return frozenset(allowed)


async def resolve(url: URL, allowed: Allowed) -> list[str]:
    """The checked addresses of a URL's host. Connect to these, never to the name: its next answer may differ."""
    host, port = _host(url), _port(url)
    try:
        found = await asyncio.get_running_loop().getaddrinfo(url.raw_host.decode(), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise FetchError(f"The host {host} was not found ({error}). Check the URL.") from None
    addresses = list(dict.fromkeys(str(address[0]) for *_, address in found))
    if allowed.isdisjoint({(host, None), (host, port)}) and not all(map(is_public, addresses)):
        raise FetchError(f"{url} is at a private or local address. Only the host application can allow it (allow=).")
    return addresses


def _host(url: URL) -> str:
    return url.raw_host.decode().lower()


def _port(url: URL) -> int:
    return url.port if url.port is not None else 443 if url.scheme == "https" else 80
