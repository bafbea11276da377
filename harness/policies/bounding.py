"""Wrapping a function or a tool so that each call of it passes through a bound, which reads the run's settings."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, wraps
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from durable import AnyTool, Json, RunContext, Tool, ToolContext, ToolError, UsageError, is_context, tool

_ADDED_CONTEXT = "_context"
# A wrapper lists its bounds under this attribute, which `functools.wraps` copies to any wrapper around it.
_BOUNDS = "_harness_bounds"


class Parameter:
    """The type of the parameter that a bound is about."""

    def __init__(self, hint: Any) -> None:
        self._hint = hint

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._hint)

    def convert(self, data: Json) -> object:
        """The data as this type. Raises `ValidationError` if it does not fit."""
        return self._adapter.validate_json(to_json(data))


@dataclass(frozen=True)
class Bound:
    """What one decorator does with a setting: to the argument for `parameter`, if it names one, and to the result."""

    setting: str
    parameter: str = ""
    is_hidden: bool = False

    def read(self, run: RunContext) -> Json:
        """The setting, as a resumed run reads it from the log."""
        value = run.settings.get(self.setting)
        if value is None or value == "":
            raise ToolError(f"Not run: the host must start the run with settings={{{self.setting!r}: ...}}.")
        return to_jsonable_python(value)

    def argument(self, sent: object, setting: Json, parameter: Parameter) -> object:
        return sent

    def result(self, returned: object, setting: Json) -> object:
        return returned


def bounds_of(bounded: AnyTool) -> Sequence[tuple[Bound, Parameter]]:
    """A tool's bounds, outermost first."""
    return getattr(bounded.function, _BOUNDS, ())


def wrap(function: Callable[..., Any], bound: Bound) -> Callable[..., Any]:
    """The function or tool, held to the bound."""
    if not isinstance(function, Tool):
        return _wrap_function(function, bound)
    remade = tool(_wrap_function(function.function, bound), name=function.name)
    return replace(
        function,
        function=remade.function,
        parameters=remade.parameters,
        validate=remade.validate,
        context=remade.context,
    )


def _wrap_function(function: Callable[..., Any], bound: Bound) -> Callable[..., Any]:
    signature = inspect.signature(function)
    hints = get_type_hints(function, include_extras=True)
    if bound.parameter and bound.parameter not in signature.parameters:
        raise UsageError(
            f"{function.__name__} has no parameter {bound.parameter!r} to hold to the setting {bound.setting!r}"
        )
    parameter = Parameter(hints.get(bound.parameter, Any))
    own_context = _context_parameter(signature, hints)

    def prepare(values: dict[str, Any]) -> Json:
        """Change the arguments in place, and return the setting."""
        context = values.get(own_context) if own_context else values.pop(_ADDED_CONTEXT, None)
        if not isinstance(context, ToolContext):
            raise UsageError(f"{function.__name__} is bound to a run's settings, so only an agent can call it")
        setting = bound.read(context.run)
        if bound.parameter:
            values[bound.parameter] = bound.argument(values.get(bound.parameter), setting, parameter)
        return setting

    def call_sync(*args: Any, **values: Any) -> Any:
        setting = prepare(values)
        return bound.result(function(*args, **values), setting)

    async def call_async(*args: Any, **values: Any) -> Any:
        setting = prepare(values)
        return bound.result(await function(*args, **values), setting)

    wrapper: Any = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call_sync)
    wrapper.__signature__ = _outer_signature(signature, bound, adds_context=not own_context)
    wrapper.__annotations__ = {**hints, own_context or _ADDED_CONTEXT: ToolContext}
    inner_bounds = vars(wrapper).get(_BOUNDS, ())
    vars(wrapper)[_BOUNDS] = ((bound, parameter), *inner_bounds)
    return wrapper  # type: ignore[no-any-return]


def _context_parameter(signature: inspect.Signature, hints: dict[str, Any]) -> str | None:
    for name in signature.parameters:
        if is_context(hints.get(name)):
            return name
    return None


def _outer_signature(signature: inspect.Signature, bound: Bound, *, adds_context: bool) -> inspect.Signature:
    parameters = dict(signature.parameters)
    if bound.is_hidden:
        del parameters[bound.parameter]
    if adds_context:
        parameters[_ADDED_CONTEXT] = inspect.Parameter(_ADDED_CONTEXT, inspect.Parameter.KEYWORD_ONLY)
    return signature.replace(parameters=sorted(parameters.values(), key=lambda item: item.kind))
