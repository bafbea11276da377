"""Sorts what providers say when they fail into the errors that the loop acts on."""

import re
from collections.abc import Mapping, Sequence

from durable import errors
from durable.entries import Json, Turn
from durable.models import wordings
from durable.models.suspects import Suspects, entry_ids
from durable.models.waits import asked_wait
from durable.models.wire import dump

# An error inside a stream has no status of its own, only a code or a type.
_STATUS_OF_KIND = {
    "invalid_request_error": 400,
    "validationexception": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingexception": 429,
    "too_many_requests": 429,
}
_INVALID_CODE = re.compile(r"image|^invalid_|data_residency")
_INVALID = (400, 415, 422)
_UNSORTED = (0, 500)  # Local servers report any failure so: inside a stream with no code, or as their own fault.
_URL = re.compile(r"https?://[^\s\"]+")
_LONGEST_SEARCHED = 10_000


class Fault(Exception):
    """An error as the provider sent it, with a status or inside a stream."""

    def __init__(self, body: Json, status: int = 0, headers: Mapping[str, str] | None = None) -> None:
        self._error = _error_in(body)
        self._status = status if status >= 300 else _implied_status(self._error)
        self._headers = headers or {}
        # What is searched for wordings. A link or an echo of the request may hold any word at all.
        self._text = _URL.sub("", dump(_without_echo(self._error)).decode()[:_LONGEST_SEARCHED].lower())

    def classify(self, sources: Sequence[Sequence[Turn]], key_source: str) -> errors.ModelError:
        """The typed error. `sources` are the turns behind each message that was sent."""
        said = self._said()
        if "tool_use_failed" in self._text:  # Groq's model wrote an invalid call, and may do better next time.
            return errors.ModelUnavailable(said)
        if self._says(wordings.TOO_LARGE_FOR_ACCOUNT):
            return errors.ContextOverflow(said)
        if self._status in (401, 402, 403) or self._says(wordings.NO_ACCESS) or self._is_lasting_limit():
            return errors.AccessDenied(f"{said}. Check the key ({key_source}), its permissions and its credit")
        if self._is_unknown_model():
            return errors.ModelError(f"{said}. Check the model's id and the base URL")
        if self._status in (408, 409, 424, 429):
            return self._passing(said)
        about_request = self._about_the_request(said, Suspects(sources, self._text))
        if about_request:
            return about_request
        if 300 <= self._status < 500:
            return errors.ModelError(f"{said}. Check the model's id and the base URL")
        return self._passing(said)

    def _about_the_request(self, said: str, suspects: Suspects) -> errors.ModelError | None:
        is_invalid = self._status in _INVALID
        if self._says(wordings.OVERFLOW):
            return errors.ContextOverflow(said)
        if self._says(wordings.STALE_REASONING):
            return errors.StaleReasoning(said)
        if self._says(wordings.FILTERED):
            return errors.Refused(said)
        if self._says(wordings.ROLE_ORDER):  # A chat template raised it, which some servers report as a 500.
            return errors.RequestRejected(said)
        if is_invalid and self._says(wordings.TOOL):  # It may well speak of a parameter called "image".
            return errors.RequestRejected(said)
        if self._have_files_piled_up(suspects):
            return errors.ContextOverflow(said)
        if self._is_about_a_file(suspects) and suspects.with_files():
            return errors.FileRejected(said, entry_ids(suspects.with_files()))
        if self._status == 413:
            return errors.ContextOverflow(said)
        if self._status in _UNSORTED and self._is_about_size() and not self._says(wordings.PASSING_LIMIT):
            return errors.ContextOverflow(said)
        if not is_invalid:
            return None
        if suspects.named:
            return errors.RequestRejected(said, entry_ids(suspects.named))
        if self._is_about_size():
            return errors.ContextOverflow(said)
        if self._says(wordings.SETTING):
            return errors.RequestRejected(said)
        return errors.RequestRejected(said, entry_ids(suspects.fresh))

    def _passing(self, said: str) -> errors.ModelError:
        if self._forbids_retry():
            return errors.ModelError(said)
        wait = asked_wait(self._headers, self._text)
        return errors.ModelUnavailable(said, wait, is_rate_limit=self._status == 429)

    def _said(self) -> str:
        error = self._error
        said = str(error.get("message") or error.get("detail") or dump(error).decode())
        metadata = error.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter passes on its own provider's words.
            said += f" ({metadata['raw']})"
        if error.get("param") and str(error["param"]) not in said:
            said += f" (in {error['param']})"
        if self._status:
            said += f" (HTTP {self._status})"
        return said

    def _says(self, wording: str) -> bool:
        return re.search(wording, self._text) is not None

    def _forbids_retry(self) -> bool:
        return self._headers.get("x-should-retry") == "false"

    def _is_lasting_limit(self) -> bool:
        return self._status == 429 and self._forbids_retry()

    def _is_unknown_model(self) -> bool:
        if self._says(wordings.UNKNOWN_MODEL_CODE):
            return True
        return self._status in (*_INVALID, 404) and self._says(wordings.UNKNOWN_MODEL)

    def _have_files_piled_up(self, suspects: Suspects) -> bool:
        """Whether a limit on the whole request was passed mostly by earlier files, so that compaction makes room."""
        if self._status == 413:
            return suspects.has_larger_earlier_files()
        return self._says(wordings.TOO_MANY_FILES) and suspects.has_more_earlier_files()

    def _is_about_a_file(self, suspects: Suspects) -> bool:
        if self._says(wordings.CANNOT_SEE):
            return True
        if self._status == 413:
            return suspects.are_mostly_files()
        if self._status not in _INVALID:
            return False
        if self._says(wordings.FILE_FAULT) or self._says(wordings.TOO_MANY_FILES):
            return True
        return self._says(wordings.MEDIA) and self._says(wordings.FLAW)

    def _is_about_size(self) -> bool:
        if self._says(wordings.REPLY_LIMIT):
            return False
        return self._says(wordings.SIZE_SUBJECT) and self._says(wordings.SIZE_EXCESS)


def _error_in(body: Json) -> dict[str, Json]:
    if isinstance(body, list) and body:  # Gemini wraps it in a list.
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if isinstance(body, dict):
        return body
    return {"message": str(body or "")}


def _implied_status(error: dict[str, Json]) -> int:
    code = str(error.get("code"))
    if re.fullmatch(r"[345][0-9][0-9]", code):  # Azure gives it as text.
        return int(code)
    for kind in (code.lower(), str(error.get("type")).lower()):
        if kind in _STATUS_OF_KIND:
            return _STATUS_OF_KIND[kind]
    return 400 if _INVALID_CODE.search(code) else 0


def _without_echo(value: Json) -> Json:
    """Servers that validate with pydantic quote the invalid part of the request under "input"."""
    if isinstance(value, list):
        return [_without_echo(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_echo(item) for key, item in value.items() if key != "input"}
    if isinstance(value, str):
        return value.partition("'input': ")[0]
    return value
