"""Reads a response of the Responses API."""

from dataclasses import replace
from itertools import pairwise
from typing import ClassVar

from durable.entries import Json, Reply, StopReason, Usage
from durable.errors import ModelUnavailable
from durable.models.base import OnDelta
from durable.models.decoder import Decoder, tool_call
from durable.models.faults import Fault
from durable.models.responses.history import CALL, MESSAGE, unreasoned
from durable.models.usage import context_after, openai_usage
from durable.models.wire import without, without_nulls

# An event that has none of these is about no part of the reply.
_ITEM_FIELDS = frozenset(("output_index", "item_id", "item", "delta"))
_BETWEEN_THOUGHTS = "\n\n"


class ResponsesDecoder(Decoder):
    stops: ClassVar[dict[str, StopReason]] = {"completed": "end", "max_output_tokens": "length"}

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._by_index: dict[int, Json] = {}
        self._items_begun = 0
        self._last_thought: tuple[Json, Json] | None = None  # Its item and its place in that item's summary.
        self._counts: Json = None
        self._response: Json = {}

    def body(self, body: Json) -> None:
        self._end(body)
        self.tell_reasoning(_reasoning(self._items()))
        self.tell_text(_text(self._items()))

    def event(self, event: Json) -> bool:
        match event.get("type"):
            case "response.output_item.added":
                self.has_begun = True
                self._items_begun += 1
            case "response.output_text.delta":
                self.tell_text(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._think(event)
            case "response.output_item.done":
                self._by_index[event.get("output_index", len(self._by_index))] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end({"status": event["type"].removeprefix("response."), **event["response"]})
            case kind if kind == "error" or event.get("error"):
                raise Fault(event)
        return self.ended or not _ITEM_FIELDS.isdisjoint(event)

    def usage(self) -> Usage:
        return openai_usage(self._counts, "input", "output")

    def finish(self) -> Reply:
        items = self._items()
        refusal = "".join(_joined(item.get("content"), "refusal") for item in _of_type("message", items))
        reason = (self._response.get("incomplete_details") or {}).get("reason") or self._response.get("status")
        stop = self.stop("refusal" if refusal else reason, refusal)
        if stop == "end" and len(items) < self._items_begun:  # A gateway has rounded off a stream that broke.
            raise ModelUnavailable("the response ended before the reply did")
        calls = [
            tool_call(item.get("call_id"), item.get("name"), item.get("arguments") or "")
            for item in _of_type("function_call", items)
        ]
        text, reasoning = self.without_tags(_text(items), _reasoning(items))
        reply = self.reply(text, reasoning, calls, stop, _native(items))
        return replace(reply, context_tokens=context_after(reply.usage, _passes(items)))

    def _think(self, event: Json) -> None:
        thought = (event.get("output_index"), event.get("summary_index"))
        if self._last_thought not in (None, thought):
            self.tell_reasoning(_BETWEEN_THOUGHTS)
        self._last_thought = thought
        self.tell_reasoning(event["delta"])

    def _items(self) -> list[Json]:
        return [self._by_index[index] for index in sorted(self._by_index)]

    def _end(self, response: Json) -> None:
        self._counts = response.get("usage")
        if response.get("error"):
            raise Fault(response)
        output = response.get("output") or ()
        if len(output) > len(self._by_index):
            # An item's own event comes first: the final response has another ciphertext for the same reasoning.
            # They are matched by id, because a call that the two numbered differently would run twice.
            streamed = {item.get("id") or index: item for index, item in self._by_index.items()}
            self._by_index = {index: streamed.get(item.get("id") or index, item) for index, item in enumerate(output)}
        self._response = response
        self.ended = True


def _native(items: list[Json]) -> list[Json] | None:
    """The items to store, or None if they are those that the history would write by itself."""
    native = [_stored(item, items) for item in items]
    while native and native[-1]["type"] == "reasoning":
        native.pop()
    for thought in _of_type("reasoning", native):
        if not thought.get("encrypted_content") and not thought.get("content"):
            native = unreasoned(native)  # With only an id, the server would look for reasoning that it never stored.
            break
    after_text = native[1:] if native and native[0] == MESSAGE else native
    if all(item == CALL for item in after_text):
        return None
    return native


def _stored(item: Json, among: list[Json]) -> Json:
    """What the reply holds already is left out here, and the history puts it back."""
    if item["type"] == "reasoning":
        return without_nulls(without(item, "status"))
    if item["type"] not in ("message", "function_call"):
        return item
    keys = ["type", "phase", "namespace"]
    if _of_type("reasoning", among):
        keys.append("id")
    stored = {key: item[key] for key in keys if item.get(key)}
    if item["type"] == "message" and len(_of_type("message", among)) > 1:
        stored["text"] = _joined(item.get("content"))
    return stored


def _text(items: list[Json]) -> str:
    return "".join(_joined(item.get("content")) for item in _of_type("message", items))


def _reasoning(items: list[Json]) -> str:
    thoughts = []
    for item in _of_type("reasoning", items):
        summary = [part["text"] for part in item.get("summary") or () if part.get("text")]
        thoughts += summary or [_joined(item.get("content"))]
    return _BETWEEN_THOUGHTS.join(thought for thought in thoughts if thought)


def _passes(items: list[Json]) -> int:
    """How often the model read the conversation: once, and again after each round of the provider's own tools."""
    by_model = [item["type"] in ("message", "reasoning", "function_call") for item in items]
    return 1 + sum(not this and following for this, following in pairwise(by_model))


def _of_type(kind: str, items: list[Json]) -> list[Json]:
    return [item for item in items if item["type"] == kind]


def _joined(parts: Json, key: str = "text") -> str:
    return "".join(part.get(key) or "" for part in parts or ())
