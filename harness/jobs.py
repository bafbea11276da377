"""Work that outlives the call that started it. The process that started it keeps it, and answers others about it."""

import asyncio
import contextvars
import math
import os
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from durable import Handle, HarnessError, RunContext, SessionBusy, Store, StoreError, get_logger, on_delete
from harness.job_relay import POLL_SECONDS, Relay

if TYPE_CHECKING:
    from harness.factory import Harness

__all__ = ["Job", "Relay", "stop_jobs"]

logger = get_logger(__name__)
_SECONDS_KEPT_AFTER_ITS_END = 6 * 3600
_SECONDS_TO_TELL_OTHERS = 5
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
        self._relay = Job.relay_for(run, self.token)
        self._attendant: asyncio.Task[None] | None = None

    def work(self) -> str:
        """Do it, and say how it ended."""
        raise NotImplementedError

    def unread(self, *, take: bool) -> str:
        """The output that nobody has taken yet."""
        return ""

    @staticmethod
    def relay_for(run: RunContext, token: str) -> Relay:
        """The way to a job of this run's session, whichever process has it."""
        return Relay(run.agent.store, run.root.session_id, Relay.id_for(run.session_id, token), run.agent.tuning)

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

    async def share(self) -> None:
        """Let other processes follow and stop it, for as long as this event loop runs."""
        is_reachable = asyncio.Event()
        self._attendant = asyncio.create_task(self._attend(is_reachable), context=contextvars.Context())
        await is_reachable.wait()

    async def wait(self, seconds: float = math.inf) -> None:
        """Wait until it has ended, or for that long. This polls, since a job may outlive several event loops."""
        deadline = time.monotonic() + seconds
        while self.outcome is None and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    async def settle(self) -> None:
        """Wait until it has ended, and other processes can see that in the store."""
        await self.wait()
        deadline = time.monotonic() + _SECONDS_TO_TELL_OTHERS
        task = self._attendant
        while task and not task.done() and task.get_loop().is_running() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)

    async def _attend(self, is_reachable: asyncio.Event) -> None:
        try:
            async with self._relay.attended():
                is_reachable.set()
                while self.outcome is None:
                    with suppress(StoreError, SessionBusy):  # The next look may get through.
                        await self._answer_requests()
                    await self.wait(POLL_SECONDS)
                await self._relay.finish(self.outcome, self.unread(take=False))
        except HarnessError as error:
            logger.warning("other processes cannot follow a job of session %r: %s", self.session_id, error)
        finally:
            is_reachable.set()

    async def _answer_requests(self) -> None:
        wants_output, because = await self._relay.requests()
        self.stopped_because = self.stopped_because or because
        if wants_output:
            await self._relay.hand_over(self.unread(take=True))

    def _live(self) -> None:
        try:
            self.outcome = self.work()
        except Exception as error:
            logger.warning("a job failed in session %r", self.session_id, exc_info=True)
            self.outcome = f"It failed with an internal error ({type(error).__name__})."
        self.kept_until = time.monotonic() + _SECONDS_KEPT_AFTER_ITS_END


async def stop_jobs(is_meant: Callable[[Job], bool], because: str) -> None:
    """Stop each job of this process that `is_meant`, all at once, and wait for them."""
    meant = [job for job in list(_jobs.values()) if is_meant(job)]
    for job in meant:
        job.stopped_because = job.stopped_because or because
    for job in meant:
        await job.settle()


async def stop_jobs_of(session: Handle, because: str) -> None:
    """Stop the session's jobs and its sub-agents', in whichever process they are, and wait for them."""
    await stop_jobs(lambda job: job.is_under(session.store, session.session_id), because)
    others = await Relay.unfinished(session.store, session.session_id, session.tuning)
    await asyncio.gather(*(relay.stop(because) for relay in others))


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
