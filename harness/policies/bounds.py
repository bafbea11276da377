"""Data bounds: decorators that hold a tool to the run's settings, whatever the model sent. All fail closed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from durable import AnyTool, Call, Json, Middleware, NextTool, RunContext, ToolError, ToolResult, UsageError
from harness.policies import comparing
from harness.policies.bounding import Bound, Parameter, bounds_of, wrap

__all__ = ["Clamping", "clamp", "clamped", "filter_rows", "inject"]

F = TypeVar("F", bound=Callable[..., Any])


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


def inject(parameter: str, *, setting: str | None = None) -> Decorator:
    """Hide a parameter from the model and fill it from the setting of that name, or from `setting`."""
    return _decorator(_Injection(setting or parameter, parameter, is_hidden=True))


def clamp(parameter: str, *, at_most: str | None = None, at_least: str | None = None) -> Decorator:
    """Replace a number or date that is None, or past the named setting, with the nearest one that is not."""
    edge = _Edge.of("clamp", at_most=at_most, at_least=at_least)
    return _decorator(_Clamp(edge.setting, parameter, edge=edge))


def filter_rows(
    field: str, *, at_most: str | None = None, at_least: str | None = None, equals: str | None = None
) -> Decorator:
    """Drop the returned rows (mappings or objects) whose `field` is None or outside the named setting."""
    edge = _Edge.of("filter_rows", at_most=at_most, at_least=at_least, equals=equals)
    return _decorator(_RowFilter(edge.setting, field=field, edge=edge))


def clamped(run: RunContext, call: Call) -> Call:
    """The call with the arguments that its tool's `clamp` will give it, for a policy to judge or to ask about."""
    for bound, parameter in bounds_of(call.tool):
        if not isinstance(bound, _Clamp) or bound.parameter not in call.values:
            continue
        setting = bound.read(run)
        if not bound.edge.admits(call.values[bound.parameter], setting, bound.parameter):
            call = replace(call, arguments={**call.arguments, bound.parameter: bound.nearest(setting, parameter)})
    return call


class Clamping(Middleware):
    """Goes innermost in a build, so that a tool's own `approval` shows a person the arguments that will run."""

    required = False

    @staticmethod
    def is_needed_by(tool: AnyTool) -> bool:
        return tool.approval and any(isinstance(bound, _Clamp) for bound, _ in bounds_of(tool))

    async def wrap_tool(self, run: RunContext, call: Call, next: NextTool) -> ToolResult:
        return await next(clamped(run, call))


def _decorator(bound: Bound) -> Decorator:
    return cast(Decorator, partial(wrap, bound=bound))


@dataclass(frozen=True)
class _Edge:
    """A setting, and on which side of it a value must be: "at_most", "at_least" or "equals"."""

    side: str
    setting: str

    @staticmethod
    def of(decorator: str, **options: str | None) -> "_Edge":
        given = [_Edge(side, setting) for side, setting in options.items() if setting is not None]
        if len(given) != 1 or not isinstance(given[0].setting, str):
            raise UsageError(f"{decorator} takes a setting's name in one of {'=, '.join(options)}=; stack two for both")
        return given[0]

    def admits(self, value: object, setting: Json, what: str) -> bool:
        if value is None:
            return False
        if self.side == "equals":
            return bool(to_jsonable_python(value, fallback=repr) == setting)
        try:
            if self.side == "at_most":
                return bool(comparing.span(value).last <= comparing.span(setting).last)
            return bool(comparing.span(value).first >= comparing.span(setting).first)
        except (TypeError, ValueError, ArithmeticError):  # The value may be past the bound, so it is not quoted.
            raise ToolError(
                f"Refused: {what} cannot be compared with the host's setting {self.setting!r}. "
                "Both must be numbers, or both ISO dates or times such as 2025-01-31."
            ) from None


class _Injection(Bound):
    def argument(self, sent: object, setting: Json, parameter: Parameter) -> object:
        try:
            return parameter.convert(setting)
        except ValidationError:
            raise _does_not_fit(self) from None


@dataclass(frozen=True, kw_only=True)
class _Clamp(Bound):
    edge: _Edge

    def argument(self, sent: object, setting: Json, parameter: Parameter) -> object:
        if self.edge.admits(sent, setting, self.parameter):
            return sent
        return parameter.convert(self.nearest(setting, parameter))

    def nearest(self, setting: Json, parameter: Parameter) -> Json:
        """The allowed value that is closest to the setting and fits the parameter, as the model would send it."""
        allowed: list[tuple[comparing.Span, Json]] = []
        for candidate in to_jsonable_python([setting, *comparing.neighbours(setting)]):
            try:
                value = parameter.convert(candidate)
            except ValidationError:
                continue
            if self.edge.admits(value, setting, self.parameter):
                allowed.append((comparing.span(value), candidate))
        if not allowed:
            raise _does_not_fit(self)
        if self.edge.side == "at_most":
            _, nearest = max(allowed, key=lambda option: option[0].last)
        else:
            _, nearest = min(allowed, key=lambda option: option[0].first)
        return nearest


@dataclass(frozen=True, kw_only=True)
class _RowFilter(Bound):
    field: str
    edge: _Edge

    def result(self, returned: object, setting: Json) -> object:
        if not isinstance(returned, list | tuple | Iterator):
            raise ToolError(f"The result was withheld: it must be a list of rows, not a {type(returned).__name__}.")
        return [row for row in returned if self.edge.admits(self._field_of(row), setting, self.field)]

    def _field_of(self, row: Any) -> object:
        try:
            if hasattr(row, "keys"):  # As `dict()` tells a mapping. Database rows often are no `Mapping`.
                return row[self.field]
            return getattr(row, self.field)
        except (LookupError, AttributeError):
            raise ToolError(f"The result was withheld: a row has no {self.field!r} to check.") from None


def _does_not_fit(bound: Bound) -> ToolError:
    return ToolError(f"Not run: the host's setting {bound.setting!r} does not fit the type of {bound.parameter}.")
