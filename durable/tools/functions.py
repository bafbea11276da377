"""Making a tool of a function, from its signature and its docstring."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from pydantic_core import to_json

from durable.errors import UsageError
from durable.tools import callables, contexts, docstrings
from durable.tools.definition import AnyTool, Arguments, Tool

P = ParamSpec("P")
R = TypeVar("R")


class _Options(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    approval: bool
    parallel: bool
    read_only: bool
    delegates: bool
    resumable: bool
    preview: bool
    deferred: bool
    paths: Sequence[str]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of any sync or async callable, with a schema from its signature and docstring."""
    if function is None:
        return lambda function: tool(function, **options)
    _check_is_no_tool_yet(function)
    description, notes = docstrings.split(callables.docstring_of(function))
    settings: dict[str, Any] = {"name": callables.name_of(function), "description": description, **options}
    signature = _Signature(function, settings["name"], notes)
    return Tool(
        function=function,
        parameters=signature.schema,
        validate=signature.validate,
        context=signature.context,
        **settings,
    )


def as_tool(candidate: Callable[..., Any]) -> AnyTool:
    """A tool as it is, or a plain function with the defaults."""
    return candidate if isinstance(candidate, Tool) else tool(candidate)


def _check_is_no_tool_yet(function: Callable[..., Any]) -> None:
    if not callable(function):
        raise UsageError(f"a tool is a function, not a {type(function).__name__}; spread a list, as in *workspace()")
    for layer in callables.layers(function):
        if isinstance(layer, Tool):
            raise UsageError(
                f"{layer.name} is a tool already, and wrapping it would lose its flags: "
                f"wrap its `.function`, and give the flags to tool() again"
            )


class _Signature:
    """A function's parameters as a pydantic model. `context` names the one that takes a `ToolContext`."""

    def __init__(self, function: Callable[..., Any], tool_name: str, notes: dict[str, str]) -> None:
        from pydantic import ConfigDict, PydanticUserError, create_model
        from pydantic.json_schema import GenerateJsonSchema

        class Untitled(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        self.context: str | None = None
        self._tool_name = tool_name
        self._parameter_of_field: dict[str, str] = {}
        try:
            fields = self._fields(function, notes)
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=Untitled)
        except (NameError, PydanticUserError) as error:
            raise self._refusal(f"annotate it with importable types that pydantic knows: {error}") from error
        del self.schema["title"]
        self._check_call(function)

    def validate(self, arguments: Arguments) -> dict[str, Any]:
        """The model's JSON as the function's keyword arguments."""
        validated = self._model.model_validate_json(to_json(arguments))
        return {self._parameter_of_field[field]: value for field, value in vars(validated).items()}

    def _fields(self, function: Callable[..., Any], notes: dict[str, str]) -> dict[str, Any]:
        from pydantic import Field

        fields: dict[str, Any] = {}
        for parameter in self._parameters(function):
            name = parameter.name
            hint = callables.hint_of(function, parameter)
            if contexts.is_context(hint):
                self._take_as_context(name)
            elif contexts.is_foreign_context(parameter, hint):
                self._check_can_be_left_out(parameter)
            else:
                # The parameter's name is only the field's alias, as a field cannot be called `schema`, `json` or `_id`.
                field = f"p{len(fields)}"
                about = Field(alias=name, description=notes[name]) if name in notes else Field(alias=name)
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[field] = (Annotated[hint, about], default)
                self._parameter_of_field[field] = name
        return fields

    def _parameters(self, function: Callable[..., Any]) -> list[inspect.Parameter]:
        try:
            parameters = callables.open_parameters(function)
        except (TypeError, ValueError) as error:
            # The error itself may quote what a partial has bound.
            problem = "its parameters cannot be read, or do not fit what is bound to them: wrap it in a plain function"
            raise self._refusal(problem) from error
        for parameter in parameters:
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise self._refusal(f"the model passes arguments by name, which `{parameter}` cannot take")
        if parameters and _is_instance_or_class(parameters[0], function):
            raise self._refusal(
                f"the model cannot fill in `{parameters[0].name}`: "
                f"make the tool of an object's method, as in tool(shop.{self._tool_name})"
            )
        return parameters

    def _take_as_context(self, name: str) -> None:
        if self.context:
            raise self._refusal(f"both `{self.context}` and `{name}` take a ToolContext: keep one")
        self.context = name

    def _check_can_be_left_out(self, parameter: inspect.Parameter) -> None:
        if parameter.default is parameter.empty or contexts.has_foreign_default(parameter):
            raise self._refusal(
                f"`{parameter.name}` is for a framework to fill in, not the model: annotate it with our ToolContext, "
                "bind it with functools.partial, or give it a plain type if the model is to choose it"
            )

    def _check_call(self, function: Callable[..., Any]) -> None:
        names = list(self._parameter_of_field.values())
        if self.context:
            names.append(self.context)
        try:
            callables.check_takes(function, names)
        except TypeError as error:
            raise self._refusal(f"its decorator cannot be called with {names} by name: {error}") from error

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"tool {self._tool_name}: {problem}")


def _is_instance_or_class(first: inspect.Parameter, function: Callable[..., Any]) -> bool:
    """Whether the function was taken from the body of a class, so that nothing is bound to its first parameter."""
    *_, innermost = callables.layers(function)
    if first.name not in ("self", "cls") or not inspect.isfunction(innermost):
        return False
    is_bound = any(inspect.ismethod(layer) for layer in callables.layers(function))
    owner = innermost.__qualname__.rpartition(".")[0]
    return not is_bound and bool(owner) and not owner.endswith("<locals>")
