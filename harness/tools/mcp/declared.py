"""The servers that files declare. A harness connects each once, and all its agents share that."""

import asyncio
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from durable import AnyTool, UsageError, verb
from harness.scripts import variables_of
from harness.tools.mcp.connection import Connection
from harness.tools.mcp.errors import McpError
from harness.tools.mcp.listing import Listing
from harness.tools.mcp.servers import Http, Stdio
from harness.tools.mcp.tools import tools_of
from resolvers import Diagnostic, Server

__all__ = ["Pool"]

_SECONDS_BEFORE_A_RETRY = 60
_VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[^}]+?)(?::-(?P<default>[^}]*))?\}")


@dataclass(frozen=True)
class _Attempt:
    connection: Connection
    listing: asyncio.Task[Listing | McpError]
    at: float

    def may_be_repeated(self) -> bool:
        if self.listing.get_loop() is not asyncio.get_running_loop():  # The process has forked since.
            return True
        has_failed = self.listing.done() and isinstance(self.listing.result(), McpError)
        return has_failed and time.monotonic() > self.at + _SECONDS_BEFORE_A_RETRY


class Pool:
    """Connections by server and project. Finish `tools` with `.wait()`, which keeps them all on one loop."""

    def __init__(self) -> None:
        self._attempts: dict[tuple[str, str], _Attempt] = {}

    @verb
    async def tools(self, servers: Sequence[Server], workdir: Path) -> tuple[Sequence[AnyTool], list[Diagnostic]]:
        """The servers' tools, and a diagnostic for each server or tool that is left out."""
        attempts: list[tuple[Server, _Attempt]] = []
        problems = []
        for server in servers:
            try:
                attempts.append((server, self._attempt(server, variables_of(server, workdir))))
            except (UsageError, OSError) as error:
                problems.append(_problem(server, f"the MCP server {server.key!r} is left out: {error}"))
        listings: dict[Connection, Listing] = {}
        for server, attempt in attempts:
            listing = await asyncio.shield(attempt.listing)
            if isinstance(listing, McpError):
                problems.append(_problem(server, str(listing)))
            else:
                listings[attempt.connection] = listing
                problems += [_problem(server, f"MCP server {server.key}: {text}") for text in listing.problems]
        return tools_of(listings), problems

    async def close(self) -> None:
        """Disconnect, and end the processes that were started."""
        attempts, self._attempts = self._attempts, {}
        await asyncio.gather(*(attempt.connection.close() for attempt in attempts.values()))

    def _attempt(self, server: Server, variables: Mapping[str, str]) -> _Attempt:
        key = (server.digest, variables["CLAUDE_PROJECT_DIR"])
        if key not in self._attempts or self._attempts[key].may_be_repeated():
            connection = Connection(_described(server, variables))
            self._attempts[key] = _Attempt(connection, asyncio.create_task(_opened(connection)), time.monotonic())
        return self._attempts[key]


async def _opened(connection: Connection) -> Listing | McpError:
    try:
        return await connection.open()
    except McpError as error:
        return error


def _described(server: Server, places: Mapping[str, str]) -> Stdio | Http:
    project = places["CLAUDE_PROJECT_DIR"]
    known = {**os.environ, **places, "workspaceFolder": project}

    def value_of(variable: re.Match[str]) -> str:
        value = known.get(variable["name"])
        if not value and variable["default"] is not None:
            return variable["default"]
        if value is None:
            raise UsageError(f"set the variable {variable['name']}")
        return value

    def filled(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    if server.url:
        headers = {name: filled(value) for name, value in server.headers.items()}
        return Http(server.prefix, filled(server.url), headers=headers)
    if data := places.get("PLUGIN_DATA"):
        os.makedirs(data, exist_ok=True)
    folder = server.plugin_root or project
    program, *arguments = map(filled, server.command)
    return Stdio(
        server.prefix,
        [os.path.join(folder, program) if program.startswith("./") else program, *arguments],
        env={**places, **{name: filled(value) for name, value in server.env.items()}},
        cwd=os.path.join(folder, filled(server.cwd or "")),
    )


def _problem(server: Server, fix: str) -> Diagnostic:
    return Diagnostic("server-unavailable", server.source, server.line, fix, "warning")
