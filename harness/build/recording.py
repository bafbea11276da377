"""When a build's snapshot goes into the store: only once the host's middleware has let the run begin.

A policy that the build could not see may yet refuse the run for what the snapshot holds.
"""

from durable import Middleware, NextRun, Result, RunContext
from harness.builtin.recording import Recording
from harness.snapshot import Snapshot


def recording(snapshot: Snapshot) -> tuple[Middleware, Middleware]:
    """What goes outside the host's middleware, and what goes inside it."""
    inner = _RecordingWhenReached(snapshot)
    return _RecordingOtherwise(snapshot, inner), inner


class _RecordingWhenReached(Recording):
    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        run.locals[self] = True
        return await super().wrap_run(run, next)


class _RecordingOtherwise(Middleware):
    """A run that is answered by middleware, or is cancelled there, still refers to its snapshot."""

    required = False

    def __init__(self, snapshot: Snapshot, inner: Middleware) -> None:
        self._snapshot = snapshot
        self._inner = inner

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        was_refused = False
        try:
            return await next()
        except Exception:
            was_refused = True
            raise
        finally:
            if not was_refused and self._inner not in run.locals:
                await self._snapshot.save(run.agent.store)
