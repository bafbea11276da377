"""Turning a function into a tool."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    ParamSpec,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    get_args,
    get_origin,
    overload,
)
from typing import get_type_hints as hints_of

import typing_extensions
from pydantic_core import ValidationError, to_json

from durable.entries import Json
from durable.errors import ToolError, UsageError
from durable.models.base import ToolSpec

if TYPE_CHECKING:
    from durable.context import RunContext

P = ParamSpec("P")
R = TypeVar("R")
D = typing_extensions.TypeVar("D", default=Any)
AnyTool: TypeAlias = "Tool[..., Any]"
Arguments: TypeAlias = dict[str, Json]


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that the model may call; it can still be called as the plain function.

    `validate` turns the model's JSON into keyword arguments, and `context` names the parameter that takes a
    `ToolContext`. A tool with a `route` only dispatches: the call becomes one of the tool that `route` picks.
    """

    name: str
    description: str
    parameters: dict[str, Json]
    function: Callable[P, R]
    validate: Callable[[Arguments], dict[str, Any]] = dict
    context: str | None = None
    idempotent: bool = False
    approval: bool = False
    parallel: bool = False
    read_only: bool = False
    paths: Sequence[str] = ()
    route: "Callable[[RunContext, Arguments], tuple[AnyTool, Arguments]] | None" = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(
                f"tool name {self.name!r}: use 1 to 64 ASCII letters, digits, _ or -, with @tool(name=...)"
            )
        if unknown := set(self.paths) - set(self.parameters.get("properties", ())):
            raise UsageError(f"tool {self.name}: paths= takes a list of its parameters, not {sorted(unknown)}")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, self.parameters)

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.function)


@dataclass(frozen=True)
class Call:
    """A valid call on its way to a tool. Setting `approved` waives the tool's own `approval` flag."""

    call_id: str
    tool: AnyTool = field(repr=False)
    arguments: Arguments
    approved: bool = False

    @property
    def name(self) -> str:
        return self.tool.name

    @cached_property
    def values(self) -> dict[str, Any]:
        """The arguments as the function will get them, coerced and with defaults: what a policy should judge."""
        try:
            return self.tool.validate(self.arguments)
        except ValidationError as error:
            raise ToolError(
                f"Invalid arguments for {self.name}:\n{describe(error)}\nFix them and call again."
            ) from None


@dataclass(frozen=True)
class ToolContext(Generic[D]):
    """Give a tool a parameter of this type to learn where it runs. `ToolContext[Shop]` types its `deps`."""

    run: "RunContext"
    call: Call

    @property
    def session_id(self) -> str:
        return self.run.session_id

    @property
    def call_id(self) -> str:
        return self.call.call_id

    @property
    def workdir(self) -> Path:
        return self.run.workdir

    @property
    def deps(self) -> D:
        return cast(D, self.run.deps)

    def ask(self, reason: str, *, question: bool = False) -> str:
        """Pause for a person and return their answer. The tool then restarts from its top, so ask before acting."""
        return self.run.ask(self.call, reason, question=question)


class _Options(TypedDict, total=False):
    name: str
    description: str
    idempotent: bool
    approval: bool
    parallel: bool
    read_only: bool
    paths: Sequence[str]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[P, R] | None = None, /, **options: Unpack[_Options]) -> Any:
    """Make a tool of a sync or async function, with a schema from its signature and docstring."""
    if function is None:
        return lambda function: tool(function, **options)
    import docstring_parser

    docs = docstring_parser.parse(inspect.getdoc(function) or "")
    returns = f"\n\nReturns: {docs.returns.description}" if docs.returns and docs.returns.description else ""
    settings: dict[str, Any] = {
        "name": getattr(function, "__name__", ""),
        "description": ((docs.description or "").strip() + returns).strip(),
        **options,
    }
    notes = {parameter.arg_name: parameter.description for parameter in docs.params}
    return Tool(function=function, **settings, **_signature(function, settings["name"], notes))


def as_tool(candidate: Callable[..., Any]) -> AnyTool:
    """A tool as it is, or a plain function with the defaults."""
    if not callable(candidate):
        raise UsageError(f"a tool is a function, not a {type(candidate).__name__}; spread a list, as in *workspace()")
    return candidate if isinstance(candidate, Tool) else tool(candidate)


def is_context(hint: object) -> bool:
    """Whether an annotation is `ToolContext`, with or without a type for its deps, or an optional one."""
    return any((get_origin(option) or option) is ToolContext for option in (hint, *get_args(hint)[:1]))


def describe(error: ValidationError) -> str:
    """One line for each fault, without pydantic's links."""
    faults = error.errors(include_url=False, include_input=False)[:20]
    return "\n".join(f"- {'.'.join(map(str, fault['loc'])) or 'value'}: {fault['msg']}" for fault in faults)


def _signature(function: Callable[..., Any], name: str, notes: dict[str, str | None]) -> dict[str, Any]:
    from pydantic import ConfigDict, Field, PydanticUserError, create_model
    from pydantic.json_schema import GenerateJsonSchema

    class Untitled(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

    context, fields, names = None, dict[str, Any](), dict[str, str]()
    try:
        hints = hints_of(getattr(function, "func", function), include_extras=True)
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"tool {name}: the model passes arguments by name, which `{parameter}` cannot take")
            if is_context(hint := hints.get(parameter.name, Any)):
                context = parameter.name
                continue
            # Aliases let a parameter be called `schema`, `json` or `_id`, which a model's field cannot.
            names[key := f"p{len(names)}"] = parameter.name
            note: dict[str, Any] = {"description": notes[parameter.name]} if notes.get(parameter.name) else {}
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[key] = (Annotated[hint, Field(alias=parameter.name, **note)], default)
        model = create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
        schema = model.model_json_schema(schema_generator=Untitled)
    except (NameError, PydanticUserError) as error:
        raise UsageError(f"tool {name}: annotate it with importable types that pydantic knows: {error}") from error
    del schema["title"]

    def validate(arguments: Arguments) -> dict[str, Any]:
        return {names[key]: value for key, value in model.model_validate_json(to_json(arguments)).__dict__.items()}

    return {"parameters": schema, "validate": validate, "context": context}
