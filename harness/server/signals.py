"""The route that a third party's webhook calls. The address is its only credential."""

import json
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from durable import Json, SessionNotFound, UsageError
from harness import Harness
from harness.server.errors import BadRequest, NotFound, TooLarge, Unsupported
from harness.server.inputs import media_type

_MOST_BYTES = 1_000_000
_STATUSES = {"accepted": 202, "repeat": 200, "over": 410}
_FORM = "application/x-www-form-urlencoded"


async def receive(h: Harness, request: Request) -> Response:
    """The answer names no session, since the sender is not one of the host's callers."""
    data = _data(await _body(request), media_type(request))
    try:
        delivery = await h.signal(request.path_params["address"], data)
    except SessionNotFound:
        raise NotFound("no call has this address: it is mistyped, or its session was deleted") from None
    except UsageError as error:
        raise BadRequest(str(error)) from None
    return JSONResponse({"signal": delivery}, _STATUSES[delivery])


async def _body(request: Request) -> bytes:
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise Unsupported("send the body without a Content-Encoding")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_BYTES:
            raise TooLarge(f"a signal takes at most {_MOST_BYTES:,} bytes: send a link to the rest")
    return bytes(body)


def _data(body: bytes, declared: str) -> Json:
    """JSON counts as JSON whatever it is declared to be, since `curl -d` and many senders call it a form."""
    if declared.startswith("multipart/"):
        raise Unsupported("send JSON, a URL-encoded form or text, not a multipart body")
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Unsupported("the body is not UTF-8 text") from None
    if not text.strip():
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        # Only the first signal counts, so one that was cut short must not pass for a form or for text.
        if declared.endswith("json") or (declared in ("", _FORM) and text.lstrip().startswith(("{", "["))):
            raise BadRequest(f"the body is not valid JSON: {error}") from None
    return _fields(text) if declared == _FORM else text


def _fields(form: str) -> dict[str, Json]:
    """A field that is repeated gives a list."""
    try:
        fields = parse_qs(form, keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise Unsupported("the form's fields are not UTF-8 text") from None
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
