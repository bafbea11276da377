"""Whatever a tool returned, as JSON values. Nothing is given as its address, and only lazy work can fail here."""

import base64
import dataclasses
import inspect
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from pydantic_core import from_json, to_json, to_jsonable_python

from durable.content.media import visual_type
from durable.entries import File, Json
from durable.errors import ToolError

MOST_ITEMS = 1_000_000
_SCALARS = frozenset({str, int, float, bool, type(None)})
_DEEPEST = 100
_DEEPEST_OBJECTS = 4  # Further in, attributes lead to connections and caches, and no longer to the result.
_MOST_BINARY_BYTES = 1000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+", re.IGNORECASE)
# The methods by which pandas, polars, Arrow, NumPy, SQLAlchemy and many SDKs give their data whole.
_EXPORTS = ("to_csv", "to_dicts", "to_pylist", "tolist", "to_list", "_asdict", "to_dict")


class Plain:
    """Converts one value. `files` are those that it held, each of which leaves its name behind in the JSON."""

    def __init__(self) -> None:
        self.files: list[File] = []
        self._inside: list[int] = []  # The ids of the values that hold the one in hand.
        self._objects_inside = 0

    def of(self, value: Any) -> Json:
        if type(value) in _SCALARS or _is_flat_dict(value):
            return value
        if id(value) in self._inside or len(self._inside) >= _DEEPEST:
            return _name_only(value)
        self._inside.append(id(value))
        try:
            return self._convert(value)
        finally:
            self._inside.pop()

    def _convert(self, value: Any) -> Json:
        match value:
            case list() | tuple():
                return [self.of(item) for item in value]
            case dict():
                return self._of_pairs(value.items())
            case set() | frozenset():
                return [self.of(item) for item in _in_order(value)]
            case File():
                self.files.append(value)
                return f"<file {value.name or value.media_type}, attached>"
            case bytes() | bytearray() | memoryview():
                return self._of_bytes(bytes(value))
            case io.IOBase():
                return self._of_stream(value)
            case Iterator():
                return self._of_items(value)
        if inspect.iscoroutine(value) or isinstance(value, AsyncIterator):
            raise ToolError(f"The tool left async work undone: its result holds a {type(value).__name__}.")
        return self._of_object(value)

    def _of_pairs(self, pairs: Iterable[tuple[Any, Any]]) -> Json:
        converted = [(self._of_key(key), self.of(item)) for key, item in pairs]
        merged = dict(converted)
        if len(merged) < len(converted):  # A join can give a row two columns of one name.
            return converted
        return merged

    def _of_key(self, key: Any) -> Any:
        converted = self.of(key)
        return converted if type(converted) in _SCALARS else to_json(converted).decode()

    def _of_items(self, items: Iterable[Any]) -> Json:
        if self._objects_inside:  # An object's own queue or feed is not the tool's result, and is not ours to use up.
            return _name_only(items)
        return [self.of(item) for item in limited(items)]

    def _of_bytes(self, data: bytes) -> Json:
        file = as_file(data)
        if file:
            return self.of(file)
        with suppress(UnicodeDecodeError):
            return data.decode()
        if len(data) > _MOST_BINARY_BYTES:
            return f"<{len(data)} bytes of binary data, which cannot be shown>"
        return f"<binary data, in base64: {base64.b64encode(data).decode()}>"

    def _of_stream(self, stream: io.IOBase) -> Json:
        if not self._objects_inside:
            with suppress(OSError, ValueError):  # It is closed, or was opened for writing.
                return self.of(stream.getvalue() if isinstance(stream, io.BytesIO | io.StringIO) else stream.read())
        return _name_only(stream)

    def _of_object(self, value: Any) -> Json:
        """The first form that the object has, from the most exact to the least."""
        if not isinstance(value, type):
            if hasattr(type(value), "model_dump"):
                return self._of_model(value)
            if dataclasses.is_dataclass(value) and not hasattr(value, "__pydantic_serializer__"):
                return self._of_pairs((field.name, _field(value, field.name)) for field in dataclasses.fields(value))
        with suppress(Exception):  # Dates, decimals, paths, enums and all else that pydantic knows.
            return to_jsonable_python(value)
        exported = _exported(value)
        if exported is not None:
            return self.of(exported)
        pairs = _pairs_in(value)
        if pairs is not None:
            return self._of_pairs(pairs)
        if _is_collection(value):
            return self._of_items(value)
        return _own_words(value) or self._of_attributes(value)

    def _of_model(self, model: Any) -> Json:
        with suppress(Exception):
            return from_json(to_json(model, fallback=self.of))
        with suppress(Exception):  # Some field has no JSON form, as binary data has none.
            return self.of(model.model_dump(by_alias=True))
        return _own_words(model) or _name_only(model)

    def _of_attributes(self, value: Any) -> Json:
        names = [name for name in _attribute_names(value) if not name.startswith("_")]
        if not names or self._objects_inside >= _DEEPEST_OBJECTS:
            return _name_only(value)
        self._objects_inside += 1
        try:
            return self._of_pairs((name, _field(value, name)) for name in names)
        except Exception:  # What an object happens to hold says nothing of whether the tool worked.
            return _name_only(value)
        finally:
            self._objects_inside -= 1


