"""What a workflow file says: its stages, each with its gates and limits."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model
from pydantic_core import to_json

from durable import UsageError
from harness import Limits
from harness.gates import Gate
from harness.workflow.document import Document, Place, instead_of

GateFunctions: TypeAlias = Mapping[str, Callable[..., Any]]
Text: TypeAlias = Annotated[str, Field(min_length=1)]
Amount: TypeAlias = Annotated[float, BeforeValidator(str)]  # Through text, so that `yes` is not taken for 1.
_HOW_TO_ALLOW_COMMANDS = 'this file may run programs only if the host passes gates={"command": harness.gates.command}'


@dataclass(frozen=True)
class Stage:
    """One step of a workflow. `rules` says in words what each of `gates` holds."""

    id: str
    brief: str
    gates: tuple[Gate, ...]
    rules: tuple[str, ...]
    limits: Limits


class Outline(NamedTuple):
    """All that a workflow file says."""

    name: str
    brief: str
    stages: tuple[Stage, ...]


class _Check(NamedTuple):
    """A gate with its settings bound, and the sentence that tells the agent of both."""

    gate: Gate
    rule: str


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)


class _WrittenWorkflow(_Strict):
    name: Text
    brief: str = ""
    stages: Annotated[list[Any], Field(min_length=1)]


class _WrittenStage(_Strict):
    id: Text
    brief: Text
    gates: list[Any] | None = None
    limits: dict[str, Amount] | None = None


class _WrittenCommand(_Strict):
    run: Text | list[Text]
    timeout: Annotated[float, Field(gt=0)] = 300


def read(path: str | os.PathLike[str], functions: GateFunctions) -> Outline:
    """The workflow in a file, whose gates are among `functions`."""
    document = Document(path)
    workflow = document.validate(_WrittenWorkflow, document.data, ())
    stages: dict[str, Stage] = {}
    for position, data in enumerate(workflow.stages):
        place = ("stages", position)
        written = document.validate(_WrittenStage, data, place)
        if written.id in stages:
            fix = f"an earlier stage is called {written.id}: rename one"
            raise document.fault("duplicate-stage", (*place, "id"), fix)
        stages[written.id] = _stage(document, written, place, functions)
    return Outline(workflow.name, workflow.brief, tuple(stages.values()))


def _stage(document: Document, written: _WrittenStage, place: Place, functions: GateFunctions) -> Stage:
    limits = _limits(document, written.limits or {}, (*place, "limits"))
    checks = []
    for position, data in enumerate(written.gates or []):
        checks.append(_check(document, data, (*place, "gates", position), functions))
    gates = tuple(check.gate for check in checks)
    rules = tuple(check.rule for check in checks)
    return Stage(written.id, written.brief, gates, rules, limits)


def _limits(document: Document, amounts: Mapping[str, Any], place: Place) -> Limits:
    known = [field.name for field in fields(Limits)]
    for name, amount in amounts.items():  # One at a time, so that a fault has its own line.
        if name not in known:
            raise document.fault("unknown-key", (*place, name), instead_of(name, known))
        try:
            Limits(**{name: amount})
        except UsageError as error:
            raise document.fault("bad-value", (*place, name), str(error)) from None
    return Limits(**amounts)


def _check(document: Document, data: Any, place: Place, functions: GateFunctions) -> _Check:
    """From a gate's name alone, or from a map of its name to its settings."""
    if not isinstance(data, dict):
        data = {str(data): None}
    if len(data) != 1:
        fix = "give each gate its own - line, and indent its settings under its name"
        raise document.fault("bad-value", place, fix)
    [(key, settings)] = data.items()
    name = str(key)
    if name not in functions:
        fix = _HOW_TO_ALLOW_COMMANDS if name == "command" else instead_of(name, functions)
        raise document.fault("unknown-gate", place, fix)
    if name == "command":
        return _command_check(document, functions[name], settings, (*place, name))
    return _function_check(document, name, functions[name], settings, (*place, name))


def _command_check(document: Document, make_gate: Callable[..., Gate], settings: Any, place: Place) -> _Check:
    if not isinstance(settings, dict):
        settings = {"run": settings}
    command = document.validate(_WrittenCommand, settings, place)
    gate = make_gate(command.run, timeout=command.timeout)
    return _Check(gate, f"This command succeeds: {to_json(command.run).decode()}")


def _function_check(document: Document, name: str, function: Callable[..., Any], settings: Any, place: Place) -> _Check:
    if settings is None:
        settings = {}
    values = dict(document.validate(_settings_model(name, function), settings, place))
    first_paragraph, _, _ = (inspect.getdoc(function) or name).partition("\n\n")
    rule = " ".join(first_paragraph.split())
    if values:
        rule += f" {to_json(values, fallback=str).decode()}"
    return _Check(partial(function, **values), rule)


def _settings_model(name: str, function: Callable[..., Any]) -> type[BaseModel]:
    """A gate's parameters after the run."""
    hints = get_type_hints(function, include_extras=True)
    parameters = list(inspect.signature(function).parameters.values())
    settings: dict[str, Any] = {}
    for parameter in parameters[1:]:
        default = ... if parameter.default is parameter.empty else parameter.default
        settings[parameter.name] = (hints.get(parameter.name, Any), default)
    return create_model(name, __base__=_Strict, **settings)
