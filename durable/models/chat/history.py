"""A conversation as Chat Completions messages."""

import re

from durable.content.media import PDF
from durable.entries import File, Json, Part, Reply, ToolCall, ToolResult, Turn
from durable.models.history import NO_REPLY, History
from durable.models.parts import data_url, parts, plain
from durable.models.wire import dump

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatHistory(History):
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, origin: str, replay_after: int, id: str, url: str) -> None:
        super().__init__(origin, replay_after)
        self._last_role = ""
        self._is_mistral = "mistral" in id or "mistral" in url
        if self._is_mistral:
            self.valid_id = re.compile(r"[A-Za-z0-9]{9}")
        # These refuse calls that come without their reasoning, such as another model's.
        self._needs_reasoning = id.startswith(("deepseek", "kimi"))
        self._needs_signature = id.removeprefix("models/").startswith("gemini")

    def add(self, message: Json, *sources: Turn) -> None:
        if self._is_mistral and self._last_role == "tool" and message["role"] == "user":  # It refuses that order.
            super().add({"role": "assistant", "content": NO_REPLY})
        self._last_role = message["role"]
        super().add(message, *sources)

    def user(self, parts: list[Part]) -> Json:
        return {"role": "user", "content": plain(parts) or [self._part(part) for part in parts]}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, with_reasoning: bool) -> list[Json]:
        native = native or {}
        replayed = native if with_reasoning else {}
        message: dict[str, Json] = {"role": "assistant", "content": reply.text}
        if not reply.text.strip():
            message["content"] = "" if calls else NO_REPLY
        if calls:
            message["tool_calls"] = self._calls(calls, replayed.get("calls"))
            reasoning_field = native.get("field")
            if not reasoning_field and self._needs_reasoning:
                reasoning_field = "reasoning_content"
            if reasoning_field:
                message[reasoning_field] = reply.reasoning if replayed else ""
        return [message | replayed.get("message", {})]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        attached: list[Part] = []
        for id, result in answers:
            content = parts(result)
            text = "\n".join(part if isinstance(part, str) else "(A file: it follows below.)" for part in content)
            self.add({"role": "tool", "tool_call_id": id, "content": text}, result)
            files = [part for part in content if isinstance(part, File)]
            if files:
                attached += [f"From the result of {result.name} ({id}):", *files]
        if attached:  # Tool messages take only text.
            self.add(self.user(attached), *(result for _, result in answers))

    def _calls(self, calls: list[ToolCall], signatures: list[Json] | None) -> list[Json]:
        if not signatures:
            signatures = [_UNSIGNED] if self._needs_signature else []
        encoded: list[Json] = []
        for call in calls:
            function = {"name": call.name, "arguments": dump(call.arguments).decode()}
            encoded.append({"id": call.provider_id, "type": "function", "function": function})
        for wire_call, signature in zip(encoded, signatures, strict=False):
            if signature:
                wire_call["extra_content"] = signature
        return encoded

    def _part(self, part: Part) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        if part.media_type != PDF:
            return {"type": "image_url", "image_url": {"url": data_url(part)}}
        return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}
