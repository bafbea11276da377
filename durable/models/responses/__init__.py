"""OpenAI's Responses API, used statelessly."""

import re
from hashlib import sha256

from durable.entries import Json
from durable.models.adapter import Adapter, LeftOut, Nicety
from durable.models.base import Request, ToolSpec
from durable.models.body import Frame
from durable.models.history import History
from durable.models.responses.decoder import ResponsesDecoder
from durable.models.responses.history import ResponsesHistory
from durable.models.schemas import schema
from durable.models.sdks import OPENAI
from durable.models.wire import dump

# Behind a gateway, asking any other model for a summary could turn its reasoning on, at a cost.
_REASONS_UNASKED = re.compile(r"(^|[/.:])(gpt-[5-9]|gpt-1\d|o\d)")
_ENCRYPTED_REASONING = Nicety("include", r"\binclude\b|encrypted.content")
_REASONING_SUMMARY = Nicety("reasoning.summary", r"summary|summaries|\breasoning\b")
_CACHE_KEY = Nicety("prompt_cache_key", r"prompt_cache_key")


class OpenAIModel(Adapter):
    """A model behind OpenAI's Responses API. Nothing is stored there; encrypted reasoning is kept in the session."""

    api = "openai"
    sdk = OPENAI
    path = "/responses"
    decoder = ResponsesDecoder
    niceties = (_ENCRYPTED_REASONING, _REASONING_SUMMARY, _CACHE_KEY)
    messages_key = "input"

    def _history(self, request: Request, url: str, left_out: LeftOut) -> History:
        return ResponsesHistory(self._origin(url), request.replay_after)

    def _frame(self, request: Request, url: str, history: History, left_out: LeftOut) -> Frame:
        frame = Frame(self._fields(request, url, left_out))
        if request.system.strip():
            # Not `instructions`, which newer models place after the input, where it is never cached.
            frame.opening = [{"role": "system", "content": request.system}]
        return frame

    def _fields(self, request: Request, url: str, left_out: LeftOut) -> dict[str, Json]:
        fields: dict[str, Json] = {"store": False}
        # Some servers still wait to be asked. Models that do not reason refuse the question.
        if not self.id.removeprefix("ft:").startswith("gpt-4") and _ENCRYPTED_REASONING not in left_out:
            fields["include"] = ["reasoning.encrypted_content"]
        fields["max_output_tokens"] = self.max_tokens
        fields["reasoning"] = self._reasoning(left_out) or None
        if request.session_id and "api.openai.com/" in url and _CACHE_KEY not in left_out:
            fields["prompt_cache_key"] = sha256(dump(request.session_id)).hexdigest()[:32]
        if request.tools:
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice == "none":
                fields["tool_choice"] = "none"
        return fields

    def _reasoning(self, left_out: LeftOut) -> dict[str, Json]:
        reasoning = {"effort": self.effort} if self.effort else {}
        if (self.effort or _REASONS_UNASKED.search(self.id)) and _REASONING_SUMMARY not in left_out:
            reasoning["summary"] = "auto"
        return reasoning


def _tool(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": schema(tool),
        "strict": False,  # Left unsaid, it would make optional parameters required.
    }
