"""From a store's URL to libpq's settings, with no password in any error."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from durable.errors import UsageError

_DEFAULTS = {
    "fallback_application_name": "pigo-harness",
    # With these, a server that vanishes shows as a broken connection while there is time left to try another.
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
}
_MALFORMED = (
    "the store's URL is not postgresql://user:password@host:port/database?option=value: "
    "check its options, and percent-encode any @, / or % in the password"
)


def parse(url: str, *, connect_seconds: float) -> dict[str, Any]:
    given = _settings_in(url)
    if given is None or _has_spilled(given):
        raise UsageError(_MALFORMED)
    return {**_DEFAULTS, "connect_timeout": round(connect_seconds), **given, "client_encoding": "utf8"}


def describe(settings: dict[str, Any]) -> str:
    return f"PostgreSQL at {settings.get('host', '')}:{settings.get('port', 5432)}/{settings.get('dbname', '')}"


def _settings_in(url: str) -> dict[str, Any] | None:
    try:
        return conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):  # These quote the URL, so they may not even be an error's context.
        return None


def _has_spilled(settings: dict[str, Any]) -> bool:
    """A bare "@" or "/" in a password spills the rest of it into the parts that errors name."""
    if "@" in settings.get("host", "") or "@" in settings.get("dbname", ""):
        return True
    return not re.fullmatch(r"[\d,]*", settings.get("port", ""))
