"""Chat Completions, and the many servers that speak it."""

import re

from durable.entries import Json, Reply
from durable.models.adapter import Adapter
from durable.models.base import Request, ToolSpec
from durable.models.chat.decoder import ChatDecoder
from durable.models.chat.history import ChatHistory
from durable.models.history import History
from durable.models.schemas import schema
from durable.models.sdks import OPENAI

_OPENAIS_OWN_URL = re.compile(r"\.(openai|azure)\.com[:/]")


class OpenAIChatModel(Adapter):
    """A model behind any Chat Completions server: llama.cpp, vLLM, Ollama, OpenRouter and others."""

    api = "openai-chat"
    sdk = OPENAI
    path = "/chat/completions"
    decoder = ChatDecoder

    def _history(self, request: Request, url: str) -> History:
        # One gateway serves many vendors, and none can read another's signatures.
        return ChatHistory(self._origin(url, self.id), request.replay_after, self.id.lower(), url)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        limit = "max_completion_tokens" if _OPENAIS_OWN_URL.search(url) else "max_tokens"
        fields: dict[str, Json] = {
            "stream_options": {"include_usage": True},
            limit: self.max_tokens,
            "reasoning_effort": self.effort,
        }
        must_answer = request.tool_choice == "none"
        # Ollama ignores tool_choice, and would go on making calls.
        if request.tools and not (must_answer and self._is_ollama(request)):
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if must_answer:
                fields["tool_choice"] = "none"
        if request.system.strip():
            fields["messages"] = [{"role": "system", "content": request.system}]
        return fields

    def _is_ollama(self, request: Request) -> bool:
        """Whether the latest calls came from this model on an Ollama server."""
        for turn in reversed(request.messages):
            if isinstance(turn, Reply) and turn.calls:
                return turn.model == self.name and turn.native is not None and "ollama" in turn.native.data
        return False


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": schema(tool)}
    return {"type": "function", "function": function}
