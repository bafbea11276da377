"""Anthropic's Messages API."""

from durable.entries import Json
from durable.models.adapter import Adapter
from durable.models.base import Request, ToolSpec
from durable.models.history import History
from durable.models.messages.decoder import MessagesDecoder
from durable.models.messages.history import MessagesHistory
from durable.models.schemas import schema
from durable.models.sdks import ANTHROPIC

_MAX_TOKENS = 32_000


class AnthropicModel(Adapter):
    """A model behind Anthropic's Messages API, with prompt caching on and thinking kept from turn to turn."""

    api = "anthropic"
    sdk = ANTHROPIC
    path = "/v1/messages"
    decoder = MessagesDecoder

    def _history(self, request: Request, url: str) -> History:
        return MessagesHistory(self._origin(url), request.replay_after)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        fields: dict[str, Json] = {"max_tokens": self.max_tokens or self._default_max_tokens()}
        if self.effort:
            fields["output_config"] = {"effort": self.effort}
        if request.tools:
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice == "none":
                fields["tool_choice"] = {"type": "none"}
        # The top-level mark follows the end of the conversation; the system prompt's is shared between sessions.
        mark = self._cache_mark(request)
        if request.system.strip():
            fields["system"] = [{"type": "text", "text": request.system}]
            if mark:
                fields["system"][0]["cache_control"] = mark
        fields["cache_control"] = mark
        return fields

    def _default_max_tokens(self) -> int:
        if self._window:
            return min(_MAX_TOKENS, self._window // 4)
        return _MAX_TOKENS

    def _cache_mark(self, request: Request) -> Json:
        if "cache_control" not in self.extra:
            # Writing to the cache costs extra, and nothing repeats a request for a summary.
            return None if request.purpose == "summary" else {"type": "ephemeral"}
        if self.extra["cache_control"] is None:
            return None
        return {"type": "ephemeral", **self.extra["cache_control"]}


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": schema(tool)}
