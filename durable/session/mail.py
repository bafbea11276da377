"""What others leave for a session's writer: a request to cancel, a signal, or a message to steer the run with."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from durable.content.input import digest_of
from durable.content.surrogates import clean
from durable.entries import Custom, Message, Signalled
from durable.errors import KeyConflict
from durable.log import codec
from durable.log.fold import Log
from durable.stores import Mail

CANCEL = b'{"type":"cancel"}'
"""The body of the mail that asks a session's writer to cancel its run."""

STEERED = "harness.steered"
"""The kind of entry that records steering's keys, since middleware may have rewritten or refused the messages."""

_SIGNAL = codec.row_start(Signalled)


def is_signal(item: Mail) -> bool:
    return item.body.startswith(_SIGNAL)


def signals_in(mail: Sequence[Mail]) -> list[Signalled]:
    return [cast(Signalled, codec.decode(item.body)) for item in mail if is_signal(item)]


def steering_in(mail: Sequence[Mail], log: Log) -> list[Message]:
    """The messages among some mail, without repeats of one that came earlier or is in the log."""
    entries = [codec.decode(item.body) for item in mail if item.body != CANCEL]
    if not entries:
        return []
    seen = steering_keys(log)
    messages = []
    for entry in entries:
        if isinstance(entry, Message) and entry.key not in seen:
            messages.append(entry)
            if entry.key:
                seen.add(entry.key)
    return messages


def steering_keys(log: Log) -> set[str]:
    """The keys of the steering that runs have dealt with, on any branch."""
    return {key for entry in log.everywhere(Custom, STEERED) for key in entry.data["keys"]}


def steering_to_post(messages: Sequence[Message], key: str | None, known_keys: set[str]) -> list[bytes]:
    """The mail for one call of `steer`, without the messages that an earlier call with this key has posted.

    Each message is stored under the key `KEY:DIGEST:NUMBER`. `known_keys` are those that the session has, read or not.
    """
    if key is None:
        name = secrets.token_hex(8)
    else:
        name = f"{clean(key)}:{digest_of(messages)}"
        earlier = [known for known in known_keys if known.rsplit(":", 2)[0] == clean(key)]
        if not all(known.startswith(name) for known in earlier):
            raise KeyConflict(f"the key {key!r} was used for other steering: give each message a key of its own")
    stored = [codec.for_storing(replace(item, key=f"{name}:{number}")) for number, item in enumerate(messages)]
    return [row for row, message in stored if message.key not in known_keys]
