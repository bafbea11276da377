"""Seeing through partials, methods, decorators and callable objects, to what their author wrote."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias, get_type_hints

Function: TypeAlias = Callable[..., Any]


def layers(function: Function) -> Iterator[Function]:
    """The callable, then whatever it passes a call on to, and so on down to a plain function or a class."""
    yield function
    if isinstance(function, partial):
        yield from layers(function.func)
    elif inspect.ismethod(function):
        yield from layers(function.__func__)
    elif hasattr(function, "__wrapped__"):
        yield from layers(function.__wrapped__)
    elif _is_callable_object(function):
        yield from layers(function.__call__)  # type: ignore[operator]


def is_async(function: Function) -> bool:
    """Whether a call only starts the work, so that it can be made on the event loop."""
    while isinstance(function, partial):
        function = function.func
    if _is_callable_object(function) and not inspect.iscoroutinefunction(function):
        return is_async(function.__call__)  # type: ignore[operator]
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def name_of(function: Function) -> str:
    """The function's name. A partial has that of its function, and a callable object that of its class."""
    if hasattr(function, "__name__"):
        return function.__name__
    if isinstance(function, partial):
        return name_of(function.func)
    return type(function).__name__


def docstring_of(function: Function) -> str:
    """The outermost docstring. A callable object has that of its class, and then that of its `__call__`."""
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return docstring_of(function.func)
    if _is_callable_object(function) and not hasattr(function, "__wrapped__"):
        method = function.__call__  # type: ignore[operator]
        parts = [_written(function.__doc__, type(function)), inspect.cleandoc(method.__doc__ or "")]
        return "\n\n".join(part for part in parts if part)
    if function.__doc__ == partial.__doc__ and hasattr(function, "__wrapped__"):  # `wraps` copied it from a partial.
        return docstring_of(function.__wrapped__)
    return inspect.getdoc(function) or ""


def open_parameters(function: Function) -> list[inspect.Parameter]:
    """The parameters that a caller has to choose: not those that a partial binds, or that a decorator fills in."""
    # Python shows a bound keyword as a default, and shows no binding at all once `update_wrapper` has been used.
    filled: set[str] = set()
    for layer in layers(function):
        if isinstance(layer, partial):
            filled.update(layer.keywords)
            filled.update(list(inspect.signature(layer.func).parameters)[: len(layer.args)])
        elif inspect.isfunction(layer) and hasattr(layer, "__wrapped__"):
            filled.update(_filled_by_decorator(layer))
    return [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in filled]


def check_takes(function: Function, names: list[str]) -> None:
    """Raise `TypeError` unless the outermost layer can be called with exactly these keywords."""
    if inspect.isfunction(function) or inspect.ismethod(function):
        inspect.signature(function, follow_wrapped=False).bind(**dict.fromkeys(names))


def hint_of(function: Function, parameter: inspect.Parameter) -> Any:
    """The parameter's type, or `Any`. Each is resolved alone, so that a bound one need not be importable."""
    chain = list(layers(function))
    annotation = parameter.annotation
    for layer in chain:
        if inspect.isfunction(layer) and parameter.name in layer.__annotations__:
            annotation = layer.__annotations__[parameter.name]
            break
    if annotation is parameter.empty:
        return Any
    alone = SimpleNamespace(__annotations__={parameter.name: annotation})
    return get_type_hints(alone, _globals_of(chain[-1]), include_extras=True)[parameter.name]


def _is_callable_object(function: Function) -> bool:
    if inspect.isroutine(function) or inspect.isclass(function):
        return False
    return inspect.isfunction(type(function).__call__)


def _written(docstring: str | None, owner: type) -> str:
    """A class's docstring, unless `dataclass` made it up: that one spells out the defaults of the fields."""
    if not docstring or docstring.startswith(f"{owner.__name__}("):
        return ""
    return inspect.cleandoc(docstring)


def _filled_by_decorator(wrapper: Function) -> set[str]:
    """Those of the wrapped function's parameters that a wrapper with a fixed list of its own does not take."""
    own = inspect.signature(wrapper, follow_wrapped=False).parameters
    if any(parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) for parameter in own.values()):
        return set()
    return inspect.signature(wrapper).parameters.keys() - own.keys()


def _globals_of(function: Function) -> dict[str, Any]:
    if inspect.isfunction(function):
        return function.__globals__
    module = sys.modules.get(function.__module__)
    return vars(module) if module else {}
