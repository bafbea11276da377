"""Anthropic's Messages API."""

from collections import defaultdict

from durable.content.media import PDF
from durable.entries import Json, Part, Reply, ToolCall, ToolResult, Usage
from durable.events import ReasoningDelta, TextDelta
from durable.models.adapter import Adapter
from durable.models.base import OnDelta, Request
from durable.models.decoder import Decoder, string, tokens, without
from durable.models.faults import Fault
from durable.models.history import NO_REPLY, History, base64, parts, plain, schema
from durable.models.wire import dump, load

_THINKING = ("thinking", "redacted_thinking")
_DIRECT = {"type": "direct"}
_MAX_TOKENS = 32_000


class _History(History):
    def __init__(self, origin: str, replay_after: int) -> None:
        super().__init__(origin, replay_after)
        self._running: dict[str, int] = {}  # Server tool calls that have no result yet, and the message of each.

    def _abandon(self) -> None:
        """Take back the running calls: only their own continuation may follow them."""
        for id, at in self._running.items():
            blocks = [block for block in load(self.encoded[at])["content"] if block.get("id") != id]
            self.encoded[at] = dump(_assistant(blocks))
        self._running.clear()

    def user(self, parts: list[Part]) -> Json:
        self._abandon()
        return {"role": "user", "content": [_block(part) for part in parts]}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, reasoning: bool) -> list[Json]:
        if not native:
            self._abandon()
        uses = ({"type": "tool_use", "id": c.provider_id, "name": c.name, "input": c.arguments} for c in calls)
        blocks = []
        for block in native or [{"type": "text"}]:
            kind = block["type"]
            if kind == "text":
                block = {"text": reply.text, **block}
                keep = bool(block["text"].strip())
            elif kind in _THINKING:
                block = {"thinking": reply.reasoning, **block} if kind == "thinking" else block
                keep = reasoning
            elif kind == "tool_use":
                use = next(uses, None)
                block, keep = block | (use or {}), use is not None
            elif "tool_use_id" in block:
                keep = self._running.pop(block["tool_use_id"], None) is not None
            else:
                keep = True
                if kind.endswith("_tool_use"):
                    self._running[block["id"]] = len(self.encoded)
            if keep:
                blocks.append(block)
        self.awaits_user = not (native and reply.stop == "pause")
        return [_assistant([*blocks, *uses])]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        blocks = [_result(id, result) for id, result in answers]
        self.add({"role": "user", "content": blocks}, *(result for _, result in answers))


def _assistant(blocks: list[Json]) -> Json:
    if not blocks or blocks[-1]["type"] in _THINKING:
        blocks.append({"type": "text", "text": NO_REPLY})
    return {"role": "assistant", "content": blocks}


def _result(id: str, result: ToolResult) -> Json:
    content, flag = parts(result), {"is_error": True} if result.is_error else {}
    if flag and not plain(content):  # A result with the flag may hold only text.
        content, flag = ["This call failed.", *content], {}
    return {"type": "tool_result", "tool_use_id": id, "content": [_block(part) for part in content], **flag}


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": base64(part)}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}


class _Decoder(Decoder):
    ends = ("end_turn", "stop_sequence", "tool_use")
    cuts = ("max_tokens",)
    pauses = ("pause_turn", "compaction")

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: dict[str, Json] = {}
        self._end: Json = {}

    def body(self, body: Json) -> None:
        if body.get("error"):
            raise Fault(body)
        for index, block in enumerate(body["content"]):
            self._start(index, block)
        self._usage, self._end, self.ended = body.get("usage") or {}, body, True

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._usage = event["message"].get("usage") or {}
            case "message_delta":
                self._end = event["delta"]
                self._usage |= {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
            case "message_stop":
                self.ended = True
            case kind if kind == "error" or event.get("error"):
                raise Fault(event)

    def _start(self, index: int, block: Json) -> None:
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
        if text := piece.get("text"):
            self.tell(TextDelta(text))
        elif text := piece.get("thinking"):
            self.tell(ReasoningDelta(text))

    def finish(self) -> Reply:
        details = self._end.get("stop_details") or {}
        stop = self.stop(self._end.get("stop_reason"), details.get("explanation") or details.get("category") or "")
        for (index, key), pieces in self._pieces.items():
            self._blocks[index][key] = (self._blocks[index].get(key) or "") + "".join(pieces)
        blocks = list(self._blocks.values())
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        thoughts = [block.get("thinking") or "" for block in blocks if block["type"] == "thinking"]
        calls, native = [], []
        for block in blocks:
            arguments = block.pop("partial_json", None) or block.get("input") or {}
            # What the reply holds already is left out here, and put back on the way out.
            if block["type"] == "tool_use":
                calls.append((block.get("id"), block.get("name"), arguments))
                block = without(block, "id", "name", "input", *(["caller"] if block.get("caller") == _DIRECT else []))
            elif block["type"] == "text":
                block = {key: value for key, value in block.items() if value is not None}
                block = without(block, "text") if len(texts) == 1 else block
            elif block["type"] == "thinking":
                if not block.get("signature"):
                    continue
                block = without(block, "thinking") if len(thoughts) == 1 else block
            elif string(block["type"]).endswith("_tool_use"):
                if stop == "length" and block is blocks[-1]:
                    continue
                block["id"] = string(block["id"])
                block["input"] = load(arguments) if isinstance(arguments, str) else arguments
            string(block.get("tool_use_id", ""))  # Replay looks it up.
            native.append(block)
        ordinary = stop != "pause" and native == [{"type": "text"}] * len(texts) + [{"type": "tool_use"}] * len(calls)
        fresh, output, read, written = (
            tokens(self._usage, kind) for kind in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        usage = Usage(fresh + read + written, output, read, written)
        return self.reply("".join(texts), "".join(thoughts), calls, stop, usage, None if ordinary else native)


class AnthropicModel(Adapter):
    """A model behind Anthropic's Messages API, with prompt caching on and thinking kept from turn to turn."""

    api = sdk = "anthropic"
    path = "/v1/messages"
    decoder = _Decoder

    def _history(self, url: str, replay_after: int) -> History:
        return _History(self._origin(url), replay_after)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        # The top-level mark follows the end of the conversation; the system prompt's is shared between sessions.
        mark: Json = {"type": "ephemeral"}
        asked = self.extra.get("cache_control", {})
        # Writing to the cache costs extra, and nothing repeats a request for a summary.
        off = asked is None or (request.purpose == "summary" and "cache_control" not in self.extra)
        marked = {} if off else {"cache_control": mark | asked}
        tools = [{"name": t.name, "description": t.description, "input_schema": schema(t)} for t in request.tools]
        return {
            "max_tokens": self.max_tokens or (min(_MAX_TOKENS, self._window // 4) if self._window else _MAX_TOKENS),
            "output_config": {"effort": self.effort} if self.effort else None,
            "tools": tools or None,
            "tool_choice": {"type": "none"} if tools and request.tool_choice == "none" else None,
            "system": [{"type": "text", "text": request.system, **marked}] if request.system.strip() else None,
            **marked,
        }
