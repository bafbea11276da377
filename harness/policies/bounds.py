"""Data bounds: decorators that hold a tool to the run's settings, whatever the model sent. All fail closed."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, wraps
from typing import Any, Protocol, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from durable import Tool, ToolContext, ToolError, UsageError, is_context, tool

__all__ = ["clamp", "filter_rows", "inject"]

F = TypeVar("F", bound=Callable[..., Any])


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


def inject(parameter: str, *, setting: str | None = None) -> Decorator:
    """Hide a parameter from the model and fill it from the setting of that name, or from `setting`."""
    name = setting or parameter

    def fill(bound: Any, _: Any, convert: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            return convert(bound)
        raise ToolError(f"Not run: the host's setting {name!r} does not fit the type of {parameter}.")

    return _decorator(name, parameter, fill, hidden=True)


def clamp(parameter: str, *, at_most: str | None = None, at_least: str | None = None) -> Decorator:
    """Replace a number or date that is None, or past the named setting, with the nearest one that is not."""
    rule = _Rule.of("clamp", at_most=at_most, at_least=at_least)

    def limit(bound: Any, value: Any, convert: Callable[[Any], Any]) -> Any:
        if rule.admits(value, bound, parameter):
            return value
        fitting = []
        for candidate in _near(bound):
            with suppress(ValidationError):
                fitting.append(convert(candidate))
        if not (fitting := [value for value in fitting if rule.admits(value, bound, parameter)]):
            raise ToolError(f"Not run: the host's setting {rule.setting!r} does not fit the type of {parameter}.")
        return max(fitting, key=lambda v: _span(v)[1]) if at_most else min(fitting, key=lambda v: _span(v)[0])

    return _decorator(rule.setting, parameter, limit)


def filter_rows(
    field: str, *, at_most: str | None = None, at_least: str | None = None, equals: str | None = None
) -> Decorator:
    """Drop the returned rows (mappings or objects) whose `field` is None or outside the named setting."""
    rule = _Rule.of("filter_rows", at_most=at_most, at_least=at_least, equals=equals)

    def read(row: Any) -> Any:
        try:
            return row[field] if hasattr(row, "keys") else getattr(row, field)
        except (LookupError, AttributeError):
            raise ToolError(f"The result was withheld: a row has no {field!r} to check.") from None

    def keep(bound: Any, rows: Any) -> list[Any]:
        if not isinstance(rows, list | tuple | Iterator):
            raise ToolError(f"The result was withheld: it must be a list of rows, not a {type(rows).__name__}.")
        return [row for row in rows if rule.admits(read(row), bound, field)]

    return _decorator(rule.setting, after=keep)


@dataclass(frozen=True)
class _Rule:
    kind: str
    setting: str

    @staticmethod
    def of(decorator: str, **options: str | None) -> "_Rule":
        given = [_Rule(kind, setting) for kind, setting in options.items() if setting is not None]
        if len(given) != 1 or not isinstance(given[0].setting, str):
            raise UsageError(f"{decorator} takes a setting's name in one of {'=, '.join(options)}=; stack two for both")
        return given[0]

    def admits(self, value: Any, bound: Any, what: str) -> bool:
        if value is None:
            return False
        if self.kind == "equals":
            return bool(to_jsonable_python(value, fallback=repr) == bound)
        try:
            (first, last), (least, most) = _span(value), _span(bound)
            return bool(last <= most if self.kind == "at_most" else first >= least)
        except (TypeError, ValueError, ArithmeticError):  # The value may be past the bound, so it is not quoted.
            raise ToolError(
                f"Refused: {what} cannot be compared with the host's setting {self.setting!r}. "
                "Both must be numbers, or both ISO dates or times such as 2025-01-31."
            ) from None


def _moment(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        return date.fromisoformat(value)
    return datetime.fromisoformat(value)


def _span(value: Any) -> tuple[Any, Any]:
    """The first and last point that a value covers: a date is its whole day. UTC, unless a time names its zone."""
    match value := _moment(value):
        case datetime():
            return (value if value.tzinfo else value.replace(tzinfo=UTC),) * 2
        case date():
            return datetime.combine(value, time.min, UTC), datetime.combine(value, time.max, UTC)
        case int() | float() | Decimal() if not isinstance(value, bool):
            return value, value
    raise TypeError


def _near(bound: Any) -> list[Any]:
    """The bound, then its neighbours as a time and as a date, in case the parameter has the other type."""
    with suppress(ValueError):
        if isinstance(moment := _moment(bound), datetime):
            return [bound, *(moment.date() + timedelta(days) for days in (-2, -1, 0, 1, 2))]
        if isinstance(moment, date):
            return [bound, datetime.combine(moment, time.max)]
    return [bound]


def _decorator(
    setting: str,
    parameter: str = "",
    before: Callable[[Any, Any, Callable[[Any], Any]], Any] | None = None,
    after: Callable[[Any, Any], Any] = lambda _, result: result,
    hidden: bool = False,
) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Any:
        if isinstance(function, Tool):
            made = tool(decorate(function.function), name=function.name)
            changed = {name: getattr(made, name) for name in ("function", "parameters", "validate", "context")}
            return replace(function, **changed)
        signature, hints = inspect.signature(function), get_type_hints(function, include_extras=True)
        if before and parameter not in signature.parameters:
            raise UsageError(f"{function.__name__} has no parameter {parameter!r} to hold to the setting {setting!r}")
        own = next((name for name in signature.parameters if is_context(hints.get(name))), "")
        adapter = cache(lambda: TypeAdapter(hints.get(parameter, Any)))

        def prepare(values: dict[str, Any]) -> Any:
            if not isinstance(context := values.get(own) if own else values.pop("_context", None), ToolContext):
                raise UsageError(f"{function.__name__} is bound to a run's settings, so only an agent can call it")
            if (bound := context.run.settings.get(setting)) is None or bound == "":
                raise ToolError(f"Not run: the host must start the run with settings={{{setting!r}: ...}}.")
            bound = to_jsonable_python(bound)  # As a resumed run reads it from the log.
            if before:
                values[parameter] = before(bound, values.get(parameter), lambda v: adapter().validate_json(to_json(v)))
            return bound

        def bounded(*args: Any, **values: Any) -> Any:
            return after(prepare(values), function(*args, **values))

        async def bounded_async(*args: Any, **values: Any) -> Any:
            return after(prepare(values), await function(*args, **values))

        wrapper: Any = wraps(function)(bounded_async if inspect.iscoroutinefunction(function) else bounded)
        shown = [item for item in signature.parameters.values() if not (hidden and item.name == parameter)]
        shown += [] if own else [inspect.Parameter("_context", inspect.Parameter.KEYWORD_ONLY)]
        wrapper.__signature__ = signature.replace(parameters=sorted(shown, key=lambda item: item.kind))
        wrapper.__annotations__ = hints | {own or "_context": ToolContext}
        return wrapper

    return decorate
