"""How long a provider asks us to wait."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime

_NUMBER = r"\d{1,12}(?:\.\d+)?"
_SECONDS_IN = {"ms": 0.001, "millisecond": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_IN |= {"h": 3600, "hour": 3600}
_AMOUNT = rf"({_NUMBER}) ?({'|'.join(_SECONDS_IN)})s?(?![a-z])"
# Such as "try again in 1m2.5s", "retry after 20 seconds", or Gemini's "retryDelay":"7s".
_IN_WORDS = rf'(?:(?:try again|retry) (?:in|after) |wait |retrydelay":")((?:{_AMOUNT} ?)+)'
_IN_A_FIELD = rf'"retry.after(?:.seconds)?":"?({_NUMBER})'


def asked_wait(headers: Mapping[str, str], error: str) -> float | None:
    """The seconds that a response's headers ask for, or else those that its error's lower-case JSON does."""
    in_headers = _in_headers(headers)
    if in_headers is not None:
        return in_headers
    if match := re.search(_IN_WORDS, error):
        return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(_AMOUNT, match[1]))
    if match := re.search(_IN_A_FIELD, error):
        return float(match[1])
    return None


def _in_headers(headers: Mapping[str, str]) -> float | None:
    if re.fullmatch(_NUMBER, headers.get("retry-after-ms", "")):
        return float(headers["retry-after-ms"]) / 1000
    value = headers.get("retry-after", "")
    if re.fullmatch(_NUMBER, value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
