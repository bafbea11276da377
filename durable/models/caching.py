"""The marks that ask Claude to cache a request up to a point. Other models need none."""

from collections.abc import Mapping

from durable.entries import Json
from durable.models.base import Request

_TAKE_NO_MARK = ("image_url", "file")  # These parts are from Chat Completions.


def cache_mark(request: Request, extra: Mapping[str, Json]) -> Json:
    """The mark for this request, as the model's `extra` adjusts it, or None if nothing is to be cached."""
    if "cache_control" not in extra:
        # Writing to the cache costs extra, and nothing repeats a request for a summary.
        return None if request.purpose == "summary" else {"type": "ephemeral"}
    if extra["cache_control"] is None:
        return None
    return {"type": "ephemeral", **extra["cache_control"]}


def marked(content: Json, mark: Json) -> list[Json]:
    """A message's content, which is text or a list of parts, with the mark on the last part that takes one."""
    parts: list[Json] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    for part in reversed(parts):
        if part["type"] not in _TAKE_NO_MARK:
            part["cache_control"] = mark
            break
    return parts
