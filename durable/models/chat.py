"""Chat Completions, and the many servers that speak it."""

import re
from dataclasses import dataclass, field

from durable.content.media import PDF
from durable.entries import File, Json, Part, Reply, ToolCall, ToolResult, Turn
from durable.events import ReasoningDelta, TextDelta
from durable.models.adapter import Adapter
from durable.models.base import OnDelta, Request
from durable.models.decoder import Decoder, openai_usage
from durable.models.faults import Fault
from durable.models.history import NO_REPLY, History, data_url, parts, plain, schema
from durable.models.wire import dump

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class _History(History):
    def __init__(self, origin: str, replay_after: int, id: str, url: str) -> None:
        super().__init__(origin, replay_after)
        self._mistral = "mistral" in id + url
        self._role = ""
        self.valid_id = re.compile(r"[A-Za-z0-9]{9}" if self._mistral else r"[A-Za-z0-9_-]{1,40}")
        # These refuse calls that come without their reasoning, such as another model's.
        self._needs_reasoning = id.startswith(("deepseek", "kimi"))
        self._needs_signature = id.removeprefix("models/").startswith("gemini")

    def add(self, message: Json, *sources: Turn) -> None:
        if self._mistral and (self._role, message["role"]) == ("tool", "user"):  # It refuses that order.
            super().add({"role": "assistant", "content": NO_REPLY})
        self._role = message["role"]
        super().add(message, *sources)

    def user(self, parts: list[Part]) -> Json:
        return {"role": "user", "content": plain(parts) or [_part(part) for part in parts]}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, reasoning: bool) -> list[Json]:
        text = reply.text if reply.text.strip() else "" if calls else NO_REPLY
        message: dict[str, Json] = {"role": "assistant", "content": text}
        kept = native if native and reasoning else {}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.provider_id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": dump(call.arguments).decode()},
                }
                for call in calls
            ]
            extras = kept.get("calls") or [_UNSIGNED if self._needs_signature else None]
            for call, extra in zip(message["tool_calls"], extras, strict=False):
                if extra:
                    call["extra_content"] = extra
            if name := (native or {}).get("field") or (self._needs_reasoning and "reasoning_content"):
                message[name] = reply.reasoning if kept else ""
        return [message | kept.get("message", {})]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        attached: list[Part] = []
        for id, result in answers:
            content = parts(result)
            text = "\n".join(part if isinstance(part, str) else "(A file: it follows below.)" for part in content)
            self.add({"role": "tool", "tool_call_id": id, "content": text}, result)
            if files := [part for part in content if isinstance(part, File)]:
                attached += [f"From the result of {result.name} ({id}):", *files]
        if attached:  # Tool messages take only text.
            self.add(self.user(attached), *(result for _, result in answers))


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.media_type == PDF:
        return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}
    return {"type": "image_url", "image_url": {"url": data_url(part)}}


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = None


