"""Telling the parameters that a runtime fills in from those that the model does."""

import inspect
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from durable.tools.definition import ToolContext

# Other frameworks' classes go by name, because they are not ours to import.
_FOREIGN_TYPES = frozenset(
    {
        "AsyncCallbackManagerForToolRun",
        "CallbackManagerForToolRun",
        "CancellationToken",
        "ContextVariables",
        "FunctionInvocationContext",
        "InjectedToolArg",
        "RunContext",
        "RunContextWrapper",
        "RunnableConfig",
        "ToolContext",
        "ToolRuntime",
    }
)
# A host may well have a `Context` or an `Agent` of its own for the model to fill in, so these count by package.
_COMMON_TYPES = ("Agent", "Context", "Depends", "Runtime")
_FRAMEWORKS = ("agno", "autogen", "fastapi", "fastmcp", "langgraph", "llama_index", "mcp", "strands", "workflows")
_USUAL_NAMES = ("ctx", "run_context", "tool_context")


def is_context(hint: object) -> bool:
    """Whether an annotation is `ToolContext`, with or without a type for its deps, or an optional one."""
    return ToolContext in _classes_in(hint)


def is_foreign_context(parameter: inspect.Parameter, hint: object) -> bool:
    """Whether the function expects another framework, and not the model, to fill this parameter in."""
    if hint is Any and parameter.name in _USUAL_NAMES:
        return True
    return has_foreign_default(parameter) or any(map(_is_foreign, _classes_in(hint)))


def has_foreign_default(parameter: inspect.Parameter) -> bool:
    """Whether the default is no value but a marker, such as `Depends(...)`."""
    return _is_foreign(type(parameter.default))


def _is_foreign(kind: type) -> bool:
    for base in kind.__mro__:
        if base.__name__ in _FOREIGN_TYPES:
            return True
        if base.__name__ in _COMMON_TYPES and base.__module__.partition(".")[0] in _FRAMEWORKS:
            return True
    return False


def _classes_in(hint: object) -> list[type]:
    """The classes that an annotation allows, and those of the markers that it is `Annotated` with."""
    origin = get_origin(hint)
    if origin is Annotated:
        inner, *markers = get_args(hint)
        return _classes_in(inner) + [marker if isinstance(marker, type) else type(marker) for marker in markers]
    if origin in (Union, UnionType):
        return [kind for option in get_args(hint) if option is not NoneType for kind in _classes_in(option)]
    kind = origin or hint
    return [kind] if isinstance(kind, type) else []
