"""One attempt at a model call through an official SDK: what the three adapters share."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from contextlib import aclosing
from functools import cached_property
from hashlib import sha256
from typing import Any, ClassVar
from urllib.parse import urlsplit

from durable.content.secrets import REDACTED, redact
from durable.entries import Json, Reply
from durable.errors import AccessDenied, ModelError, ModelUnavailable, UsageError
from durable.models import clients, prices
from durable.models.base import OnDelta, Request
from durable.models.decoder import Decoder
from durable.models.faults import Fault
from durable.models.history import History
from durable.models.wire import EventSplitter, dump, load

_CLIENTS = {"anthropic": "AsyncAnthropic", "openai": "AsyncOpenAI"}


class Adapter(ABC):
    """A `Model` for one provider API. `client` is the host's async SDK client, or a function that makes one per loop.

    `extra` is merged into every request body. `idle_timeout` is how many seconds of silence count as a stall.
    """

    api: ClassVar[str]
    sdk: ClassVar[str]
    path: ClassVar[str]
    decoder: ClassVar[type[Decoder]]
    messages_key: ClassVar[str] = "messages"

    def __init__(
        self,
        id: str,
        *,
        client: object = None,
        effort: str | None = None,
        max_tokens: int | None = None,
        window: int | None = None,
        base_url: str | None = None,
        api_key: str | None = None,
        extra: Mapping[str, Json] | None = None,
        headers: Mapping[str, str] | None = None,
        idle_timeout: float = 300.0,
    ) -> None:
        if not isinstance(id, str) or not id.strip():
            raise UsageError(f"{type(self).__name__} needs the id of a model, not {id!r}")
        for option, value in (("max_tokens", max_tokens), ("window", window), ("idle_timeout", idle_timeout)):
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise UsageError(f"{option} is a number above zero, not {value!r}")
        if client is not None and (base_url or api_key):
            raise UsageError("with client=, set base_url and api_key on that client")
        if owned := {self.messages_key, "system", "stream"} & set(extra or ()):
            raise UsageError(f"extra cannot set {min(owned)!r}: the adapter writes that field")
        self.id = id
        self.effort = effort
        self.max_tokens = max_tokens
        self.extra = dict(extra or {})
        self.idle_timeout = idle_timeout
        self._window = window
        self._client = client
        self._given = base_url, api_key
        self._headers = dict(headers or {})
        self._lanes: Hashable = None

    @property
    def name(self) -> str:
        return f"{self.api}/{self.id}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def window(self) -> int | None:
        return self._window or prices.context_window(self.name)

    async def close(self) -> None:
        await clients.release(self._lanes)

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        if self._client is not None and not callable(self._client):
            clients.claim(self._client)
            return await self._attempt(self._checked(self._client), request, on_delta)
        self._lanes = self._client or (self.sdk, self._access[0])
        async with clients.borrow(self._lanes, self._open_lane) as lane:
            if self not in lane.clients:
                lane.clients[self] = lane.http if self._client else self._new_client(lane.http)
            return await self._attempt(lane.clients[self], request, on_delta)

    @abstractmethod
    def _history(self, url: str, replay_after: int) -> History:
        """An empty history for the endpoint at `url`."""

    @abstractmethod
    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        """The body's settings and tools, and under `messages_key` what comes before the conversation."""

    def _origin(self, *where: str) -> str:
        # A digest, because this is stored and a URL can hold a secret.
        return f"{self.api}:{sha256(' '.join(where).encode()).hexdigest()[:8]}"

    @property
    def _key_variable(self) -> str:
        return f"{self.sdk.upper()}_API_KEY"

    @cached_property
    def _access(self) -> tuple[str | None, str | None]:
        """The base URL and key, as given or else as the environment had them at the first call."""
        url_variable = f"{self.sdk.upper()}_BASE_URL"
        url = (self._given[0] or os.environ.get(url_variable, "")).strip()
        key = (self._given[1] or os.environ.get(self._key_variable, "")).strip()
        if url and not re.match(r"https?://([^/\s]*@)?(\[[\w:.%]+\]|[\w.-]+)(:\d{1,5})?(/\S*)?$", url, re.IGNORECASE):
            raise UsageError(f"the base URL (base_url= or {url_variable}) should look like http://localhost:8080/v1")
        if not (key.isascii() and key.isprintable()):
            raise AccessDenied(f"{self.name}: the key ({self._key_variable}) has a stray character: copy it again")
        return url or None, key or None

    def _open_lane(self) -> clients.Lane:
        if callable(self._client):
            client = self._checked(self._client())
            return clients.Lane(client, client.close, width=math.inf)
        secure = not (self._access[0] or "").lower().startswith("http:")
        http = clients.sdk(self.sdk).DefaultAsyncHttpxClient(verify=clients.tls(secure))
        return clients.Lane(http, http.aclose)

    def _new_client(self, http: object) -> Any:
        sdk, (url, key) = clients.sdk(self.sdk), self._access
        make = getattr(sdk, _CLIENTS[self.sdk])
        if not key and self.sdk == "anthropic":  # Its SDK also knows tokens, profiles and federation.
            try:
                client = make(base_url=url, http_client=http)
            except sdk.AnthropicError as error:
                raise AccessDenied(f"{self.name}: {error} Or set {self._key_variable}.") from None
            if client.auth_token or client.credentials:
                return client
        if not key and not url:
            del self._access
            raise AccessDenied(f"{self.name} needs a key: set {self._key_variable}, or pass api_key= to the model")
        default = "https://api.anthropic.com" if self.sdk == "anthropic" else "https://api.openai.com/v1"
        return make(base_url=url or default, api_key=key or "no-key", http_client=http)

    def _checked(self, client: Any) -> Any:
        if not isinstance(client, clients.sdk(self.sdk)._base_client.AsyncAPIClient):
            raise UsageError(f"{self!r} needs a client such as {self.sdk}.{_CLIENTS[self.sdk]}, not {type(client)}")
        return client

    async def _attempt(self, client: Any, request: Request, on_delta: OnDelta) -> Reply:
        body, history, leading = self._encode(request, str(client.base_url))
        try:
            return await self._exchange(client, body, self.decoder(self.name, history.origin, on_delta))
        except Fault as fault:
            error = fault.classify([()] * leading + history.sources, self._key_variable)
        except ModelError as raised:
            error = raised
        # Raised out here, and unchained: the SDK's exception holds the request, and so the key.
        error.args = (f"{self.name}: {self._redacted(str(error), client)[:2000]}",)
        error.__context__ = error.__cause__ = None
        raise error

    def _encode(self, request: Request, url: str) -> tuple[bytes, History, int]:
        turns, settings = list(request.messages), (request.system, request.tools, request.tool_choice, url)
        # Taken out while it changes, so that a failure leaves nothing half done.
        known, head, leading, history = request.cache.pop(self, (None, b"", [], None))
        if known != settings:
            fields = self._fields(request, url)
            leading = [dump(message) for message in fields.pop(self.messages_key, ())]
            fields = _merged({"model": self.id, "stream": True, **fields}, self.extra)
            head = dump({**fields, self.messages_key: []}).removesuffix(b"]}")
        if not (
            history and known[-1] == url and history.replay_after == request.replay_after and history.leads_to(turns)
        ):
            history = self._history(url, request.replay_after)
        messages = [*leading, *history.extend(turns)]
        request.cache[self] = settings, head, leading, history
        messages[0] = head + messages[0]
        messages[-1] += b"]}"
        return b",".join(messages), history, len(leading)

    async def _exchange(self, client: Any, body: bytes, decoder: Decoder) -> Reply:
        import httpx2

        sdk = clients.sdk(self.sdk)
        timeout = httpx2.Timeout(self.idle_timeout, connect=min(self.idle_timeout, 10.0))
        options = {"max_retries": 0, "timeout": timeout, "headers": self._headers}
        # The clients for cloud platforms rewrite the body, so they need it parsed.
        payload = {"content": body} if type(client).__name__ == _CLIENTS[self.sdk] else {"body": load(body)}
        try:
            response = await client.post(self.path, cast_to=httpx2.Response, stream=True, options=options, **payload)
            async with aclosing(response):
                await _read(response, decoder)
        except sdk.APIStatusError as error:
            raise Fault(error.body, error.status_code, error.response.headers) from None
        except (sdk.APIConnectionError, httpx2.RequestError, OSError) as error:
            if not decoder.ended:
                cause, host = error.__cause__ or error, urlsplit(str(client.base_url)).netloc.rpartition("@")[2]
                if isinstance(error, httpx2.ReadTimeout) or isinstance(cause, httpx2.ReadTimeout):
                    raise ModelUnavailable(f"{host} sent nothing for {self.idle_timeout:g} s (idle_timeout)") from None
                raise ModelUnavailable(
                    f"the connection to {host} failed: {str(cause) or type(cause).__name__}"
                ) from None
        except getattr(sdk, "AnthropicError" if self.sdk == "anthropic" else "OpenAIError") as error:
            raise ModelError(str(error)) from None
        except TypeError as error:  # How Anthropic's SDK says that a host's client has no key.
            if "authentication" not in str(error):
                raise
            raise AccessDenied(f"the client has no key: give it one, or set {self._key_variable}") from None
        if not decoder.ended:
            raise ModelUnavailable("the response ended before the reply did")
        try:
            return decoder.finish()
        except _MISSHAPEN as error:
            raise ModelUnavailable(f"the response cannot be read: {error!r}") from None

    def _redacted(self, text: str, client: Any) -> str:
        secrets = (
            (client.api_key, client.auth_token) if hasattr(client, "auth_token") else (getattr(client, "api_key", ""),)
        )
        named = (value for name, value in self._headers.items() if re.search("auth|key|token|secret", name, re.I))
        values = [value.removeprefix("Bearer ").strip() for value in (*secrets, *named) if isinstance(value, str)]
        return re.sub(r"\bsk-[\w*-]{8,}", REDACTED, redact(text, values))


_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)


async def _read(response: Any, decoder: Decoder) -> None:
    kind = response.headers.get("content-type", "")
    if "html" in kind:
        raise ModelError("the server answered with a web page. Check the base URL")
    try:
        if "json" in kind:
            return decoder.body(load(await response.aread()))
        splitter = EventSplitter()
        async with aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                _decode(splitter.feed(chunk), decoder)
        _decode(splitter.feed(b"\n\n"), decoder)
    except _MISSHAPEN as error:
        raise ModelUnavailable(f"the response cannot be read: {error!r}") from None


def _decode(events: list[bytes], decoder: Decoder) -> None:
    for data in events:
        if data == b"[DONE]":
            decoder.done()
        else:
            decoder.event(load(data))


def _merged(fields: dict[str, Json], extra: Mapping[str, Json]) -> dict[str, Json]:
    """Objects merge, lists append, and None leaves a field out."""
    merged = dict(fields)
    for key, value in extra.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), dict):
            value = _merged(merged[key], value)
        elif isinstance(value, list) and isinstance(merged.get(key), list):
            value = merged[key] + value
        merged[key] = value
    return {key: value for key, value in merged.items() if value is not None}
