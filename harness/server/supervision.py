"""A supervisor beside the app."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from harness import Harness
from harness.server.shutdown import uvicorn_is_stopping

_POLL_SECONDS = 0.05


@asynccontextmanager
async def supervising(
    h: Harness, *, max_runs: int = 20, stopping: Callable[[], bool] = uvicorn_is_stopping
) -> AsyncIterator[None]:
    """`h.supervise()` for a server's lifespan. It ends as soon as `stopping()` is true.

    A lifespan ends only after the last request. Until then, a supervisor would resume the runs that the app sets aside.
    """
    supervisor = h.supervise(max_runs=max_runs)
    has_left = False

    async def supervise() -> None:
        async with supervisor:
            while not (has_left or stopping()):
                await asyncio.sleep(_POLL_SECONDS)

    task = asyncio.create_task(supervise())
    try:
        yield
    finally:
        has_left = True
        await task
