"""What a request can be refused with, and how much of that its caller is told."""

import math

from starlette.responses import JSONResponse, Response

from durable import (
    DecisionConflict,
    HarnessError,
    KeyConflict,
    SessionBusy,
    SessionError,
    StoreError,
    get_logger,
    redact,
)
from harness.policies.hooks import PromptRefused
from harness.workdir import Unreachable

logger = get_logger(__name__)


class Refusal(Exception):
    """The caller's own mistake, as opposed to the host's. Its text is written for any caller."""

    status: int


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class NoSuchThread(NotFound):
    """Another's thread is refused in the same words as one that does not exist."""

    def __init__(self, thread: str) -> None:
        super().__init__(f"there is no thread {thread!r}")


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class Unsupported(Refusal):
    status = 415


class BadRequest(Refusal):
    status = 422


def response_to(error: Exception, inspect: bool) -> Response:
    match error:
        case Refusal():
            return error_response(error.status, str(error))
        case PromptRefused():
            return error_response(BadRequest.status, redact(str(error)))
        case SessionBusy():
            wait = {"retry-after": str(max(1, math.ceil(error.retry_after)))}
            return error_response(409, "a run holds this session: wait for it, steer it or cancel it", wait)
        case KeyConflict():
            return error_response(409, "this runId or key was used for other input: give each request its own")
        case DecisionConflict():
            return error_response(409, error.problem)
    return error_response(_status_of(error), explained(error, inspect))


def explained(error: Exception, inspect: bool) -> str:
    """What is not the caller's mistake is the host's to mend, and may name its paths. It is logged."""
    if isinstance(error, Refusal):
        return str(error)
    logger.error("a request failed: %s", error, exc_info=not isinstance(error, HarnessError))
    return redact(str(error)) if inspect else f"{type(error).__name__}: the server's log has the cause"


def error_response(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": message}, status, headers)


def _status_of(error: Exception) -> int:
    if isinstance(error, SessionError):
        return 409
    if isinstance(error, StoreError | Unreachable):
        return 503
    return 500
