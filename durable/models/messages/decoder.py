"""Reads a Messages response."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import ClassVar

from durable.entries import Json, Reply, StopReason, Usage
from durable.models.base import OnDelta
from durable.models.decoder import Decoder, string, tool_call
from durable.models.faults import Fault
from durable.models.usage import anthropic_usage, context_after
from durable.models.wire import load, without, without_nulls


class MessagesDecoder(Decoder):
    stops: ClassVar[dict[str, StopReason]] = {
        "end_turn": "end",
        "stop_sequence": "end",
        "tool_use": "end",
        "max_tokens": "length",
        "pause_turn": "pause",
        "compaction": "pause",
    }

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # By block and field.
        self._counts: dict[str, Json] = {}
        self._first_counts: Json = None
        self._container: Json = None
        self._ending: Json = {}

    def body(self, body: Json) -> None:
        if body.get("error"):
            raise Fault(body)
        self._counts = body.get("usage") or {}
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._ending = body
        self.ended = True

    def event(self, event: Json) -> bool:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._counts = event["message"].get("usage") or {}
                self._first_counts = self._counts
                self._container = event["message"].get("container")
            case "message_delta":
                self._ending = event["delta"]
                self._counts = self._counts | without_nulls(event.get("usage") or {})
            case "message_stop":
                self.ended = True
            case kind if kind == "error" or event.get("error"):
                raise Fault(event)
            case _:
                return False
        return True

    def usage(self) -> Usage:
        return anthropic_usage(self._counts)

    def finish(self) -> Reply:
        details = self._ending.get("stop_details") or {}
        stop = self.stop(self._ending.get("stop_reason"), details.get("explanation") or details.get("category") or "")
        for (index, key), pieces in self._pieces.items():
            block = self._blocks[index]
            block[key] = (block.get(key) or "") + "".join(pieces)
        blocks = list(self._blocks.values())
        if stop == "length" and blocks and _is_server_call(blocks[-1]):
            blocks.pop()  # Its arguments may have been cut off.

        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        reasoning = "".join(block.get("thinking") or "" for block in blocks if block["type"] == "thinking")
        text, reasoning = self.without_tags(text, reasoning)
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [tool_call(use.get("id"), use.get("name"), _arguments(use)) for use in uses]
        native = _native(blocks)
        container = self._ending.get("container") or self._container
        if container:
            native.append(_stored_container(container))
        if stop != "pause" and _is_ordinary(native):
            native = []
        reply = self.reply(text, reasoning, calls, stop, native)
        return replace(reply, context_tokens=self._context_tokens(blocks))

    def _context_tokens(self, blocks: list[Json]) -> int:
        """After a server tool's result the model reads the conversation again, and usage sums all those passes."""
        iterations = self._counts.get("iterations") or ()
        own_passes = [counts for counts in iterations if counts.get("type") == "message"]
        if len(own_passes) > 1:
            return anthropic_usage(own_passes[-1]).total_tokens
        results_read = sum("tool_use_id" in block and "tool_use_id" not in after for block, after in pairwise(blocks))
        if blocks and "tool_use_id" in blocks[0]:  # A paused turn went on, and its first pass already read that.
            results_read -= 1
        return context_after(self.usage(), 1 + results_read, anthropic_usage(self._first_counts).input_tokens)

    def _start(self, index: int, block: Json) -> None:
        self.has_begun = True
        self._blocks[index] = block
        self._show(block)

    def _delta(self, index: int, delta: Json) -> None:
        if "citation" in delta:
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        for key, piece in delta.items():
            if key != "type" and isinstance(piece, str):
                self._pieces[index, key].append(piece)
        self._show(delta)

    def _show(self, piece: Json) -> None:
        if piece.get("text"):
            self.tell_text(piece["text"])
        elif piece.get("thinking"):
            self.tell_reasoning(piece["thinking"])


def _native(blocks: list[Json]) -> list[Json]:
    """The blocks to store. What the reply holds already is left out here, and the history puts it back."""
    how_many = Counter(block["type"] for block in blocks)
    native = []
    for block in blocks:
        kind = block["type"]
        if kind == "thinking" and not block.get("signature"):
            continue
        if kind == "text":
            block = without_nulls(block)
        if kind in ("text", "thinking") and how_many[kind] == 1:
            block = without(block, kind)  # Each has its words in a field that is named like its type.
        elif kind == "tool_use":
            block = without(block, "id", "name", "input", "partial_json")
            if block.get("caller") == {"type": "direct"}:
                del block["caller"]
        elif _is_server_call(block):
            block = _server_call(block)
        string(block.get("tool_use_id", ""))  # The history looks it up.
        native.append(block)
    return native


def _stored_container(container: Json) -> Json:
    try:
        expires = datetime.fromisoformat(container["expires_at"]).timestamp()
    except (KeyError, TypeError, ValueError):
        expires = None
    return {"type": "container", "id": string(container["id"]), "expires": expires}


def _is_ordinary(native: list[Json]) -> bool:
    """Whether these are the blocks that the history would write by itself: the text, and then the calls."""
    if native and native[0] == {"type": "text"}:
        native = native[1:]
    return all(block == {"type": "tool_use"} for block in native)


def _is_server_call(block: Json) -> bool:
    return string(block["type"]).endswith("_tool_use")


def _server_call(block: Json) -> Json:
    arguments = _arguments(block)
    if isinstance(arguments, str):
        arguments = load(arguments)
    return without(block, "partial_json") | {"id": string(block["id"]), "input": arguments}


def _arguments(block: Json) -> Json:
    return block.get("partial_json") or block.get("input") or {}
