"""A server's JSON Schema, in whatever dialect, as one that providers take and that checks arguments."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator, SchemaError  # type: ignore[import-untyped]
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from durable import Arguments
from harness.tools.mcp.names import parameter_names

Schema: TypeAlias = dict[str, Any]
_TYPE_NAMES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_RENAMED_KEYWORDS = {"divisibleBy": "multipleOf", "extends": "allOf"}


class BadSchema(Exception):
    """The schema is not valid, or is not that of an object."""


class Signature:
    """A tool's parameters, or a form's fields. `schema` has the server's names, and `parameters` the model's."""

    def __init__(self, written: object) -> None:
        self.schema = _read(written)
        self._checker = Draft202012Validator(self.schema, registry=Registry())  # The default would download a $ref.
        self.properties: dict[str, Schema] = self.schema.get("properties", {})
        self._shown = parameter_names(self.properties)
        self._real = {alias: name for name, alias in self._shown.items()}

    @property
    def parameters(self) -> Schema:
        # OpenAI refuses these two at the top of a schema. They are still checked.
        parameters = {keyword: value for keyword, value in self.schema.items() if keyword not in ("not", "enum")}
        parameters["properties"] = {self._shown[name]: node for name, node in self.properties.items()}
        if "required" in self.schema:
            parameters["required"] = [self._shown.get(name, name) for name in self.schema["required"]]
        return parameters

    def with_real_names(self, arguments: Arguments) -> Arguments:
        return {self._real.get(name, name): value for name, value in arguments.items()}

    def with_defaults(self, values: Arguments) -> Arguments:
        """The values with the top-level defaults filled in, unless that would make them invalid."""
        defaults = {}
        for name, node in self.properties.items():
            if "default" in node and self._checker.evolve(schema=node).is_valid(node["default"]):
                defaults[name] = deepcopy(node["default"])
        filled = defaults | values
        return filled if self._checker.is_valid(filled) else values

    def faults(self, values: Arguments) -> list[str]:
        """A line for each way in which the values miss the schema."""
        # A message starts with the value, which may be long, and ends with what is wrong.
        return [f"{fault.json_path}: {fault.message[-300:]}" for fault in self._checker.iter_errors(values)][:20]


def _read(written: object) -> Schema:
    if not isinstance(written, dict):
        raise BadSchema("it is not a JSON object")
    try:
        schema = deepcopy(written)
        if schema.get("properties") == []:  # How PHP writes an empty object.
            del schema["properties"]
        references = list(_modernise(schema))
        if "object" not in _as_list(schema.get("type", "object")):
            raise BadSchema(f"it describes {schema['type']!r}, not an object")
        schema["type"] = "object"
        Draft202012Validator.check_schema(schema, format_checker=None)
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
        for reference in references:
            resolver.lookup(reference)
    except (SchemaError, Unresolvable, RecursionError, TypeError, ValueError) as error:
        raise BadSchema(str(error).partition("\n")[0][:300]) from None
    return schema


def _modernise(node: object) -> Iterator[str]:
    """Rewrite a schema and all that it holds, in place, and yield the references in it."""
    if not isinstance(node, dict):
        return
    _drop_noise(node)
    _modernise_type(node)
    _modernise_object(node)
    _modernise_array(node)
    _modernise_bounds(node)
    _drop_foreign_patterns(node)
    if "$ref" in node:
        node["$ref"] = re.sub(r"/items/(\d+)", r"/prefixItems/\1", node["$ref"])
        yield node["$ref"]
    try:
        children = list(DRAFT202012.subresources_of(node))
    except (AttributeError, TypeError):  # It is malformed, which `check_schema` explains.
        return
    for child in children:
        yield from _modernise(child)


def _drop_noise(node: Schema) -> None:
    """Keywords that say nothing, or that have changed their name or form."""
    node.pop("$schema", None)
    for keyword, value in list(node.items()):
        if value is None and keyword not in ("default", "const"):
            del node[keyword]
    if re.match(r"#.", str(node.get("$id"))):
        label = node.pop("$id")[1:]
        if re.fullmatch(r"[A-Za-z_][\w.-]*", label):
            node["$anchor"] = label
    for old, new in _RENAMED_KEYWORDS.items():
        if old in node:
            node.setdefault(new, node.pop(old))
    for keyword in ("allOf", "examples"):
        if keyword in node:
            node[keyword] = _as_list(node[keyword])


def _modernise_type(node: Schema) -> None:
    """Draft 3's "any", OpenAPI's `nullable`, and type names as Python or Gemini writes them."""
    if "type" not in node:
        return
    written = _as_list(node["type"])
    if not all(isinstance(name, str) for name in written):
        return
    names = [_TYPE_NAMES.get(name.lower(), name.lower()) for name in written]
    if node.pop("nullable", False) is True:
        names.append("null")
    names = list(dict.fromkeys(names))
    if "any" in names:
        del node["type"]
    elif len(names) == 1:
        node["type"] = names[0]
    else:
        node["type"] = names


def _modernise_object(node: Schema) -> None:
    """Draft 3's `required: true` on a property, `dependencies`, and `true` as a property's schema."""
    if isinstance(node.get("required"), bool):  # If this is a property, its parent has already taken note.
        del node["required"]
    properties = node.get("properties")
    if isinstance(properties, dict):
        for name, child in properties.items():
            if isinstance(child, bool):
                properties[name] = {} if child else {"not": {}}
            elif isinstance(child, dict) and child.get("required") is True:
                node["required"] = [*node.get("required", []), name]
    if isinstance(node.get("required"), list):
        node["required"] = list(dict.fromkeys(node["required"]))
    if isinstance(node.get("dependencies"), dict):
        for name, needs in node.pop("dependencies").items():
            if isinstance(needs, list | str):
                node.setdefault("dependentRequired", {})[name] = _as_list(needs)
            else:
                node.setdefault("dependentSchemas", {})[name] = needs


def _modernise_array(node: Schema) -> None:
    """A tuple was a list of `items`. OpenAI refuses an array that has none."""
    if isinstance(node.get("items"), list):
        positions = node.pop("items")
        if positions:
            node["prefixItems"] = positions
        node["items"] = node.pop("additionalItems", {})
    if "array" in _as_list(node.get("type")):
        node.setdefault("items", {})


def _modernise_bounds(node: Schema) -> None:
    """In draft 4, `exclusiveMinimum` was a flag on `minimum`."""
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool):
            is_exclusive = node.pop(exclusive)
            if is_exclusive and bound in node:
                node[exclusive] = node.pop(bound)


def _drop_foreign_patterns(node: Schema) -> None:
    """Those in JavaScript's dialect are left for the server to check."""
    if "pattern" in node and not _compiles(node["pattern"]):
        del node["pattern"]
    if not all(_compiles(pattern) for pattern in node.get("patternProperties", ())):
        del node["patternProperties"]
        node.pop("additionalProperties", None)


def _compiles(pattern: object) -> bool:
    try:
        re.compile(str(pattern))
    except re.error:
        return False
    return True


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
