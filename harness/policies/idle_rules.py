"""Finding the parts of a rule that can match no call of a build's tools."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic_core import to_jsonable_python

from durable import AnyTool, Json
from harness.policies import conditions
from harness.policies.rules import Rule
from harness.tool_names import advice
from resolvers import Diagnostic

_GLOB_FOR_A_NUMBER = re.compile(r"[-+\d.e*?\[\]!]+")
_NOT_IN_PATH_GLOBS = {
    r"^!": "a glob cannot be negated, so use a function",
    r"^\$\{?[A-Z]": "variables are not expanded, so write the path itself, or ~",
    r"\\[\w.*]": "write / between folders",
}


def diagnose(rule: Rule, tools: Sequence[AnyTool]) -> Iterator[Diagnostic]:
    """A warning for what matches nothing here but might in another build, and an error for what a run will refuse."""
    for fault in _idle_names(rule, tools):
        yield rule.origin.warning(f"{rule} {fault}")
    named = [tool for tool in tools if rule.names(tool.name)]
    misfits = [misfit for misfit in map(rule.misfit, named) if misfit]
    for misfit in misfits:
        yield Diagnostic("unknown-argument", rule.origin.file, rule.origin.line, misfit)
    if named and not misfits:
        for fault in _idle_conditions(rule, named):
            yield rule.origin.warning(f"{rule} {fault}")


def _idle_names(rule: Rule, tools: Sequence[AnyTool]) -> Iterator[str]:
    names = [tool.name for tool in tools]
    for written in rule.tools:
        if written != "*" and not any(rule.stands_for(written, name) for name in names):
            yield f"names {written!r}, which matches no tool of this build: {advice(written, names)}"


def _idle_conditions(rule: Rule, named: Sequence[AnyTool]) -> Iterator[str]:
    fitting = [tool for tool in named if not rule.lacking(tool)]
    if not fitting:
        known = sorted({name for tool in named for name in tool.parameters.get("properties", {})})
        yield f"matches no call, as none of its tools has {' and '.join(rule.arguments)}: they have {known}"
    elif rule.effect == "allow":
        if rule.reason and any("reason" in tool.parameters.get("properties", {}) for tool in fitting):
            yield "takes reason= as its own, and not as a condition: test that argument with when="
    else:
        for name, given in rule.arguments.items():
            alternatives = conditions.listed(given)
            if not alternatives:
                yield f"matches no call, as {name}= is an empty list"
            for condition in alternatives:
                obstacles = [_obstacle(condition, name, tool) for tool in fitting]
                if all(obstacles):
                    yield f"has {name}={condition!r}, which never holds: {obstacles[0]}"


def _obstacle(condition: object, name: str, tool: AnyTool) -> str | None:
    """Why no value of the tool's argument can meet the condition."""
    if callable(condition):
        return None
    is_path = name == "path" or name in tool.paths
    if isinstance(condition, str) and condition.startswith("^") and (is_path or name == "command"):
        return "this takes a glob and not a regular expression, so drop the ^ and write * for any text"
    if isinstance(condition, str) and is_path:
        for mistake, remedy in _NOT_IN_PATH_GLOBS.items():
            if re.search(mistake, condition):
                return remedy
    shapes = list(_shapes(tool.parameters["properties"][name], tool.parameters.get("$defs", {})))
    if not shapes or any(_can_meet(condition, name, shape) for shape in shapes):
        return None
    takes = dict.fromkeys(repr(shape["enum"]) if "enum" in shape else f"any {shape['type']}" for shape in shapes)
    return f"{tool.name} takes {' or '.join(takes)}, so give such a value, a glob for one, or a function"


def _shapes(schema: Json, definitions: dict[str, Json]) -> Iterator[dict[str, Json]]:
    """What the argument, or an item of it, may be: each time an `enum`, one `type`, or anything, as `{}`."""
    if not isinstance(schema, dict):
        yield {}
        return
    if schema.get("default", ...) is None:  # A default need not be of the argument's type.
        yield {"enum": [None]}
    kind = schema.get("type")
    if "$ref" in schema:
        key = schema["$ref"].removeprefix("#/$defs/")
        others = {name: item for name, item in definitions.items() if name != key}  # A type may contain itself.
        yield from _shapes(definitions.get(key), others)
    elif "anyOf" in schema:
        for option in schema["anyOf"]:
            yield from _shapes(option, definitions)
    elif "enum" in schema:
        yield {"enum": schema["enum"]}
    elif "const" in schema:
        yield {"enum": [schema["const"]]}
    elif kind == "boolean":
        yield {"enum": [True, False]}
    elif kind == "null":
        yield {"enum": [None]}
    elif kind == "array" and "prefixItems" not in schema:
        yield from _shapes(schema.get("items"), definitions)
    elif kind in ("string", "integer", "number"):
        yield {"type": kind}
    else:
        yield {}


def _can_meet(condition: object, name: str, shape: dict[str, Json]) -> bool:
    if "enum" in shape:
        return any(conditions.may_meet([condition], name, value, Path("/"), is_path=False) for value in shape["enum"])
    if not shape:
        return True
    if shape["type"] == "string":
        return not isinstance(to_jsonable_python(condition, fallback=str), bool | dict | list | None)
    return _GLOB_FOR_A_NUMBER.fullmatch(conditions.json_text(condition)) is not None
