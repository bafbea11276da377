"""Knowing that a session was held back, and is not merely slow to start."""

import asyncio
from collections import Counter

from tests.support.waiting import until


def count_reads(store):
    """How often each session is read from now on. Whoever takes a session up begins by reading it."""
    real, reads = store.read, Counter()

    async def read(session_id, *arguments, **options):
        reads[session_id] += 1
        return await real(session_id, *arguments, **options)

    store.read = read
    return reads


class Neighbours:
    """Two sessions, of which one kills the process. If they are let run together, they die together."""

    def __init__(self, store, poison, bystander):
        self.store, self.poison, self.bystander = store, poison, bystander
        self.reads, self.at_work = count_reads(store), set()

    async def before_the_kill(self):
        await self._meet(self.poison, self.bystander)

    async def stand_by(self):
        """Returns only if no kill is coming."""
        await self._meet(self.bystander, self.poison)
        if self.poison in self.at_work:
            await asyncio.Event().wait()

    async def _meet(self, own, other):
        """Wait until the other is at work too, has ended, or has been turned away.

        A session is turned away after a look at the one that is at work. A second look shows that it had to ask again.
        """

        async def is_settled():
            ended = {info.id for info in await self.store.sessions() if info.status in ("completed", "failed")}
            return other in self.at_work | ended or self.reads[own] >= reads_before + 2

        self.at_work.add(own)
        reads_before = self.reads[own]
        await until(is_settled)
