"""What reading a response has in common across the APIs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from durable.entries import Json, Native, Reply, StopReason, ToolCall, Usage
from durable.errors import ContextOverflow, ModelUnavailable, Refused
from durable.events import ReasoningDelta, TextDelta
from durable.models import think_tags
from durable.models.base import OnDelta, refuse_cut_off_call
from durable.models.wire import dump, load

_MALFORMED = "This call did not run, because its arguments were not a JSON object ({}). Make it again with valid JSON."
_LEVELS_IN_AN_ENTRY = 6
_NEVER_THINKS_IN_TAGS = re.compile(r"claude|gpt-\d", re.IGNORECASE)  # If these write tags, the prompt asked for them.


class Decoder(ABC):
    """Builds one reply from a stream's events or from a whole JSON body."""

    stops: ClassVar[dict[str, StopReason]]
    """Our word for each of the API's stop reasons that leaves a reply worth keeping."""
    layout: ClassVar[int] = 0
    """The version of the way in which this API's history writes a conversation."""

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        self.model = model
        self.origin = origin
        self.ended = False
        """Whether the provider has said that the response is whole."""
        self.has_begun = False
        """Whether the model has written anything, which is billed even if the provider never counts it."""
        self._on_delta = on_delta
        self._may_think_in_tags = not _NEVER_THINKS_IN_TAGS.search(model)
        self._splitter = think_tags.DeltaSplitter()
        if not self._may_think_in_tags:
            self._splitter.stop()

    @abstractmethod
    def event(self, event: Json) -> bool:
        """Take one event of a stream. Say whether it shows progress, and is not just a keep-alive."""

    @abstractmethod
    def body(self, body: Json) -> None:
        """Take a response that was not streamed."""

    @abstractmethod
    def usage(self) -> Usage:
        """What the provider has counted so far."""

    @abstractmethod
    def finish(self) -> Reply:
        """The reply, once the response has ended."""

    def done(self) -> None:  # noqa: B027
        """Take the "[DONE]" that ends some streams."""

    def closed(self) -> None:  # noqa: B027
        """Take note that the server ended the stream in good order."""

    def tell_text(self, piece: Json) -> None:
        """Pass a piece of the reply on to whoever is watching."""
        if string(piece):
            self._tell(self._splitter.feed(piece))

    def tell_reasoning(self, piece: Json) -> None:
        if string(piece):
            self._tell([*self._splitter.stop(), ReasoningDelta(piece)])

    def _tell(self, deltas: Sequence[TextDelta | ReasoningDelta]) -> None:
        for delta in deltas:
            self._on_delta(delta)

    def without_tags(self, text: str, reasoning: str) -> tuple[str, str]:
        """The whole reply's text and reasoning, where the server may have left the one inside the other."""
        self._tell(self._splitter.stop())
        if reasoning or not self._may_think_in_tags:
            return text, reasoning
        return think_tags.split(text)

    def stop(self, reason: str | None, detail: str = "") -> StopReason:
        """Our word for the provider's stop reason. Raises if the turn is of no use."""
        if reason in self.stops:
            return self.stops[reason]
        if reason in ("refusal", "content_filter"):
            raise Refused(f"declined to answer ({detail or reason}). Rephrase the request or use another model")
        if reason == "model_context_window_exceeded":
            raise ContextOverflow("the context window filled up during the reply")
        raise ModelUnavailable(f"the reply is unfinished (stop reason: {reason})")

    def reply(self, text: str, reasoning: str, calls: Sequence[ToolCall], stop: StopReason, native: Json) -> Reply:
        reply = Reply(
            text=text,
            calls=tuple(calls),
            reasoning=reasoning,
            stop=stop,
            usage=self.usage(),
            model=self.model,
            layout=self.layout,
            native=Native(self.origin, _storable(native)) if native else None,
        )
        return refuse_cut_off_call(reply)


def tool_call(id: Json, name: Json, arguments: Json) -> ToolCall:
    """A call from its parts as they came. The arguments are an object, or the JSON text of one, or null for none."""
    name = str(name or "")
    id = str(id or "")
    try:
        if isinstance(arguments, str):
            arguments = load(arguments.strip() or "{}")
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):  # It was encoded twice.
            arguments = load(arguments)
        arguments = {} if arguments is None else _storable(arguments)
    except ValueError as problem:
        return ToolCall(name, {}, provider_id=id, error=_MALFORMED.format(problem))
    if not isinstance(arguments, dict):
        return ToolCall(name, {}, provider_id=id, error=_MALFORMED.format(f"got {dump(arguments).decode()[:80]}"))
    return ToolCall(name, arguments, provider_id=id)


def _storable(value: Json) -> Json:
    """The value as a store will give it back, or a ValueError.

    Parsers limit how deeply JSON nests, so the value is tried as far down as it will lie in a stored entry.
    """
    for _ in range(_LEVELS_IN_AN_ENTRY):
        value = [value]
    value = load(dump(value))
    for _ in range(_LEVELS_IN_AN_ENTRY):
        (value,) = value
    return value


def string(value: Json) -> str:
    """The value, which must be text."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value
