"""A model of Anthropic's prompt cache, and of what a request's input costs under it.

A token is four characters of JSON. A prefix is stored at each cache mark, a mark looks back 20 blocks for a stored
prefix, and nothing expires.
"""

import hashlib
import json
import re
from dataclasses import dataclass

DOLLARS_PER_TOKEN, WRITE_RATE, READ_RATE = 2e-6, 1.25, 0.05
LOOKBACK = 20


@dataclass(frozen=True)
class Bill:
    uncached: int
    written: int
    read: int

    @property
    def dollars(self) -> float:
        return DOLLARS_PER_TOKEN * (self.uncached + WRITE_RATE * self.written + READ_RATE * self.read)


class Cache:
    def __init__(self) -> None:
        self._stored: set[str] = set()

    def bill(self, request: dict) -> Bill:
        tools = {tool["name"]: tool for tool in request.get("tools", [])}
        blocks = [tool for tool in tools.values() if not tool.get("defer_loading")] + _blocks(request.get("system"))
        blocks += [block for message in request["messages"] for block in _blocks(message.get("content"))]
        digest, total, prefixes, marks = hashlib.md5(), 0, [], []
        for at, block in enumerate(blocks):
            text = _compact(_without_marks(block))
            total += (len(text) + _size_of_loaded_tools(text, tools)) // 4
            digest.update(text.encode())
            prefixes.append((digest.hexdigest(), total))
            if '"cache_control":{' in _compact(block) or (request.get("cache_control") and at == len(blocks) - 1):
                marks.append(at)
        in_reach = [prefix for mark in marks for prefix in prefixes[max(0, mark - LOOKBACK) : mark + 1]]
        read = max((size for key, size in in_reach if key in self._stored), default=0)
        written = max((prefixes[mark][1] for mark in marks), default=0) - read
        self._stored.update(prefixes[mark][0] for mark in marks)
        return Bill(total - read - written, written, read)


def _size_of_loaded_tools(block: str, tools: dict[str, dict]) -> int:
    """The provider expands a reference to a deferred tool where it stands."""
    names = re.findall(r'"(?:tool_)?name":"(\w+)"', block) if '"tool_reference"' in block else []
    return sum(len(_compact(tools[name])) for name in names if name in tools)


def _blocks(content: str | list | None) -> list:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _without_marks(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_marks(item) for key, item in value.items() if key != "cache_control"}
    return [_without_marks(item) for item in value] if isinstance(value, list) else value


def _compact(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
