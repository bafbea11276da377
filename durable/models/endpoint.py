"""Where a model's requests go and as whom: the SDK client that each call uses."""

import asyncio
import math
import os
import re
from collections.abc import AsyncIterator, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, ref

from durable.content.secrets import REDACTED, redact
from durable.errors import AccessDenied, UsageError
from durable.models import lanes
from durable.models.sdks import Sdk

if TYPE_CHECKING:
    from ssl import SSLContext

_BASE_URL = re.compile(
    r"""https?://
        ([^/\s]*@)?                 # A user and a password.
        (\[[\w:.%]+\]|[\w.-]+)      # The host.
        (:\d{1,5})?
        (/\S*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_SECRET_NAME = re.compile("auth|key|token|secret", re.IGNORECASE)
_PARTLY_MASKED_KEY = re.compile(r"\bsk-[\w*-]{8,}")
# The process and event loop on which each host's client was first used.
_homes: WeakKeyDictionary[object, tuple[int, ref[asyncio.AbstractEventLoop]]] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class _Access:
    url: str
    key: str = field(repr=False)


class Endpoint:
    """`client` is the host's SDK client or a function that makes one. With neither, one is made from a URL and key."""

    def __init__(
        self, sdk: Sdk, client: object, base_url: str | None, api_key: str | None, headers: Mapping[str, str]
    ) -> None:
        if client is not None and (base_url or api_key):
            raise UsageError("with client=, set base_url and api_key on that client")
        self.sdk = sdk
        self.headers = dict(headers)
        self._hosts = client
        self._given = _Access((base_url or "").strip(), (api_key or "").strip())
        self._access: _Access | None = None  # What the first call that had a client went by.
        self._lanes_key: Hashable = None

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Any]:
        """A client for one call on the running loop."""
        if self._hosts is None:
            access = self._access or self._read_access()
            self._lanes_key = (self.sdk, access.url)
            async with lanes.borrow(self._lanes_key, lambda: self._open_lane(access)) as lane:
                if self not in lane.clients:
                    lane.clients[self] = self._new_client(access, lane.shared)
                    self._access = access
                yield lane.clients[self]
        elif callable(self._hosts):
            self._lanes_key = self._hosts
            async with lanes.borrow(self._lanes_key, self._open_hosts_lane) as lane:
                yield lane.shared
        else:
            self._check(self._hosts)
            _tie_to_running_loop(self._hosts)
            yield self._hosts

    async def close(self) -> None:
        await lanes.release(self._lanes_key)

    def redacted(self, text: str, client: object) -> str:
        """A server's words without any secret that it was sent, however short."""
        secrets = _secrets_in(self.headers)
        if client is not None:
            secrets += _secrets_in(vars(client))
        return _PARTLY_MASKED_KEY.sub(REDACTED, redact(text, secrets))

    def _read_access(self) -> _Access:
        sdk = self.sdk
        url = self._given.url or os.environ.get(sdk.url_variable, "").strip()
        key = self._given.key or os.environ.get(sdk.key_variable, "").strip()
        if url and not _BASE_URL.fullmatch(url):
            raise UsageError(
                f"the base URL (base_url= or {sdk.url_variable}) should look like http://localhost:8080/v1"
            )
        if not (key.isascii() and key.isprintable()):
            raise AccessDenied(f"the key ({sdk.key_variable}) has a stray character: copy it again")
        return _Access(url, key)

    def _open_lane(self, access: _Access) -> lanes.Lane:
        is_plain = access.url.lower().startswith("http:")
        http = self.sdk.module.DefaultAsyncHttpxClient(verify=_tls(is_plain))
        return lanes.Lane(http, http.aclose)

    def _new_client(self, access: _Access, http: object) -> Any:
        sdk = self.sdk
        if not access.key:
            client = sdk.client_without_key(access.url or None, http)
            if client:
                return client
        if not access.key and not access.url:
            raise AccessDenied(f"there is no key: set {sdk.key_variable}, or pass api_key= to the model")
        return sdk.client_class(
            base_url=access.url or sdk.default_url, api_key=access.key or "no-key", http_client=http
        )

    def _open_hosts_lane(self) -> lanes.Lane:
        assert callable(self._hosts)
        client = self._hosts()
        self._check(client)
        return lanes.Lane(client, client.close, width=math.inf)

    def _check(self, client: object) -> None:
        if not self.sdk.is_async_client(client):
            expected = f"{self.sdk.name}.{self.sdk.client_class.__name__}"
            raise UsageError(f"this model needs a client such as {expected}, not {type(client)}")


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
        if isinstance(value, str) and _SECRET_NAME.search(name):
            secrets.append(value.removeprefix("Bearer ").strip())
    return secrets


@cache
def _tls(is_plain: bool) -> "SSLContext":
    """The process's TLS settings. Loading the trust store is slow, so plain HTTP gets one that trusts nobody."""
    import ssl

    import httpx2

    if is_plain:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.create_ssl_context()
