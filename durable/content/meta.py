"""A session's meta: a few plain values that say whose it is."""

from collections.abc import Mapping

from pydantic_core import from_json, to_json

from durable.content.secrets import redact
from durable.content.surrogates import clean
from durable.entries import Json
from durable.errors import UsageError, WrongOwner

_MOST_BYTES = 2000


def as_meta(given: Mapping[str, Json], name: str = "meta") -> dict[str, Json]:
    """The values as they are stored, so a UUID or a date is its text. `name` is the keyword, for an error."""
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key for key in given):
        raise UsageError(f'{name}= takes a dict such as {{"tenant": "acme"}}, not {given!r:.60}')
    meta = {clean(key): as_stored(value, f"{name}[{key!r}]") for key, value in given.items()}
    for key, value in meta.items():
        if not isinstance(value, str | int | float):
            raise UsageError(f"{name}[{key!r}] must be text, a number or a boolean, not {given[key]!r:.60}")
    if len(to_json(meta)) > _MOST_BYTES:
        raise UsageError(f"{name}= takes at most {_MOST_BYTES:,} bytes of JSON: keep ids in it, and look the rest up")
    return meta


def as_stored(value: object, name: str) -> Json:
    """A host's value as a later process will read it."""
    try:
        return from_json(redact(to_json(clean(value), inf_nan_mode="null").decode()))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} has no JSON form: {error}") from error


def check_owner(session_id: str, stored: Mapping[str, Json], claimed: Mapping[str, Json]) -> None:
    """Raise `WrongOwner` unless the session's `stored` meta is empty, or has all that a caller has `claimed`."""
    if not stored:
        return
    differing = [key for key, value in claimed.items() if key not in stored or to_json(stored[key]) != to_json(value)]
    if differing:  # The stored values are another's, so the message leaves them out.
        raise WrongOwner(f"session {session_id!r} is someone else's: its meta differs in {', '.join(differing)}")
