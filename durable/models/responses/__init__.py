"""OpenAI's Responses API, used statelessly."""

from hashlib import sha256

from durable.entries import Json
from durable.models.adapter import Adapter
from durable.models.base import Request, ToolSpec
from durable.models.history import History
from durable.models.responses.decoder import ResponsesDecoder
from durable.models.responses.history import ResponsesHistory
from durable.models.schemas import schema
from durable.models.sdks import OPENAI
from durable.models.wire import dump


class OpenAIModel(Adapter):
    """A model behind OpenAI's Responses API. Nothing is stored there; encrypted reasoning is kept in the session."""

    api = "openai"
    sdk = OPENAI
    path = "/responses"
    decoder = ResponsesDecoder
    messages_key = "input"

    def _history(self, request: Request, url: str) -> History:
        return ResponsesHistory(self._origin(url), request.replay_after)

    def _fields(self, request: Request, url: str) -> dict[str, Json]:
        fields: dict[str, Json] = {"store": False}
        # Some servers still wait to be asked. Models that do not reason refuse the question.
        if not self.id.removeprefix("ft:").startswith("gpt-4"):
            fields["include"] = ["reasoning.encrypted_content"]
        fields["max_output_tokens"] = self.max_tokens
        if self.effort:
            fields["reasoning"] = {"effort": self.effort}
        if request.session_id and "api.openai.com/" in url:
            fields["prompt_cache_key"] = sha256(dump(request.session_id)).hexdigest()[:32]
        if request.tools:
            fields["tools"] = [_tool(tool) for tool in request.tools]
            if request.tool_choice == "none":
                fields["tool_choice"] = "none"
        if request.system.strip():
            # Not `instructions`, which newer models place after the input, where it is never cached.
            fields["input"] = [{"role": "system", "content": request.system}]
        return fields


def _tool(tool: ToolSpec) -> Json:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": schema(tool),
        "strict": False,  # Left unsaid, it would make optional parameters required.
    }
