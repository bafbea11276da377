"""Pairs and times, as they are typed and as they are shown."""

import json
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import click

Option = Callable[[Callable[..., None]], Callable[..., None]]


def pairs_option(*names: str, help: str, metavar: str = "KEY=VALUE") -> Option:
    """A repeatable option, which the command gets as a dict of the text that was typed."""
    return click.option(*names, metavar=metavar, multiple=True, callback=_pairs, help=f"{help} Repeatable.")


def time_option(name: str, help: str) -> Option:
    return click.option(name, metavar="TIME", callback=_time, help=help)


def parsed(pairs: Mapping[str, str]) -> dict[str, Any] | None:
    """None if there are none, which is how the library is told so."""
    return {key: value_of(text) for key, text in pairs.items()} or None


def value_of(text: str) -> Any:
    """JSON if it is that, and otherwise the text."""
    try:
        value = json.loads(text, parse_constant=str)
    except ValueError:
        return text
    if isinstance(value, int | float) and json.dumps(value) != text:  # An id such as 12e4 is no number.
        return text
    return value


def as_typed(value: Any) -> str:
    """What `value_of` reads as this value."""
    if isinstance(value, str) and value_of(value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def shown(pairs: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={as_typed(value)}" for key, value in pairs.items())


def moment(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))


def _pairs(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for value in values:
        key, equals, text = value.partition("=")
        if not key or not equals:
            raise click.BadParameter(f"write {option.metavar}, not {value!r}")
        if key in pairs:
            raise click.BadParameter(f"{key} is named twice, and can have only one value")
        pairs[key] = text
    return pairs


def _time(context: click.Context, option: click.Parameter, value: str | None) -> datetime | None:
    if value is None:
        return None
    try:
        return datetime.fromisoformat(value)
    except ValueError:
        raise click.BadParameter(f"write a time such as 2026-01-31 or 2026-01-31T09:00Z, not {value!r}") from None
