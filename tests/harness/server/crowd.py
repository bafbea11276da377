"""Requests that meet at one session."""

import asyncio

from durable import SessionBusy, SQLiteStore
from harness.server import Access


class Crowd(SQLiteStore):
    """A store, and an app's `auth`. `has_met` is set once the expected requests are in and one has found it busy."""

    def __init__(self, path):
        super().__init__(path)
        self.expect(0)

    def expect(self, requests):
        self.missing, self.has_met = requests, asyncio.Event()

    def auth(self, request):
        self.missing -= 1
        return Access("acme", approve=True)

    async def acquire(self, *arguments, **options):
        try:
            return await super().acquire(*arguments, **options)
        except SessionBusy:
            if self.missing <= 0:
                self.has_met.set()
            raise
