"""A session's entries and events, as AG-UI's."""

from collections.abc import Iterator, Sequence
from uuid import uuid4

from ag_ui import core as ag
from pydantic_core import to_json

from durable import (
    CallStarted,
    Content,
    Event,
    Message,
    Pending,
    ReasoningDelta,
    Reply,
    RunEnded,
    SubagentEvent,
    TextDelta,
    ToolResult,
    Turn,
)

# Streamed messages never take such an id: a client keeps the ids that it knows in place and appends the others,
# so a snapshot that shared only some of them would come out in the wrong order.
LOGGED = "entry-"
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "text": {"type": "string"}},
    "required": ["approved"],
}


class Translator:
    """Turns events into AG-UI's, and keeps track of what was streamed before its reply was committed."""

    def __init__(self, inspect: bool) -> None:
        self._inspect = inspect
        self._id, self._text, self._reasoning = uuid4().hex, "", ""
        self._thinking: str | None = None

    def contradicted_by(self, event: Event | None) -> bool:
        """Whether the client now shows text that will never be in the log. None stands for the reply's loss."""
        if isinstance(event, Reply):
            return not event.text.startswith(self._text)
        return event is None and bool(self._text or self._reasoning)

    def translate(self, event: Event) -> Iterator[ag.BaseEvent]:
        match event:
            case TextDelta():
                yield from self._write(event.text)
            case ReasoningDelta():
                yield from self._think(event.text)
            case Reply():
                yield from self._think("" if self._reasoning else event.reasoning)
                yield from self._write(event.text[len(self._text) :])
                reply = self._id
                yield from self.close()
                for call in event.calls:
                    call_id = call.call_id
                    yield ag.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=call.name, parent_message_id=reply)
                    yield ag.ToolCallArgsEvent(tool_call_id=call_id, delta=to_json(call.arguments).decode())
                    yield ag.ToolCallEndEvent(tool_call_id=call_id)
            case ToolResult():
                yield ag.ToolCallResultEvent(message_id=uuid4().hex, tool_call_id=event.call_id, content=_text(event))
            case Message(injection=None):
                yield ag.TextMessageStartEvent(message_id=(message_id := uuid4().hex), role="user")
                yield ag.TextMessageContentEvent(message_id=message_id, delta=_text(event) or " ")
                yield ag.TextMessageEndEvent(message_id=message_id)
            case SubagentEvent(event=CallStarted() as started):
                progress = {"agent": event.agent, "toolCallId": event.call_id, "tool": started.name}
                yield ag.CustomEvent(name="subagent_progress", value=progress)

    def close(self) -> Iterator[ag.BaseEvent]:
        """End the message in progress."""
        yield from self._stop_thinking()
        if self._text:
            yield ag.TextMessageEndEvent(message_id=self._id)
        self._id, self._text, self._reasoning = uuid4().hex, "", ""

    def _write(self, text: str) -> Iterator[ag.BaseEvent]:
        if text:
            yield from self._stop_thinking()
            if not self._text:
                yield ag.TextMessageStartEvent(message_id=self._id, role="assistant")
            self._text += text
            yield ag.TextMessageContentEvent(message_id=self._id, delta=text)

    def _think(self, text: str) -> Iterator[ag.BaseEvent]:
        if text and self._inspect:
            if not self._thinking:
                self._thinking = uuid4().hex
                yield ag.ReasoningStartEvent(message_id=self._thinking)
                yield ag.ReasoningMessageStartEvent(message_id=self._thinking)
            self._reasoning += text
            yield ag.ReasoningMessageContentEvent(message_id=self._thinking, delta=text)

    def _stop_thinking(self) -> Iterator[ag.BaseEvent]:
        if self._thinking:
            yield ag.ReasoningMessageEndEvent(message_id=self._thinking)
            yield ag.ReasoningEndEvent(message_id=self._thinking)
            self._thinking = None


def transcript(turns: Sequence[Turn], inspect: bool) -> list[ag.Message]:
    """A transcript as a chat shows it."""
    messages: list[ag.Message] = []
    for entry in turns:
        name = f"{LOGGED}{entry.id}"
        match entry:
            case Message():
                messages.append(ag.UserMessage(id=name, content=_text(entry)))
            case ToolResult():
                text = _text(entry)
                error = text if entry.is_error else None
                messages.append(ag.ToolMessage(id=name, content=text, tool_call_id=entry.call_id, error=error))
            case Reply():
                if inspect and entry.reasoning:
                    messages.append(ag.ReasoningMessage(id=f"{name}-reasoning", content=entry.reasoning))
                calls = [
                    ag.ToolCall(
                        id=call.call_id,
                        function=ag.FunctionCall(name=call.name, arguments=to_json(call.arguments).decode()),
                    )
                    for call in entry.calls
                ]
                messages.append(ag.AssistantMessage(id=name, content=entry.text, tool_calls=calls or None))
    return messages


def interrupts(pending: Sequence[Pending]) -> list[ag.Interrupt]:
    """The metadata names the call, as the client has not seen one that a sub-agent made."""
    return [
        ag.Interrupt(
            id=item.call_id,
            reason="tool_call" if item.kind == "approval" else "input_required",
            message=item.reason,
            tool_call_id=item.call_id,
            response_schema=_ANSWER,
            metadata={"name": item.name, "arguments": item.arguments},
        )
        for item in pending
    ]


def ending(thread: str, run_id: str, ended: RunEnded | None, pending: Sequence[Pending], inspect: bool) -> ag.BaseEvent:
    """The last event of a stream. A run that has not ended was set aside, or lost its worker."""
    if ended is None:
        return ag.RunErrorEvent(code="interrupted", message="the run was interrupted: post it again to carry it on")
    if ended.status == "failed":
        cause = ended.reason if inspect else ended.reason.partition(":")[0]
        return ag.RunErrorEvent(code="failed", message=f"the run failed ({cause}): post it again to retry")
    usage = ag.TokenUsage(
        input_tokens=ended.usage.input_tokens,
        output_tokens=ended.usage.output_tokens,
        cached_input_tokens=ended.usage.cache_read_tokens,
    )
    result = {"status": ended.status, "text": ended.text, "reason": ended.reason}
    finished = ag.RunFinishedEvent(thread_id=thread, run_id=run_id, result=result, usage=[usage])
    if pending:
        finished.outcome = ag.RunFinishedInterruptOutcome(interrupts=interrupts(pending))
    elif ended.status == "cancelled":
        finished.outcome = ag.RunFinishedCancelledOutcome()
    return finished


def _text(entry: Content) -> str:
    return "\n".join(part if isinstance(part, str) else f"[{part.name or part.media_type}]" for part in entry.content)
