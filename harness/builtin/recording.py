"""Keeping a session's snapshot in its store."""

from durable import Middleware, NextRun, Result, RunContext
from harness.snapshot import Snapshot


class Recording(Middleware):
    """Stores the snapshot before any entry that refers to it."""

    required = False

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._is_stored = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not self._is_stored:
            await self._snapshot.save(run.agent.store)
            self._is_stored = True
        return await next()
