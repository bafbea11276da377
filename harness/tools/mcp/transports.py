"""The two kinds of server."""

import os
import re
import threading
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from durable import UsageError, in_thread

Note: TypeAlias = Callable[[str], None]


@dataclass(frozen=True)
class _Server:
    name: str
    approval: bool | Collection[str] = field(default=False, kw_only=True)
    trust_hints: bool = field(default=False, kw_only=True)
    timeout: float = field(default=300, kw_only=True)
    connect_timeout: float = field(default=60, kw_only=True)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", self.name):
            raise UsageError(f"MCP server name {self.name!r}: use 1 to 32 ASCII letters, digits, _ or -")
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

    @property
    def secrets(self) -> list[str]:
        return list(self.env.values())

    @asynccontextmanager
    async def streams(self, note: Note) -> AsyncIterator[Any]:
        """The SDK's transport. `note` is told each line of the server's stderr."""
        program, *args = (os.fspath(part) for part in self.command)
        parameters = StdioServerParameters(command=program, args=args, env=dict(self.env), cwd=os.fspath(self.cwd))
        reading, writing = os.pipe()

        def drain() -> None:
            with open(reading, errors="replace") as stderr:
                while line := stderr.readline(4000):
                    note(line.rstrip())

        (thread := threading.Thread(target=drain, name="mcp-stderr", daemon=True)).start()
        try:
            with open(writing, "w") as stderr:
                async with stdio_client(parameters, stderr) as streams:
                    stderr.close()
                    yield streams
        except Exception:
            await in_thread(thread.join, 1)  # Its last words are usually the reason.
            raise


@dataclass(frozen=True)
class Http(_Server):
    """A server to reach over streamable HTTP."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.url.startswith(("http://", "https://")):
            raise UsageError(f"MCP server {self.name}: the URL must start with https:// or http://")

    @property
    def secrets(self) -> list[str]:
        return [self.url, *(word for value in self.headers.values() for word in value.split())]

    @asynccontextmanager
    async def streams(self, note: Note) -> AsyncIterator[Any]:
        """The SDK's transport. `note` is told of each failing status, which the SDK's errors leave out."""

        async def check(response: httpx2.Response) -> None:
            if response.is_error:
                note(f"HTTP {response.status_code} {response.reason_phrase}")

        timeout = httpx2.Timeout(self.connect_timeout, read=None)
        async with (
            httpx2.AsyncClient(headers=self.headers, timeout=timeout, event_hooks={"response": [check]}) as client,
            streamable_http_client(self.url, http_client=client, keep_open_on_network_error=True) as streams,
        ):
            yield streams
