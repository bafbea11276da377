"""Reads a Chat Completions response."""

from dataclasses import dataclass, field
from typing import ClassVar

from durable.entries import Json, Reply, StopReason, Usage
from durable.models.base import OnDelta
from durable.models.chat.history import MERGED_LAYOUT
from durable.models.decoder import Decoder, tool_call
from durable.models.faults import Fault
from durable.models.usage import openai_usage
from durable.models.wire import dump

# Where each kind of OpenRouter's reasoning details has the text that comes in pieces.
_DETAIL_TEXT = {"reasoning.text": "text", "reasoning.summary": "summary"}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    signature: Json = None

    def is_continued_by(self, piece: Json) -> bool:
        """For a piece that has a name. Gemini leaves out the index, or gives every call the same one."""
        if not self.name:
            return True
        if piece.get("id"):
            return bool(piece["id"] == self.id)
        return piece.get("index") is not None


class ChatDecoder(Decoder):
    layout = MERGED_LAYOUT
    stops: ClassVar[dict[str, StopReason]] = {
        "stop": "end",
        "tool_calls": "end",
        "function_call": "end",
        "end_turn": "end",
        "eos": "end",
        "eos_token": "end",
        "length": "length",
        "model_length": "length",
    }

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._details: list[Json] = []
        self._signature: Json = None
        self._reasoning_field = ""
        self._reason = ""
        self._is_ollama = False
        self._counts: Json = None
        self._has_final_count = False  # Gemini puts running totals in every event, which prove nothing.

    def body(self, body: Json) -> None:
        for choice in body.get("choices") or ():
            choice["delta"] = choice.get("message") or {}
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
        self.event(body)
        self.ended = bool(self._reason) or self.has_begun

    def done(self) -> None:
        # A gateway may send "[DONE]" after its own source broke off, so that alone does not make the reply whole.
        # Snowflake gives no finish reason, but it does give a final count.
        self.ended = bool(self._reason) or (self.has_begun and self._has_final_count)

    def closed(self) -> None:
        if self._reason and self._counts:  # Nothing is missing, though some servers never send "[DONE]".
            self.ended = True

    def event(self, event: Json) -> bool:
        if event.get("usage"):
            self._counts = event["usage"]
            self._has_final_count = not event.get("choices")
        if event.get("error"):
            raise Fault(event)
        if event.get("system_fingerprint") == "fp_ollama":
            self._is_ollama = True
        if not event.get("choices"):
            return False
        return self._choice(event["choices"][0])

    def usage(self) -> Usage:
        return openai_usage(self._counts, "prompt", "completion")

    def finish(self) -> Reply:
        reason = "refusal" if self._refusal else self._reason
        stop = self.stop(reason or "stop", "".join(self._refusal))
        calls = [tool_call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        text, reasoning = self.without_tags("".join(self._text), "".join(self._reasoning))
        native = self._native()
        if calls and reasoning and not self._reasoning:
            native["tags"] = True
        return self.reply(text, reasoning, calls, stop, native)

    def _choice(self, choice: Json) -> bool:
        self._counts = choice.get("usage") or self._counts
        if choice.get("error"):
            raise Fault(choice)
        delta = choice.get("delta") or {}
        delta.pop("role", None)
        has_output = any(delta.values())
        if has_output:
            self.has_begun = True
            self._delta(delta)
        self._reason = choice.get("finish_reason") or self._reason
        return has_output or bool(choice.get("finish_reason"))

    def _delta(self, delta: Json) -> None:
        if delta.get("reasoning_content"):
            self._reasoning_field = "reasoning_content"
            self._think(delta["reasoning_content"])
        elif delta.get("reasoning"):  # Some servers send the same text in both.
            self._reasoning_field = "reasoning"
            self._think(delta["reasoning"])
        if delta.get("content"):
            self._content(delta["content"])
        for piece in delta.get("tool_calls") or ():
            self._call(piece)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if delta.get("refusal"):
            self._refusal.append(delta["refusal"])
        self._signature = delta.get("extra_content") or self._signature

    def _content(self, content: Json) -> None:
        if isinstance(content, str):
            self._say(content)
            return
        for part in content:  # Mistral sends a list.
            for thought in part.get("thinking") or ():
                self._think(thought.get("text", ""))
            if part.get("text"):
                self._say(part["text"])

    def _say(self, text: str) -> None:
        self._text.append(text)
        self.tell_text(text)

    def _think(self, text: str) -> None:
        self._reasoning.append(text)
        self.tell_reasoning(text)

    def _call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._by_index.get(piece.get("index"))
        if call is None or (function.get("name") and not call.is_continued_by(piece)):
            call = _Call()
            self._by_index[piece.get("index")] = call
            self._calls.append(call)
        call.id = call.id or piece.get("id") or ""
        call.name = call.name or function.get("name") or ""
        call.signature = piece.get("extra_content") or call.signature
        arguments = function.get("arguments")
        if arguments:
            call.arguments.append(arguments if isinstance(arguments, str) else dump(arguments).decode())

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams signed reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = _DETAIL_TEXT.get(detail.get("type"))
        if not key or last.get("type") != detail["type"] or last.get("index") != detail.get("index"):
            self._details.append(detail)
            return
        text = (last.pop(key, None) or "") + (detail.get(key) or "")
        last.update({name: value for name, value in detail.items() if value})
        last[key] = text

    def _native(self) -> dict[str, Json]:
        """What the history needs, beside the reply itself, to send it back as this server wants it."""
        native: dict[str, Json] = {}
        message = {"extra_content": self._signature, "reasoning_details": self._details}
        if any(message.values()):
            native["message"] = {name: value for name, value in message.items() if value}
        if self._calls and self._reasoning_field and not self._details:
            native["field"] = self._reasoning_field
        signatures = [call.signature for call in self._calls]
        if any(signatures):
            native["calls"] = signatures
        if self._calls and self._is_ollama:
            native["ollama"] = True
        return native
