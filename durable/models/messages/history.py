"""A conversation as Anthropic's messages."""

import time

from durable.content.media import PDF
from durable.entries import Json, Part, Reply, ToolCall, ToolResult
from durable.models.history import NO_REPLY, History
from durable.models.parts import base64, parts, plain
from durable.models.wire import dump, load

_THINKING = ("thinking", "redacted_thinking")


class MessagesHistory(History):
    def __init__(self, origin: str, replay_after: int) -> None:
        super().__init__(origin, replay_after)
        self._running: dict[str, int] = {}  # Server tool calls that have no result yet, and the message of each.
        self._container: Json = None

    def container(self) -> str | None:
        if self._container is None:
            return None
        expires = self._container["expires"]
        return str(self._container["id"]) if expires is None or time.time() < expires else None

    def user(self, parts: list[Part]) -> Json:
        self._abandon_running()
        return {"role": "user", "content": [_block(part) for part in parts]}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, with_reasoning: bool) -> list[Json]:
        if not native:
            self._abandon_running()
        elif reply.stop == "pause":
            self.awaits_user = False
        uses = [_tool_use(call) for call in calls]
        blocks = []
        for stored in native or [{"type": "text"}]:
            if stored["type"] == "container":  # It is stored among the blocks, but is none.
                self._container = stored
            elif stored["type"] != "tool_use":
                blocks.append(self._restored(stored, reply, with_reasoning))
            elif uses:
                blocks.append(stored | uses.pop(0))
        blocks = [block for block in blocks if block]
        return [_assistant(blocks + uses)]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        blocks = [_result(id, result) for id, result in answers]
        self.add({"role": "user", "content": blocks}, *(result for _, result in answers))

    def _restored(self, stored: Json, reply: Reply, with_reasoning: bool) -> Json:
        """A stored block with what the reply holds put back into it, or None if it is not to be sent."""
        kind = stored["type"]
        if kind == "text":
            block = {"text": reply.text, **stored}
            return block if block["text"].strip() else None
        if kind in _THINKING and not with_reasoning:
            return None
        if kind == "thinking":
            return {"thinking": reply.reasoning, **stored}
        if "tool_use_id" in stored:  # A server tool's result, which is refused without its call.
            if stored["tool_use_id"] not in self._running:
                return None
            del self._running[stored["tool_use_id"]]
        elif kind.endswith("_tool_use"):
            self._running[stored["id"]] = len(self.encoded)
        return stored

    def _abandon_running(self) -> None:
        """Take back the running calls: only their own continuation may follow them."""
        for id, position in self._running.items():
            blocks = load(self.encoded[position])["content"]
            self.encoded[position] = dump(_assistant([block for block in blocks if block.get("id") != id]))
        self._running.clear()


def _assistant(blocks: list[Json]) -> Json:
    if not blocks or blocks[-1]["type"] in _THINKING:
        blocks.append({"type": "text", "text": NO_REPLY})
    return {"role": "assistant", "content": blocks}


def _tool_use(call: ToolCall) -> Json:
    return {"type": "tool_use", "id": call.provider_id, "name": call.name, "input": call.arguments}


def _result(id: str, result: ToolResult) -> Json:
    content = parts(result)
    is_flagged = result.is_error
    if is_flagged and not plain(content):  # A result with the flag may hold only text.
        content = ["This call failed.", *content]
        is_flagged = False
    block: Json = {"type": "tool_result", "tool_use_id": id, "content": [_block(part) for part in content]}
    if is_flagged:
        block["is_error"] = True
    return block


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": base64(part)}
    return {"type": "document" if part.media_type == PDF else "image", "source": source}
