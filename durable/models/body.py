"""A request's body, kept in encoded pieces so that a step encodes only what it adds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from durable.entries import Json, Turn
from durable.models.caching import marked
from durable.models.history import History
from durable.models.wire import dump, load, without_nulls


@dataclass(slots=True)
class Frame:
    """All that a body holds beside the conversation."""

    fields: dict[str, Json]
    """The settings and tools. One that is None is left out."""
    opening: list[Json] = field(default_factory=list)
    """The messages before the conversation, such as a system prompt."""
    end_mark: Json = None
    """A cache mark to put on the last message."""


@dataclass(frozen=True, slots=True)
class EncodedFrame:
    start: bytes
    """The body up to and including the bracket that opens the list of messages."""
    opening: list[bytes]
    end_mark: Json

    @classmethod
    def of(cls, frame: Frame, extra: Mapping[str, Json], messages_key: str) -> "EncodedFrame":
        fields = _merged(frame.fields, extra)
        fields[messages_key] = []
        return cls(dump(fields).removesuffix(b"]}"), [dump(message) for message in frame.opening], frame.end_mark)


@dataclass(frozen=True, slots=True)
class Body:
    """What a model keeps in `Request.cache`. The frame holds for as long as the `settings` that it was made from."""

    url: str
    left_out: object
    tools: object
    settings: object
    frame: EncodedFrame
    history: History

    def to_bytes(self) -> bytes:
        messages = [*self.frame.opening, *self.history.to_send()]
        if self.frame.end_mark:
            last = load(messages[-1])
            messages[-1] = dump(last | {"content": marked(last["content"], self.frame.end_mark)})
        messages[0] = self.frame.start + messages[0]  # In this way a long conversation is copied only once.
        messages[-1] += b"]}"
        return b",".join(messages)

    def sources(self) -> list[Sequence[Turn]]:
        """The turns behind each message."""
        return [() for _ in self.frame.opening] + self.history.sources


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
