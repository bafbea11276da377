"""A session's entries and events, as AG-UI's."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile
from uuid import uuid4

from ag_ui import core as ag
from pydantic_core import to_json

from durable import (
    Branched,
    CallStarted,
    Compacted,
    Content,
    Event,
    Log,
    Message,
    Progress,
    ReasoningDelta,
    Reply,
    Retrying,
    RunEnded,
    RunResumed,
    Setup,
    SubagentEvent,
    TextDelta,
    ToolCall,
    ToolResult,
    Turn,
)
from harness import as_meant
from harness.viewer import concealed, questions, waits

_FEWEST_TURNS = 500  # That a snapshot has, if the conversation does.
# Streamed messages never take such an id: a client keeps the ids that it knows in place and appends the others,
# so a snapshot that shared only some of them would come out in the wrong order.
_LOGGED = "entry-"
_RELAYED = "relayed-"
OUR_IDS = (_LOGGED, _RELAYED)
"""How the ids start of the user's messages that the server sent, and that a client will send back as history."""
_MESSAGE_ID = re.compile(rf"(?:{_LOGGED}|{_RELAYED})?([1-9][0-9]{{0,8}})")
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "text": {"type": "string"}, "arguments": {"type": "object"}},
    "required": ["approved"],
}


def message_id_of(entry_id: int) -> str:
    return f"{_LOGGED}{entry_id}"


def entry_id_of(message_id: object) -> int:
    """The entry that a client names, by a message's id or by an event's."""
    found = _MESSAGE_ID.fullmatch(str(message_id))
    if found is None:
        raise ValueError(f'name a message by the id that /session gives it, such as "{message_id_of(7)}"')
    return int(found[1])


class Translator:
    """Turns events into AG-UI's, and keeps track of what was streamed before its reply was committed."""

    def __init__(self, inspect: bool) -> None:
        self.tools: Collection[str] = ()
        """The names of the session's tools."""
        self._inspect = inspect
        self._message_id = uuid4().hex
        self._text = ""
        self._has_reasoned = False
        self._thinking: str | None = None  # The id of the reasoning message that is open.

    @property
    def is_mid_reply(self) -> bool:
        """Whether the client shows the start of a reply that has not been committed."""
        return bool(self._text) or self._has_reasoned

    def is_contradicted_by(self, event: Event) -> bool:
        """Whether the client now shows text that will never be in the log."""
        if isinstance(event, Reply):
            return not event.text.startswith(self._text)
        return isinstance(event, Retrying | RunEnded | RunResumed) and self.is_mid_reply

    def catch_up(self, draft: Reply) -> Iterator[ag.BaseEvent]:
        """Whatever of a reply's text, as far as it is written, has not been streamed."""
        yield from self._write(draft.text.removeprefix(self._text))

    def translate(self, event: Event) -> Iterator[ag.BaseEvent]:
        match event:
            case TextDelta():
                yield from self._write(event.text)
            case ReasoningDelta():
                yield from self._think(event.text)
            case Reply():
                yield from self._finish(event)
            case Setup():
                self.tools = event.tools
            case ToolResult(late=0):  # A late one replaces the call's first result, which takes a snapshot.
                text = _result_text(event, self._inspect)
                yield ag.ToolCallResultEvent(message_id=uuid4().hex, tool_call_id=event.call_id, content=text)
            case Message(injection=None):
                message_id = f"{_RELAYED}{event.id}"
                yield ag.TextMessageStartEvent(message_id=message_id, role="user")
                yield ag.TextMessageContentEvent(message_id=message_id, delta=_text(event) or " ")
                yield ag.TextMessageEndEvent(message_id=message_id)
            case SubagentEvent(event=CallStarted() as started):
                progress = {"agent": event.agent, "toolCallId": event.call_id, "tool": started.name}
                yield ag.CustomEvent(name="subagent_progress", value=progress)
            case Progress() | SubagentEvent():
                yield from _progress(event)

    def close(self) -> Iterator[ag.BaseEvent]:
        """End the message in progress."""
        yield from self._stop_thinking()
        if self._text:
            yield ag.TextMessageEndEvent(message_id=self._message_id)
        self._message_id = uuid4().hex
        self._text = ""
        self._has_reasoned = False

    def _finish(self, reply: Reply) -> Iterator[ag.BaseEvent]:
        """Whatever of the reply has not been streamed."""
        if not self._has_reasoned:
            yield from self._think(reply.reasoning)
        yield from self.catch_up(reply)
        parent = self._message_id
        yield from self.close()
        for made in reply.calls:
            call = as_meant(made, self.tools)
            yield ag.ToolCallStartEvent(tool_call_id=call.call_id, tool_call_name=call.name, parent_message_id=parent)
            yield ag.ToolCallArgsEvent(tool_call_id=call.call_id, delta=_arguments(call))
            yield ag.ToolCallEndEvent(tool_call_id=call.call_id)

    def _write(self, text: str) -> Iterator[ag.BaseEvent]:
        if text:
            yield from self._stop_thinking()
            if not self._text:
                yield ag.TextMessageStartEvent(message_id=self._message_id, role="assistant")
            self._text += text
            yield ag.TextMessageContentEvent(message_id=self._message_id, delta=text)

    def _think(self, text: str) -> Iterator[ag.BaseEvent]:
        if text and self._inspect:
            if not self._thinking:
                self._thinking = uuid4().hex
                yield ag.ReasoningStartEvent(message_id=self._thinking)
                yield ag.ReasoningMessageStartEvent(message_id=self._thinking)
            self._has_reasoned = True
            yield ag.ReasoningMessageContentEvent(message_id=self._thinking, delta=text)

    def _stop_thinking(self) -> Iterator[ag.BaseEvent]:
        if self._thinking:
            yield ag.ReasoningMessageEndEvent(message_id=self._thinking)
            yield ag.ReasoningEndEvent(message_id=self._thinking)
            self._thinking = None


