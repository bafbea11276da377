"""What a tool's return value or exception becomes, and the tool that reads on in a long result."""

from typing import Any

from pydantic_core import to_json

from durable.content.files import text_and_files
from durable.content.surrogates import clean
from durable.entries import Content, File, Part, ToolResult
from durable.errors import ToolError
from durable.log import view
from durable.tools.definition import ToolContext
from durable.tools.functions import tool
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


@tool(name=view.READ_RESULT, idempotent=True, parallel=True, read_only=True)
async def read_result(ctx: ToolContext, result: int, offset: int) -> str | ToolResult:
    """Do not call this unless a result was cut short and its last line says to. It gives the rest of that text."""
    log = ctx.run.log
    entry = log[result] if 1 <= result <= log.head else None
    withheld = log.withheld.get(result)
    if isinstance(entry, Content) and offset >= 0 and (withheld is None or withheld.files_only):
        entry = view.without_withheld_files(entry, withheld)
        text, _ = text_and_files(entry)
        if isinstance(entry, ToolResult) and entry.clip is not None:
            return view.page(result, text, offset, entry.clip)
        if entry.pin in log.pins:
            return f"{entry.pin} is loaded, above."
        if result in log.set_aside.values():
            most = ctx.run.agent.tuning.result_chars
            if len(text) > most:  # It may be what no window can hold, and would then only be set aside again.
                return view.page(result, text, offset, most)
            return ToolResult(entry.content, pin=entry.pin)
    raise ToolError(f"No clipped result has the number {result} and the offset {offset}.")
