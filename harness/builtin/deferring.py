"""Tools past the budget, which the model finds with `tool_search` and calls with `tool_call`."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from durable import AnyTool, Arguments, RunContext, ToolCall, ToolError, ToolSpec, tool
from harness.index.candidates import Candidate
from harness.index.listing import Listing, fit
from harness.index.search import Search, free_name
from harness.options import Options
from harness.tool_names import grants, is_built_in

SEARCH, CALL = "tool_search", "tool_call"
_BYTES_PER_TOKEN = 4
_CHARS_OF_SCHEMAS = 4000
_CHARS_OF_A_SUMMARY = 120
_copies: WeakKeyDictionary[AnyTool, AnyTool] = WeakKeyDictionary()


def listing_of(tools: Collection[AnyTool], options: Options) -> Listing:
    """Of the tools that the budget binds, which are all but the built-in ones and those of middleware."""
    of_middleware = {item.name for middleware in options.middleware for item in middleware.tools}
    bound = [item for item in tools if item.deferred or not (is_built_in(item.name) or item.name in of_middleware)]
    too_large = options.tool_budget + 100  # For one that the host has deferred, which leaves it no more than a name.
    sizes = {item.name: too_large if item.deferred else item.tokens * _BYTES_PER_TOKEN for item in bound}
    pinned = [item.name for item in bound if any(grants(name, item) for name in options.pin_tools) and item.tokens]
    return fit(list(sizes), sizes.__getitem__, options.tool_budget, pinned)


def within_budget(tools: Collection[AnyTool], listing: Listing) -> list[AnyTool]:
    hidden = {*listing.named, *listing.unlisted}
    return [_deferred(item) if item.name in hidden else item for item in tools]


def reaching_tools(tools: Collection[AnyTool], options: Options, taken: Collection[str]) -> tuple[AnyTool, AnyTool]:
    """The two tools that find and call the deferred ones among these, under names that are not `taken`."""
    by_name = {item.name: item for item in tools}
    dispatcher = replace(_dispatcher(), name=free_name(CALL, taken))
    search = Search(lambda: map(_candidate, by_name.values()), partial(_show, by_name, dispatcher.name), options.ranker)
    about = f"You have more tools than are described. Find them, with the arguments to give to {dispatcher.name}."
    return search.as_tool(free_name(SEARCH, taken), about), dispatcher


def spare_dispatcher(name: str) -> "AnyTool | None":
    """Our `tool_call`, if it can have had this name. A call through it may wait for longer than the budget stays."""
    return replace(_dispatcher(), name=name) if name.rpartition("harness_")[2] == CALL else None


def dispatcher_among(tools: Mapping[str, ToolSpec]) -> str | None:
    """The name of our `tool_call`, if it is there. A host's own tool may have that name."""
    ours = _dispatcher().description
    return next((name for name, spec in tools.items() if spec.description == ours), None)


def as_meant(call: ToolCall, tools: Collection[str]) -> ToolCall:
    """For showing a call: one made through `tool_call` as a call of the real tool, if that is among these names."""
    ours = f"harness_{CALL}" if f"harness_{CALL}" in tools else CALL
    name, arguments = call.arguments.get("name"), call.arguments.get("arguments") or {}
    if call.name == ours and isinstance(name, str) and name in tools and isinstance(arguments, dict):
        return replace(call, name=name, arguments=arguments)
    return call


def _deferred(item: AnyTool) -> AnyTool:
    """Each build would otherwise copy every tool."""
    if item.deferred:
        return item
    if item not in _copies:
        _copies[item] = replace(item, deferred=True)
    return _copies[item]


# Finding


def _candidate(item: AnyTool) -> Candidate:
    return Candidate("tool", item.name, item.description, body="\n".join(_parameters_in_words(item)))


def _parameters_in_words(item: AnyTool) -> Iterator[str]:
    for name, schema in item.parameters.get("properties", {}).items():
        about = schema if isinstance(schema, dict) else {}
        yield " ".join(map(str, [name, about.get("description", ""), *about.get("enum", ())]))


def _show(tools: Mapping[str, AnyTool], dispatcher: str, names: list[str]) -> str:
    """The best matches in full. What a search gives is sent with every later request, so the rest get a line."""
    if not names:
        return "No tool matches. Try other words."
    lines = [f"Call these through {dispatcher}, unless they are marked as direct."]
    room = _CHARS_OF_SCHEMAS
    for name in names:
        item = tools[name]
        summary = " ".join(item.description.split())[:_CHARS_OF_A_SUMMARY]
        schema = json.dumps(item.parameters, ensure_ascii=False, separators=(",", ":"))
        whole = f"- {name}: {item.description}\n  Arguments: {schema}"
        if not item.deferred:
            lines.append(f"- {name} (direct): {summary}")
        elif len(whole) <= room or name == names[0]:
            lines.append(whole)
            room -= len(whole)
        else:
            lines.append(f"- {name} (search for this name to see its arguments): {summary}")
    return "\n".join(lines)


# Calling


def tool_call(name: str, arguments: dict[str, Any]) -> None:
    """Call a tool that is not described here, once a search or a note has given you its arguments.

    Args:
        name: The tool's name.
        arguments: Its arguments, by its schema.
    """
    # Only the schema is used. `_route` makes each call one of the real tool.


@cache
def _dispatcher() -> AnyTool:
    plain = tool(tool_call, idempotent=True, read_only=True)

    def validate(arguments: Arguments) -> dict[str, Any]:
        """A model often leaves `arguments` out for a tool that takes none."""
        given = {key: value for key, value in arguments.items() if value is not None}
        return plain.validate({"arguments": {}, **given})

    return replace(plain, validate=validate, route=_route)


def _route(run: RunContext, values: Arguments) -> tuple[AnyTool, Arguments]:
    name = values["name"]
    if name in run.agent.tools:
        return run.agent.tools[name], values["arguments"]
    from difflib import get_close_matches

    near = get_close_matches(name[:100], list(run.agent.tools), n=5)
    advice = f"The nearest are: {', '.join(near)}." if near else "Search for one."
    raise ToolError(f"There is no tool {name[:100]!r}. {advice}")
