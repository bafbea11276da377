"""Two handier ways to call `Workspace.run`."""

import asyncio
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from durable import in_thread
from harness.workdir.command import Command, Exit, OnOutput, ShouldStop
from harness.workdir.workspace import Workspace

T = TypeVar("T")


async def execute(workspace: Workspace, command: Command, on_output: OnOutput) -> Exit:
    """Run a command from the event loop. A cancel stops it, and waits for that. `on_output` is called on a thread."""
    cancelled = threading.Event()
    return await stoppable(lambda: workspace.run(command, on_output, cancelled.is_set), cancelled)


async def stoppable(work: Callable[[], T], cancelled: threading.Event) -> T:
    """Do work on a thread. A cancel sets the event, and waits for the work to notice."""
    running = asyncio.ensure_future(in_thread(work))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        await asyncio.gather(running, return_exceptions=True)
        raise


def capture(workspace: Workspace, command: Command, should_stop: ShouldStop = lambda: False) -> tuple[Exit, bytes]:
    """How a command ended, and its exact standard output. This blocks."""
    output: list[bytes] = []
    ended = workspace.run(replace(command, exact=True), output.append, should_stop)
    return ended, b"".join(output)
