"""OpenTelemetry spans, by the GenAI conventions. Nothing is imported or run until the host has set up an SDK."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from durable import (
    Call,
    Middleware,
    NextModel,
    NextRun,
    NextTool,
    Pause,
    Reply,
    Request,
    Result,
    RunContext,
    ToolResult,
    Turn,
    clean,
    redact,
)

if TYPE_CHECKING:
    from opentelemetry.trace import Span


def middleware() -> list[Middleware]:
    """`Tracing`, if anything is listening."""
    return [Tracing()] if _listening() else []


@contextmanager
def span(name: str, attributes: Mapping[str, Any] | None = None, *, client: bool = False) -> Iterator["Span | None"]:
    """A span that names the type of an error but not its message, which may quote content."""
    if not _listening():
        yield None
        return
    from opentelemetry import trace

    kind = trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL
    with trace.get_tracer("pigo-harness").start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    ) as current:
        try:
            yield current
        except Exception as error:
            _fail(current, type(error).__name__)
            raise


class Tracing(Middleware):
    """A span for each run, model call and tool call. A sub-agent's run is a child of the call that started it."""

    required = False

    def __init__(self) -> None:
        setting = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "")
        self._content = setting.lower() in ("true", "span_only", "span_and_event")

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        role = run.log.setup.build.get("role", "") if run.log.setup else ""
        about = _about_model(run.agent.model.name) | {"gen_ai.agent.name": role}
        with _operation("invoke_agent", role, run, about) as now:
            result = await next()
            now.set_attribute("harness.run.status", result.status)
            return result

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        name = request.model.name
        with _operation("chat", _model_id(name), run, _about_model(name)) as now:
            reply = await next(request)
            now.set_attributes(
                {
                    "gen_ai.response.model": _model_id(reply.model),
                    "gen_ai.response.finish_reasons": [_finish(reply)],
                    "gen_ai.usage.input_tokens": reply.usage.input_tokens,
                    "gen_ai.usage.output_tokens": reply.usage.output_tokens,
                    "gen_ai.usage.cache_read.input_tokens": reply.usage.cache_read_tokens,
                    "gen_ai.usage.cache_write.input_tokens": reply.usage.cache_write_tokens,
                }
            )
            if self._content:
                _record(now, "gen_ai.system_instructions", [{"type": "text", "content": request.system}])
                _record(now, "gen_ai.input.messages", [_message(turn) for turn in request.messages])
                _record(now, "gen_ai.output.messages", [_message(reply) | {"finish_reason": _finish(reply)}])
            return reply

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        about = {"gen_ai.tool.name": call.name, "gen_ai.tool.call.id": call.call_id, "gen_ai.tool.type": "function"}
        with _operation("execute_tool", call.name, run, about) as now:
            try:
                result = await next(call)
            except Pause as pause:  # The call gets another span, with the same call id, when it goes on.
                now.set_attribute("harness.tool.waits_for", sorted({item.kind for item in pause.pending}))
                raise
            if result.is_error:
                _fail(now, "tool_error")
            if self._content:
                _record(now, "gen_ai.tool.call.arguments", call.arguments)
                _record(now, "gen_ai.tool.call.result", result.text)
            return result


def _listening() -> bool:
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer_provider"):  # Not imported, or not yet whole.
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


@contextmanager
def _operation(operation: str, subject: str, run: RunContext, attributes: Mapping[str, str]) -> Iterator["Span"]:
    common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": run.session_id}
    given = {name: value for name, value in attributes.items() if value}
    with span(f"{operation} {subject}".strip(), common | given, client=operation == "chat") as current:
        assert current
        yield current


def _fail(current: "Span", kind: str) -> None:
    from opentelemetry.trace import StatusCode

    current.set_attribute("error.type", kind)
    current.set_status(StatusCode.ERROR)


def _record(current: "Span", name: str, value: object) -> None:
    current.set_attribute(name, redact(to_json(clean(value)).decode()))


def _about_model(name: str) -> dict[str, str]:
    api = name.partition("/")[0]
    return {"gen_ai.provider.name": api.removesuffix("-chat"), "gen_ai.request.model": _model_id(name)}


def _model_id(name: str) -> str:
    """A name without its API, such as "anthropic/". A model of the host's own may have no such prefix."""
    return name.partition("/")[2] or name


def _finish(reply: Reply) -> str:
    if reply.stop == "length":
        return "length"
    return "tool_call" if reply.calls else "stop"


def _message(turn: Turn) -> dict[str, object]:
    if isinstance(turn, ToolResult):
        return {"role": "tool", "parts": [{"type": "tool_call_response", "id": turn.call_id, "response": turn.text}]}
    parts: list[object] = []
    if turn.text:
        parts.append({"type": "text", "content": turn.text})
    if isinstance(turn, Reply):
        for call in turn.calls:
            parts.append({"type": "tool_call", "id": call.call_id, "name": call.name, "arguments": call.arguments})
    return {"role": turn.role, "parts": parts}
