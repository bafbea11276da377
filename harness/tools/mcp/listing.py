"""Reading what a server offers, so that one odd tool costs only itself."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from harness.tools.mcp.schemas import BadSchema, Signature
from harness.tools.mcp.secrets import Secrets

_MOST_PAGES = 1000


@dataclass(frozen=True)
class Offer:
    """A tool as the server lists it."""

    description: str
    signature: Signature
    hints: types.ToolAnnotations


class Listing:
    """A server's tools by its own names for them, its instructions, and what was wrong."""

    def __init__(self, secrets: Secrets) -> None:
        self.offers: dict[str, Offer] = {}
        self.left_out: set[str] = set()
        self.instructions = ""
        self.problems: list[str] = []
        self._secrets = secrets

    async def read(self, client: Client) -> None:
        self.instructions = self._secrets.hide_in_result(client.instructions or "").strip()
        accepted: set[str] = set()
        cursors: list[str | None] = [None]
        while len(cursors) <= _MOST_PAGES:
            page = await self._page(client, cursors[-1])
            if page is None:
                break
            names = {tool.name for tool in page.tools}
            goes_in_circles = page.next_cursor in cursors and names <= accepted
            accepted |= names
            if page.next_cursor is None or goes_in_circles:  # An empty cursor is a cursor like any other.
                break
            cursors.append(page.next_cursor)
        else:
            self._report(f"only the first {_MOST_PAGES} pages of its tools were read")
        for name in sorted(self.offers.keys() - accepted):
            self._leave_out(name, "its x-mcp-header annotation is not valid")
        if not self.offers:
            self._report("it offers no tools")

    async def repair_pages(self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """Middleware for the SDK, which would refuse a whole page for one tool. The tools are taken in here."""
        result = await call_next(message)
        if message.method != "tools/list":
            return result
        readable = []
        for tool in result.get("tools") or []:
            name = tool.get("name") if isinstance(tool, dict) else None
            if not isinstance(name, str):
                self._report("a tool with no name is left out")
            elif offer := self._take(name, tool):
                # The SDK needs the schema to know which arguments it must repeat in headers.
                readable.append({"name": name, "inputSchema": offer.signature.schema})
        return result | {"tools": readable}

    async def _page(self, client: Client, cursor: str | None) -> types.ListToolsResult | None:
        try:
            return await client.list_tools(cursor=cursor)
        except ConnectionClosedError:
            raise
        except MCPError as error:
            if cursor is None:
                has_no_tools = error.code == types.METHOD_NOT_FOUND or client.server_capabilities.tools is None
                if not has_no_tools:
                    raise
            elif cursor:  # Some servers end their list with an empty cursor, and refuse it when it comes back.
                self._report(f"the rest of its tools could not be listed: {error}")
            return None

    def _take(self, name: str, tool: dict[str, Any]) -> Offer | None:
        try:
            signature = Signature(tool.get("inputSchema") or tool.get("input_schema") or {})
        except BadSchema as error:
            self._leave_out(name, f"its schema cannot be used: {error}")
            return None
        hints = types.ToolAnnotations()
        with suppress(ValidationError):
            hints = types.ToolAnnotations.model_validate(tool.get("annotations"))
        description = str(tool.get("description") or tool.get("title") or "")
        self.offers[name] = Offer(self._secrets.hide_in_result(description), signature, hints)
        return self.offers[name]

    def _leave_out(self, name: str, why: str) -> None:
        self.offers.pop(name, None)
        self.left_out.add(name)
        self._report(f"tool {name!r} is left out, as {why}")

    def _report(self, problem: str) -> None:
        problem = self._secrets.hide_in_error(problem)
        if problem not in self.problems:
            self.problems.append(problem)
