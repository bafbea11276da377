"""What is taken from a request. Of an AG-UI run, that is the user's new messages and their answers to interrupts."""

import base64
from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, TypeAlias, TypeVar

from ag_ui import core as ag
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from durable import File, Json, Message, Part, SessionStatus, UsageError, as_meta, message
from harness.server.agui import OUR_IDS, entry_id_of
from harness.server.errors import BadRequest

M = TypeVar("M", bound=BaseModel)
MessageId: TypeAlias = Annotated[int, BeforeValidator(entry_id_of)]


def _meta(text: str) -> dict[str, Json]:
    try:
        return as_meta(from_json(text), "where")
    except UsageError as error:
        raise ValueError(str(error)) from None


class Query(BaseModel):
    """The query parameters of all routes."""

    thread: str = ""
    agent: str = ""
    after: int | None = Field(None, ge=0, lt=2**31)
    status: SessionStatus | None = None
    prefix: str = ""
    search: str = ""
    where: Annotated[dict[str, Json], BeforeValidator(_meta)] = {}
    inbox: bool = False
    limit: int | None = Field(None, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)
    before: MessageId | None = None
    message: MessageId | None = None
    index: int = Field(0, ge=0)


class Title(BaseModel):
    """The body of a request to rename a thread."""

    title: str


class Note(BaseModel):
    """The body of a request to annotate a message. A `note` of None removes it."""

    entry_id: MessageId = Field(alias="messageId")
    note: Json


class Revision(BaseModel):
    """What is taken from a run's `forwardedProps`: the message to edit, or the one to regenerate."""

    edit: MessageId | None = None
    regenerate: MessageId | None = None


class Steering(BaseModel):
    """The body of a request to steer."""

    text: str
    key: str | None = None


class Verdict(BaseModel):
    """A decision on a pending call. `text` is the answer to a question, or the reason to deny."""

    model_config = ConfigDict(extra="forbid")

    question_id: str = Field(alias="callId")
    approved: StrictBool
    text: str = ""
    arguments: dict[str, Json] | None = None


class Sent(NamedTuple):
    """A user's message, and the id that it has in the client's history."""

    id: str
    message: Message


def parse(kind: type[M], data: bytes | Mapping[str, Json]) -> M:
    """Raises `BadRequest`, which names the first field that is wrong."""
    try:
        if isinstance(data, bytes):
            return kind.model_validate_json(data)
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise BadRequest(f"{where}: {first['msg']}") from None


def media_type(request: Request) -> str:
    declared, _, _ = request.headers.get("content-type", "").partition(";")
    return declared.strip().lower()


def verdict(answer: ag.ResumeEntry) -> Verdict:
    """Only an explicit yes approves."""
    if answer.status == "cancelled":
        return parse(Verdict, {"callId": answer.interrupt_id, "approved": False})
    if not isinstance(answer.payload, dict):
        raise BadRequest('a resolved interrupt needs a payload such as {"approved": true}')
    return parse(Verdict, {**answer.payload, "callId": answer.interrupt_id})


def revision(body: ag.RunAgentInput) -> Revision | None:
    """None for a request that only adds to the conversation."""
    if not isinstance(body.forwarded_props, dict):
        return None
    asked = parse(Revision, body.forwarded_props)
    if asked.edit is None and asked.regenerate is None:
        return None
    if body.resume or (asked.edit and asked.regenerate):
        raise BadRequest("send only one of `edit`, `regenerate` and `resume`")
    return asked


def trailing_messages(body: ag.RunAgentInput) -> list[Sent]:
    """The user's messages at the end of the client's history, back to the last message that came from the server."""
    messages = []
    for item in reversed(body.messages):
        if not isinstance(item, ag.UserMessage) or item.id.startswith(OUR_IDS):
            break
        messages.append(Sent(item.id, user_message(item.content)))
    messages.reverse()
    return messages


def user_message(content: str | Sequence[object]) -> Message:
    parts: Sequence[Part]
    if isinstance(content, str):
        parts = [content]
    else:
        parts = [_part(item) for item in content]
    if not any(isinstance(part, File) or part.strip() for part in parts):
        raise BadRequest("the message is empty")
    return message(*parts)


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
