"""The text, images and documents in a provider's content blocks. Nothing is fetched."""

import mimetypes
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias
from urllib.parse import unquote_to_bytes

from pydantic import BaseModel

from durable.content.files import as_text
from durable.content.media import visual_type
from durable.entries import File, Part

Fields: TypeAlias = Mapping[str, Any]
Note: TypeAlias = Callable[[str], None]


class Unreadable(ValueError):
    """A message is in none of the three formats."""


def fields_of(value: object) -> Fields:
    """The fields of a dict or of an SDK's object, less those that are None."""
    if not isinstance(value, Mapping | BaseModel):
        raise Unreadable(f"expected a dict or an SDK's object, not {type(value).__name__}")
    return {name: item for name, item in dict(value).items() if item is not None}


def string(fields: Fields, name: str, default: str | None = None) -> str:
    value = fields.get(name, default)
    if not isinstance(value, str):
        raise Unreadable(f"{name!r} must be a string, not {type(value).__name__}")
    return value


def blocks_of(content: object) -> list[Fields]:
    """Content is a string, or a list of blocks."""
    if content is None:
        return []
    if isinstance(content, str | Mapping | BaseModel):
        content = [content]
    if not isinstance(content, Iterable) or isinstance(content, bytes):
        raise Unreadable(f"expected text or a list of blocks, not {type(content).__name__}")
    return [{"type": "text", "text": block} if isinstance(block, str) else fields_of(block) for block in content]


def parts_in(content: object, note: Note) -> list[Part]:
    return [part for block in blocks_of(content) for part in parts_of(block, note)]


def parts_of(block: Fields, note: Note) -> list[Part]:
    """What cannot be shown to a model becomes a line of text that says what was there."""
    kind = string(block, "type")
    match kind:
        case "text" | "input_text" | "output_text":
            if block.get("citations") or block.get("annotations"):
                note("citations are left out")
            return [string(block, "text")]
        case "refusal":
            return [string(block, "refusal")]
        case "image_url" | "input_image":
            return [_openai_image(block, note)]
        case "file" | "input_file":
            return [_openai_file(fields_of(block.get("file", block)), note)]
        case "image" | "document":
            return _anthropic_file(block, note)
        case "search_result":
            return [*_labels(block, "title", "source"), *parts_in(block.get("content"), note)]
        case "input_audio" | "container_upload" | "tool_reference":
            return [_absent(f"a block of type {kind}", "", note)]
    raise Unreadable(f"a block of type {kind!r:.60} cannot be imported")


def _openai_image(block: Fields, note: Note) -> Part:
    if "image_url" not in block:
        return _absent("an image", string(block, "file_id"), note)
    image = block["image_url"]
    url = image if isinstance(image, str) else string(fields_of(image), "url")
    if not _is_inline(url):
        return _absent("an image", url, note)
    return _readable(_from_data_url(url, ""), note)


def _openai_file(file: Fields, note: Note) -> Part:
    name = string(file, "filename", "")
    if "file_data" not in file:
        return _absent("a file", " ".join(_labels(file, "filename", "file_url", "file_id")), note)
    data = string(file, "file_data")
    if _is_inline(data):
        return _readable(_from_data_url(data, name), note)
    media_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    return _readable(File(_decoded(data), media_type, name), note)


def _anthropic_file(block: Fields, note: Note) -> list[Part]:
    source = fields_of(block.get("source"))
    name = string(block, "title", "")
    context = _labels(block, "context")
    match string(source, "type"):
        case "base64":
            file = File(_decoded(string(source, "data")), string(source, "media_type"), name)
        case "text":
            file = File(string(source, "data").encode(errors="replace"), "text/plain", name)
        case "content":
            return [*_labels(block, "title"), *context, *parts_in(source.get("content"), note)]
        case _:
            what = "an image" if block["type"] == "image" else "a file"
            where = " ".join((*_labels(block, "title"), *_labels(source, "url", "file_id")))
            return [*context, _absent(what, where, note)]
    return [*context, _readable(file, note)]


def _labels(fields: Fields, *names: str) -> list[str]:
    return [string(fields, name) for name in names if fields.get(name)]


def _is_inline(url: str) -> bool:
    return url[:5].lower() == "data:"


def _from_data_url(url: str, name: str) -> File:
    header, _, data = url[len("data:") :].partition(",")
    media_type, *parameters = header.lower().split(";")
    return File(_decoded(data) if "base64" in parameters else unquote_to_bytes(data), media_type, name)


def _decoded(data: str) -> bytes:
    try:
        return b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise Unreadable("a file's data is not valid base64") from None


def _readable(file: File, note: Note) -> Part:
    """Any other file would have the next request refused."""
    if file.data and (visual_type(file.data, file.media_type) or as_text(file) is not None):
        return file
    return _absent(f"a file of type {file.media_type}", file.name, note)


def _absent(what: str, where: str, note: Note) -> str:
    note(f"{what} is replaced by a line that names it")
    return f"[Not imported: {what}, {where}]" if where else f"[Not imported: {what}]"
