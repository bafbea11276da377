"""Storing what tools say of their progress, without making them wait for the store or letting them flood it."""

import asyncio
from collections import Counter
from contextlib import suppress

from durable.calling.op import running_loop
from durable.entries import Progress
from durable.errors import LeaseLost, StoreError, UsageError
from durable.middleware.context import RunContext

_NOTES_KEPT_WHOLE = 100
_SECONDS_BETWEEN_LATER_NOTES = 1.0
_MOST_CHARACTERS = 2000


class Notes:
    """A call's first notes in a run are all kept. After those, the latest is kept once a second."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._loop = asyncio.get_running_loop()
        self._count: Counter[str] = Counter()
        self._held: dict[str, tuple[str, asyncio.TimerHandle]] = {}
        self._is_dirty = False
        self._committing: asyncio.Task[None] | None = None

    def take(self, call_id: str, text: str) -> None:
        """Safe from any thread."""
        if not isinstance(text, str):
            raise UsageError(f"progress takes text, not {text!r:.60}")
        if len(text) > _MOST_CHARACTERS:
            text = f"{text[: _MOST_CHARACTERS - 1]}…"
        if running_loop() is self._loop:
            self._take(call_id, text)
        else:
            with suppress(RuntimeError):  # The tool has outlived its event loop.
                self._loop.call_soon_threadsafe(self._take, call_id, text)

    def finish(self, call_id: str) -> None:
        """Store the note that is being held back, if there is one."""
        if held := self._held.pop(call_id, None):
            text, timer = held
            timer.cancel()
            self._store(call_id, text)

    def _take(self, call_id: str, text: str) -> None:
        self._count[call_id] += 1
        if self._count[call_id] <= _NOTES_KEPT_WHOLE:
            self._store(call_id, text)
        elif call_id in self._held:
            self._held[call_id] = text, self._held[call_id][1]
        else:
            self._held[call_id] = text, self._loop.call_later(_SECONDS_BETWEEN_LATER_NOTES, self.finish, call_id)

    def _store(self, call_id: str, text: str) -> None:
        if call_id not in self._run.log.unanswered:  # A sync tool may go on after it has been given up.
            return
        with suppress(LeaseLost):
            self._run.add(Progress(call_id, text))
            self._is_dirty = True
            if self._committing is None or self._committing.done():
                self._committing = self._loop.create_task(self._commit())

    async def _commit(self) -> None:
        with suppress(LeaseLost, StoreError):  # The run's own next commit meets the same fault.
            while self._is_dirty:
                self._is_dirty = False
                await self._run.commit()
