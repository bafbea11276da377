"""Reading a workflow file. Every fault is reported with its line and a fix."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, get_type_hints

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model
from pydantic_core import to_json

from durable import UsageError
from harness.gates import Gate
from harness.policies.limits import Limits
from resolvers import Diagnostic

M = TypeVar("M", bound=BaseModel)
Place: TypeAlias = tuple[str | int, ...]
Text: TypeAlias = Annotated[str, Field(min_length=1)]
Amount: TypeAlias = Annotated[float, BeforeValidator(str)]  # Through text, so that `yes` is not taken for 1.
_MAX_BYTES = 1_000_000
_MAX_VALUES = 100_000


class WorkflowError(UsageError):
    """The file is not a valid workflow."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


@dataclass(frozen=True)
class Stage:
    """One step of a workflow. `rules` says in words what each of `gates` holds."""

    id: str
    brief: str
    gates: tuple[Gate, ...]
    rules: tuple[str, ...]
    limits: Limits


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)


class _Stage(_Strict):
    id: Text
    brief: Text
    gates: Annotated[list[Any], BeforeValidator(lambda value: value or [])] = []
    limits: Annotated[dict[str, Amount], BeforeValidator(lambda value: value or {})] = {}


class _Workflow(_Strict):
    name: Text
    brief: str = ""
    stages: Annotated[list[Any], Field(min_length=1)]


class _Command(_Strict):
    run: Text | list[Text]
    timeout: Annotated[float, Field(gt=0)] = 300


def read(path: str | os.PathLike[str], gates: Mapping[str, Callable[..., Any]]) -> tuple[str, str, tuple[Stage, ...]]:
    """A workflow's name, brief and stages."""
    file = _File(path)
    top, stages = file.validate(_Workflow, file.data, ()), dict[str, Stage]()
    for number, data in enumerate(top.stages):
        stage = file.validate(_Stage, data, at := ("stages", number))
        if stage.id in stages:
            raise file.fault("duplicate-stage", (*at, "id"), f"an earlier stage is called {stage.id}: rename one")
        for name, amount in stage.limits.items():
            if name not in (known := [item.name for item in fields(Limits)]):
                raise file.fault("unknown-key", (*at, "limits", name), _instead(name, known))
            try:
                Limits(**dict[str, Any]({name: amount}))
            except UsageError as error:
                raise file.fault("bad-value", (*at, "limits", name), str(error)) from None
        made = [_gate(file, item, (*at, "gates", n), gates) for n, item in enumerate(stage.gates)]
        checks, rules = tuple(gate for gate, _ in made), tuple(rule for _, rule in made)
        stages[stage.id] = Stage(stage.id, stage.brief, checks, rules, Limits(**dict[str, Any](stage.limits)))
    return top.name, top.brief, tuple(stages.values())


def _gate(file: "_File", item: Any, at: Place, known: Mapping[str, Callable[..., Any]]) -> tuple[Gate, str]:
    """A gate with its settings bound, and the sentence that tells the agent of both."""
    if isinstance(item, dict) and len(item) != 1:
        raise file.fault("bad-value", at, "give each gate its own - line, and indent its settings under its name")
    name, given = next(iter(item.items())) if isinstance(item, dict) else (item, None)
    if not (function := known.get(name := str(name))):
        enable = 'this file may run programs only if the host passes gates={"command": harness.gates.command}'
        raise file.fault("unknown-gate", at, enable if name == "command" else _instead(name, known))
    if name == "command":
        spec = file.validate(_Command, given if isinstance(given, dict) else {"run": given}, (*at, name))
        return function(spec.run, timeout=spec.timeout), f"This command succeeds: {to_json(spec.run).decode()}"
    hints = get_type_hints(function, include_extras=True)
    parameters: dict[str, Any] = {
        p.name: (hints.get(p.name, Any), ... if p.default is p.empty else p.default)
        for p in list(inspect.signature(function).parameters.values())[1:]
    }
    model = create_model(name, __base__=_Strict, **parameters)
    values = dict(file.validate(model, {} if given is None else given, (*at, name)))
    rule = " ".join((inspect.getdoc(function) or name).partition("\n\n")[0].split())
    return partial(function, **values), f"{rule} {to_json(values, fallback=str).decode()}" if values else rule


def _instead(wrong: str, known: Iterable[str]) -> str:
    near = get_close_matches(wrong.lower(), known := list(known), 1)
    return f"replace {wrong!r} with {near[0]}" if near else f"remove {wrong!r}, or use one of: {', '.join(known)}"


class _File:
    """A YAML document that knows the line of each value."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._source, self._lines = os.fspath(path), dict[Place, int]({(): 1})
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
            if len(data) > _MAX_BYTES:
                raise self.fault("too-large", (), f"keep the file under {_MAX_BYTES:,} bytes")
            loader = yaml.SafeLoader(data)
            self._index(root := loader.get_single_node(), ())
            self.data = root and loader.construct_document(root)
        except OSError as error:
            raise self.fault("unreadable", (), f"check the path: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            advice = "use plain spaces, not tabs or no-break ones; drop any ``` fence; quote text that has a colon"
            fix = f"{error.problem}: {advice}"
            raise WorkflowError(Diagnostic("bad-yaml", self._source, line, fix)) from None
        except yaml.YAMLError:
            raise self.fault("bad-encoding", (), "save the file as UTF-8 text, without control characters") from None
        except RecursionError:
            raise self.fault("too-large", (), "nest less deeply, and let no alias contain itself") from None
        except ValueError as error:  # YAML takes 2025-13-01 for a date, and then fails to make one.
            raise error if isinstance(error, WorkflowError) else self.fault("bad-value", (), str(error)) from None

    def fault(self, code: str, at: Place, fix: str) -> WorkflowError:
        while at not in self._lines:
            at = at[:-1]
        return WorkflowError(Diagnostic(code, self._source, self._lines[at], fix))

    def validate(self, model: type[M], data: Any, at: Place) -> M:
        if not isinstance(data, dict):
            raise self.fault("bad-value", at, f"write `key: value` lines here, for {', '.join(model.model_fields)}")
        try:
            return model.model_validate(data)
        except ValidationError as error:
            faults: list[Diagnostic] = []
            for fault in error.errors()[:20]:
                key = str(fault["loc"][0])
                code, fix = {
                    "missing": ("missing-key", f"add `{key}:`"),
                    "extra_forbidden": ("unknown-key", _instead(key, model.model_fields)),
                }.get(fault["type"], ("bad-value", f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"))
                faults += self.fault(code, (*at, *fault["loc"]), fix).diagnostics
            raise WorkflowError(*faults) from None

    def _index(self, node: yaml.Node | None, at: Place) -> None:
        if len(self._lines) > _MAX_VALUES:
            raise self.fault("too-large", at, f"keep it under {_MAX_VALUES:,} values, with its aliases expanded")
        children: list[tuple[str | int, yaml.Node, yaml.Node]] = []
        if isinstance(node, yaml.MappingNode):
            children = [(key.value if isinstance(key.value, str) else "?", key, value) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            children = [(number, item, item) for number, item in enumerate(node.value)]
        for name, start, value in children:
            repeated = (place := (*at, name)) in self._lines
            self._lines[place] = start.start_mark.line + 1
            if repeated:  # YAML would keep the last one and silently drop a rule.
                raise self.fault("duplicate-key", place, f"`{name}:` is already set above: keep one")
            self._index(value, place)
