"""Making a reply fit for the log, whichever model or middleware it came from."""

import secrets
from dataclasses import replace

from durable.entries import Reply, ToolCall
from durable.models.base import refuse_cut_off_call
from durable.tools.repair import DEEPEST, nests_too_deep

_TOO_DEEP = f"This call was not run: its arguments nest more than {DEEPEST} levels deep."


def checked(reply: Reply) -> Reply:
    """The reply with call ids of our own, and with an error on each call that must not run."""
    calls = []
    native = reply.native
    for call in reply.calls:
        if nests_too_deep(call.arguments):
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
