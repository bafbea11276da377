"""A conversation in a provider's format, as turns: Chat messages, Responses items or Anthropic's messages.

The three do not clash, so each message is read by what it holds, and nobody has to name the format.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel
from pydantic_core import from_json

from durable.content.foreign_parts import Fields, Unreadable, blocks_of, fields_of, parts_in, parts_of, string
from durable.content.surrogates import clean
from durable.entries import Json, Message, Part, Reply, ToolCall, ToolResult, Turn
from durable.errors import UsageError

_NO_RESULT = "The imported conversation has no result for this call: it may or may not have taken effect."
_ITEMS_OF_BUILT_IN_TOOLS = ("_call", "_output", "mcp_list_tools", "mcp_approval_request", "mcp_approval_response")
_BLOCKS_OF_BUILT_IN_TOOLS = ("_tool_use", "_tool_result")


def as_turns(messages: Iterable[object]) -> tuple[list[Turn], list[str]]:
    """The turns, in which every call is followed by its result, and a note on each thing that had to change."""
    if isinstance(messages, str | bytes | Mapping | BaseModel) or not isinstance(messages, Iterable):
        raise UsageError(f"a history is a list of messages, not a {type(messages).__name__}")
    conversation = _Conversation()
    for message in messages:
        conversation.read(message)
    return list(conversation.turns()), conversation.notes()


@dataclass
class _Step:
    """A reply, which may come as several items, and the results of its calls by our own ids."""

    text: str = ""
    reasoning: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    results: dict[str, ToolResult] = field(default_factory=dict)


class _Waiting(NamedTuple):
    """A call that has no result yet, and the index of its message."""

    step: _Step
    call: ToolCall
    position: int


class _Conversation:
    def __init__(self) -> None:
        self._said: list[Message | _Step] = []
        self._position = -1
        self._notes: list[tuple[int, str]] = []
        self._unanswered: dict[str, list[_Waiting]] = {}  # By the provider's id, which may repeat.

    def read(self, message: object) -> None:
        self._position += 1
        try:
            fields = fields_of(message)
            if "role" in fields:
                self._read_message(fields)
            else:
                self._read_item(fields)
        except Unreadable as problem:
            raise UsageError(
                f"messages[{self._position}]: {problem}. "
                "Give OpenAI Chat messages, Responses items or Anthropic messages"
            ) from None

    def turns(self) -> Iterator[Turn]:
        for said in self._said:
            if isinstance(said, Message):
                yield said
                continue
            yield Reply(said.text, tuple(said.calls), "\n\n".join(filter(None, said.reasoning)))
            for call in said.calls:
                yield said.results.get(call.call_id) or ToolResult((_NO_RESULT,), call.call_id, call.name, True)

    def notes(self) -> list[str]:
        notes = list(self._notes)
        for waiting in self._unanswered.values():
            for _, call, position in waiting:
                notes.append((position, f"a call of {call.name!r} has no result, and is closed with an error"))
        notes.sort(key=lambda note: note[0])
        return list(dict.fromkeys(f"messages[{position}]: {text}" for position, text in notes))

    def _note(self, text: str) -> None:
        self._notes.append((self._position, text))

    # Messages and items

    def _read_message(self, message: Fields) -> None:
        role = string(message, "role")
        if "parts" in message:
            raise Unreadable("a message has 'content', not 'parts'")
        if "name" in message and role in ("user", "assistant"):
            self._note("the speaker's name is left out")
        match role:
            case "user":
                self._read_user(message)
            case "assistant":
                self._read_assistant(message)
            case "system" | "developer":
                self._note(f"a {role} message is kept for the model, and hidden from the transcript")
                self._tell(f"A {role} message of the imported conversation:", message.get("content"))
            case "tool":
                self._answer(string(message, "tool_call_id"), message.get("content"))
            case "function":  # Before calls had ids, a result named its function.
                self._answer(string(message, "name"), message.get("content"))
            case _:
                raise Unreadable(f"the role {role!r:.60} is not known")

    def _read_item(self, item: Fields) -> None:
        if "type" not in item:
            raise Unreadable("it has neither a 'role' nor a 'type'")
        kind = string(item, "type")
        if kind in ("function_call", "custom_tool_call"):
            self._call(string(item, "call_id"), item)
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._answer(string(item, "call_id"), item.get("output"))
        elif kind == "reasoning":
            blocks = blocks_of(item.get("content") or item.get("summary"))
            self._reason("\n\n".join(string(block, "text") for block in blocks))
        elif kind.endswith(_ITEMS_OF_BUILT_IN_TOOLS):
            self._note(f"{kind}, of a provider's own tool, is left out")
        else:
            raise Unreadable(f"an item of type {kind!r:.60} cannot be imported")

    def _read_user(self, message: Fields) -> None:
        if "content" not in message:
            raise Unreadable("a user's message has no 'content'")
        parts: list[Part] = []
        for block in blocks_of(message["content"]):
            if block.get("type") == "tool_result":
                self._answer(string(block, "tool_use_id"), block.get("content"), bool(block.get("is_error")))
            else:
                parts += parts_of(block, self._note)
        if parts:
            self._said.append(Message(tuple(parts)))

    def _read_assistant(self, message: Fields) -> None:
        blocks = blocks_of(message.get("content"))
        if message.get("refusal"):
            blocks.append({"type": "refusal", "refusal": message["refusal"]})
        if "audio" in message:
            self._note("audio is left out, apart from its transcript")
            blocks += blocks_of(fields_of(message["audio"]).get("transcript"))
        step = self._step(is_new_message=True)
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            self._reason(str(reasoning))
        previous: Fields = {}
        for block in blocks:
            self._read_assistants_block(step, block, previous)
            previous = block
        for call in blocks_of(message.get("tool_calls")):
            self._call(string(call, "id", ""), fields_of(call.get("function") or call.get("custom")))
        if "function_call" in message:
            function = fields_of(message["function_call"])
            self._call(string(function, "name"), function)

    def _read_assistants_block(self, step: _Step, block: Fields, previous: Fields) -> None:
        kind = string(block, "type")
        if kind == "tool_use":
            self._call(string(block, "id"), block)
        elif kind in ("thinking", "redacted_thinking"):
            self._reason(string(block, "thinking", ""))
        elif kind.endswith(_BLOCKS_OF_BUILT_IN_TOOLS):
            self._note(f"{kind}, of a provider's own tool, is left out")
        else:
            # Anthropic cuts a sentence into blocks where a citation starts or ends.
            separator = "" if block.get("citations") or previous.get("citations") else "\n\n"
            for part in parts_of(block, self._note):
                if isinstance(part, str):
                    step.text = separator.join(filter(None, (step.text, part)))
                else:
                    self._note("a file in an assistant's message is left out")

    # What they hold

    def _step(self, *, is_new_message: bool = False) -> _Step:
        """The reply that is being put together. Nothing may part calls from their results, so they keep it open."""
        last = self._said[-1] if self._said else None
        if isinstance(last, _Step) and not last.results and (last.calls or not (is_new_message and last.text)):
            return last
        step = _Step()
        self._said.append(step)
        return step

    def _reason(self, text: str) -> None:
        self._note("reasoning is kept only as far as it is readable, and is not sent to a model")
        self._step().reasoning.append(text)

    def _call(self, provider_id: str, fields: Fields) -> None:
        name = string(fields, "name")
        call = ToolCall(name, self._arguments(fields), secrets.token_hex(12), provider_id)
        step = self._step()
        step.calls.append(call)
        self._unanswered.setdefault(provider_id, []).append(_Waiting(step, call, self._position))

    def _arguments(self, call: Fields) -> dict[str, Json]:
        given = call.get("arguments", call.get("input", {}))
        arguments = given
        if isinstance(given, str) and "arguments" in call:
            try:
                arguments = from_json(clean(given).strip() or "{}", allow_inf_nan=False)
            except ValueError:
                arguments = None
        if isinstance(arguments, Mapping):
            return dict(arguments)
        self._note("arguments that are not a JSON object are kept under 'input'")
        return {"input": given}

    def _answer(self, provider_id: str, content: object, is_error: bool = False) -> None:
        waiting = self._unanswered.get(provider_id)
        if not waiting:
            self._note("a result that has no call is kept for the model, and hidden from the transcript")
            self._tell("The result of a tool call that is not in the imported conversation:", content)
            return
        step = waiting[-1].step
        first = next(index for index, item in enumerate(waiting) if item.step is step)
        call = waiting.pop(first).call
        parts = parts_in(content, self._note)
        step.results[call.call_id] = ToolResult(tuple(parts), call.call_id, call.name, is_error)

    def _tell(self, heading: str, content: object) -> None:
        self._said.append(Message((heading, *parts_in(content, self._note)), "meta"))
