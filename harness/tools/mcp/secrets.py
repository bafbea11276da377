"""Keeping what a server was given to prove who we are out of errors, logs and results."""

import json
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from itertools import pairwise
from typing import Any
from urllib.parse import unquote, urlsplit

from durable import looks_like_a_key, names_a_secret, redact
from harness.tools.mcp.servers import Http, Stdio

# A placeholder such as "postgres" or "disabled". Hiding it would damage every result that has the word.
_PLAIN_WORD = re.compile(r"[a-z]{1,11}")
_MOST_RECENT_HEADERS = 200
_LIBRARY_LOGGERS = (
    "client",
    "httpcore2.http11",
    "httpx2",
    "mcp.client.auth.oauth2",
    "mcp.client.oauth",
    "mcp.client.stdio",
    "mcp.client.streamable_http",
    "mcp.shared.jsonrpc_dispatcher",
)


class Secrets:
    """One server's. Errors and logs show none of its variables' or headers' values.

    A result keeps those that are plain settings, such as a folder or a region, since the model may have to use them.
    """

    def __init__(self, server: Stdio | Http) -> None:
        self._keys: list[str] = []
        self._values: list[str] = []
        self._recent_headers: dict[tuple[str, str], list[str]] = {}
        if isinstance(server, Http):
            self._values.append(server.url)
            self._keys += _keys_in_url(server.url)
            return
        for name, value in server.env.items():
            self._values += [value, *value.splitlines()]
            self._keys += _keys_in(name, value)
        self._keys += _keys_in_command([os.fspath(part) for part in server.command])

    def learn(self, headers: Mapping[str, str]) -> None:
        """Note headers that are being sent. A token may be new each time, so only the latest are remembered."""
        recent = dict(self._recent_headers)  # A copy, because other threads read it.
        for name, value in headers.items():
            recent.pop((name, value), None)
            words = re.split(r"[\s;,=]+", value)  # "Bearer abc" and "id=abc; theme=dark" both hold the key "abc".
            recent[name, value] = [key for word in words for key in _keys_in(name, word)]
        self._recent_headers = dict(list(recent.items())[-_MOST_RECENT_HEADERS:])

    def hide_in_result(self, text: str) -> str:
        return redact(text, [key for key in self._all_keys() if not _PLAIN_WORD.fullmatch(key)])

    def hide_in_json(self, value: Any) -> Any:
        """Like `hide_in_result`, for each text in a JSON value."""
        if isinstance(value, dict):
            return {key: self.hide_in_json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_in_json(item) for item in value]
        return self.hide_in_result(value) if isinstance(value, str) else value

    def hide_in_error(self, text: str) -> str:
        headers = [value for _name, value in self._recent_headers]
        return redact(text, [*self._all_keys(), *self._values, *headers])

    def explain(self, error: BaseException) -> str:
        """An error's text, fit to be shown."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return self.hide_in_error(str(error) or type(error).__name__)

    def _all_keys(self) -> list[str]:
        keys = self._keys + [key for found in self._recent_headers.values() for key in found]
        as_in_json = [json.dumps(key)[1:-1] for key in keys]
        return keys + as_in_json


def _keys_in(name: str, value: str) -> list[str]:
    """The parts of a named value that may be secret."""
    if re.match(r"[\w+]+://", value):
        return _keys_in_url(value)
    if names_a_secret(name):
        return [value, *value.splitlines()]
    is_a_path = os.path.isabs(value) and os.path.exists(os.path.dirname(value))
    if looks_like_a_key(value) and not is_a_path:
        return [value, *re.findall(r"[\w+/=.-]{20,}", value)]
    return []


def _keys_in_url(url: str) -> list[str]:
    with suppress(ValueError):
        parts = urlsplit(url)
        user_and_password, _, _host = parts.netloc.rpartition("@")
        keys = [user_and_password, parts.password or ""]
        keys += [segment for segment in parts.path.split("/") if looks_like_a_key(segment)]
        for pair in parts.query.split("&"):
            name, _, value = pair.partition("=")
            keys += _keys_in(name, value)
        return keys + [unquote(key) for key in keys]
    return [url]


def _keys_in_command(command: list[str]) -> list[str]:
    """Those in a URL, and in an option such as `--token abc` or `--api-key=abc`."""
    keys = []
    for previous, argument in pairwise(command):
        if argument.startswith("-"):
            option, _, value = argument.partition("=")
        else:
            option, value = previous, argument
        is_named_secret = option.startswith("-") and names_a_secret(option)
        if is_named_secret or "://" in value:
            keys += _keys_in(option, value)
    return keys


secrets_at_work = ContextVar[Secrets | None]("secrets_at_work", default=None)
"""Set in the tasks that talk to a server."""


def _hide_in_record(record: logging.LogRecord) -> bool:
    """The libraries log URLs and whole messages. Records of their other users are left as they are."""
    secrets = secrets_at_work.get()
    if secrets is None:
        return True
    message = record.getMessage()
    if record.exc_info and record.exc_info[0]:
        # A parser's error quotes only part of its input, and part of a key cannot be recognised.
        message += f" ({record.exc_info[0].__name__})"
    record.msg = secrets.hide_in_error(message)
    record.args = ()
    record.exc_info = None
    return True


for _name in _LIBRARY_LOGGERS:
    logging.getLogger(_name).addFilter(_hide_in_record)