class _Decoder(Decoder):
    ends = ("stop", "tool_calls", "function_call", "end_turn", "eos", "eos_token")
    cuts = ("length", "model_length")

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._details: list[Json] = []
        self._signed: dict[str, Json] = {}
        self._field = ""
        self._reason = ""
        self._ollama = False
        self._usage: Json = {}

    def body(self, body: Json) -> None:
        for choice in body.get("choices") or ():
            choice["delta"] = choice.get("message")
            for index, call in enumerate((choice["delta"] or {}).get("tool_calls") or ()):
                call["index"] = index
        self.event(body)
        self.done()

    def done(self) -> None:
        # Snowflake never gives a finish reason.
        self.ended = bool(self._reason or self._text or self._calls or self._refusal)

    def event(self, event: Json) -> None:
        if event.get("error"):
            raise Fault(event)
        self._ollama = self._ollama or event.get("system_fingerprint") == "fp_ollama"
        for choice in (event.get("choices") or ())[:1]:
            if choice.get("error"):
                raise Fault(choice)
            if delta := choice.get("delta"):
                self._delta(delta)
            self._reason = choice.get("finish_reason") or self._reason
            self._usage = choice.get("usage") or self._usage
        if usage := event.get("usage"):
            self._usage = usage
            self.ended = bool(self._reason)  # Nothing is missing, though some servers never send "[DONE]".

    def _delta(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if thought := delta.get(name):
                self._field = name
                self._think(thought)
                break
        if content := delta.get("content"):
            pieces: Json = [{"text": content}] if isinstance(content, str) else content  # Mistral sends a list.
            for part in pieces:
                for thought in part.get("thinking") or ():
                    self._think(thought.get("text", ""))
                if text := part.get("text"):
                    self._text.append(text)
                    self.tell(TextDelta(text))
        for piece in delta.get("tool_calls") or ():
            self._call(piece)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if refusal := delta.get("refusal"):
            self._refusal.append(refusal)
        if extra := delta.get("extra_content"):
            self._signed["extra_content"] = extra

    def _think(self, text: str) -> None:
        self._reasoning.append(text)
        self.tell(ReasoningDelta(text))

    def _call(self, piece: Json) -> None:
        index, id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call, name = self._by_index.get(index), function.get("name")
        # Gemini leaves out the index, or gives every call the same one.
        if call is None or (name and call.name and (id != call.id if id else index is None)):
            call = self._by_index[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or id or "", call.name or name or ""
        call.extra = piece.get("extra_content") or call.extra
        if arguments := function.get("arguments"):
            call.arguments.append(arguments if isinstance(arguments, str) else dump(arguments).decode())

    def _detail(self, detail: Json) -> None:
        """OpenRouter streams signed reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type"))
        if key and (last.get("type"), last.get("index")) == (detail["type"], detail.get("index")):
            joined = last.pop(key, None) or ""
            joined += detail.get(key) or ""
            last.update({name: value for name, value in detail.items() if value}, **{key: joined})
        else:
            self._details.append(detail)

    def finish(self) -> Reply:
        stop = self.stop("refusal" if self._refusal else self._reason or "stop", "".join(self._refusal))
        native = {
            "message": self._signed | ({"reasoning_details": self._details} if self._details else {}),
            "field": self._field if self._calls and not self._details else "",
            "calls": [call.extra for call in self._calls] if any(call.extra for call in self._calls) else [],
            "ollama": self._ollama and bool(self._calls),
        }
        return self.reply(
            "".join(self._text),
            "".join(self._reasoning),
            [(call.id, call.name, "".join(call.arguments)) for call in self._calls],
            stop,
            openai_usage(self._usage, "prompt", "completion"),
            {key: value for key, value in native.items() if value},
        )


class OpenAIChatModel(Adapter):
    """A model behind any Chat Completions server: llama.cpp, vLLM, Ollama, OpenRouter and others."""

    api = "openai-chat"
    sdk = "openai"
    path = "/chat/completions"
    decoder = _Decoder

    def _history(self, url: str, replay_after: int) -> History:
        # One gateway serves many vendors, and none can read another's signatures.
        return _History(self._origin(url, self.id), replay_after, self.id.lower(), url)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        limit = "max_completion_tokens" if re.search(r"\.(openai|azure)\.com[:/]", url) else "max_tokens"
        tools = [
            {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": schema(t)}}
            for t in request.tools
        ]
        if request.tool_choice == "none" and _from_ollama(request):  # It ignores tool_choice, and would not answer.
            tools = []
        return {
            "stream_options": {"include_usage": True},
            limit: self.max_tokens,
            "reasoning_effort": self.effort,
            "tools": tools or None,
            "tool_choice": "none" if tools and request.tool_choice == "none" else None,
            "messages": [{"role": "system", "content": request.system}] if request.system.strip() else [],
        }


def _from_ollama(request: Request) -> bool:
    last = next((turn for turn in reversed(request.messages) if isinstance(turn, Reply) and turn.calls), None)
    return bool(last and last.model == request.model.name and last.native and last.native.data.get("ollama"))
