"""Sorts what providers say when they fail into the errors that the loop acts on."""

import re
import time
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime

from durable import errors
from durable.entries import Content, File, Json, Reply, Turn
from durable.models.wire import dump

_NO_CREDIT = re.compile(
    r"insufficient_quota|spend_limit|billing_(error|hard_limit|not_active|required|unavailable)|credit balance"
    r"|usage limits|organization_on_hold|api key not valid|api_key_invalid"
)
_OVERFLOW = re.compile(
    r"prompt is too long|context_length_exceeded|exceed_context_size|(maximum|max) (context|prompt) length"
    r"|exceeds? (the )?(available )?context (window|size|limit)|input token count.*exceeds|exceeded model token limit"
    r"|reduce the length of the messages|input is too long|model_context_window_exceeded"
)
_STALE = re.compile(
    r"bound to a different conversation|invalid_encrypted_content|signature.{0,20}thinking|thinking.{0,30}signature"
    r"|thinking.{0,80}cannot be modified|of type 'reasoning'|required 'reasoning' item|'rs_\w+' not found"
    r"|thought.signature|reasoning input items"
)
_FILTERED = re.compile(
    r"content_filter|(?<!image_)content_policy|invalid_prompt|(cyber|bio|misalignment)_policy|content filtering policy"
)
_FILE = re.compile(
    r"\b((invalid|input)_)?(image|pdf|document|file)(s?\b|_(url|data|dim|parse|too))|media.(type|processing)|multimodal"
    r'|"code":"\w*image'
)
_TOO_MANY_FILES = re.compile(r'too much media|too many images|many-image|maximum of \d+ pdf pages|_pixels":2000\b')
_FEW_FILES = 3  # A compaction may keep this many, and so not help.
_TOOL = re.compile(r"\btools[.\[]\d|schema for function")
_SETTING = re.compile(r"effort|_tokens|temperature|top_[pk]|\btools\b|tool_choice|schema|parameter|\bmodel\b")
_PATH = re.compile(r"\b(?:messages|input)[.\[](\d{1,9})(?:\.content\.(\d{1,9}))?")
# An error inside a stream has no status of its own.
_STATUS = {"invalid_request_error": 400, "authentication_error": 401, "permission_error": 403, "not_found_error": 404}
_INVALID_CODE = re.compile(r"image|^invalid_|data_residency")


class Fault(Exception):
    """An error as the provider sent it, with a status or inside a stream."""

    def __init__(self, body: Json, status: int = 0, headers: Mapping[str, str] | None = None) -> None:
        body = body[0] if isinstance(body, list) and body else body
        body = body.get("error") or body if isinstance(body, dict) else body
        self.error: dict[str, Json] = body if isinstance(body, dict) else {"message": str(body or "")}
        code = self.error.get("code")
        self.status = status or (code if isinstance(code, int) else _STATUS.get(str(self.error.get("type")), 0))
        if not self.status and _INVALID_CODE.search(str(code)):
            self.status = 400
        self.headers = headers or {}

    def classify(self, sources: Sequence[Sequence[Turn]], key_variable: str) -> errors.ModelError:
        """The typed error. `sources` are the turns behind each message that was sent."""
        status, everything = self.status, dump(self.error).decode().lower()
        metadata = self.error.get("metadata")
        said = str(self.error.get("message") or self.error.get("detail") or everything)
        said += f" ({metadata['raw']})" if isinstance(metadata, dict) and metadata.get("raw") else ""
        said += f" (HTTP {status})" if status else ""
        if "tool_use_failed" in everything:
            return errors.ModelUnavailable(said)
        if status in (401, 402, 403) or _NO_CREDIT.search(everything):
            return errors.AccessDenied(f"{said}. Check the key ({key_variable}), its permissions and its credit")
        if status in (408, 409, 429):
            return errors.ModelUnavailable(said, _retry_after(self.headers))
        if _OVERFLOW.search(everything):
            return errors.ContextOverflow(said)
        if _STALE.search(everything):
            return errors.StaleReasoning(said)
        if _FILTERED.search(everything):
            return errors.Refused(said)
        if status in (400, 422) and _TOOL.search(everything):  # It may well speak of a parameter called "file".
            return errors.RequestRejected(said)
        named = _named(everything, sources)
        sent = [turn for turns in sources for turn in turns]
        # What came before the last reply was accepted once already.
        fresh = sent[max((at + 1 for at, turn in enumerate(sent) if isinstance(turn, Reply)), default=0) :]
        if _piled_up(sent, fresh, status, everything):
            return errors.ContextOverflow(said)
        # llama.cpp answers 500 to an image that it cannot take.
        passing = not 400 <= status < 500 and not re.search("not supported|failed to load", everything)
        if status == 413 or (not passing and _FILE.search(everything)):
            for suspects in [named] if named else [fresh, sent]:
                if with_files := [turn for turn in suspects if _files([turn])]:
                    return errors.FileRejected(said, _ids(with_files))
        if status == 413:
            return errors.ContextOverflow(said)
        if status in (400, 422):
            return errors.RequestRejected(said, _ids(named or ([] if _SETTING.search(everything) else fresh)))
        if 300 <= status < 500:
            return errors.ModelError(f"{said}. Check the model's id and the base URL")
        return errors.ModelUnavailable(said, _retry_after(self.headers))


def _named(error: str, sources: Sequence[Sequence[Turn]]) -> list[Turn]:
    """The turns at the paths that an error gives. A message of several results has one block for each."""
    named: list[Turn] = []
    for message, block in _PATH.findall(error):
        turns = sources[int(message)] if int(message) < len(sources) else ()
        named += [turns[int(block)]] if block and int(block) < len(turns) else turns
    return named


def _piled_up(sent: list[Turn], fresh: list[Turn], status: int, error: str) -> bool:
    """Whether a limit on the whole request was passed mostly by earlier files. Compaction makes room for new ones."""
    earlier, new = _files(sent[: len(sent) - len(fresh)]), _files(fresh)
    if len(earlier) <= _FEW_FILES:
        return False
    if status == 413:
        return sum(len(file.data) for file in earlier) > sum(len(file.data) for file in new)
    return len(earlier) > len(new) and bool(_TOO_MANY_FILES.search(error))


def _files(turns: list[Turn]) -> list[File]:
    return [part for turn in turns if isinstance(turn, Content) for part in turn.content if isinstance(part, File)]


def _ids(turns: list[Turn]) -> list[int]:
    return sorted({turn.id for turn in turns if turn.id})


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    try:
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
