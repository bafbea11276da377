"""Tools from MCP servers. The host's code names a server, or a source that is trusted does."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Self

from durable import AnyTool, UsageError, get_logger, verb

if not find_spec("mcp"):
    raise ImportError('MCP servers need an extra: in a clone of pigo-harness, run pip install ".[mcp]"')

from harness.tools.mcp.connection import Connection
from harness.tools.mcp.errors import McpError
from harness.tools.mcp.listing import Listing
from harness.tools.mcp.servers import Http, Stdio
from harness.tools.mcp.tools import tools_of

__all__ = ["Http", "McpError", "Servers", "Stdio", "connect"]
logger = get_logger(__name__)


@dataclass(frozen=True)
class Servers:
    """Connected servers. Their `tools` are sorted by name, and work from any thread or loop until `close`.

    `instructions` are by server. `problems` has a sentence for each server or tool that was left out.
    """

    tools: tuple[AnyTool, ...]
    instructions: Mapping[str, str]
    problems: tuple[str, ...]
    _connections: list[Connection] = field(repr=False)

    @verb
    async def close(self) -> None:
        """Disconnect, and end the processes that were started."""
        await _close_all(self._connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


@verb
async def connect(*servers: Stdio | Http) -> Servers:
    """Start or reach the servers and list their tools. One that fails is left out; if all do, `McpError` is raised."""
    names = [server.name for server in servers]
    if len(set(names)) < len(names):
        raise UsageError(f"MCP servers need different names, not {names}")
    connections = [Connection(server) for server in servers]
    try:
        return await _open_all(connections)
    except BaseException:
        await _close_all(connections)
        raise


async def _open_all(connections: list[Connection]) -> Servers:
    outcomes = await asyncio.gather(*(connection.open() for connection in connections), return_exceptions=True)
    listings: dict[Connection, Listing] = {}
    instructions = {}
    problems = []
    for connection, outcome in zip(connections, outcomes, strict=True):
        if isinstance(outcome, McpError):
            problems.append(str(outcome))
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            name = connection.server.name
            listings[connection] = outcome
            problems += [f"MCP server {name}: {problem}" for problem in outcome.problems]
            if outcome.instructions:
                instructions[name] = outcome.instructions
    if connections and not listings:
        raise McpError("\n".join(problems))
    for problem in problems:
        logger.warning("%s", problem)
    return Servers(tools_of(listings), instructions, tuple(problems), connections)


async def _close_all(connections: list[Connection]) -> None:
    await asyncio.gather(*(connection.close() for connection in connections))
