"""Taking a session's lease, keeping it alive, and giving it back."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import ClassVar

from durable.entries import Entry
from durable.errors import SessionBusy, StoreError
from durable.log import Log
from durable.stores import Lease, Store, Stored, owner
from durable.writer import Writer

logger = logging.getLogger(__name__)
_PAST_THE_END = 2**31 - 1


class Session:
    """A stored session, and the log as this object last left it."""

    def __init__(self, store: Store, session_id: str, lease_seconds: float, parent: str | None = None) -> None:
        self.store, self.id, self._seconds, self._parent = store, session_id, lease_seconds, parent
        self._kept: dict[None, tuple[float, Log]] = {}

    def remember(self, stored: Stored, log: Log) -> None:
        """Keep a log that was just read, so that the next hold reads only what is new."""
        self._kept[None] = (stored.info.created, log)

    @asynccontextmanager
    async def hold(self, announce: Callable[[Entry], None]) -> AsyncIterator[Writer]:
        """Be the session's one writer, caught up with whatever others wrote."""
        lease = self._new_lease()
        # Taken out while in use, so that a second caller never sees entries that are only staged.
        created, log = self._kept.pop(None, (0.0, Log()))
        writer, must_release = None, True
        try:
            stored = await self.store.acquire(lease, log.head, self._parent)
            if log.head and (stored.info.created != created or stored.info.head < log.head):  # Deleted and made anew.
                stored, log = await self.store.acquire(lease, 0, self._parent), Log()
            log.load(stored.rows)
            writer = Writer(self.store, lease, stored, log, announce)
            _Heartbeat.join(writer)
            yield writer
        except SessionBusy:
            must_release = writer is not None
            raise
        finally:
            if writer:
                _Heartbeat.leave(writer)
                log.settle(writer.committed)
                self._kept[None] = (writer.info.created, log)
            if must_release and not (writer and writer.released):
                await self._release(lease)

    async def delete(self) -> None:
        """Erase the session without reading it, so that a damaged one can go too."""
        lease = self._new_lease()
        try:
            await self.store.acquire(lease, _PAST_THE_END)
            await self.store.delete(lease)
        finally:
            self._kept.clear()
            await self._release(lease)

    def _new_lease(self) -> Lease:
        return Lease(self.id, secrets.token_hex(12), owner.me(), self._seconds)

    async def _release(self, lease: Lease) -> None:
        try:
            await self.store.release(lease)
        except StoreError as error:
            owner.abandoned.add(lease.token)
            logger.warning("could not release session %r, whose lease will expire: %s", self.id, error)


class _Heartbeat:
    """Renews, in one call, all the leases that one event loop holds in one store, and fetches their mail."""

    _all: ClassVar[dict[tuple[object, ...], "_Heartbeat"]] = {}

    def __init__(self, store: Store, period: float) -> None:
        self.writers: set[Writer] = set()
        self.task = asyncio.create_task(self._beat(store, period))

    @staticmethod
    def _key(writer: Writer) -> tuple[object, ...]:
        return asyncio.get_running_loop(), id(writer.store), writer.lease.seconds

    @classmethod
    def join(cls, writer: Writer) -> None:
        if (key := cls._key(writer)) not in cls._all:
            cls._all[key] = cls(writer.store, min(1.0, writer.lease.seconds / 5))
        cls._all[key].writers.add(writer)

    @classmethod
    def leave(cls, writer: Writer) -> None:
        heartbeat = cls._all[key := cls._key(writer)]
        heartbeat.writers.remove(writer)
        if not heartbeat.writers:
            cls._all.pop(key).task.cancel()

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
                    writer.on_lost()
