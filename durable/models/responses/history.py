"""A conversation as the Responses API's input items."""

from durable.content.media import PDF
from durable.entries import Json, Part, Reply, ToolCall, ToolResult
from durable.models.history import NO_REPLY, History
from durable.models.parts import data_url, parts, plain
from durable.models.wire import dump, without

MESSAGE = {"type": "message"}
CALL = {"type": "function_call"}


class ResponsesHistory(History):
    def user(self, parts: list[Part]) -> Json:
        return {"role": "user", "content": _content(parts)}

    def assistant(self, reply: Reply, calls: list[ToolCall], native: Json, with_reasoning: bool) -> list[Json]:
        stored = native or [MESSAGE]
        kept = [item for item in stored if not _is_blank_message(item, reply)]
        has_reasoning = any(item["type"] == "reasoning" for item in stored)
        # Reasoning is refused without the very item that followed it.
        if has_reasoning and (len(kept) < len(stored) or not with_reasoning):
            kept = unreasoned(kept)

        unplaced = [_call(call) for call in calls]
        items = []
        for item in kept:
            if item["type"] == "message":
                items.append(_message(item, item.get("text", reply.text)))
            elif item["type"] != "function_call":
                items.append(item)
            elif unplaced:
                items.append(item | unplaced.pop(0))
        items += unplaced
        return items or [_message(MESSAGE, NO_REPLY)]

    def results(self, answers: list[tuple[str, ToolResult]]) -> None:
        for id, result in answers:
            self.add({"type": "function_call_output", "call_id": id, "output": _content(parts(result))}, result)


def unreasoned(items: list[Json]) -> list[Json]:
    """The items that can go without their reasoning. One that kept its id would be refused."""
    return [without(item, "id") for item in items if item["type"] in ("message", "function_call")]


def _is_blank_message(item: Json, reply: Reply) -> bool:
    return item["type"] == "message" and not item.get("text", reply.text).strip()


def _message(item: Json, text: str) -> Json:
    message = {**without(item, "text"), "role": "assistant"}
    if "id" not in item:
        return message | {"content": text}
    return message | {"status": "completed", "content": [{"type": "output_text", "text": text, "annotations": []}]}


def _call(call: ToolCall) -> Json:
    return {**CALL, "call_id": call.provider_id, "name": call.name, "arguments": dump(call.arguments).decode()}


def _content(parts: list[Part]) -> Json:
    return plain(parts) or [_part(part) for part in parts]


def _part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.media_type == PDF:
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
