"""What is taken from an AG-UI request: the user's new messages and their answers to interrupts. Nothing else."""

import base64
from collections.abc import Sequence
from itertools import takewhile

from ag_ui import core as ag
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from durable import File, Log, Message, Part, UsageError, message
from harness.server.agui import LOGGED


class BadRequest(UsageError):
    """The caller's mistake, as opposed to the host's."""


class Forbidden(UsageError):
    """The caller lacks the right."""


class Steering(BaseModel):
    """The body of a request to steer."""

    text: str = Field(pattern=r"\S")


class Verdict(BaseModel):
    """A decision on a pending call. `text` is the answer to a question, or the reason to deny."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")

    call_id: str
    approved: StrictBool
    text: str = ""


def verdict(answer: ag.ResumeEntry) -> Verdict:
    """Only an explicit yes approves."""
    if answer.status == "cancelled":
        return Verdict.model_validate({"callId": answer.interrupt_id, "approved": False})
    if not isinstance(answer.payload, dict):
        raise BadRequest('a resolved interrupt needs a payload such as {"approved": true}')
    return Verdict.model_validate(answer.payload | {"callId": answer.interrupt_id})


def new_messages(body: ag.RunAgentInput, log: Log) -> list[Message]:
    """The user's messages at the end of the client's history, less those that an earlier request brought."""
    trailing = takewhile(lambda item: item.role == "user" and not item.id.startswith(LOGGED), reversed(body.messages))
    sent = [message(*_parts(item.content)) for item in trailing if isinstance(item, ag.UserMessage)][::-1]
    earlier = log.current_run() if body.resume else log.view
    said = {entry.content for entry in earlier if isinstance(entry, Message) and not entry.injection}
    # People do repeat themselves, so the last one counts as new unless the request is there to answer interrupts.
    return [item for item in sent if item.content not in said or (item is sent[-1] and not body.resume)]


def _parts(content: str | Sequence[object]) -> list[Part]:
    parts = [content] if isinstance(content, str) else [_part(item) for item in content]
    if not any(isinstance(part, File) or part.strip() for part in parts):
        raise BadRequest("the message is empty")
    return [*parts]


def _part(part: object) -> Part:
    match part:
        case ag.TextPart():
            return part.text
        case ag.ImagePart(source=ag.DataSource() as source) | ag.DocumentPart(source=ag.DataSource() as source):
            try:
                return File(base64.b64decode("".join(source.value.split()), validate=True), source.mime_type)
            except ValueError as error:
                raise BadRequest(f"an attachment's data is not base64: {error}") from None
    raise BadRequest("a message holds text, and images or documents as inline data: the server fetches no URL")
