"""One attempt at a model call through an official SDK: what the three adapters share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, ClassVar

from durable.entries import Json, Reply, Turn
from durable.errors import ModelError, UsageError
from durable.models import prices
from durable.models.base import OnDelta, Request
from durable.models.decoder import Decoder
from durable.models.endpoint import Endpoint
from durable.models.exchange import Exchange
from durable.models.faults import Fault
from durable.models.history import History
from durable.models.sdks import Sdk
from durable.models.wire import dump, without_nulls

_LONGEST_ERROR = 2000


@dataclass(frozen=True, slots=True)
class _Head:
    """The encoded start of a request's body, which stays as it is while its `settings` do."""

    settings: object
    fields: bytes
    """Up to and including the bracket that opens the list of messages."""
    messages: list[bytes]
    """Those that come before the conversation, such as a system prompt."""


@dataclass(frozen=True, slots=True)
class _Encoded:
    """What a model keeps in `Request.cache`, so that a step encodes only what it adds."""

    url: str
    head: _Head
    history: History

    def body(self) -> bytes:
        messages = [*self.head.messages, *self.history.to_send()]
        messages[0] = self.head.fields + messages[0]  # In this way a long conversation is copied only once.
        messages[-1] += b"]}"
        return b",".join(messages)

    def sources(self) -> list[Sequence[Turn]]:
        """The turns behind each message of the body."""
        return [() for _ in self.head.messages] + self.history.sources


class Adapter(ABC):
    """A `Model` for one provider API. `client` is the host's async SDK client, or a function that makes one per loop.

    `extra` is merged into every request body. `idle_timeout` is how many seconds without progress count as a stall.
    """

    api: ClassVar[str]
    sdk: ClassVar[Sdk]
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
        self.id = id
        self.effort = effort
        self.max_tokens = max_tokens
        self.extra = dict(extra or {})
        self.idle_timeout = idle_timeout
        self._window = window
        self._endpoint = Endpoint(self.sdk, client, base_url, api_key, headers or {})
        for name in (self.messages_key, "stream", "system"):
            if name in self.extra:
                raise UsageError(f"extra cannot set {name!r}: the adapter writes that field")

    @property
    def name(self) -> str:
        return f"{self.api}/{self.id}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"

    def window(self) -> int | None:
        return self._window or prices.context_window(self.name)

    async def close(self) -> None:
        await self._endpoint.close()

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply:
        client = None
        try:
            async with self._endpoint.client() as client:
                return await self._attempt(client, request, on_delta)
        except ModelError as raised:
            error = raised
        # Raised out here, and unchained: the SDK's exception holds the request, and so the key.
        problem = self._endpoint.redacted(error.problem, client)
        error.args = (f"{self.name}: {problem[:_LONGEST_ERROR]}",)
        error.__context__ = None
        error.__cause__ = None
        raise error

    @abstractmethod
    def _history(self, request: Request, url: str) -> History:
        """An empty history for the endpoint at `url`."""

    @abstractmethod
    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        """The body's settings and tools, and under `messages_key` what comes before the conversation.

        A field that is None is left out.
        """

    def _origin(self, *where: str) -> str:
        # A digest, because this is stored and a URL can hold a secret.
        return f"{self.api}:{sha256(' '.join(where).encode()).hexdigest()[:8]}"

    async def _attempt(self, client: Any, request: Request, on_delta: OnDelta) -> Reply:
        encoded = self._encode(request, str(client.base_url))
        decoder = self.decoder(self.name, encoded.history.origin, on_delta)
        exchange = Exchange(self._endpoint, client, decoder, self.idle_timeout)
        try:
            return await exchange.reply_to(self.path, encoded.body())
        except Fault as fault:
            error = fault.classify(encoded.sources(), self._endpoint.key_source)
        except ModelError as raised:
            error = raised
        usage = decoder.usage()
        if usage.total_tokens or decoder.has_begun:
            error.usage = usage
        raise error

    def _encode(self, request: Request, url: str) -> _Encoded:
        # Taken out while it changes, so that a failure leaves nothing half done.
        known: _Encoded | None = request.cache.pop(self, None)
        turns = list(request.messages)
        if known and known.url == url and known.history.leads_to(turns, request.replay_after):
            history = known.history
        else:
            history = self._history(request, url)
        history.extend(turns)

        settings = (request.system, request.tools, request.tool_choice, url)
        if known and known.head.settings == settings:
            head = known.head
        else:
            head = self._head(self._fields(request, url), settings)
        encoded = _Encoded(url, head, history)
        request.cache[self] = encoded
        return encoded

    def _head(self, fields: dict[str, Json], settings: object) -> _Head:
        messages = [dump(message) for message in fields.pop(self.messages_key, ())]
        fields = _merged({"model": self.id, "stream": True, **fields}, self.extra)
        fields[self.messages_key] = []
        return _Head(settings, dump(fields).removesuffix(b"]}"), messages)


def _merged(fields: dict[str, Json], extra: Mapping[str, Json]) -> dict[str, Json]:
    """Objects merge, lists append, and None leaves a field out."""
    merged = dict(fields)
    for key, value in extra.items():
        if isinstance(value, Mapping) and isinstance(merged.get(key), dict):
            value = _merged(merged[key], value)
        elif isinstance(value, list) and isinstance(merged.get(key), list):
            value = merged[key] + value
        merged[key] = value
    return without_nulls(merged)
