"""What a run, or steering, takes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from durable.entries import Message, Part, message
from durable.errors import UsageError

Input: TypeAlias = Part | Message | Sequence[Part | Message]


def as_messages(input: Input) -> list[Message]:
    """What `run` takes, as messages. Neighbouring text and files make one."""
    messages: list[Message] = []
    parts: list[Any] = []
    for item in (*(input if isinstance(input, list | tuple) else [input]), None):
        if parts and (item is None or isinstance(item, Message)):
            messages.append(message(*parts))
            parts = []
        if isinstance(item, Message):
            messages.append(item)
        elif item is not None:
            parts.append(item)
    if not any(not isinstance(part, str) or part.strip() for item in messages for part in item.content):
        raise UsageError("the input is empty: say something, or call resume() to carry on without new input")
    return messages
