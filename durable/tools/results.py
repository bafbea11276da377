"""What a tool's return value or exception becomes."""

from typing import Any

from pydantic_core import to_json

from durable.content.surrogates import clean
from durable.entries import File, Part, ToolResult
from durable.errors import ToolError
from durable.tools.plain import Plain, as_file


def from_value(value: Any) -> ToolResult:
    """The result of a tool that returned this."""
    match value:
        case ToolResult():
            return value
        case None:
            return ToolResult(())
        case list() | tuple() if any(isinstance(item, File) for item in value):
            return ToolResult(tuple(part for item in value for part in _as_parts(item)))
        case _:
            return ToolResult(_as_parts(value))


def from_error(error: BaseException) -> ToolResult:
    """The result of a call that raised this."""
    if isinstance(error, ToolError):
        return ToolResult((str(error),), is_error=True)
    kind = type(error).__name__
    return ToolResult((f"{kind}: {error}",), is_error=True, exception=kind)


def _as_parts(value: Any) -> tuple[Part, ...]:
    if isinstance(value, bytes):
        value = as_file(value) or value
    if isinstance(value, str | File):
        return (value,)
    plain = Plain()
    data = plain.of(value)
    if isinstance(data, str) and "\n" in data:  # A table or a report, which quoting would put on one line.
        return (data, *plain.files)
    try:
        encoded = to_json(data)
    except ValueError:  # Lone surrogates are rare, so they are looked for only now.
        encoded = to_json(clean(data))
    return (encoded.decode(), *plain.files)
