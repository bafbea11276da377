"""One attempt at a model call through an official SDK: what the three adapters share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, ClassVar, TypeAlias

from durable.entries import Json, Reply
from durable.errors import AccessDenied, FileRejected, ModelError, RequestRejected, UsageError
from durable.models import prices
from durable.models.aliases import Aliases
from durable.models.base import OnDelta, Request
from durable.models.body import Body, EncodedFrame, Frame
from durable.models.decoder import Decoder
from durable.models.endpoint import Endpoint
from durable.models.exchange import Exchange
from durable.models.faults import Fault
from durable.models.history import History
from durable.models.sdks import Sdk

_LONGEST_ERROR = 2000
_SMALLEST_LISTED_WINDOW = 1024


@dataclass(frozen=True, slots=True)
class Nicety:
    """An optional feature that an adapter adds to requests, such as cache marks, and drops if a server refuses it."""

    name: str
    named_by: str
    """A pattern for the words by which an error refers to it."""
    is_refused_for_good: bool = True


LeftOut: TypeAlias = frozenset[Nicety]


class Adapter(ABC):
    """A `Model` for one provider API. `client` is the host's async SDK client, or a function that makes one per loop.

    `extra` is merged into every request body. `idle_timeout` is how many seconds without progress count as a stall.
    """

    api: ClassVar[str]
    sdk: ClassVar[Sdk]
    path: ClassVar[str]
    decoder: ClassVar[type[Decoder]]
    niceties: ClassVar[tuple[Nicety, ...]]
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
        for option, value in (("max_tokens", max_tokens), ("window", window)):
            if value is not None:
                _check_above_zero(option, value)
        _check_above_zero("idle_timeout", idle_timeout)
        self.id = id
        self.effort = effort
        self.max_tokens = max_tokens
        self.extra = dict(extra or {})
        self.idle_timeout = idle_timeout
        self._window = window
        self._refused: LeftOut = frozenset()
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

    def surely_holds(self, tokens: int) -> bool:
        """Whether so many fit, as far as is known without the price list, which `window` may be slow to load."""
        return tokens <= (self._window or _SMALLEST_LISTED_WINDOW)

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
    def _history(self, request: Request, url: str, left_out: LeftOut) -> History:
        """An empty history for the endpoint at `url`."""

    @abstractmethod
    def _frame(self, request: Request, url: str, history: History, left_out: LeftOut) -> Frame:
        """The rest of the body. Of the history, it may depend on the `container` alone."""

    def _needs_aliases(self) -> bool:
        """Whether the names of tool parameters must keep to Anthropic's rule."""
        return "claude" in self.id.lower()

    def _origin(self, *where: str) -> str:
        # A digest, because this is stored and a URL can hold a secret.
        return f"{self.api}:{sha256(' '.join(where).encode()).hexdigest()[:8]}"

    async def _attempt(self, client: Any, request: Request, on_delta: OnDelta) -> Reply:
        """Send the request. If it is refused for an expired token or a nicety, which is free, mend and resend it."""
        url = str(client.base_url)
        left_out = self._refused
        may_renew_token = self.sdk.renews_token(client)
        while True:
            body = self._body(request, url, left_out)
            try:
                reply = await self._send(client, body, on_delta)
                break
            except AccessDenied as error:
                if error.usage or not may_renew_token:
                    raise
                may_renew_token = False
            except RequestRejected as error:
                nicety = self._nicety_behind(error, request, body, left_out)
                if nicety is None:
                    raise
                left_out |= {nicety}
        self._refused |= {nicety for nicety in left_out if nicety.is_refused_for_good}
        return body.history.aliases.received(reply)

    def _nicety_behind(self, error: RequestRejected, request: Request, sent: Body, left_out: LeftOut) -> Nicety | None:
        """The nicety that the error names, if the request had it."""
        if error.usage or isinstance(error, FileRejected):
            return None
        for nicety in self.niceties:
            is_named = re.search(nicety.named_by, error.problem, re.IGNORECASE)
            if is_named and self._body(request, sent.url, left_out | {nicety}).to_bytes() != sent.to_bytes():
                return nicety
        return None

    async def _send(self, client: Any, body: Body, on_delta: OnDelta) -> Reply:
        decoder = self.decoder(self.name, body.history.origin, on_delta)
        exchange = Exchange(self._endpoint, client, decoder, self.idle_timeout)
        try:
            return await exchange.reply_to(self.path, body.to_bytes())
        except Fault as fault:
            error = fault.classify(body.sources(), self._endpoint.key_source)
        except ModelError as raised:
            error = raised
        usage = decoder.usage()
        if usage.total_tokens or decoder.has_begun:
            error.usage = usage
        raise error

    def _body(self, request: Request, url: str, left_out: LeftOut) -> Body:
        # Taken out while it changes, so that a failure leaves nothing half done.
        known: Body | None = request.cache.pop(self, None)
        if known and (known.url, known.left_out) != (url, left_out):
            known = None
        history = self._history_up_to_date(request, url, left_out, known)
        settings = (request.system, request.tools, request.tool_choice, history.container())
        if known and known.settings == settings:
            frame = known.frame
        else:
            frame = self._encoded_frame(request, url, history, left_out)
        body = Body(url, left_out, request.tools, settings, frame, history)
        request.cache[self] = body
        return body

    def _history_up_to_date(self, request: Request, url: str, left_out: LeftOut, known: Body | None) -> History:
        if known and known.tools == request.tools:
            aliases = known.history.aliases
        else:
            aliases = Aliases(request.tools if self._needs_aliases() else ())
        turns = list(request.messages)
        if known and known.history.leads_to(turns, request.replay_after, aliases):
            history = known.history
        else:
            history = self._history(request, url, left_out)
        history.aliases = aliases
        history.extend(turns)
        return history

    def _encoded_frame(self, request: Request, url: str, history: History, left_out: LeftOut) -> EncodedFrame:
        tools = tuple(history.aliases.tool_to_send(tool) for tool in request.tools)
        frame = self._frame(replace(request, tools=tools), url, history, left_out)
        frame.fields = {"model": self.id, "stream": True, **frame.fields}
        return EncodedFrame.of(frame, self.extra, self.messages_key)


def _check_above_zero(option: str, value: object) -> None:
    if not (isinstance(value, int | float) and value > 0):
        raise UsageError(f"{option} is a number above zero, not {value!r}")
