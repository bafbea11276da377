"""A server's request for input as a question in words, and a person's words as the answer to it."""

import json
from contextlib import suppress
from typing import Any

import yaml
from mcp import types
from pydantic_core import from_json

from durable import Arguments
from harness.tools.mcp.schemas import Schema, Signature

_YES = ("y", "yes", "true", "ok")
_NO = ("n", "no", "false")
DECLINED = types.ElicitResult(action="decline")


class BadAnswer(Exception):
    """The person's words do not fit the form."""


class Form:
    """One request. Raises `BadSchema` if its fields cannot be understood."""

    def __init__(self, params: types.ElicitRequestParams) -> None:
        self._params = params
        self._signature = Signature(
            params.requested_schema if isinstance(params, types.ElicitRequestFormParams) else {}
        )
        self._fields = self._signature.properties

    @property
    def question(self) -> str:
        message = self._params.message
        if isinstance(self._params, types.ElicitRequestURLParams):
            return (
                f"{message}\nIf you trust this address, open it, and answer yes when you are done: {self._params.url}"
            )
        if not self._fields:
            return f"{message}\nAnswer yes or no."
        lines = [self._describe(name) for name in self._fields]
        if len(lines) == 1:
            return f"{message}\nAnswer with {lines[0]}"
        how = 'Answer with `name: value, name: "value"` or a JSON object. The fields are:'
        return "\n".join([message, how, *(f"- {line}" for line in lines)])

    def read(self, words: str) -> types.ElicitResult:
        """The answer for the server. Raises `BadAnswer`."""
        words = words.strip()
        if not self._fields:
            return self._read_consent(words.lower())
        given = self._values_in(words)
        values = {name: _convert(value, self._fields[name]) for name, value in given.items()}
        values = self._signature.with_defaults(values)
        if faults := self._signature.faults(values):
            raise BadAnswer("; ".join(fault.removeprefix("$").lstrip(".: ") for fault in faults))
        try:
            return types.ElicitResult(action="accept", content=values)
        except ValueError:
            raise BadAnswer("a value must be text, a number, yes or no, or a list of texts") from None

    def _describe(self, name: str) -> str:
        field = self._fields[name]
        details = [_kind(field)]
        if "default" in field:
            details.append(f"default {json.dumps(field['default'], ensure_ascii=False)}")
        elif name not in self._signature.schema.get("required", ()):
            details.append("optional")
        line = f"{name} ({'; '.join(details)})"
        if field.get("description"):
            return f"{line}: {field['description']}"
        if field.get("title", name).lower().replace(" ", "_") != name.lower():
            return f"{line}: {field['title']}"
        return line

    def _read_consent(self, word: str) -> types.ElicitResult:
        if word in _NO:
            return DECLINED
        if word and word not in _YES:
            raise BadAnswer("it must be yes or no")
        if isinstance(self._params, types.ElicitRequestURLParams):
            return types.ElicitResult(action="accept")
        return types.ElicitResult(action="accept", content={})

    def _values_in(self, words: str) -> Arguments:
        if not words:
            return {}
        with suppress(ValueError):
            values = json.loads(words)
            if isinstance(values, dict) and values and values.keys() <= self._fields.keys():
                return values
        if len(self._fields) == 1:
            (name,) = self._fields
            return {name: words}
        try:
            # This loader leaves every value as text, so that "no" and "007" mean what their fields say.
            values = yaml.load(words if words.startswith("{") else f"{{{words}}}", yaml.BaseLoader)
        except yaml.YAMLError:
            raise BadAnswer("it is not a list of `name: value`") from None
        if unknown := values.keys() - self._fields.keys():
            raise BadAnswer(f"there is no field {min(unknown)!r}. Put a value that has a comma in quotes")
        return dict(values)


def _kind(field: Schema) -> str:
    if field.get("type") == "array":
        return f"a list with commas, each item {_kind(_items(field))}"
    if choices := _choices(field):
        labels = [str(value) if title == str(value) else f"{value} = {title}" for title, value in choices.items()]
        return "one of " + ", ".join(labels)
    if field.get("type") == "boolean":
        return "yes or no"
    if field.get("type") == "integer":
        return "a whole number"
    if field.get("type") == "number":
        return "a number"
    return str(field.get("format", "text"))


def _items(field: Schema) -> Schema:
    items = field.get("items")
    return items if isinstance(items, dict) else {}


def _choices(field: Schema) -> dict[str, Any]:
    """The values that a field allows, by their titles."""
    values = field.get("enum", [])
    titles = field.get("enumNames") or values
    choices = {str(title): value for title, value in zip(titles, values, strict=False)}
    for option in field.get("oneOf") or field.get("anyOf") or ():
        if isinstance(option, dict) and "const" in option:
            choices[str(option.get("title", option["const"]))] = option["const"]
    return choices


def _convert(value: Any, field: Schema) -> Any:
    """Text as the field's type. What does not convert is left for the schema to refuse."""
    if field.get("type") == "array":
        if isinstance(value, str):
            value = [item.strip() for item in value.split(",")]
        if isinstance(value, list):
            return [_convert(item, _items(field)) for item in value]
    if not isinstance(value, str):
        return value
    choices = _choices(field)
    if value in choices.values():
        return value
    for title, choice in choices.items():
        if value.lower() in (title.lower(), str(choice).lower()):
            return choice
    if field.get("type") == "boolean" and value.lower() in _YES + _NO:
        return value.lower() in _YES
    if field.get("type") in ("integer", "number"):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return from_json(value, allow_inf_nan=False)
    return value
