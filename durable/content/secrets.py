"""Keeping API keys out of the store, errors, logs and traces."""

import logging
import os
import re
import traceback
import weakref
from collections.abc import Iterable
from functools import lru_cache
from typing import AnyStr

REDACTED = "[API key]"
"""What stands in place of a secret."""
_KEY_VARIABLES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")
_SHORTEST_SECRET = 8
_SECRET_NAME = r"(?i)key|token|secret|passw|credential|cookie|auth(?!ors?(\b|_))|(\b|_)(pass|pwd|pat|sig)(\b|_)"
_guarded: dict[int, frozenset[str]] = {}  # By the id of each owner that is alive.


def guard(owner: object, *keys: str) -> None:
    """For as long as `owner` lives, `redact` hides these keys wherever they turn up in this process."""
    if id(owner) not in _guarded:
        weakref.finalize(owner, _guarded.pop, id(owner), None).atexit = False
    _guarded[id(owner)] = _guarded.get(id(owner), frozenset()).union(filter(looks_like_a_key, keys))


def redact(text: AnyStr, secrets: Iterable[str] = ()) -> AnyStr:
    """The text, or UTF-8, without the providers' keys that this process knows, and without these further `secrets`."""
    hidden = _known_keys() + [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    if isinstance(text, bytes):
        return _replaced(text, _encoded(hidden), REDACTED.encode())
    return _replaced(text, hidden, REDACTED)


def redact_each(texts: Iterable[bytes]) -> list[bytes]:
    """As `redact`, with the keys looked up only once."""
    hidden = _encoded(_known_keys())
    return [_replaced(text, hidden, REDACTED.encode()) for text in texts]


def _known_keys() -> list[str]:
    known = list(_keys_among(*map(os.environ.get, _KEY_VARIABLES)))
    for keys in list(_guarded.values()):
        known += keys
    return known


def _encoded(secrets: list[str]) -> list[bytes]:
    return [secret.encode(errors="replace") for secret in secrets]


def _replaced(text: AnyStr, secrets: list[AnyStr], stand_in: AnyStr) -> AnyStr:
    present = [secret for secret in secrets if secret in text]
    for secret in sorted(present, key=len, reverse=True):  # The longest goes first, as it may contain another.
        text = text.replace(secret, stand_in)
    return text


@lru_cache(maxsize=1)
def _keys_among(*values: str | None) -> tuple[str, ...]:
    return tuple(value.strip() for value in values if value and looks_like_a_key(value.strip()))


def get_logger(name: str) -> logging.Logger:
    """The logger of this name, whose records hold no key in their message or their traceback."""
    logger = logging.getLogger(name)
    logger.addFilter(_redact_record)
    return logger


def looks_like_a_key(value: str) -> bool:
    """A placeholder such as "lm-studio" is not one, and may be an ordinary word in a conversation."""
    return len(value) >= 20 or (len(value) >= 12 and any(character.isdigit() for character in value))


def names_a_secret(name: str) -> bool:
    """Whether a header, a variable or an option of this name is likely to hold a secret."""
    return re.search(_SECRET_NAME, name) is not None


def _redact_record(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    if redact(message) != message:
        record.msg = redact(message)
        record.args = ()
    if record.exc_info and record.exc_info[1]:
        trace = "".join(traceback.format_exception(record.exc_info[1])).rstrip()
        if redact(trace) != trace:  # A handler is then given the text alone, as the exception still holds the key.
            record.exc_info = None
            record.exc_text = redact(trace)
    return True
