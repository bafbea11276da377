"""Which URLs and addresses may be fetched."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TypeAlias

from httpx2 import URL, InvalidURL

from durable import ToolError, UsageError, in_thread

Allowed: TypeAlias = frozenset[tuple[str, int | None]]
_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_ISATAP_MARK = b"\x00\x5e\xfe"  # It comes before the IPv4 address that such a tunnel leads to.
# Not the public internet, though some versions of Python say so.
_SPECIAL = (
    ip_network("192.0.0.0/24"),  # Protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("168.63.129.16/32"),  # Azure's service for its own machines
    ip_network("2001::/23"),  # Protocol assignments, with Teredo
    ip_network("3fff::/20"),  # Documentation
)


class FetchError(ToolError):
    """A page was refused, or could not be fetched or read."""


def is_public(address: str) -> bool:
    """Whether this is an IP address on the public internet, as is any IPv4 address inside it. It looks nothing up."""
    try:
        ip = ip_address(address)
    except ValueError:
        return False
    if isinstance(ip, IPv6Address):
        inner = str(IPv4Address(ip.packed[-4:]))
        if ip.ipv4_mapped or ip in _NAT64:
            return is_public(inner)
        if ip not in _UNICAST or ip.scope_id or ip.sixtofour:
            return False
        if ip.packed[9:12] == _ISATAP_MARK and not is_public(inner):
            return False
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _SPECIAL)


def parse_url(written: str, base: URL | None = None) -> URL:
    """An http or https URL, without its fragment."""
    with suppress(InvalidURL, ValueError):
        url = base.join(written.strip()) if base else URL(written.strip())
        if url.userinfo:
            raise FetchError(f"The URL for {url.host} has a user name or password. Give one without.")
        has_host = bool(url.host) and "%" not in url.host
        if url.scheme in ("http", "https") and has_host and 0 < _port(url) < 65536:
            return url.copy_with(fragment=None, raw_path=url.raw_path)  # This also turns an empty path into "/".
    raise FetchError(f"{written[:200]!r} is not a web address. Give a whole URL that starts with https:// or http://.")


def parse_allowed(entries: Sequence[str]) -> Allowed:
    """Each `host` or `host:port`, spelled as a URL would spell it."""
    if isinstance(entries, str):
        raise UsageError(f"fetch: allow takes a list: allow=[{entries!r}]")
    return frozenset(_host_and_port(entry) for entry in entries)


async def resolve(url: URL, allowed: Allowed) -> list[str]:
    """The checked addresses of a URL's host. Connect to these, never to the name: its next answer may differ."""
    host = _host(url)
    port = _port(url)
    try:
        # The event loop's own lookup uses a pool, which one session's slow names could fill.
        found = await in_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise FetchError(f"The host {host} was not found ({error}). Check the URL.") from None
    addresses = list(dict.fromkeys(str(socket_address[0]) for *_, socket_address in found))
    is_allowed = (host, None) in allowed or (host, port) in allowed
    if not is_allowed and not all(is_public(address) for address in addresses):
        raise FetchError(f"{url} is at a private or local address. Only the host application can allow it (allow=).")
    return addresses


def _host_and_port(entry: str) -> tuple[str, int | None]:
    with suppress(InvalidURL):
        url = URL(f"any://{entry}")  # A scheme with no default port, so that :80 is kept.
        if url.raw_host and set(entry).isdisjoint("/*@?# "):
            return _host(url), url.port
    raise UsageError(f"fetch: allow takes hosts such as 'wiki.corp', 'wiki.corp:80' or '[::1]', not {entry!r}")


def _host(url: URL) -> str:
    return url.raw_host.decode().lower()


def _port(url: URL) -> int:
    if url.port is not None:
        return url.port
    return 443 if url.scheme == "https" else 80
