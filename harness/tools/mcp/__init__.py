"""Tools from MCP servers. Only the host's code names a server: no file is ever read for one."""

import asyncio
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Self

from durable import AnyTool, UsageError, verb

if not find_spec("mcp"):
    raise ImportError('MCP servers need an extra: pip install "pigo-harness[mcp]"')

from harness.tools.mcp.connection import Connection, McpError
from harness.tools.mcp.convert import tools_of
from harness.tools.mcp.transports import Http, Stdio

__all__ = ["Http", "McpError", "Servers", "Stdio", "connect"]


@dataclass(frozen=True)
class Servers:
    """Connected servers. Their `tools` are sorted by name, and work from any thread or loop until `close`."""

    tools: tuple[AnyTool, ...]
    _connections: tuple[Connection, ...] = field(repr=False)

    @verb
    async def close(self) -> None:
        """Disconnect, and end the processes that were started."""
        await asyncio.gather(*(connection.close() for connection in self._connections))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()


@verb
async def connect(*servers: Stdio | Http) -> Servers:
    """Start or reach the servers and list their tools. If one fails, this raises `McpError` and leaves none running."""
    names = [server.name for server in servers]
    if len(set(names)) < len(names):
        raise UsageError(f"MCP servers need different names, not {names}")
    connections = tuple(map(Connection, servers))
    try:
        listings = await asyncio.gather(*(connection.open() for connection in connections))
        return Servers(tools_of(dict(zip(connections, listings, strict=True))), connections)
    except BaseException:
        await Servers((), connections).close()
        raise
