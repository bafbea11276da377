"""Lone surrogates, which Python allows in a string but neither UTF-8 nor any provider accepts."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")


def clean(value: Any) -> Any:
    """A copy of some text, JSON or a dataclass, with U+FFFD in place of each lone surrogate."""
    match value:
        case str() if _SURROGATE.search(value):
            return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case dict():
            return {clean(key): clean(item) for key, item in value.items()}
        case list() | tuple():
            return type(value)(map(clean, value))
    if is_dataclass(value) and not isinstance(value, type):
        cleaned = {field.name: clean(getattr(value, field.name)) for field in fields(value)}
        return replace(value, **cleaned)
    return value
