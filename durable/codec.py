"""Entries to and from their stored JSON. The type comes first, so a row can be recognised without being parsed."""

import os
import re
from dataclasses import fields, is_dataclass, replace
from functools import cache, partial
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from durable import entries
from durable.entries import Entry
from durable.errors import StoreError, UsageError

E = TypeVar("E", bound=Entry)
_OPENING = b'{"type":"'
_TYPES: dict[bytes, Any] = {
    kind.type.encode(): kind for kind in vars(entries).values() if is_dataclass(kind) and hasattr(kind, "type")
}
_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(entry: Entry) -> bytes:
    """The stored form, in which fields at their default are left out."""
    dump = partial(_adapter(cast(Any, type(entry))).dump_json, exclude_defaults=True, warnings="error")
    try:
        try:
            body = dump((entry,))
        except ValueError:
            body = dump((clean(entry),))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"a {entry.type} entry holds JSON values only: {error}") from error
    return opening(type(entry)) + (b"," if len(body) > 4 else b"") + body[2:-1]


def read_back(entry: E, row: bytes) -> E:
    """The entry as a later process will see it. What cannot be read must not be stored: the session would not open."""
    try:
        return cast(E, decode(row))
    except StoreError as error:
        raise UsageError(f"this {entry.type} entry cannot be stored: {error.__cause__}") from error


def decode(row: bytes) -> Entry:
    """The entry that a row holds."""
    try:
        kind = _TYPES[row[len(_OPENING) : row.index(b'"', len(_OPENING))]]
        entry: Entry = _adapter(kind).validate_json(b"[%b]" % row)[0]
    except (KeyError, ValueError, ValidationError) as error:
        raise StoreError(f"a stored entry is damaged, or from a newer version: {row[:60]!r}") from error
    return entry


def opening(kind: type[Entry]) -> bytes:
    """How every row of this type begins."""
    return b'%b%b"' % (_OPENING, kind.type.encode())


def clean(value: Any) -> Any:
    """A copy without lone surrogates, which neither UTF-8 nor any provider accepts."""
    match value:
        case str() if _SURROGATE.search(value):
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case dict():
            return {clean(key): clean(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(clean, value))
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: clean(getattr(value, field.name)) for field in fields(value)})
    return value


def api_keys() -> list[bytes]:
    """The providers' keys in the environment. A short value is a placeholder, and could be an ordinary word."""
    values = (
        os.environ.get(name, "").strip() for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY")
    )
    return [value.encode(errors="replace") for value in values if len(value) >= 20]


def without(keys: list[bytes], row: bytes) -> bytes:
    """JSON with these keys blanked, should a tool have come across one."""
    for key in keys:
        row = row.replace(key, b"[API key]")
    return row


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Pydantic applies a config to a dataclass only from outside it, hence the tuple.
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(tuple[kind], config=config)
