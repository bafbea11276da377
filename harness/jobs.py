"""Work that outlives the call that started it. This process keeps it, so that a cancel or a close can end it."""

import asyncio
import contextvars
import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from durable import RunContext, Store, get_logger, on_delete

if TYPE_CHECKING:
    from harness.factory import Harness

__all__ = ["Job", "stop_jobs"]

logger = get_logger(__name__)
_SECONDS_KEPT_AFTER_ITS_END = 6 * 3600
_POLL_SECONDS = 0.02
_jobs: dict[str, "Job"] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_jobs.clear)


class Job:
    """Work on a thread of its own. A subclass gives `work`, which must return soon after `stopped_because` is set."""

    def __init__(self, run: RunContext) -> None:
        self.token = secrets.token_hex(16)
        self.session_id = run.session_id
        self.harness: Harness | None = getattr(run.agent, "harness", None)
        self.stopped_because = ""
        self.outcome: str | None = None
        """How it ended, or None until it has."""
        self.kept_until = math.inf
        self._store = run.agent.store
        self._sessions = list(_with_those_above(run))

    def work(self) -> str:
        """Do it, and say how it ended."""
        raise NotImplementedError

    @staticmethod
    def find(token: str, session_id: str) -> "Job | None":
        """Both must match: ids repeat across stores, and a fork has a copy of every token."""
        job = _jobs.get(token)
        return job if job and job.session_id == session_id else None

    def is_under(self, store: Store, session_id: str) -> bool:
        """Whether it is that session's, or one of its sub-agents'."""
        return store is self._store and session_id in self._sessions

    def start(self) -> None:
        for job in list(_jobs.values()):
            if job.kept_until < time.monotonic():
                _jobs.pop(job.token, None)
        threading.Thread(target=contextvars.copy_context().run, args=(self._live,), name="job", daemon=True).start()
        _jobs[self.token] = self

    async def wait(self, seconds: float = math.inf) -> None:
        """Until it has ended, or for that long. It belongs to no event loop, as it may outlive several."""
        deadline = time.monotonic() + seconds
        while self.outcome is None and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    def _live(self) -> None:
        try:
            self.outcome = self.work()
        except Exception as error:
            logger.warning("a job failed in session %r", self.session_id, exc_info=True)
            self.outcome = f"It failed with an internal error ({type(error).__name__})."
        self.kept_until = time.monotonic() + _SECONDS_KEPT_AFTER_ITS_END


async def stop_jobs(is_meant: Callable[[Job], bool], because: str) -> None:
    """Stop those of this process's jobs, all at once, and wait for them."""
    running = [job for job in list(_jobs.values()) if job.outcome is None and is_meant(job)]
    for job in running:
        job.stopped_because = job.stopped_because or because
    for job in running:
        await job.wait()


@on_delete
def _forget(store: Store, session_ids: Collection[str]) -> None:
    for job in list(_jobs.values()):
        if any(job.is_under(store, session_id) for session_id in session_ids):
            job.stopped_because = "the session was deleted"
            _jobs.pop(job.token, None)


def _with_those_above(run: RunContext | None) -> Iterator[str]:
    while run:
        yield run.session_id
        run = run.caller
