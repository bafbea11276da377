"""What reading a response has in common across the APIs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from durable.entries import Json, Native, Reply, StopReason, ToolCall, Usage
from durable.errors import ContextOverflow, ModelUnavailable, Refused
from durable.events import ReasoningDelta, TextDelta
from durable.models.base import OnDelta, refuse_cut_off_call
from durable.models.wire import dump, load

_MALFORMED = "This call did not run, because its arguments were not a JSON object ({}). Make it again with valid JSON."


class Decoder(ABC):
    """Builds one reply from a stream's events or from a whole JSON body."""

    # The API's stop reasons that leave a reply worth keeping.
    ends: tuple[str, ...]
    cuts: tuple[str, ...]
    pauses: tuple[str, ...] = ()

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        self.model = model
        self.origin = origin
        self._on_delta = on_delta
        self.ended = False

    @abstractmethod
    def event(self, event: Json) -> None:
        """Take one event of a stream."""

    @abstractmethod
    def body(self, body: Json) -> None:
        """Take a response that was not streamed."""

    @abstractmethod
    def finish(self) -> Reply:
        """The reply, once the response has ended."""

    def done(self) -> None:  # noqa: B027
        """Take the "[DONE]" that ends some streams."""

    def tell(self, delta: TextDelta | ReasoningDelta) -> None:
        """Pass a piece of the reply on to whoever is watching."""
        if string(delta.text):
            self._on_delta(delta)

    def stop(self, reason: str | None, detail: str = "") -> StopReason:
        """Our word for the provider's stop reason. Raises if the turn is of no use."""
        if reason in self.ends + self.cuts + self.pauses:
            return "end" if reason in self.ends else "length" if reason in self.cuts else "pause"
        if reason in ("refusal", "content_filter"):
            raise Refused(f"declined to answer ({detail or reason}). Rephrase the request or use another model")
        if reason == "model_context_window_exceeded":
            raise ContextOverflow("the context window filled up during the reply")
        raise ModelUnavailable(f"the reply is unfinished (stop reason: {reason})")

    def reply(
        self,
        text: str,
        reasoning: str,
        calls: Sequence[tuple[Json, Json, Json]],
        stop: StopReason,
        usage: Usage,
        native: Json,
    ) -> Reply:
        """Put a reply together. Each call is an id, a name and arguments as they came."""
        reply = Reply(
            text=text,
            calls=tuple(_call(*call) for call in calls),
            reasoning=reasoning,
            stop=stop,
            usage=usage,
            model=self.model,
            native=Native(self.origin, _storable(native)) if native else None,
        )
        return refuse_cut_off_call(reply)


def _call(id: Json, name: Json, arguments: Json) -> ToolCall:
    call = ToolCall(str(name or ""), {}, provider_id=str(id or ""))
    try:
        if isinstance(arguments, str):
            arguments = load(arguments.strip() or "{}")
        arguments = _storable(arguments)
    except ValueError as problem:
        return replace(call, error=_MALFORMED.format(problem))
    if not isinstance(arguments, dict):
        return replace(call, error=_MALFORMED.format(f"got {dump(arguments).decode()[:80]}"))
    return replace(call, arguments=arguments)


def _storable(value: Json) -> Json:
    """The value as a store will give it back. The brackets stand for the entry around it: parsers limit depth."""
    return load(b"[[[[[[%b]]]]]]" % dump(value))[0][0][0][0][0][0]


def string(value: Json) -> str:
    """The value, which must be text."""
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value


def tokens(counts: Json, kind: str) -> int:
    """One count from a usage object. A reply is worth keeping even if that is missing or nonsense."""
    count = counts.get(f"{kind}_tokens")
    return int(count) if isinstance(count, int | float) and 0 < count < 2**40 else 0


def openai_usage(usage: Json, input: str, output: str) -> Usage:
    """Usage from either OpenAI API, given its words for the two directions."""
    read, details = tokens(usage, input), usage.get(f"{input}_tokens_details") or {}
    # Gemini counts reasoning in the total alone.
    written = max(tokens(usage, output), tokens(usage, "total") - read)
    cached = tokens(details, "cached") or tokens(usage, "prompt_cache_hit") or tokens(usage, "cached")
    return Usage(read, written, cached, tokens(details, "cache_write"))


def without(item: Mapping[str, Json], *keys: str) -> dict[str, Json]:
    return {key: value for key, value in item.items() if key not in keys}
