"""Making a tool of a function, from its signature and its docstring."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, Unpack, get_args, get_origin, get_type_hints, overload

from pydantic_core import to_json

from durable.errors import UsageError
from durable.tools.definition import AnyTool, Arguments, Tool, ToolContext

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
    paths: Sequence[str]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of a sync or async function, with a schema from its signature and docstring."""
    if function is None:
        return lambda function: tool(function, **options)
    description, notes = _read_docstring(function)
    settings: dict[str, Any] = {"name": getattr(function, "__name__", ""), "description": description, **options}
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
    if not callable(candidate):
        raise UsageError(f"a tool is a function, not a {type(candidate).__name__}; spread a list, as in *workspace()")
    return candidate if isinstance(candidate, Tool) else tool(candidate)


def is_context(hint: object) -> bool:
    """Whether an annotation is `ToolContext`, with or without a type for its deps, or an optional one."""
    return any((get_origin(option) or option) is ToolContext for option in (hint, *get_args(hint)[:1]))


def _read_docstring(function: Callable[..., Any]) -> tuple[str, dict[str, str]]:
    """The tool's description, and a note on each parameter that has one."""
    import docstring_parser

    docs = docstring_parser.parse(inspect.getdoc(function) or "")
    description = (docs.description or "").strip()
    if docs.returns and docs.returns.description:
        description += f"\n\nReturns: {docs.returns.description}"
    notes = {parameter.arg_name: parameter.description for parameter in docs.params if parameter.description}
    return description.strip(), notes


class _Signature:
    """A function's parameters as a pydantic model. `context` names the one that takes a `ToolContext`."""

    def __init__(self, function: Callable[..., Any], tool_name: str, notes: dict[str, str]) -> None:
        from pydantic import ConfigDict, PydanticUserError, create_model
        from pydantic.json_schema import GenerateJsonSchema

        class Untitled(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        self.context: str | None = None
        self._parameter_of_field: dict[str, str] = {}
        try:
            fields = self._fields(function, tool_name, notes)
            self._model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema = self._model.model_json_schema(schema_generator=Untitled)
        except (NameError, PydanticUserError) as error:
            raise UsageError(
                f"tool {tool_name}: annotate it with importable types that pydantic knows: {error}"
            ) from error
        del self.schema["title"]

    def validate(self, arguments: Arguments) -> dict[str, Any]:
        """The model's JSON as the function's keyword arguments."""
        validated = self._model.model_validate_json(to_json(arguments))
        return {self._parameter_of_field[field]: value for field, value in vars(validated).items()}

    def _fields(self, function: Callable[..., Any], tool_name: str, notes: dict[str, str]) -> dict[str, Any]:
        from pydantic import Field

        fields: dict[str, Any] = {}
        hints = get_type_hints(getattr(function, "func", function), include_extras=True)
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(
                    f"tool {tool_name}: the model passes arguments by name, which `{parameter}` cannot take"
                )
            hint = hints.get(name, Any)
            if is_context(hint):
                self.context = name
                continue
            # The parameter's name is only the field's alias, as a field cannot be called `schema`, `json` or `_id`.
            field = f"p{len(fields)}"
            about = Field(alias=name, description=notes[name]) if name in notes else Field(alias=name)
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[field] = (Annotated[hint, about], default)
            self._parameter_of_field[field] = name
        return fields
