"""Adding the tools of the MCP servers that sources declare. Only a build for a session starts them."""

from dataclasses import replace
from pathlib import Path

from durable import get_logger
from harness.build.settings import broken_guards
from harness.manifest import Artifacts
from harness.options import RESERVED_TOOLS, Options
from resolvers import Diagnostic, Permission, Server

logger = get_logger(__name__)


def connected(options: Options, artifacts: Artifacts, workdir: Path) -> tuple[Options, Artifacts]:
    """The options with the servers' tools, and the artifacts with a diagnostic for what is left out."""
    servers = _wanted(artifacts)
    if not servers or broken_guards(artifacts):
        return options, artifacts
    try:
        from harness.tools.mcp.declared import Pool
    except ImportError as error:
        return options, _with(
            artifacts, [_left_out(server, f"{server.key!r} is left out: {error}") for server in servers]
        )

    tools, problems = options.pools.setdefault(Pool, Pool()).tools(servers, options.sources_in or workdir).wait()
    taken = {*RESERVED_TOOLS, *(tool.name for item in options.middleware for tool in item.tools)}
    taken |= {tool.name for tool in options.tools}
    for tool in tools:
        if tool.name in taken:
            server = next(server for server in servers if tool.name.startswith(server.prefix[:50]))
            problems.append(_left_out(server, f"{tool.name!r} is left out, as the host has a tool of that name"))
    added = [tool for tool in tools if tool.name not in taken]
    return replace(options, tools=(*options.tools, *added)), _with(artifacts, problems)


def server_that_may_offer(artifacts: Artifacts, tool: str) -> str:
    """The prefix of a declared server whose tools could include this one, or nothing. It need not be connected."""
    prefixes = (item.prefix for item in artifacts.settings if isinstance(item, Server))
    return next((prefix for prefix in prefixes if tool.startswith(f"{prefix}_")), "")


def _wanted(artifacts: Artifacts) -> list[Server]:
    """A server of which every tool is denied is not even started."""
    denied = {item.rule for item in artifacts.settings if isinstance(item, Permission) and item.effect == "deny"}
    servers = [item for item in artifacts.settings if isinstance(item, Server)]
    return [item for item in servers if denied.isdisjoint([f"mcp__{item.prefix}", f"mcp__{item.prefix}__*", "mcp__*"])]


def _left_out(server: Server, fix: str) -> Diagnostic:
    return Diagnostic("server-unavailable", server.source, server.line, fix, "warning")


def _with(artifacts: Artifacts, problems: list[Diagnostic]) -> Artifacts:
    for problem in problems:
        logger.warning("%s", problem)
    return replace(artifacts, diagnostics=(*artifacts.diagnostics, *problems))