def limited(items: Iterable[Any]) -> Iterator[Any]:
    """The items, but an endless supply of them is an error. A cursor whose statement gives no rows has none."""
    if _is_cursor_without_rows(items):
        return
    remaining = iter(items)
    yield from islice(remaining, MOST_ITEMS)
    for _ in remaining:
        raise endless()


def endless() -> ToolError:
    return ToolError(f"The tool was stopped part-way, because it gave more than {MOST_ITEMS:,} items.")


def as_file(data: bytes) -> File | None:
    """The bytes as a file, if they are an image or a PDF."""
    media_type = visual_type(data, "application/pdf" if data.startswith(b"%PDF-") else "")
    return File(data, media_type) if media_type else None


def _is_flat_dict(value: Any) -> bool:
    """Most of a large result is such rows, which need no walk."""
    if type(value) is not dict:
        return False
    return _SCALARS.issuperset(map(type, value)) and _SCALARS.issuperset(map(type, value.values()))


def _is_collection(value: Any) -> bool:
    """Whether its items say more than its text: a query set's repr stops after a few rows, and a query's is SQL."""
    if not isinstance(value, Iterable):
        return False
    return type(value).__str__ is object.__str__ or not isinstance(value, Sized)


def _is_cursor_without_rows(items: Any) -> bool:
    """Iterating over such a cursor raises, in psycopg and in SQLAlchemy, though the statement has worked."""
    if not hasattr(type(items), "fetchall"):
        return False
    return getattr(items, "description", ()) is None or getattr(items, "returns_rows", True) is False


def _in_order(items: Iterable[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return list(items)


def _exported(value: Any) -> Any:
    for name in _EXPORTS:
        if hasattr(type(value), name):
            with suppress(Exception):  # A method of this name may mean something else.
                return getattr(value, name)()
    return None


def _pairs_in(row: Any) -> list[tuple[Any, Any]] | None:
    """The keys and values of a mapping or a database's row, or None if it is neither."""
    if not hasattr(type(row), "keys"):
        return None
    with suppress(Exception):
        if hasattr(type(row), "items"):
            return list(row.items())
        keys = list(row.keys())
        if isinstance(row, Sequence):  # By position, since two columns may share a name.
            return list(zip(keys, row, strict=True))
        return [(key, row[key]) for key in keys]
    return None


def _own_words(value: Any) -> str:
    """What the object's author has it say of itself, or nothing if that is only where it lives in memory."""
    try:
        words = str(value)
    except Exception:
        return ""
    return "" if _ADDRESS.search(words) else words


def _attribute_names(value: Any) -> list[str]:
    names = list(getattr(value, "__dict__", ()))
    for base in type(value).__mro__:
        names += [name for name, member in vars(base).items() if inspect.ismemberdescriptor(member)]  # Slots.
    return names


def _field(value: Any, name: str) -> Any:
    return getattr(value, name, None)  # A slot, or a field with `init=False`, may never have been set.


def _name_only(value: Any) -> str:
    return f"<{type(value).__name__}>"
