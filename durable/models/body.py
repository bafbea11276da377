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
    step_mark: Json = None
    """One to put where the previous request ended, if the last would be too far from there to find it."""


@dataclass(frozen=True, slots=True)
class EncodedFrame:
    start: bytes
    """The body up to and including the bracket that opens the list of messages."""
    opening: list[bytes]
    end_mark: Json
    step_mark: Json

    @classmethod
    def of(cls, frame: Frame, extra: Mapping[str, Json], messages_key: str) -> "EncodedFrame":
        fields = _merged(frame.fields, extra)
        fields[messages_key] = []
        opening = [dump(message) for message in frame.opening]
        return cls(dump(fields).removesuffix(b"]}"), opening, frame.end_mark, frame.step_mark)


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
            messages[-1] = _with_mark(messages[-1], self.frame.end_mark)
        if self.frame.step_mark and self.history.before_wide_step is not None:
            position = len(self.frame.opening) + self.history.before_wide_step
            messages[position] = _with_mark(messages[position], self.frame.step_mark)
        messages[0] = self.frame.start + messages[0]  # In this way a long conversation is copied only once.
        messages[-1] += b"]}"
        return b",".join(messages)

    def sources(self) -> list[Sequence[Turn]]:
        """The turns behind each message."""
        return [() for _ in self.frame.opening] + self.history.sources


def _with_mark(encoded: bytes, mark: Json) -> bytes:
    message = load(encoded)
    return dump(message | {"content": marked(message["content"], mark)})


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
