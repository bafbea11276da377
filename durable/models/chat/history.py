"""A conversation as Chat Completions messages."""

import re

from durable.content.media import PDF
from durable.entries import File, Json, Part, Reply, ToolCall, ToolResult, Turn
from durable.models import think_tags
from durable.models.base import Request
from durable.models.history import NO_REPLY, History
from durable.models.parts import data_url, parts, plain
from durable.models.wire import dump

MERGED_LAYOUT = 1
"""In this layout, neighbouring user messages are one message. In the layout before it they were apart."""
_MISTRAL_FAMILY = re.compile(r"(mi|mini|magi|dev|code)stral|[mp]ixtral")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatHistory(History):
    valid_id = re.compile(r"[A-Za-z0-9_-]{1,40}")

    def __init__(self, origin: str, request: Request, model_name: str, url: str, *, must_alternate: bool) -> None:
        super().__init__(origin, request.replay_after)
        id = model_name.partition("/")[2].lower()
        self._last_role = ""
        self._last_user_parts: list[Part] = []
        self._apart_until = self._last_reply_in_old_layout(request, model_name)
        self._is_mistral = "mistral" in id or "mistral" in url
        self._has_mistral_template = bool(_MISTRAL_FAMILY.search(id))
        self._must_alternate = must_alternate or self._is_mistral
        # Other servers call Mistral's models "vendor/model" or "model:tag".
        self._is_mistrals_api = "mistral.ai" in url or (self._has_mistral_template and not re.search("[/:]", id))
        if self._is_mistral:
            self.valid_id = re.compile(r"[A-Za-z0-9]{9}")
        # These refuse calls that come without their reasoning, such as another model's.
        self._needs_reasoning = id.startswith(("deepseek", "kimi"))
        self._needs_signature = id.removeprefix("models/").startswith("gemini")

    def _last_reply_in_old_layout(self, request: Request, model_name: str) -> Reply | None:
        """What this model has accepted with its messages apart stays so, since a request must repeat the last."""
        for turn in reversed(request.messages):
            if not isinstance(turn, Reply) or turn.model != model_name:
                continue
            if turn.layout < MERGED_LAYOUT and self.is_after_mark(turn):
                return turn
        return None

    def add_user(self, parts: list[Part], *sources: Turn) -> None:
        """Mistral's and Gemma's chat templates refuse a conversation in which user and assistant do not alternate."""
        is_merging = self._apart_until is None
        if self._last_role == "user" and is_merging:
            self.encoded.pop()
            sources = (*self.sources.pop(), *sources)
            parts = _side_by_side(self._last_user_parts, parts)
        elif self._last_role == "tool" and (self._must_alternate or (self._has_mistral_template and is_merging)):
            self.add({"role": "assistant", "content": NO_REPLY})
        self._last_user_parts = parts
        super().add_user(parts, *sources)

    def add(self, message: Json, *sources: Turn) -> None:
        self._last_role = message["role"]
        super().add(message, *sources)

    def user(self, parts: list[Part]) -> Json:
        return {"role": "user", "content": plain(parts) or [self._part(part) for part in parts]}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, with_reasoning: bool) -> list[Json]:
        if reply is self._apart_until:
            self._apart_until = None
        native = native or {}
        replayed = native if with_reasoning else {}
        message: dict[str, Json] = {"role": "assistant", "content": reply.text}
        if replayed.get("tags"):
            message["content"] = think_tags.joined(reply.text, reply.reasoning)
        elif not reply.text.strip():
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
            self.add_user(attached, *(result for _, result in answers))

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
        if self._is_mistrals_api:
            return {"type": "document_url", "document_url": data_url(part)}
        return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}


def _side_by_side(first: list[Part], second: list[Part]) -> list[Part]:
    """The parts of two messages as those of one, with a blank line where text meets text."""
    if isinstance(first[-1], str) and isinstance(second[0], str):
        return [*first[:-1], f"{first[-1]}\n\n{second[0]}", *second[1:]]
    return first + second
