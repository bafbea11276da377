"""A supervisor beside the app."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from durable import BuildChanged, Middleware, NextRun, Result, RunContext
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
    supervisor = h.overlaid(middleware=[_KnownBuildsOnly(h)]).supervise(max_runs=max_runs)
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


class _KnownBuildsOnly(Middleware):
    """Version 0.1 kept no record of a tenant's `Access(options=)`, so its runs would go on with the harness's key."""

    required = False

    def __init__(self, h: Harness) -> None:
        self._h = h

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        is_a_tenants = run.caller is None and "/" in run.session_id
        is_configured = self._h.options.configure and run.log.meta
        if is_a_tenants and not is_configured and await self._was_last_built_by_0_1(run):
            raise BuildChanged(
                f"version 0.1 began the run of session {run.session_id!r}, and did not record its tenant's options: "
                "post to /run as that tenant, or give the session meta and the harness configure="
            )
        return await next()

    async def _was_last_built_by_0_1(self, run: RunContext) -> bool:
        """That version stored neither the digest of a keyed run nor the size of a build."""
        started = run.log.started
        if not started or not started.key or started.digest:
            return False
        session = await self._h.session(run.session_id)
        committed = (await session.log()).setup  # The run's own log has this build already.
        return committed is not None and not committed.tokens
