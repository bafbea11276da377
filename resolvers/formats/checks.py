"""One of a case's `assertions`: a sentence for a model to grade, or an exact check."""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias

from resolvers.artifacts import plain_key

Kind: TypeAlias = Literal["graded", "contains", "equals", "regex", "file_exists", "called"]

# Each type that may be written, as its kind and whether it is negated.
_TYPES: dict[str, tuple[Kind, bool]] = {
    "contains": ("contains", False),
    "not_contains": ("contains", True),
    "equals": ("equals", False),
    "regex": ("regex", False),
    "not_regex": ("regex", True),
    "file_exists": ("file_exists", False),
    "file_not_exists": ("file_exists", True),
    "called": ("called", False),
    "not_called": ("called", True),
}
_BY_PLAIN_NAME = {plain_key(name): name for name in _TYPES}
_SENTENCES = ("text", "description", "assertion", "expectation", "check", "criteria")
_LABELS = ("id", "name", *_SENTENCES)


@dataclass(frozen=True)
class Check:
    """`text` says it in words. A check of text looks in the `file` if it has one, and otherwise in the answer.

    `value` is the text, the pattern, the file's path or the tool's name.
    """

    kind: Kind
    text: str
    value: str = ""
    negated: bool = False
    file: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)


def check_of(written: object) -> Check:
    """Raises ValueError with what to mend."""
    if isinstance(written, str) and written.strip():
        return Check("graded", written.strip())
    if not isinstance(written, dict):
        raise ValueError(f'an assertion is a sentence, or an object with a "type" and a "value", not {shown(written)}')
    fields = {plain_key(key): value for key, value in written.items() if value is not None}
    if "value" in fields:
        return _exact(fields)
    for name in _SENTENCES:
        if isinstance(fields.get(name), str) and fields[name].strip():
            return Check("graded", fields[name].strip())
    raise ValueError(f'give the assertion {shown(written)} a "value" to check, or a "text" for a model to grade')


def shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 80 else text[:79] + "…"


def _exact(fields: Mapping[str, Any]) -> Check:
    name = _type_named(fields.get("type"))
    kind, negated = _TYPES[name]
    value = fields["value"]
    if not isinstance(value, str) or not value:
        raise ValueError(f'the "value" of {name} is some text in quotes, not {shown(value)}')
    extra = {"called": "arguments", "file_exists": ""}.get(kind, "file")
    # A field that is passed over, such as "case_sensitive", would change what passes.
    if unknown := [key for key in fields if key not in ("type", "value", extra, *_LABELS)]:
        allowed = f'"type", "value" and "{extra}"' if extra else '"type" and "value"'
        raise ValueError(f"{name} takes {allowed}: remove {shown(unknown[0])}")

    if kind == "file_exists":
        return Check(kind, f"{name} {value}", _inside(value), negated)
    if kind == "called":
        arguments = fields.get("arguments", {})
        if not isinstance(arguments, dict):
            raise ValueError(f'the "arguments" of {name} are an object, not {shown(arguments)}')
        text = f"{name} {value} {json.dumps(arguments, ensure_ascii=False)}" if arguments else f"{name} {value}"
        return Check(kind, text, value, negated, arguments=arguments)
    if kind == "regex":
        try:
            re.compile(value)
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"mend the pattern {shown(value)}: {error}") from None
    file = _inside(fields["file"]) if "file" in fields else ""
    text = f"{file or 'the answer'} {name} {json.dumps(value, ensure_ascii=False)}"
    return Check(kind, text, value, negated, file)


def _type_named(written: object) -> str:
    if not isinstance(written, str):
        raise ValueError(f'an assertion that has a "value" needs a "type": one of {", ".join(_TYPES)}')
    if name := _BY_PLAIN_NAME.get(plain_key(written)):
        return name
    near = get_close_matches(written.lower(), _TYPES, 1, 0.8)
    remedy = f'did you mean "{near[0]}"?' if near else f"use one of {', '.join(_TYPES)}"
    raise ValueError(f"there is no type of assertion {shown(written)}: {remedy}")


def _inside(written: object) -> str:
    path = posixpath.normpath(written.replace("\\", "/")) if isinstance(written, str) else "."
    if path in (".", "..") or path.startswith(("/", "../", "~")) or "\0" in path:
        raise ValueError(f"name a file inside the workspace, by a relative path, not {shown(written)}")
    return path
