"""Writes a scripted turn as each API's event stream."""

import json

from tests.support.provider_rules import encrypt, sign

_ERROR_TYPES = {200: "overloaded_error", 401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def error_body(api, turn):
    error = turn.error if isinstance(turn.error, dict) else {"message": turn.error or "scripted failure"}
    kind = _ERROR_TYPES.get(turn.status, "invalid_request_error" if turn.status < 500 else "api_error")
    return {"error": {"type": kind, **error}} | ({"type": "error"} if api == "anthropic" else {})


def stream(seen, turn, serial):
    """The frames that carry the content, and those that end the stream."""
    calls = [
        (
            f"call_{serial}_{at}" if call.id is None else call.id,
            call.name,
            call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments),
        )
        for at, call in enumerate(turn.calls)
    ]
    usage = turn.usage or (seen.tokens, 1 + len(turn.text + turn.think + "".join(call[2] for call in calls)) // 4)
    write = {"anthropic": _messages, "openai": _responses, "openai-chat": _chat}[seen.api]
    content, ending = write(seen, turn, serial, calls, *usage)
    if turn.error:
        body = error_body(seen.api, turn)
        ending = [body["error"] | {"type": "error"} if seen.api == "openai" else body]
    return [_frame(event) for event in content], [_frame(event) for event in ending]


def _frame(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode("utf-8", "backslashreplace")


def _pieces(text):
    size = max(4, len(text) // 3 + 1)
    return [text[at : at + size] for at in range(0, len(text), size)]


def _messages(seen, turn, serial, calls, read, written):
    def deltas(kind, key, text):
        return [{"type": f"{kind}_delta", key: piece} for piece in _pieces(text)]

    blocks, last = [], seen.body["messages"][-1]
    if last["role"] == "assistant":  # A paused turn goes on.
        running = [block["id"] for block in last["content"] if block["type"] == "server_tool_use"]
        blocks += [({"type": "web_search_tool_result", "tool_use_id": id, "content": []}, []) for id in running]
    if turn.think:
        signature = {"type": "signature_delta", "signature": sign(seen.body, turn.think)}
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, [*deltas("thinking", "thinking", turn.think), signature]))
    if turn.text:
        blocks.append(({"type": "text", "text": ""}, deltas("text", "text", turn.text)))
    for id, name, arguments in calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, deltas("input_json", "partial_json", arguments)))
    if turn.stop == "pause":
        start = {"type": "server_tool_use", "id": f"srvtoolu_{serial}", "name": "web_search", "input": {}}
        blocks.append((start, deltas("input_json", "partial_json", '{"query": "news"}')))
    usage = {"input_tokens": read - turn.cached, "cache_read_input_tokens": turn.cached, "output_tokens": 1}
    message = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": seen.model, "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}, {"type": "ping"}]
    for index, (start, changes) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in changes]
        events.append({"type": "content_block_stop", "index": index})
    reasons = {"end": "tool_use" if calls else "end_turn", "length": "max_tokens", "pause": "pause_turn"}
    delta = {"stop_reason": reasons.get(turn.stop, turn.stop), "stop_sequence": None}
    ending = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": written}}
    return events, [ending, {"type": "message_stop"}]


def _responses(seen, turn, serial, calls, read, written):
    tag, items = f"rs_{serial}" if turn.think else serial, []
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "status": "completed", "content": content}
        items.append((item, "output_text", turn.text))
    for at, (id, name, arguments) in enumerate(calls):
        item = {"type": "function_call", "id": f"fc_{tag}_{at}", "call_id": id, "name": name, "arguments": arguments}
        items.append((item, "function_call_arguments", arguments))
    if turn.think:
        item = {"type": "reasoning", "id": tag, "summary": [{"type": "summary_text", "text": turn.think}]}
        item["encrypted_content"] = encrypt(tag, items[0][0]["id"] if items else "none")
        items.insert(0, (item, "reasoning_summary_text", turn.think))
    response = {"id": f"resp_{serial}", "object": "response", "model": seen.model, "error": None, "output": []}
    events = [{"type": "response.created", "response": response | {"status": "in_progress"}}]
    for index, (item, kind, text) in enumerate(items):
        where = {"output_index": index}
        events.append({"type": "response.output_item.added", **where, "item": {k: item[k] for k in ("type", "id")}})
        events += [{"type": f"response.{kind}.delta", **where, "delta": piece} for piece in _pieces(text)]
        events.append({"type": "response.output_item.done", **where, "item": item})
    status = "completed" if turn.stop == "end" else "incomplete"
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(turn.stop, turn.stop)
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    response |= {
        "status": status,
        "incomplete_details": None if status == "completed" else {"reason": reason},
        "output": [item | ({"encrypted_content": "other"} if "summary" in item else {}) for item, _, _ in items],
        "usage": usage | {"input_tokens_details": {"cached_tokens": turn.cached}},
    }
    return events, [{"type": f"response.{status}", "response": response}]


def _chat(seen, turn, serial, calls, read, written):
    head = {"id": f"chatcmpl-{serial}", "object": "chat.completion.chunk", "created": 0, "model": seen.model}

    def chunk(delta, reason=None):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}

    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(turn.think)]
    deltas += [{"content": piece} for piece in _pieces(turn.text)]
    for index, (id, name, arguments) in enumerate(calls):
        start = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        deltas.append({"tool_calls": [start]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in _pieces(arguments)]
    reason = {"end": "tool_calls" if calls else "stop", "refusal": "content_filter"}.get(turn.stop, turn.stop)
    ending = [chunk({}, reason)]
    if seen.body.get("stream_options", {}).get("include_usage"):
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        ending.append(
            head | {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": turn.cached}}}
        )
    return [chunk(delta) for delta in deltas], [*ending, "[DONE]"]
