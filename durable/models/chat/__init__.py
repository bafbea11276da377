"""Chat Completions, and the many servers that speak it."""

import re

from durable.entries import Json, Reply
from durable.models import wordings
from durable.models.adapter import Adapter, LeftOut, Nicety
from durable.models.base import Request, ToolSpec
from durable.models.body import Frame
from durable.models.caching import cache_mark, marked
from durable.models.chat.decoder import ChatDecoder
from durable.models.chat.history import ChatHistory
from durable.models.history import History
from durable.models.schemas import schema
from durable.models.sdks import OPENAI

_OPENAIS_OWN_URL = re.compile(r"\.(openai|azure)\.com[:/]")
_STREAMED_USAGE = Nicety("stream_options", r"stream.options|include_usage")
_CACHE_MARKS = Nicety("cache marks", r"cache.control")
_USER_AFTER_RESULT = Nicety("a user message straight after a result", wordings.ROLE_ORDER)


class OpenAIChatModel(Adapter):
    """A model behind any Chat Completions server: llama.cpp, vLLM, Ollama, OpenRouter and others."""

    api = "openai-chat"
    sdk = OPENAI
    path = "/chat/completions"
    decoder = ChatDecoder
    niceties = (_STREAMED_USAGE, _CACHE_MARKS, _USER_AFTER_RESULT)

    def _history(self, request: Request, url: str, left_out: LeftOut) -> History:
        # One gateway serves many vendors, and none can read another's signatures.
        origin = self._origin(url, self.id)
        return ChatHistory(origin, request, self.name, url, must_alternate=_USER_AFTER_RESULT in left_out)

    def _frame(self, request: Request, url: str, history: History, left_out: LeftOut) -> Frame:
        frame = Frame(self._fields(request, url, left_out))
        if self._is_claude_at_a_gateway(url) and _CACHE_MARKS not in left_out:
            frame.end_mark = frame.step_mark = cache_mark(request, self.extra)
            if "cache_control" in self.extra:  # It goes into the body as well, so it must be whole there.
                frame.fields["cache_control"] = frame.end_mark
        if request.system.strip():
            content = marked(request.system, frame.end_mark) if frame.end_mark else request.system
            frame.opening = [{"role": "system", "content": content}]
        return frame

    def _fields(self, request: Request, url: str, left_out: LeftOut) -> dict[str, Json]:
        limit = "max_completion_tokens" if _OPENAIS_OWN_URL.search(url) else "max_tokens"
        fields: dict[str, Json] = {}
        if _STREAMED_USAGE not in left_out:
            fields["stream_options"] = {"include_usage": True}
        fields[limit] = self.max_tokens
        fields["reasoning_effort"] = self.effort
        must_answer = request.tool_choice == "none"
        # Ollama ignores tool_choice, and would go on making calls.
        if request.tools and not (must_answer and self._is_ollama(request)):
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if must_answer:
                fields["tool_choice"] = "none"
        return fields

    def _is_claude_at_a_gateway(self, url: str) -> bool:
        """OpenRouter, and the gateways that name models as it does, pass cache marks on to Claude."""
        return "anthropic/claude" in self.id or ("claude" in self.id and "openrouter" in url)

    def _is_ollama(self, request: Request) -> bool:
        """Whether the latest calls came from this model on an Ollama server."""
        for turn in reversed(request.messages):
            if isinstance(turn, Reply) and turn.calls:
                return turn.model == self.name and turn.native is not None and "ollama" in turn.native.data
        return False


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": schema(tool)}
    return {"type": "function", "function": function}
