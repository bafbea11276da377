"""The SDK's stdio transport, with the server's stderr and its end made known."""

import os
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.client.stdio import StdioServerParameters, stdio_client

from durable import in_thread
from harness.tools.mcp.servers import Stdio

_LONGEST_LINE = 100_000


@asynccontextmanager
async def stdio_streams(
    server: Stdio, on_line: Callable[[str], None], on_end: Callable[[], None]
) -> AsyncIterator[Any]:
    """Start the server. `on_line` is told each line of its stderr, on another thread."""
    program, *args = (os.fspath(part) for part in server.command)
    parameters = StdioServerParameters(command=program, args=args, env=dict(server.env), cwd=os.fspath(server.cwd))
    reading, writing = os.pipe()
    reader = threading.Thread(target=_read_lines, args=(reading, on_line), name="mcp-stderr", daemon=True)
    reader.start()
    try:
        with open(writing, "w") as stderr:
            async with stdio_client(parameters, stderr) as (read, write), anyio.create_task_group() as group:
                stderr.close()  # The server has its own copy, so the pipe ends when the server does.
                send, receive = anyio.create_memory_object_stream[Any]()
                group.start_soon(_relay, read, send, on_end)
                yield receive, write
    except Exception:
        await in_thread(reader.join, 1)  # Its last words are usually the reason.
        raise


def _read_lines(descriptor: int, on_line: Callable[[str], None]) -> None:
    with open(descriptor, errors="replace") as stderr:
        while line := stderr.readline(_LONGEST_LINE):
            on_line(line.rstrip())


async def _relay(read: Any, send: Any, on_end: Callable[[], None]) -> None:
    """The SDK does not tell of a server that ends between calls, so watch its messages for their end."""
    async with send:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in read:
                await send.send(message)
        on_end()
