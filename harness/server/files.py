"""The files in a conversation, as far as a caller may see them."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from durable import Content, Entry, File, Log, Message, ToolResult, Turn, visual_type
from harness.server.agui import message_id_of, with_late_results
from harness.server.errors import NotFound
from harness.viewer import concealed

_LONGEST_NAME = 200


def listed(turns: Sequence[Turn], inspect: bool) -> list[dict[str, object]]:
    return [
        {"messageId": message_id_of(turn.id), "index": index, **_described(file)}
        for turn in turns
        for index, file in enumerate(_files_in(turn, inspect))
    ]


def find(log: Log, entry_id: int, index: int, inspect: bool) -> File:
    """A file that the caller may not see is refused in the same words as one that does not exist."""
    files = _files_in(_as_shown(log, log[entry_id]), inspect) if entry_id <= log.head else []
    if index >= len(files):
        raise NotFound(f"message {entry_id} has no file {index}: /session lists the files")
    return files[index]


def media_type(file: File) -> str:
    """A user or a tool chose the declared type, and a browser would run HTML or SVG with the host's cookies."""
    return visual_type(file.data, file.media_type) or "application/octet-stream"


def headers(file: File) -> dict[str, str]:
    last_part = re.split(r"[/\\]", file.name)[-1]
    name = "".join(filter(str.isprintable, last_part))[-_LONGEST_NAME:].strip(". ") or "file"
    return {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "content-security-policy": "default-src 'none'; sandbox",
    }


def _as_shown(log: Log, entry: Entry) -> Entry:
    if isinstance(entry, ToolResult) and not entry.late:
        [entry] = with_late_results([entry], log)
    return entry


def _described(file: File) -> dict[str, object]:
    return {"name": file.name, "mediaType": file.media_type, "size": len(file.data)}


def _files_in(entry: Entry, inspect: bool) -> list[File]:
    if isinstance(entry, ToolResult) and not inspect:
        entry = concealed(entry)
    is_hidden = isinstance(entry, Message) and entry.injection and not inspect
    if is_hidden or not isinstance(entry, Content):
        return []
    return [part for part in entry.content if isinstance(part, File)]
