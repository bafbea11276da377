"""What a run, or steering, takes."""

import zlib
from collections.abc import Sequence
from typing import Any, TypeAlias

from durable.content.surrogates import clean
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


def check_key(key: str) -> None:
    """Raise `UsageError` unless this can be the key of a run or of steering."""
    if not isinstance(key, str):
        raise UsageError(f"key is a string, not {key!r}")


def spoken_parts(messages: Sequence[Message]) -> list[Part]:
    """What the user said, without what the host injects beside it. A key must always come with the same."""
    spoken = [item for item in messages if not item.injection] or messages
    return [part for item in spoken for part in item.content]


def digest_of(messages: Sequence[Message]) -> str:
    """Equal for the same words of a user, whatever the host injects beside them.

    It is taken before middleware can redact anything, so it is kept too short to give a text away.
    """
    checksum = 0
    for part in spoken_parts(messages):
        data = part.data if isinstance(part, File) else clean(part).encode()
        checksum = zlib.crc32(b"%d:" % len(data) + data, checksum)
    return f"{checksum:08x}"
