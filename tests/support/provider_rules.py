"""Reads a request of any of the three APIs into one neutral form, and rejects what the real service would."""

import json
import re
from base64 import b64decode
from dataclasses import dataclass, field
from hashlib import sha256

THINKING = ("thinking", "redacted_thinking")
MAGIC = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8", "image/gif": b"GIF8", "image/webp": b"RIFF"}
MAGIC["application/pdf"] = b"%PDF"


@dataclass(frozen=True)
class Call:
    """A tool call. In a script, str arguments are sent as they are, and the id is made up unless given."""

    name: str
    arguments: dict | str = field(default_factory=dict)
    id: str | None = None


@dataclass
class Said:
    """One message: `role` is "user", "assistant" or "tool" (one for each result). `files` are media types."""

    role: str
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    call_id: str = ""
    files: list[str] = field(default_factory=list)
    reasoned: bool = False  # Reasoning came back with it.
    is_error: bool = False  # Only Messages can say so.


@dataclass
class Seen:
    """One request. `tools` are names; `body` is the parsed JSON of `raw`."""

    api: str
    raw: bytes = field(repr=False)
    headers: dict = field(repr=False)
    body: dict = field(default_factory=dict, repr=False)
    model: str = ""
    system: str = ""
    tools: list[str] = field(default_factory=list)
    tool_choice: str = "auto"
    messages: list[Said] = field(default_factory=list)

    @property
    def tokens(self):
        return len(self.raw) // 4

    @property
    def last(self):
        return self.messages[-1]

    @property
    def results(self):
        """The text of every tool result so far."""
        return [said.text for said in self.messages if said.role == "tool"]

    @property
    def text(self):
        """The text of all the messages."""
        return "\n".join(said.text for said in self.messages)


class Rejected(Exception):
    def __init__(self, message, status=400, code=None):
        super().__init__(message)
        self.status, self.code = status, code


def need(condition, message, **options):
    if not condition:
        raise Rejected(message, **options)


def digest(*values):
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def read(seen):
    """Fill `seen` in from its raw body, or raise `Rejected`."""
    try:
        body = json.loads(seen.raw, parse_constant=lambda name: need(False, f"{name} is not valid JSON"))
        if b"\\ud" in seen.raw.lower():
            json.dumps(body, ensure_ascii=False).encode()  # Fails on a lone surrogate.
        seen.body, seen.model = body, body["model"]
        choice = body.get("tool_choice", "auto")
        seen.tool_choice = choice["type"] if isinstance(choice, dict) else choice
        need(body.get("stream") is True, "this provider only streams")
        need("tool_choice" not in body or body.get("tools"), "tool_choice is only allowed when tools are specified")
        need(body.get("tools") != [], "tools: empty array")
        {"anthropic": _messages, "openai": _responses, "openai-chat": _chat}[seen.api](seen, body)
        need(seen.messages, "at least one message is required")
        _pairing(seen)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Rejected(f"the request body is not valid: {error!r}") from error


def _name(name, limit=64):
    need(re.fullmatch(rf"[a-zA-Z0-9_-]{{1,{limit}}}", name), f"tool name {name!r} does not match the pattern")
    return name


def _tool(seen, name, schema, limit=64):
    need(name not in seen.tools, "tools: Tool names must be unique")
    need(schema.get("type") == "object", f"tools: the schema of {name} must be an object")
    need(not {"oneOf", "anyOf", "allOf"} & set(schema), f"tools: the schema of {name} has a combinator at the top")
    need(seen.api == "anthropic" or _has_items(schema), f"Invalid schema for function {name}: array missing items")
    if seen.api == "anthropic" or "claude" in seen.model:
        for key in schema.get("properties", ()):
            need(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key), "tools.0.input_schema: Property keys should match pattern")
    seen.tools.append(_name(name, limit))


def _has_items(node):
    if isinstance(node, dict):
        return (node.get("type") != "array" or "items" in node) and _has_items(list(node.values()))
    return not isinstance(node, list) or all(map(_has_items, node))


def _file(said, media_type, data, path):
    need(media_type in MAGIC, f"{path}: unsupported media type {media_type}")
    need(b64decode(data, validate=True).startswith(MAGIC[media_type]), f"{path}: Could not process image or document")
    said.files.append(media_type)


