"""What a run, or steering, takes."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from durable.entries import File, Message, Part, message
from durable.errors import Remedy, UsageError

Input: TypeAlias = Part | Message | Sequence[Part | Message]


def as_messages(input: Input) -> list[Message]:
    """What `run` takes, as messages. Neighbouring text and files make one message."""
    items: Sequence[Any] = input if isinstance(input, list | tuple) else [input]
    messages: list[Message] = []
    loose: list[Part] = []
    for item in items:
        if isinstance(item, Message):
            if loose:
                messages.append(message(*loose))
                loose = []
            messages.append(item)
        elif item is not None:
            loose.append(item)
    if loose:
        messages.append(message(*loose))

    parts = [part for item in messages for part in item.content]
    if not any(isinstance(part, File) or part.strip() for part in parts):
        raise UsageError("the input is empty", remedy=Remedy.SAY_OR_RESUME)
    return messages
