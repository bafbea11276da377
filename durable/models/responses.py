"""OpenAI's Responses API, used statelessly."""

from hashlib import sha256
from itertools import islice

from durable.content.media import PDF
from durable.entries import Json, Part, Reply, ToolCall, ToolResult
from durable.events import ReasoningDelta, TextDelta
from durable.models.adapter import Adapter
from durable.models.base import OnDelta, Request
from durable.models.decoder import Decoder, openai_usage, without
from durable.models.faults import Fault
from durable.models.history import NO_REPLY, History, data_url, parts, plain, schema
from durable.models.wire import dump

_MESSAGE, _CALL = {"type": "message"}, {"type": "function_call"}


class _History(History):
    def user(self, parts: list[Part]) -> Json:
        return {"role": "user", "content": _content(parts)}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, reasoning: bool) -> list[Json]:
        made = (
            {**_CALL, "call_id": call.provider_id, "name": call.name, "arguments": dump(call.arguments).decode()}
            for call in calls
        )
        stored = native or [_MESSAGE]
        blank = [item for item in stored if item["type"] == "message" and not item.get("text", reply.text).strip()]
        # Reasoning is refused without the very item that followed it.
        if (blank or not reasoning) and any(item["type"] == "reasoning" for item in stored):
            stored = _unreasoned(stored)
        items: list[Json] = []
        for item in stored:
            if item["type"] == "message":
                text = item.get("text", reply.text)
                items += [_message(item, text)] if text.strip() else []
            elif item["type"] == "function_call":
                items += [item | call for call in islice(made, 1)]
            else:
                items.append(item)
        return [*items, *made] or [_message(_MESSAGE, NO_REPLY)]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        for id, result in answers:
            self.add({"type": "function_call_output", "call_id": id, "output": _content(parts(result))}, result)


def _message(item: Json, text: str) -> Json:
    message = {**without(item, "text"), "role": "assistant"}
    if "id" not in item:
        return message | {"content": text}
    return message | {"status": "completed", "content": [{"type": "output_text", "text": text, "annotations": []}]}


def _unreasoned(items: list[Json]) -> list[Json]:
    """The items that can go without their reasoning. One that kept its id would be refused."""
    return [without(item, "id") for item in items if item["type"] in ("message", "function_call")]


def _content(parts: list[Part]) -> Json:
    return plain(parts) or [_part(part) for part in parts]


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


class _Decoder(Decoder):
    ends = ("completed",)
    cuts = ("max_output_tokens",)

    def __init__(self, model: str, origin: str, on_delta: OnDelta) -> None:
        super().__init__(model, origin, on_delta)
        self._items: dict[int, Json] = {}
        self._response: Json = {}

    def body(self, body: Json) -> None:
        self._end(body)
        reply = self.finish()
        self.tell(ReasoningDelta(reply.reasoning))
        self.tell(TextDelta(reply.text))

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self.tell(TextDelta(event["delta"]))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self.tell(ReasoningDelta(event["delta"]))
            case "response.output_item.done":
                self._items[event.get("output_index", len(self._items))] = event["item"]
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end({"status": event["type"].removeprefix("response."), **event["response"]})
            case kind if kind == "error" or event.get("error"):
                raise Fault(event)

    def _end(self, response: Json) -> None:
        if response.get("error"):
            raise Fault(response)
        # An item's own event comes first: the final response has another ciphertext for the same reasoning.
        # They are matched by id, because a call that the two numbered differently would run twice.
        if len(output := response.get("output") or ()) > len(self._items):
            streamed = {item.get("id") or at: item for at, item in self._items.items()}
            self._items = {at: streamed.get(item.get("id") or at, item) for at, item in enumerate(output)}
        self._response, self.ended = response, True

    def finish(self) -> Reply:
        items = [item for _, item in sorted(self._items.items())]
        messages = [item for item in items if item["type"] == "message"]
        thoughts = [item for item in items if item["type"] == "reasoning"]
        refusal = "".join(_joined(item.get("content"), "refusal") for item in messages)
        reason = (self._response.get("incomplete_details") or {}).get("reason") or self._response.get("status")
        stop = self.stop("refusal" if refusal else reason, refusal)
        native = []
        for item in items:
            # What the reply holds already is left out here, and put back on the way out.
            if item["type"] in ("message", "function_call"):
                text = {"text": _joined(item.get("content"))} if item["type"] == "message" and len(messages) > 1 else {}
                keys = ("type", "phase", "namespace", *(["id"] if thoughts else []))
                item = {key: item[key] for key in keys if item.get(key)} | text
            elif item["type"] == "reasoning":
                item = {key: value for key, value in without(item, "status").items() if value is not None}
            native.append(item)
        while native and native[-1]["type"] == "reasoning":
            native.pop()
        # With only an id, the server would look for reasoning that it never stored.
        if not all(
            item.get("encrypted_content") or item.get("content") for item in native if item["type"] == "reasoning"
        ):
            native = _unreasoned(native)
        calls = [
            (i.get("call_id"), i.get("name"), i.get("arguments") or "") for i in items if i["type"] == "function_call"
        ]
        return self.reply(
            "".join(_joined(item.get("content")) for item in messages),
            "".join(_joined(item.get("summary")) or _joined(item.get("content")) for item in thoughts),
            calls,
            stop,
            openai_usage(self._response.get("usage") or {}, "input", "output"),
            None if native == [_MESSAGE] * len(messages) + [_CALL] * len(calls) else native,
        )


def _joined(parts: Json, key: str = "text") -> str:
    return "".join(part.get(key) or "" for part in parts or ())


class OpenAIModel(Adapter):
    """A model behind OpenAI's Responses API. Nothing is stored there; encrypted reasoning is kept in the session."""

    api = sdk = "openai"
    path = "/responses"
    decoder = _Decoder
    messages_key = "input"

    def _history(self, url: str, replay_after: int) -> History:
        return _History(self._origin(url), replay_after)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        # Left unsaid, `strict` would make optional parameters required.
        tools = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": schema(t), "strict": False}
            for t in request.tools
        ]
        routed = request.session_id and "api.openai.com/" in url
        return {
            "store": False,
            # Some servers still wait to be asked. Models that do not reason refuse the question.
            "include": None if self.id.removeprefix("ft:").startswith("gpt-4") else ["reasoning.encrypted_content"],
            "max_output_tokens": self.max_tokens,
            "reasoning": {"effort": self.effort} if self.effort else None,
            "prompt_cache_key": sha256(dump(request.session_id)).hexdigest()[:32] if routed else None,
            "tools": tools or None,
            "tool_choice": "none" if tools and request.tool_choice == "none" else None,
            # Not `instructions`, which newer models place after the input, where it is never cached.
            "input": [{"role": "system", "content": request.system}] if request.system.strip() else [],
        }
