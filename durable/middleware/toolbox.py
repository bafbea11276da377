"""An agent's tools: the host's, those that come with middleware, and the runtime's own."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from durable.errors import UsageError
from durable.middleware.hooks import Middleware
from durable.tools.definition import AnyTool
from durable.tools.functions import as_tool
from durable.tools.rereading import read_result


def toolbox(tools: Iterable[Callable[..., Any]], middleware: Sequence[Middleware] = ()) -> dict[str, AnyTool]:
    """Tools by name. A later one of the host's replaces an earlier; any other clash of names raises `UsageError`."""
    box = {item.name: item for item in map(as_tool, tools)}
    brought_by: dict[str, type[Middleware]] = {}
    for item in middleware:
        if not isinstance(item, Middleware):
            raise UsageError(f"middleware must be instances of a Middleware subclass, not {item!r}")
        for tool in item.tools:
            if box.get(tool.name, tool) is not tool and brought_by.get(tool.name) is not type(item):
                raise UsageError(
                    f"the tool name {tool.name!r} is taken by the middleware {item.name}: "
                    "rename yours with @tool(name=...)"
                )
            box[tool.name] = tool
            brought_by[tool.name] = type(item)
    if box.get(read_result.name, read_result) is not read_result:
        raise UsageError(f"the tool name {read_result.name!r} is reserved: rename yours with @tool(name=...)")
    if box:
        box[read_result.name] = read_result
    return box