def _pairing(seen):
    waiting, used = set(), set()
    for said in seen.messages:
        if said.role == "tool":
            need(said.call_id in waiting, f"the result for {said.call_id!r} has no call just before it")
            waiting.remove(said.call_id)
            continue
        need(not waiting, f"calls without a result immediately after: {sorted(waiting)}")
        for call in said.calls:
            pattern = {"anthropic": r"[a-zA-Z0-9_-]+", "openai": r".{1,64}", "openai-chat": r".{1,40}"}[seen.api]
            need(re.fullmatch(pattern, call.id), f"call id {call.id!r} is not valid")
            need(call.id not in used, f"call ids must be unique: {call.id}")
            need(isinstance(call.arguments, dict), "a call's arguments must be an object")
            _name(call.name, 128 if seen.api == "anthropic" else 64)
            waiting.add(call.id)
            used.add(call.id)
    need(not waiting, f"calls without a result immediately after: {sorted(waiting)}")


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(blocks):
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in _blocks(blocks)]


def bindings(body):
    """What a thinking block would be bound to, before each message and then at the end."""
    prefix = digest(_unmarked(body.get("system", [])), _unmarked(body.get("tools", [])))
    for message in body["messages"]:
        yield prefix
        for block in _unmarked(message["content"]):
            prefix = prefix if block["type"] in THINKING else digest(prefix, message["role"], block)
    yield prefix


def _thoughts(body):
    messages = enumerate(body["messages"])
    return [(at, block) for at, m in messages for block in _blocks(m["content"]) if block["type"] == "thinking"]


def sign(body, thinking):
    """A signature for the next block: its prefix, the block before it, how many came before, and a seal."""
    chain = [digest(block["signature"]) for _, block in _thoughts(body)]
    claims = [list(bindings(body))[-1], chain[-1] if chain else "", str(len(chain))]
    return ".".join([*claims, digest(claims, thinking)])


def _signatures(body):
    thoughts, before = _thoughts(body), None
    prefixes = list(bindings(body)) if thoughts else []
    for position, (at, block) in enumerate(thoughts):
        *claims, seal = block["signature"].split(".")
        need(seal == digest(claims, block["thinking"]), f"messages.{at}: Invalid `signature` in `thinking` block")
        prefix, previous, count = claims
        # The oldest blocks may be gone; there may be no gap, and none that was absent when this one was made.
        chained = position <= int(count) and before in (None, previous)
        need(prefix == prefixes[at] and chained, f"messages.{at}: this block is bound to a different conversation")
        before = digest(block["signature"])


def _content(said, blocks, path):
    need(blocks, f"{path}: content must be non-empty")
    for block in blocks:
        if block["type"] == "text":
            need(block["text"].strip(), f"{path}: text content blocks must contain non-whitespace text")
            said.text += ("\n" if said.text and said.role != "assistant" else "") + block["text"]
        else:
            need(block["type"] in ("image", "document") and said.role != "assistant", f"{path}: unexpected block")
            _file(said, block["source"]["media_type"], block["source"]["data"], path)
    return said


def _messages(seen, body):
    need(not {"temperature", "top_p", "top_k"} & set(body), "sampling parameters are not supported")
    need(0 < body["max_tokens"] <= 128_000, "max_tokens is out of range")
    need(seen.tool_choice in ("auto", "none"), "a forced tool_choice is not supported")
    need(seen.raw.count(b'"cache_control":') <= 4, "A maximum of 4 blocks with cache_control may be provided")
    if "system" in body:
        seen.system = _content(Said("system"), _blocks(body["system"]), "system").text
    for tool in body.get("tools", ()):
        if tool.get("type", "custom") == "custom":
            _tool(seen, tool["name"], tool["input_schema"], 128)
    running = set()
    for at, message in enumerate(body["messages"]):
        path, role, blocks = f"messages.{at}", message["role"], _blocks(message["content"])
        need(role in ("user", "assistant") and (at or role == "user"), f"{path}: unexpected role")
        need(blocks, f"{path}: all messages must have non-empty content")
        need(blocks[-1]["type"] not in THINKING, f"{path}: the final block cannot be `thinking`")
        said = Said(role)
        for block in blocks:
            kind = block["type"]
            if role == "user" and kind == "tool_result":
                need(not (said.text or said.files), f"{path}: tool_result blocks must come first")
                result = Said("tool", call_id=block["tool_use_id"], is_error=block.get("is_error", False))
                if "content" in block or result.is_error:
                    _content(result, _blocks(block.get("content", [])), path)
                need(not (result.is_error and result.files), f"{path}: all content must be text if `is_error` is true")
                seen.messages.append(result)
            elif role == "assistant" and kind == "tool_use":
                said.calls.append(Call(block["name"], block["input"], block["id"]))
            elif role == "assistant" and kind in THINKING:
                said.reasoned = True
            elif role == "assistant" and kind == "server_tool_use":
                running.add(block["id"])
            elif role == "assistant" and kind.endswith("_tool_result"):
                need(block["tool_use_id"] in running, f"{path}: a server tool result has no call")
                running.remove(block["tool_use_id"])
            else:
                need(role == "assistant" or not running, f"{path}: a server_tool_use is still awaiting its result")
                _content(said, [block], path)
        if role == "assistant" or said.text or said.files:
            seen.messages.append(said)
    need(not seen.messages or seen.last.role != "assistant" or running, "assistant message prefill is not supported")
    _signatures(body)


