"""Mending the slips in a model's arguments that have one safe reading. The tool's JSON Schema says which those are."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic_core import from_json, to_json

from durable.entries import Json
from durable.errors import ToolError
from durable.tools.definition import Arguments, Call

DEEPEST = 100
"""How deep arguments may nest: well inside what the parsers of a stored entry and of a request take."""
_TYPE_NAMES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}


def repaired(call: Call) -> Call:
    """The call with valid arguments. Raises `ToolError` if there is no safe way to make them so.

    What the tool accepts is changed as little as can be, for it may give `null` a meaning that its schema does not
    show: in a merge patch it removes a key, though never inside a list.
    """
    if any(map(_may_hold_a_slip, call.arguments.values())):
        call = _mended(call, was_refused=False)
    try:
        _ = call.values  # Reading them validates them.
    except ToolError:
        call = _mended(call, was_refused=True)
        _ = call.values
    return call


def edited(call: Call, changes: Arguments) -> Call:
    """The call with the arguments that a person has changed. Raises `ToolError` if it is then not valid."""
    known = {*call.tool.parameters.get("properties", ()), *call.arguments}
    unknown = [name for name in changes if name not in known]
    if unknown:  # A tool that ignored a misspelt name would act on the very value that was meant to go.
        raise ToolError(f"{call.name} has no argument {unknown[0]!r}. It has: {', '.join(sorted(known)) or 'none'}.")
    return repaired(replace(call, arguments={**call.arguments, **changes}))


def nests_too_deep(value: Json, levels: int = DEEPEST) -> bool:
    if not isinstance(value, dict | list):
        return False
    if levels == 0:
        return True
    items = value.values() if isinstance(value, dict) else value
    return any(nests_too_deep(item, levels - 1) for item in items)


def _may_hold_a_slip(value: Json) -> bool:
    """Most calls have only plain text and numbers, and are spared the walk."""
    if isinstance(value, str):
        return value.lstrip().startswith(("[", "{"))
    return isinstance(value, list | dict)


def _mended(call: Call, *, was_refused: bool) -> Call:
    schema = call.tool.parameters
    arguments = _Repair(schema, reads_scalars=was_refused, drops_nulls=was_refused).of(
        call.arguments, [schema], DEEPEST
    )
    return replace(call, arguments=arguments)


@dataclass(frozen=True)
class _Repair:
    """Walks a value beside `schemas`, all that might describe it. Whatever any of them allows is left as it is."""

    root: Json
    reads_scalars: bool
    drops_nulls: bool

    def of(self, value: Json, schemas: list[Json], levels: int) -> Json:
        if not isinstance(value, str | list | dict):
            return value
        forms = self._forms(schemas)
        if isinstance(value, str):
            value = self._read(value, forms, levels)
        if isinstance(value, list):
            arrays = _allowing(value, forms)
            inside = replace(self, drops_nulls=True)
            return [inside.of(item, _of_item(arrays, position), levels - 1) for position, item in enumerate(value)]
        if isinstance(value, dict):
            return self._of_object(value, _allowing(value, forms), levels)
        return value

    def _read(self, text: str, forms: list[Json], levels: int) -> Json:
        """The value that the text spells, if that is allowed here and text is not."""
        if _allowing(text, forms):
            return text
        try:
            # Parsed twice, because a number such as 1e999 becomes an infinity, which could not be stored or shown.
            value = from_json(to_json(from_json(text)), allow_inf_nan=False)
        except ValueError:
            return text
        is_wanted = self.reads_scalars or isinstance(value, list | dict)
        if is_wanted and _allowing(value, forms) and not nests_too_deep(value, levels):
            return value
        return text

    def _of_object(self, value: dict[str, Json], objects: list[Json], levels: int) -> dict[str, Json]:
        mended = {}
        for name, item in value.items():
            if item is None and self.drops_nulls and self._null_means_absent(name, objects):
                continue
            mended[name] = self.of(item, _of_property(objects, name), levels - 1)
        return mended

    def _null_means_absent(self, name: str, objects: list[Json]) -> bool:
        """In a mapping with keys of the model's own choice, it may rather mean "remove this one"."""
        is_named = any(name in form.get("properties", {}) for form in objects)
        has_fixed_keys = bool(objects) and all(form.get("additionalProperties") is False for form in objects)
        return (is_named or has_fixed_keys) and not _allowing(None, self._forms(_of_property(objects, name)))

    def _forms(self, schemas: list[Json]) -> list[Json]:
        return [form for schema in schemas for form in self._alternatives(schema, frozenset())]

    def _alternatives(self, schema: Json, followed: frozenset[str]) -> Iterator[Json]:
        """The schema with its references followed, as one plain schema for each branch of its unions."""
        if not isinstance(schema, dict):
            if schema is not False:
                yield {}
            return
        branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference not in followed:
            followed |= {reference}
            branches.append(self._look_up(reference))
        if not branches:
            yield schema
        for branch in branches:
            for form in self._alternatives(branch, followed):
                properties = {**schema.get("properties", {}), **form.get("properties", {})}
                yield {**schema, **form, "properties": properties}

    def _look_up(self, reference: str) -> Json:
        """What a reference within the schema points at. Any other allows everything, so that nothing is changed."""
        if not reference.startswith("#/") and reference != "#":
            return {}
        target = self.root
        for key in reference.split("/")[1:]:
            if not isinstance(target, dict):
                return {}
            target = target.get(key.replace("~1", "/").replace("~0", "~"), {})
        return target


def _allowing(value: Json, forms: list[Json]) -> list[Json]:
    """The forms that allow a value of this type."""
    name = _TYPE_NAMES[type(value)]
    return [form for form in forms if name in _types_of(form)]


def _types_of(form: Json) -> list[str]:
    declared = form.get("type")
    if isinstance(declared, str):
        declared = [declared]
    if isinstance(declared, list):
        return [*declared, "integer"] if "number" in declared else declared
    if "const" in form:
        return [_TYPE_NAMES.get(type(form["const"]), "string")]
    if "enum" in form:
        return [_TYPE_NAMES.get(type(choice), "string") for choice in form["enum"]]
    return list(_TYPE_NAMES.values())


def _of_item(arrays: list[Json], position: int) -> list[Json]:
    schemas = []
    for form in arrays:
        leading = form.get("prefixItems", ())
        schemas.append(leading[position] if position < len(leading) else form.get("items", {}))
    return schemas


def _of_property(objects: list[Json], name: str) -> list[Json]:
    named = [form["properties"][name] for form in objects if name in form.get("properties", {})]
    if named:
        return named
    schemas = []
    for form in objects:
        schemas += form.get("patternProperties", {}).values()
        schemas.append(form.get("additionalProperties", {}))
    return schemas
