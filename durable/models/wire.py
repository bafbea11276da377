"""Bytes on the wire: JSON and server-sent events."""

import json
from collections.abc import Mapping

from pydantic_core import from_json, to_json

from durable.content.surrogates import clean
from durable.entries import Json


def dump(value: Json) -> bytes:
    """Compact JSON that every provider accepts: no NaN, no lone surrogate."""
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError:
        return to_json(clean(value), inf_nan_mode="null")


def load(data: str | bytes) -> Json:
    """Parse whole, strict JSON, or raise ValueError. A lone surrogate escape becomes U+FFFD."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        if "surrogate" not in str(error) and "hex escape" not in str(error):
            raise
    try:
        return from_json(dump(json.loads(data)), allow_inf_nan=False)
    except RecursionError:
        raise ValueError("the JSON nests too deeply") from None


def without(item: Mapping[str, Json], *keys: str) -> dict[str, Json]:
    return {key: value for key, value in item.items() if key not in keys}


def without_nulls(item: Mapping[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in item.items() if value is not None}


class EventSplitter:
    """Finds the data of each server-sent event. The SDKs' line iterators also split at U+2028, which JSON may hold."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes."""
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._partial:
            lines[0] = b"".join(self._partial) + lines[0]
            self._partial = []
        if rest:
            self._partial.append(rest)
        events = []
        for line in lines:
            if line in (b"", b"\r"):
                data = b"\n".join(self._data)
                if data:
                    events.append(data)
                self._data = []
            elif line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").strip())
        return events
