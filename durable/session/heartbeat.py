"""Keeping leases alive."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from durable.session.writer import Writer
from durable.stores import Store

logger = logging.getLogger(__name__)


class _Heartbeat:
    """Renews, in one call, all the leases that one event loop holds in one store, and fetches their mail."""

    def __init__(self, store: Store, lease_seconds: float) -> None:
        self.writers: set[Writer] = set()
        self.task = asyncio.create_task(self._beat(store, period=min(1.0, lease_seconds / 5)))

    async def _beat(self, store: Store, period: float) -> None:
        while True:
            await asyncio.sleep(period)
            writers = list(self.writers)
            try:
                held = await store.renew([writer.lease for writer in writers])
            except Exception as error:  # The next beat may get through, and each append checks the lease anyway.
                logger.warning("could not renew %d leases: %s", len(writers), error)
                continue
            for writer in writers:
                if writer.lease.token in held:
                    writer.receive(held[writer.lease.token])
                else:
                    writer.listener.lease_lost()


_heartbeats: dict[tuple[asyncio.AbstractEventLoop, int, float], _Heartbeat] = {}


@contextmanager
def kept_alive(writer: Writer) -> Iterator[None]:
    """During the block, the writer's lease is renewed and its mail is fetched."""
    key = asyncio.get_running_loop(), id(writer.store), writer.lease.seconds
    if key not in _heartbeats:
        _heartbeats[key] = _Heartbeat(writer.store, writer.lease.seconds)
    heartbeat = _heartbeats[key]
    heartbeat.writers.add(writer)
    try:
        yield
    finally:
        heartbeat.writers.remove(writer)
        if not heartbeat.writers:
            del _heartbeats[key]
            heartbeat.task.cancel()
