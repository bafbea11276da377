"""Anthropic's Messages API."""

import re
from collections.abc import Mapping

from durable.entries import Json
from durable.models.adapter import Adapter, LeftOut, Nicety
from durable.models.base import Request, ToolSpec
from durable.models.body import Frame
from durable.models.caching import cache_mark
from durable.models.history import History
from durable.models.messages.decoder import MessagesDecoder
from durable.models.messages.history import MessagesHistory
from durable.models.schemas import schema
from durable.models.sdks import ANTHROPIC
from durable.models.wire import without_nulls

_MAX_TOKENS = 32_000
# Claude 5 and later. Asking an earlier model to show its thinking would turn thinking on, at a cost.
_THINKS_UNASKED = re.compile(r"claude-[a-z]+-([5-9]|\d\d)\b")
_VISIBLE_THINKING = Nicety("thinking", r"thinking|adaptive|\bdisplay\b")
_AUTOMATIC_MARK = Nicety("top-level cache mark", r"cache.control|caching")  # Older models on Bedrock refuse it.
_CACHE_MARKS = Nicety("cache marks", r"cache.control|caching")
_CONTAINER = Nicety("container", r"container", is_refused_for_good=False)


class AnthropicModel(Adapter):
    """A model behind Anthropic's Messages API, with prompt caching on and thinking kept from turn to turn."""

    api = "anthropic"
    sdk = ANTHROPIC
    path = "/v1/messages"
    decoder = MessagesDecoder
    niceties = (_VISIBLE_THINKING, _AUTOMATIC_MARK, _CACHE_MARKS, _CONTAINER)

    def _history(self, request: Request, url: str, left_out: LeftOut) -> History:
        return MessagesHistory(self._origin(url), request.replay_after)

    def _needs_aliases(self) -> bool:
        return True

    def _frame(self, request: Request, url: str, history: History, left_out: LeftOut) -> Frame:
        frame = Frame(self._fields(request, left_out))
        if _CONTAINER not in left_out:
            frame.fields["container"] = self._container(history.container())
        mark = None if _CACHE_MARKS in left_out else cache_mark(request, self.extra)
        # One mark follows the end of the conversation. The system prompt's is shared between sessions.
        if request.system.strip():
            frame.fields["system"] = [without_nulls({"type": "text", "text": request.system, "cache_control": mark})]
        elif mark and request.tools:
            frame.fields["tools"][-1]["cache_control"] = mark
        frame.step_mark = mark
        if _AUTOMATIC_MARK in left_out:
            frame.end_mark = mark
        else:
            frame.fields["cache_control"] = mark
        return frame

    def _fields(self, request: Request, left_out: LeftOut) -> dict[str, Json]:
        fields: dict[str, Json] = {"max_tokens": self.max_tokens or self._default_max_tokens()}
        if _THINKS_UNASKED.search(self.id) and "thinking" not in self.extra and _VISIBLE_THINKING not in left_out:
            fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        if self.effort:
            fields["output_config"] = {"effort": self.effort}
        if request.tools:
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice == "none":
                fields["tool_choice"] = {"type": "none"}
        return fields

    def _container(self, id: str | None) -> Json:
        if id and isinstance(self.extra.get("container"), Mapping):  # The host's settings are merged into this.
            return {"id": id}
        return id

    def _default_max_tokens(self) -> int:
        if self._window:
            return min(_MAX_TOKENS, self._window // 4)
        return _MAX_TOKENS


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": schema(tool)}
