"""What a tool's return value or exception becomes, and the tool that reads on in a long result."""

import reprlib
from typing import Any

from pydantic_core import to_json

from durable.entries import File, Part, ToolResult
from durable.errors import ToolError
from durable.log import view
from durable.tools.definition import ToolContext
from durable.tools.functions import tool


def from_value(value: Any) -> ToolResult:
    """The result of a tool that returned this."""
    match value:
        case ToolResult():
            return value
        case None:
            return ToolResult(())
        case list() | tuple() if any(isinstance(item, File) for item in value):
            return ToolResult(tuple(map(_as_part, value)))
        case _:
            return ToolResult((_as_part(value),))


def from_error(error: BaseException) -> ToolResult:
    """The result of a call that raised this."""
    if isinstance(error, ToolError):
        return ToolResult((str(error),), is_error=True)
    kind = type(error).__name__
    return ToolResult((f"{kind}: {error}",), is_error=True, exception=kind)


def _as_part(value: Any) -> Part:
    if isinstance(value, str | File):
        return value
    try:
        return to_json(value, fallback=str).decode()
    except Exception:  # The tool has done its work, so this must not look like its failure.
        try:
            return str(value)
        except Exception:
            return reprlib.repr(value)


@tool(name=view.READ_RESULT, idempotent=True, parallel=True, read_only=True)
async def read_result(ctx: ToolContext, result: int, offset: int) -> str:
    """Do not call this unless a result was cut short and its last line says to. It gives the rest of that text."""
    log = ctx.run.log
    if 1 <= result <= log.head and result not in log.withheld and offset >= 0:
        entry = log[result]
        if isinstance(entry, ToolResult) and entry.clip is not None:
            return view.page(entry, offset, entry.clip)
    raise ToolError(f"No clipped result has the number {result} and the offset {offset}.")
