"""From a server's result to ours, with nothing dropped."""

import json
from base64 import b64decode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.message import Message
from typing import Any

from mcp import types
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from durable import File, Part, ToolResult, visual_type
from harness.tools.mcp.secrets import Secrets

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def repair_results(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Middleware for the SDK, which would refuse a whole result for one odd part. Such a part becomes its JSON."""
    result = await call_next(message)
    if message.method != "tools/call" or result.get("resultType") == "input_required":
        return result
    content = result.get("content") or []
    if not isinstance(content, list):
        content = [content]
    blocks = [_readable(block) for block in content]
    structured = result.get("structuredContent", result.get("toolResult"))  # The second is its oldest name.
    if structured is not None and not _is_repeated_in(blocks, structured):
        blocks.append(_text_block(structured))
    kept = {key: value for key, value in result.items() if key != "structuredContent"}
    return kept | {"content": blocks, "isError": bool(result.get("isError"))}


def to_result(result: types.CallToolResult, secrets: Secrets) -> ToolResult:
    resources = [block for block in result.content if isinstance(block, types.EmbeddedResource)]
    parts: list[Part] = []
    for block in result.content:
        if isinstance(block, types.EmbeddedResource) and len(resources) > 1:  # So that the model can tell them apart.
            parts.append(f"[{block.resource.uri}]")
        parts.append(_part(block))
    shown = [secrets.hide_in_result(part) if isinstance(part, str) else part for part in parts]
    return ToolResult(tuple(shown), is_error=result.is_error)


def _readable(block: object) -> dict[str, Any]:
    if isinstance(block, dict) and "type" in block:
        # These two are for the client's display, and nothing that is wrong with them should cost the block.
        bare = {key: value for key, value in block.items() if key not in ("annotations", "_meta")}
        with suppress(ValidationError):
            _BLOCK.validate_python(bare, by_name=False)
            return bare
    return _text_block(block)


def _text_block(value: object) -> dict[str, Any]:
    return {"type": "text", "text": value if isinstance(value, str) else to_json(value).decode()}


def _is_repeated_in(blocks: list[dict[str, Any]], structured: object) -> bool:
    """Whether the text already holds the structured content, as servers are asked to arrange for older clients."""
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if any(_spells(text, structured) for text in texts):
        return True
    # The SDKs wrap a value that is no object, and give each item of a list a block of its own.
    if not isinstance(structured, dict) or list(structured) not in (["result"], ["content"]):
        return False
    (value,) = structured.values()
    if any(_spells(text, value) for text in texts):
        return True
    if isinstance(value, list) and value and len(value) == len(texts):
        return all(_spells(text, item) for text, item in zip(texts, value, strict=True))
    return False


def _spells(text: str, value: object) -> bool:
    with suppress(ValueError, RecursionError):
        return text == value or json.loads(text) == value
    return False


def _part(block: types.ContentBlock) -> Part:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _file(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return resource.text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as resource):
            return _file(resource.blob, resource.mime_type or "", resource.uri)
        case _:
            return block.model_dump_json(by_alias=True, exclude_none=True)


def _file(encoded: str, media_type: str, uri: str = "") -> Part:
    """A file that a model can look at, or its text, or a note that says what it is."""
    label = f"{uri} of type {media_type or 'unknown'}".strip()
    try:
        data = b64decode(encoded)
    except ValueError:
        return f"[The server sent a damaged file {label}.]"
    if kind := visual_type(data, media_type):
        return File(data, kind)
    text = _as_text(data, media_type)
    if text is None:
        return f"[The server sent a file {label}, of {len(data):,} bytes, which cannot be shown.]"
    return text


def _as_text(data: bytes, media_type: str) -> str | None:
    """Servers often call text application/octet-stream, so the bytes decide unless the type says that it is text."""
    header = Message()
    header["content-type"] = media_type
    encoding = header.get_content_charset()
    if encoding is None:
        encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    with suppress(LookupError, ValueError):
        text = data.decode(encoding)
        if "\0" not in text:
            return text
    if media_type.lower().startswith("text/"):
        return data.decode(errors="replace")
    return None