def _progress(event: Progress | SubagentEvent) -> Iterator[ag.BaseEvent]:
    """A sub-agent's note, from any depth, is about the call that the client knows: the one that delegated."""
    note: Event = event
    whose = {}
    while isinstance(note, SubagentEvent):
        whose = {"agent": note.agent}
        note = note.event
    if isinstance(note, Progress):
        yield ag.CustomEvent(name="tool_progress", value={"toolCallId": event.call_id, **whose, "text": note.text})


def rewrites_history(event: Event) -> bool:
    """Whether it changes messages that the client has already."""
    return isinstance(event, Branched) or (isinstance(event, ToolResult) and bool(event.late))


def with_late_results(turns: Sequence[Turn], log: Log, leaf: int | None = None) -> list[Turn]:
    """A call has one tool message, straight after it. So a late result takes the place and the id of the first one."""
    first_id = turns[0].id if turns else log.head
    since = takewhile(lambda entry: entry.id > first_id, log.backwards(leaf))
    late = {entry.call_id: entry for entry in since if isinstance(entry, ToolResult) and entry.late}
    shown: list[Turn] = []
    for turn in turns:
        if not isinstance(turn, ToolResult):
            shown.append(turn)
        elif not turn.late:
            shown.append(replace(late[turn.call_id], id=turn.id) if turn.call_id in late else turn)
    return shown


def snapshot(log: Log, leaf: int, inspect: bool) -> list[ag.BaseEvent]:
    """The transcript up to an entry. Of a long one that has been compacted, its end and where to get the rest."""
    is_compacted = any(isinstance(entry, Compacted) for entry in log.trail)
    turns = log.transcript(leaf, max(_FEWEST_TURNS, len(log.view)) if is_compacted else None)
    earlier = []
    if turns and log.transcript(turns[0].parent, limit=1):
        turns = list(dropwhile(lambda turn: isinstance(turn, ToolResult), turns)) or turns  # Their call is cut off.
        earlier = [ag.CustomEvent(name="earlier_messages", value={"before": message_id_of(turns[0].id)})]
    messages = transcript(with_late_results(turns, log, leaf), tools_in(log), inspect)
    return [ag.MessagesSnapshotEvent(messages=messages), *earlier]


def tools_in(log: Log) -> Collection[str]:
    return log.setup.tools if log.setup else ()