def _parts(said, content, path, kinds):
    texts = [content] if isinstance(content, str) else []
    for part in [] if texts else content:
        need(part["type"] in kinds, f"{path}: a part of type {part['type']} is not allowed here")
        if "text" in part:
            texts.append(part["text"])
        else:
            url = part.get("image_url") or part.get("document_url") or part.get("file", part)["file_data"]
            url = url["url"] if part["type"] == "image_url" else url
            _file(said, *url.removeprefix("data:").split(";base64,"), path)
    said.text += "\n".join(texts)
    return said


def encrypt(reasoning_id, follower_id):
    return f"{follower_id}.{digest(reasoning_id, follower_id)}"


def _responses(seen, body):
    if seen.model.startswith("gpt-4"):
        need("include" not in body, "Encrypted content is not supported with this model.")
        reasons = any(item.get("type") == "reasoning" for item in body["input"])
        need(not reasons, "Reasoning input items can only be provided to a reasoning or computer use model.")
    need(body.get("store") is False, "this provider stores nothing: send store: false")
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            need("strict" in tool, "tools: without `strict`, optional parameters become required")
            _tool(seen, tool["name"], tool["parameters"])
    items, inputs, reasoned = body["input"], ("input_text", "input_image", "input_file"), set()
    for at, item in enumerate(items):
        path, kind, id = f"input[{at}]", item.get("type", "message"), item.get("id")
        if kind == "function_call_output":
            seen.messages.append(_parts(Said("tool", call_id=item["call_id"]), item["output"], path, inputs))
        elif item.get("role") in ("system", "developer"):
            seen.system += _parts(Said("system"), item["content"], path, inputs[:1]).text
        elif item.get("role") == "user":
            seen.messages.append(_parts(Said("user"), item["content"], path, inputs))
        else:
            if not seen.messages or seen.last.role != "assistant":
                seen.messages.append(Said("assistant"))
            if kind == "reasoning":
                need(item.get("encrypted_content"), f"Item with id '{id}' not found.", status=404)
                follower = item["encrypted_content"].partition(".")[0]
                sealed = item["encrypted_content"] == encrypt(id, follower) and "summary" in item
                need(sealed, "The encrypted content could not be verified.", code="invalid_encrypted_content")
                followed = at + 1 < len(items) and items[at + 1].get("id") == follower
                need(followed, f"Item '{id}' of type 'reasoning' was provided without its required following item.")
                seen.last.reasoned = True
                reasoned.add(id)
                continue
            # An item made after reasoning has that reasoning's id in its own.
            owner = re.search(r"rs_\d+", id or "")
            need(not owner or owner[0] in reasoned, f"Item '{id}' was provided without its required 'reasoning' item.")
            need(not id or id.startswith("msg" if kind == "message" else "fc"), f"{path}.id has the wrong prefix")
            if kind == "message":
                _parts(seen.last, item["content"], path, ("output_text",))
            else:
                need(kind == "function_call", f"{path}: unknown item type")
                seen.last.calls.append(Call(item["name"], json.loads(item["arguments"]), item["call_id"]))


def _chat(seen, body):
    for tool in body.get("tools", ()):
        _tool(seen, tool["function"]["name"], tool["function"]["parameters"])
    for at, message in enumerate(body["messages"]):
        path, role = f"messages[{at}]", message["role"]
        need(role in ("user", "assistant", "tool") or (role, at) == ("system", 0), f"{path}: unexpected role")
        after_tool = role == "user" and seen.messages and seen.last.role == "tool"
        need(not (after_tool and "stral" in seen.model), "Unexpected role 'user' after role 'tool'")
        after_user = role == "user" and seen.messages and seen.last.role == "user"
        need(not (after_user and re.search("stral|gemma", seen.model)), "Conversation roles must alternate")
        kinds = ("text", "image_url", "file", "document_url") if role == "user" else ("text",)
        said = _parts(Said(role, call_id=message.get("tool_call_id", "")), message["content"], path, kinds)
        need(message.get("tool_calls") != [], f"{path}.tool_calls: empty array")
        for call in message.get("tool_calls", ()):
            said.calls.append(Call(call["function"]["name"], json.loads(call["function"]["arguments"]), call["id"]))
        said.reasoned = bool(message.get("reasoning_content"))
        need(role != "assistant" or said.text or said.calls, f"{path}: an assistant message needs content or calls")
        if role == "system":
            seen.system = said.text
        else:
            seen.messages.append(said)
