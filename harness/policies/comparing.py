"""Comparing numbers, dates and times with a bound. A date is its whole day, and a time with no zone is in UTC."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple


class Span(NamedTuple):
    """The first and the last point that a value covers."""

    first: Any
    last: Any


def span(value: object) -> Span:
    """Raises `TypeError` or `ValueError` unless the value is a number, a date, a time, or one of those two as text."""
    if isinstance(value, str):
        value = _parse(value)
    if isinstance(value, datetime):
        moment = value if value.tzinfo else value.replace(tzinfo=UTC)
        return Span(moment, moment)
    if isinstance(value, date):
        return Span(datetime.combine(value, time.min, UTC), datetime.combine(value, time.max, UTC))
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return Span(value, value)
    raise TypeError(f"a {type(value).__name__} has no order")


def neighbours(bound: object) -> list[object]:
    """The dates around a time, or the end of a date, for a parameter that has the other of the two types."""
    if not isinstance(bound, str):
        return []
    try:
        moment = _parse(bound)
    except ValueError:
        return []
    if isinstance(moment, datetime):  # Two days each way, as its zone may put it on another day than UTC does.
        return [moment.date() + timedelta(days) for days in range(-2, 3)]
    return [datetime.combine(moment, time.max)]


def _parse(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return datetime.fromisoformat(text)
