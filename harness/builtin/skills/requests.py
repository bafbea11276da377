"""Asking for a skill that acts when it is loaded, by running commands or a sub-agent.

Only a tool call can pause, delegate and outlast a crash. So the request becomes a call of `skill`, made for the model.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile, takewhile

from durable import Arguments, Call, Entry, Message, Middleware, NextModel, Reply, Request, RunContext, ToolCall, text
from resolvers import Skill

_OPENING = "This skill has been asked for: "


def request_for(skill: Skill, arguments: str) -> Message:
    wanted = {"name": skill.key, "arguments": arguments} if arguments else {"name": skill.key}
    return text(_OPENING + json.dumps(wanted, ensure_ascii=False), injection="meta")


def was_requested(run: RunContext, call: Call) -> bool:
    """Whether this call answers a request, and is not the model's own idea."""
    backwards = dropwhile(_is_no_reply, reversed(run.entries))
    next(backwards, None)  # The reply that holds the call.
    return any(wanted["name"] == call.arguments.get("name") for wanted in _requests(backwards))


class Requests(Middleware):
    """Answers each request with its call, in place of the model's next reply."""

    required = False

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        wanted = _requests(reversed(run.entries))
        if not wanted or request.purpose != "step" or request.tool_choice == "none":
            return await next(request)
        return Reply(calls=tuple(ToolCall("skill", arguments) for arguments in wanted))


def _requests(backwards: Iterator[Entry]) -> list[Arguments]:
    """The arguments of each request since the last reply, oldest first."""
    found: list[Arguments] = []
    for entry in takewhile(_is_no_reply, backwards):
        if wanted := requested_by(entry):
            found.insert(0, wanted)
    return found


def requested_by(entry: Entry) -> Arguments | None:
    """The arguments for the `skill` tool, if the entry is a request."""
    if isinstance(entry, Message) and entry.injection == "meta" and entry.text.startswith(_OPENING):
        with suppress(ValueError):  # Middleware has rewritten it. The model can still read it, and make the call.
            wanted: Arguments = json.loads(entry.text.removeprefix(_OPENING))
            return wanted
    return None


def _is_no_reply(entry: Entry) -> bool:
    return not isinstance(entry, Reply)
