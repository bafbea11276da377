"""How a host describes the two kinds of server."""

import inspect
import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import httpx2

from durable import UsageError, in_thread

Headers: TypeAlias = Mapping[str, str]


@dataclass(frozen=True)
class _Server:
    name: str
    approval: bool | Collection[str] = field(default=False, kw_only=True)
    trust_hints: bool = field(default=False, kw_only=True)
    timeout: float = field(default=300, kw_only=True)
    connect_timeout: float = field(default=60, kw_only=True)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise UsageError(f"MCP server name {self.name!r}: use 1 to 64 ASCII letters, digits, _ or -")
        if isinstance(self.approval, str):
            raise UsageError(f"MCP server {self.name}: approval takes True or a list: approval=[{self.approval!r}]")
        if self.timeout <= 0 or self.connect_timeout <= 0:
            raise UsageError(f"MCP server {self.name}: timeout and connect_timeout are seconds, above 0")


@dataclass(frozen=True)
class Stdio(_Server):
    """A server to start, with no shell. Its environment is `env` and a few basics such as PATH and HOME."""

    command: Sequence[str | os.PathLike[str]] = field(repr=False)
    env: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    cwd: str | os.PathLike[str] = field(default_factory=os.getcwd, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.command, str | os.PathLike) or not self.command:
            raise UsageError(f"MCP server {self.name}: the command is a list, such as ['python', 'server.py']")
        if not all(isinstance(value, str) for value in self.env.values()):
            raise UsageError(f"MCP server {self.name}: every value in env must be a string")


@dataclass(frozen=True)
class Http(_Server):
    """A server to reach over streamable HTTP.

    `headers` may be a sync or async function that gives them. `auth` takes one of the SDK's OAuth providers.
    """

    url: str = field(repr=False)
    headers: Headers | Callable[[], Headers | Awaitable[Headers]] = field(
        default_factory=dict, kw_only=True, repr=False
    )
    auth: httpx2.Auth | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"MCP server {self.name}: the URL must start with https:// or http://")
        if not isinstance(self.auth, httpx2.Auth | None):
            raise UsageError(f"MCP server {self.name}: auth takes an httpx2.Auth, such as those in mcp.client.oauth")
        if not callable(self.headers):
            _checked(self, self.headers)


async def current_headers(server: Stdio | Http) -> dict[str, str]:
    """The headers to send now."""
    if isinstance(server, Stdio):
        return {}
    if not callable(server.headers):
        return _checked(server, server.headers)
    if inspect.iscoroutinefunction(server.headers):
        return _checked(server, await server.headers())
    headers = await in_thread(server.headers)
    if inspect.isawaitable(headers):  # As from a lambda that calls an async function.
        headers = await headers
    return _checked(server, headers)


def _checked(server: Http, headers: object) -> dict[str, str]:
    """The HTTP library would refuse a bad value too, but its error quotes the value."""
    if not isinstance(headers, Mapping):
        raise UsageError(f"MCP server {server.name}: headers are a dict, or a function that returns one")
    checked = {}
    for name, value in headers.items():
        if not isinstance(value, str) or not re.fullmatch(r"[\t -~]*", value.strip()):
            raise UsageError(f"MCP server {server.name}: the header {name} must be one line of ASCII text")
        checked[name] = value.strip()
    return checked
