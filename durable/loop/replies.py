"""Making a reply fit for the log, whichever model or middleware it came from."""

import secrets
from dataclasses import replace

from durable.entries import Json, Reply, ToolCall
from durable.models.base import refuse_cut_off_call

_DEEPEST = 100  # Well inside what the parsers of a stored entry and of a request take.
_TOO_DEEP = f"This call was not run: its arguments nest more than {_DEEPEST} levels deep."


def checked(reply: Reply) -> Reply:
    """The reply with call ids of our own, and with an error on each call that must not run."""
    calls = []
    native = reply.native
    for call in reply.calls:
        if _nests_deeper(call.arguments, _DEEPEST):
            call = replace(call, arguments={}, error=_TOO_DEEP)
            native = None
        calls.append(replace(call, call_id=secrets.token_hex(12)))
    return refuse_cut_off_call(replace(reply, calls=tuple(calls), native=native))


def edited(reply: Reply, received: Reply | None) -> Reply:
    """A reply that middleware made, or changed from the one `received`. The provider's form would undo a change."""
    if received and reply.text == received.text and _without_errors(reply) == _without_errors(received):
        return reply
    return replace(checked(reply), native=None)


def _without_errors(reply: Reply) -> list[ToolCall]:
    return [replace(call, error=None) for call in reply.calls]


def _nests_deeper(value: Json, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    if levels == 0:
        return True
    items = value.values() if isinstance(value, dict) else value
    return any(_nests_deeper(item, levels - 1) for item in items)
