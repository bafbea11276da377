"""Where a model's requests go and as whom: the SDK client that each call uses."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary, ref

from durable.content.secrets import REDACTED, guard, names_a_secret, redact
from durable.errors import AccessDenied, UsageError
from durable.models import lanes
from durable.models.sdks import Sdk

if TYPE_CHECKING:
    from ssl import SSLContext

_BASE_URL = re.compile(
    r"""https?://
        ((?P<login>[^/\s]*)@)?
        (\[[\w:.%]+\]|[\w.-]+)  # The host.
        (:\d{1,5})?
        (/\S*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_SCHEME = re.compile(r"^\s*(bearer|basic|token|api-key)\s+", re.IGNORECASE)
# An SDK fills in other headers from the environment: an organisation, a project, or whatever a variable lists.
_PROTOCOL_HEADER = re.compile(r"accept|content-type|user-agent|anthropic-version|x-stainless-.+", re.IGNORECASE)
# An SDK's pool looks at all its connections twice a request, so several small pools cost less than one large one.
_REQUESTS_IN_AN_SDKS_POOL = 4
_NO_KEY = "no-key"  # The SDKs insist on one, and look for their own if they are given none.
_PARTLY_MASKED_KEY = re.compile(r"\bsk-[\w*-]{8,}")
# The process and event loop on which each host's client was first used.
_homes: WeakKeyDictionary[object, tuple[int, ref[asyncio.AbstractEventLoop]]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _Access:
    url: str
    key: str = field(repr=False)

    @property
    def is_plain(self) -> bool:
        return self.url.lower().startswith("http:")


class Endpoint:
    """`client` is the host's SDK client or a function that makes one. With neither, one is made from a URL and key."""

    def __init__(
        self, sdk: Sdk, client: object, base_url: str | None, api_key: str | None, headers: Mapping[str, str]
    ) -> None:
        if client is not None and (base_url or api_key):
            raise UsageError("with client=, set base_url and api_key on that client")
        self.sdk = replace(sdk, is_hosts=client is not None)
        self._headers = {name: _header_value(sdk, name, value) for name, value in headers.items()}
        self._hosts = client
        self._given = _Access((base_url or "").strip(), (api_key or "").strip())
        self._access: _Access | None = None  # What the first call that had a client went by.
        self._guard(client)

    @property
    def key_source(self) -> str:
        """Where a person sets the key."""
        if self._hosts is not None:
            return "the client's"
        if self._given.url:
            return f"api_key=, as a model with its own base_url does not use {self.sdk.key_variable}"
        return "api_key=" if self._given.key else self.sdk.key_variable

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Any]:
        """A client for one call on the running loop."""
        if self._hosts is None:
            access = self._access or self._read_access()
            async with lanes.borrow(self._lanes_key(access), lambda: self._open_lane(access)) as lane:
                if self not in lane.clients:
                    lane.clients[self] = self._new_client(access, lane.shared)
                    self._access = access
                    self._guard(lane.clients[self])
                yield lane.clients[self]
        elif callable(self._hosts):
            # Once nobody holds the function, nobody can use the clients that it made, so they are closed.
            async with lanes.borrow(ref(self._hosts, lanes.release_soon), self._open_hosts_lane) as lane:
                self._guard(lane.shared)
                yield lane.shared
        else:
            self._check(self._hosts)
            _tie_to_running_loop(self._hosts)
            self._guard(self._hosts)
            yield self._hosts

    def headers(self, client: Any) -> dict[str, object]:
        """What a request adds to the client's headers. At a model's own base URL, it first removes the host's."""
        headers: dict[str, object] = {}
        if self._given.url:
            for name in client.default_headers:
                if not _PROTOCOL_HEADER.fullmatch(name):
                    headers[name.title()] = self.sdk.module.Omit()
            headers["Authorization"] = f"Bearer {self._given.key or _NO_KEY}"
        for name, value in self._headers.items():
            headers[name.title()] = value
        return headers

    async def close(self) -> None:
        if callable(self._hosts):
            await lanes.release(ref(self._hosts))
        elif self._access:
            await lanes.release(self._lanes_key(self._access))

    def redacted(self, text: str, client: object) -> str:
        """A server's words without any secret that it was sent, however short."""
        return _PARTLY_MASKED_KEY.sub(REDACTED, redact(text, self._secrets(client)))

    def _guard(self, client: object) -> None:
        guard(self, *self._secrets(client))

    def _secrets(self, client: Any) -> list[str]:
        secrets = [self._given.key, *_secrets_in(self._headers), *_password_in(self._given.url)]
        if self.sdk.is_async_client(client):
            secrets += _secrets_in(vars(client)) + _secrets_in(client.default_headers)
            secrets += _password_in(str(client.base_url))
        return secrets

    def _read_access(self) -> _Access:
        sdk = self.sdk
        url = self._given.url
        key = self._given.key
        if not url:  # The environment's key is for the environment's server, or the provider's, and for no other.
            url = os.environ.get(sdk.url_variable, "").strip()
            key = key or os.environ.get(sdk.key_variable, "").strip()
        if url and not _BASE_URL.fullmatch(url):
            raise UsageError(
                f"the base URL (base_url= or {sdk.url_variable}) should look like http://localhost:8080/v1"
            )
        if not (key.isascii() and key.isprintable()):
            raise AccessDenied(f"the key ({self.key_source}) has a stray character: copy it again")
        return _Access(url, key)

    def _lanes_key(self, access: _Access) -> Hashable:
        """All servers share the lanes, so that no tenant's URL leaves a pool behind that nobody ever tidies."""
        return (self.sdk, access.is_plain)

    def _open_lane(self, access: _Access) -> lanes.Lane:
        from http.cookiejar import CookieJar
        from urllib.request import getproxies

        class NoCookies(CookieJar):
            """One tenant's cookie would go out with another's request."""

            def extract_cookies(self, response: object, request: object) -> None:
                pass

        new_client = self.sdk.module.DefaultAsyncHttpxClient
        tls = _tls(access.is_plain)
        if getproxies().keys() & {"http", "https", "all"}:  # The SDK's own transport knows every kind of proxy.
            http = new_client(verify=tls, cookies=NoCookies())
            return lanes.Lane(http, http.aclose, width=_REQUESTS_IN_AN_SDKS_POOL)

        from durable.models.transport import Transport

        http = new_client(transport=Transport(tls), cookies=NoCookies())
        return lanes.Lane(http, http.aclose)

    def _new_client(self, access: _Access, http: object) -> Any:
        sdk = self.sdk
        if not access.key and not self._given.url:
            client = sdk.client_without_key(access.url or None, http)
            if client:
                return client
        if not access.key and not access.url:
            raise AccessDenied(f"there is no key: set {sdk.key_variable}, or pass api_key= to the model")
        return sdk.client_class(base_url=access.url or sdk.default_url, api_key=access.key or _NO_KEY, http_client=http)

    def _open_hosts_lane(self) -> lanes.Lane:
        assert callable(self._hosts)
        client = self._hosts()
        self._check(client)
        return lanes.Lane(client, client.close)

    def _check(self, client: object) -> None:
        if not self.sdk.is_async_client(client):
            expected = f"{self.sdk.name}.{self.sdk.client_class.__name__}"
            raise UsageError(f"this model needs a client such as {expected}, not {type(client)}")


def _header_value(sdk: Sdk, name: str, value: str) -> str:
    """The error does not quote the value, which may be a secret."""
    if not (isinstance(value, str) and value.strip().isprintable()):
        raise UsageError(f"the header {name!r} must be one line of text")
    if sdk.has_ascii_headers and not value.isascii():
        raise UsageError(f"the {sdk.name} SDK sends only ASCII in the header {name!r}: percent-encode the rest")
    return value.strip()


def _tie_to_running_loop(client: object) -> None:
    """On another loop, a client's pooled connections fail or send a request twice."""
    here = (os.getpid(), ref(asyncio.get_running_loop()))
    if _homes.setdefault(client, here) != here:
        raise UsageError(
            "this SDK client was first used on another event loop or in another process, and works only there: "
            f"pass a function that makes one, as in client=lambda: {type(client).__name__}(...)"
        )


def _secrets_in(named: Mapping[str, object]) -> list[str]:
    """The values, among headers or a client's attributes, whose names say that they are secret."""
    secrets = []
    for name, value in named.items():
        if isinstance(value, str) and names_a_secret(name):
            secrets.append(_SCHEME.sub("", value).strip())
    return secrets


def _password_in(url: str) -> list[str]:
    match = _BASE_URL.fullmatch(url)
    if not match or not match["login"]:
        return []
    password = match["login"].rpartition(":")[2]
    return [password, unquote(password)]


@cache
def _tls(is_plain: bool) -> "SSLContext":
    """The process's TLS settings. Loading the trust store is slow, so plain HTTP gets one that trusts nobody."""
    import ssl

    import httpx2

    if is_plain:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.create_ssl_context()
