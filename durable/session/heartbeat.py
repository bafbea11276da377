"""Keeping leases alive, and fetching the mail of their sessions."""

import asyncio
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from durable.calling import greenlets
from durable.content.secrets import get_logger
from durable.session.writer import Writer
from durable.stores import Lease, Mail, Store
from durable.stores.base import renews_on_any_thread

logger = get_logger(__name__)


@dataclass(eq=False)
class Claim:
    """A lease that is being kept alive. While `writer` is set, it is told of mail and of the lease's loss."""

    lease: Lease
    writer: Writer | None = None


class _Heartbeat:
    """Renews, in one call, all the leases of one length that one event loop holds in one store.

    It beats on a thread of its own, so that a tool which blocks the loop costs no session its lease. Only for a store
    that may be bound to the loop does it beat there.
    """

    def __init__(self, key: object, store: Store, lease_seconds: float) -> None:
        self._key = key
        self._store = store
        self._period = min(1.0, lease_seconds / 5)
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Task[None] | None = None
        self.claims: set[Claim] = set()
        if renews_on_any_thread(store):
            threading.Thread(target=self._beat_on_this_thread, name="durable-heartbeat", daemon=True).start()
        else:
            self._task = asyncio.create_task(self._beat_on_the_loop())

    def drop(self, claim: Claim) -> None:
        """A thread stays until its next beat, for the next run to share. A task ends with the last run."""
        with _lock:
            self.claims.remove(claim)
        if self._task and self._retire_if_unused():
            self._task.cancel()

    def _retire_if_unused(self) -> bool:
        with _lock:
            if self.claims and not self._loop.is_closed():
                return False
            _heartbeats.pop(self._key, None)
            return True

    async def _beat_on_the_loop(self) -> None:
        while True:
            await asyncio.sleep(self._period)
            await self._beat()

    def _beat_on_this_thread(self) -> None:
        greenlets.keep_loop_to_this_greenlet()
        runner = asyncio.Runner()  # It keeps its loop, so a process that runs out of descriptors keeps its leases.
        while True:
            time.sleep(self._period)
            if self._retire_if_unused():
                return runner.close()
            try:
                runner.get_loop()
            except OSError as error:
                logger.warning("could not renew leases: %s", error)
                continue
            if self._loop.is_running():  # The runs on a loop that was stopped may never go on, so their leases lapse.
                runner.run(self._beat())

    async def _beat(self) -> None:
        with _lock:
            claims = list(self.claims)
        if not claims:
            return
        granted = [claim for claim in claims if claim.writer]  # The other leases are still being acquired.
        try:
            held = await self._store.renew([claim.lease for claim in claims])
        except Exception as error:  # The next beat may get through, and each append checks the lease anyway.
            logger.warning("could not renew %d leases: %s", len(claims), error)
            return
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._tell, granted, held)

    def _tell(self, claims: list[Claim], held: Mapping[str, Sequence[Mail]]) -> None:
        for claim in claims:
            if claim.writer is None:  # It has finished since.
                continue
            if claim.lease.token in held:
                claim.writer.receive(held[claim.lease.token])
            else:
                claim.writer.listener.lease_lost()


_heartbeats: dict[object, _Heartbeat] = {}
_lock = threading.RLock()  # The garbage collector may end an abandoned run's block in a thread that holds it.


@contextmanager
def kept_alive(store: Store, lease: Lease) -> Iterator[Claim]:
    """Enter this before acquiring the lease: the loop may be blocked between the grant and the news of it."""
    key = asyncio.get_running_loop(), id(store), lease.seconds
    claim = Claim(lease)
    with _lock:
        if key not in _heartbeats:
            _heartbeats[key] = _Heartbeat(key, store, lease.seconds)
        heartbeat = _heartbeats[key]
        heartbeat.claims.add(claim)
    try:
        yield claim
    finally:
        heartbeat.drop(claim)


def _forget_the_parents() -> None:
    global _lock
    _lock = threading.RLock()
    _heartbeats.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents)
