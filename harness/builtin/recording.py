"""Keeping a session's snapshot in its store, before any entry that refers to it.

That waits until the host's middleware has let the run begin, since a policy may refuse it for what the snapshot holds.
"""

from durable import Middleware, NextRun, Result, RunContext
from harness.snapshot import Snapshot


class Recording(Middleware):
    """Goes inside the host's middleware."""

    required = False

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        await self.store(run)
        return await next()

    async def store(self, run: RunContext) -> None:
        if self not in run.locals:  # For each run, since deleting the session may have taken the snapshot with it.
            await self._snapshot.save(run.agent.store)
            run.locals[self] = True


class RecordingAnyway(Middleware):
    """Goes outside the host's middleware, for a run that is answered or cancelled there and never gets further in."""

    required = False

    def __init__(self, recording: Recording) -> None:
        self._recording = recording

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        was_refused = False
        try:
            return await next()
        except Exception:
            was_refused = True
            raise
        finally:
            if not was_refused:
                await self._recording.store(run)