def transcript(turns: Sequence[Turn], tools: Collection[str], inspect: bool) -> list[ag.Message]:
    """A transcript as a chat shows it."""
    messages: list[ag.Message] = []
    for entry in turns:
        name = message_id_of(entry.id)
        match entry:
            case Message():
                messages.append(ag.UserMessage(id=name, content=_text(entry)))
            case ToolResult():
                text = _result_text(entry, inspect)
                error = text if entry.is_error else None
                messages.append(ag.ToolMessage(id=name, content=text, tool_call_id=entry.call_id, error=error))
            case Reply():
                if inspect and entry.reasoning:
                    messages.append(ag.ReasoningMessage(id=f"{name}-reasoning", content=entry.reasoning))
                calls = [
                    ag.ToolCall(id=call.call_id, function=ag.FunctionCall(name=call.name, arguments=_arguments(call)))
                    for call in (as_meant(made, tools) for made in entry.calls)
                ]
                messages.append(ag.AssistantMessage(id=name, content=entry.text, tool_calls=calls or None))
    return messages


def interrupts(log: Log) -> list[ag.Interrupt]:
    """The metadata names the call, as the client has not seen one that a sub-agent made."""
    pending = log.pending
    if not pending:
        return []
    return [
        ag.Interrupt(
            id=name,
            reason="tool_call" if item.kind == "approval" else "input_required",
            message=item.reason,
            tool_call_id=item.call_id,
            response_schema=_ANSWER,
            metadata={"name": item.name, "arguments": item.arguments},
        )
        for name, item in questions(log).items()
        if item in pending
    ]


def waiting(log: Log) -> list[dict[str, object]]:
    """The calls that wait for a signal or a time. They are no interrupts, since a client cannot answer them."""
    return [
        {
            "toolCallId": item.call_id,
            "name": item.name,
            "kind": item.kind,
            "signal": item.reason or None,
            "until": item.until,
        }
        for item in waits(log)
    ]


def beginning(thread: str, run_id: str) -> ag.BaseEvent:
    """The first event of a stream."""
    return ag.RunStartedEvent(thread_id=thread, run_id=run_id, protocol_version=ag.PROTOCOL_VERSION)


def interruption() -> ag.BaseEvent:
    """The last event of a stream that cannot see its run to the end, though another worker may."""
    return ag.RunErrorEvent(code="interrupted", message="this stream ends before its run: post it again to go on")


def ending(thread: str, run_id: str, ended: RunEnded, log: Log | None, inspect: bool) -> ag.BaseEvent:
    """The last event of a stream whose run has stopped. With the `log`, it says what the session waits for."""
    if ended.status == "failed":
        error_type, _, _ = ended.reason.partition(":")
        cause = ended.reason if inspect else error_type
        return ag.RunErrorEvent(code="failed", message=f"the run failed ({cause}): post it again to retry")
    usage = ag.TokenUsage(
        input_tokens=ended.usage.input_tokens,
        output_tokens=ended.usage.output_tokens,
        cached_input_tokens=ended.usage.cache_read_tokens,
    )
    reason = ended.reason
    if ended.status == "limit" and not inspect:  # It may give the host's budget, or quote what a gate found.
        reason = "the run met a limit"
    result: dict[str, object] = {"status": ended.status, "text": ended.text, "reason": reason}
    if log and (waited_for := waiting(log)):
        result["waits"] = waited_for
    finished = ag.RunFinishedEvent(thread_id=thread, run_id=run_id, result=result, usage=[usage])
    if log and (asked := interrupts(log)):
        finished.outcome = ag.RunFinishedInterruptOutcome(interrupts=asked)
    elif ended.status == "cancelled":
        finished.outcome = ag.RunFinishedCancelledOutcome()
    return finished


def _arguments(call: ToolCall) -> str:
    return to_json(call.arguments).decode()


def _result_text(result: ToolResult, inspect: bool) -> str:
    return _text(result if inspect else concealed(result))


def _text(entry: Content) -> str:
    return "\n".join(part if isinstance(part, str) else f"[{part.name or part.media_type}]" for part in entry.content)
