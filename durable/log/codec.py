"""Entries to and from their stored JSON. The type comes first, so a row can be recognised without being parsed."""

from dataclasses import is_dataclass
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import from_json

from durable import entries
from durable.content.secrets import redact
from durable.content.surrogates import clean
from durable.entries import Entry, Json
from durable.errors import StoreError, UsageError

E = TypeVar("E", bound=Entry)
_BEFORE_TYPE = b'{"type":"'
TYPES: list[Any] = [kind for kind in vars(entries).values() if is_dataclass(kind) and hasattr(kind, "type")]
_BY_NAME = {kind.type.encode(): kind for kind in TYPES}


def encode(entry: Entry) -> bytes:
    """The entry as a row. Fields at their default are left out."""
    try:
        try:
            members = _members(entry)
        except ValueError:  # Lone surrogates are rare, so they are looked for only now.
            members = _members(clean(entry))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"a {entry.type} entry holds JSON values only: {error}") from error
    if not members:
        return row_start(type(entry)) + b"}"
    return row_start(type(entry)) + b"," + members + b"}"


def decode(row: bytes) -> Entry:
    """The entry that a row holds."""
    try:
        type_name = row[len(_BEFORE_TYPE) : row.index(b'"', len(_BEFORE_TYPE))]
        (entry,) = _adapter(_BY_NAME[type_name]).validate_json(b"[%b]" % row)
    except (KeyError, ValueError) as error:
        raise StoreError(f"a stored entry is damaged, or from a newer version: {row[:60]!r}") from error
    return cast(Entry, entry)


def for_storing(entry: E) -> tuple[bytes, E]:
    """The row to store, which holds no API key, and the entry as a later process will read it from that row."""
    row = redact(encode(entry))
    try:
        return row, cast(E, decode(row))
    except StoreError as error:  # With such a row in it, the session would never open again.
        raise UsageError(f"this {entry.type} entry cannot be stored: {error.__cause__}") from error


def as_json(entry: Entry) -> dict[str, Json]:
    """The entry in its stored form, as a dict of JSON values."""
    return cast(dict[str, Json], from_json(encode(entry)))


def row_start(kind: type[Entry]) -> bytes:
    """How every row of this type begins."""
    return b'%b%b"' % (_BEFORE_TYPE, kind.type.encode())


def _members(entry: Entry) -> bytes:
    kind: Any = type(entry)
    wrapped = _adapter(kind).dump_json((entry,), exclude_defaults=True, warnings="error")
    return wrapped.removeprefix(b"[{").removesuffix(b"}]")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Pydantic applies a config to a dataclass only from outside it, so each entry is wrapped in a tuple.
    config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    return TypeAdapter(tuple[kind], config=config)
