"""Telling Temporal of what only the store knows: signals, and decisions that no `Client` made."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import islice

from durable import Handle, SessionInfo, Store, StoreError, get_logger
from durable.stores import Directory
from harness.temporal.waits import Mark

logger = get_logger(__name__)
_POLL_SECONDS = 0.25
_LONGEST_WAIT = 15
_SECONDS_FOR_EACH_LISTED = 0.0002  # A long list is costly to fetch, so it is fetched less often.
_MOST_AT_ONCE = 100
_MOST_WITHOUT_MAIL = 10  # Sessions that are due without mail are mostly woken by Temporal's own timers.
_SECONDS_FOR_THE_TIMERS = 10
_HELD_AT_ONCE = 5
_SECONDS_FOR_THE_DECIDER = 1  # Whoever made a decision may resume the run, and should not find it busy.


@dataclass
class _Sighting:
    """When to tell Temporal again of a session that is due and has not changed. The wait doubles each time."""

    next_look: float = 0.0
    wait: float = 1.0


@dataclass
class _Held:
    """A session in which input waits behind a question for a person."""

    head: int
    changed_at: float = math.inf


class Lookout:
    """Every worker has one. To `tell` Temporal of a session twice does no harm, so they need not agree."""

    def __init__(self, store: Store, task_queue: str, tell: Callable[[str], Awaitable[None]]) -> None:
        self._store = store
        self._task_queue = task_queue
        self._tell = tell
        self._sightings: dict[tuple[str, int], _Sighting] = {}
        self._held: dict[str, _Held] = {}

    def note_held_input(self, session_id: str, head: int) -> None:
        """Watch a session whose input waits behind a paused run.

        If a process outside the fleet finishes or cancels that run, nothing else would tell Temporal to go on.
        """
        self._held[session_id] = _Held(head)

    async def watch(self) -> None:
        wait = _POLL_SECONDS
        while True:
            try:
                await self._look_at_due()
                await self._look_at_held()
                wait = _POLL_SECONDS + len(self._sightings) * _SECONDS_FOR_EACH_LISTED
            except Exception as error:
                wait = min(wait * 2, _LONGEST_WAIT)
                logger.warning("the worker will look for signals again in %.1f s: %s", wait, error)
            await asyncio.sleep(wait)

    async def _look_at_due(self) -> None:
        if not isinstance(self._store, Directory):
            return
        due = {(info.id, info.head): info for info in await self._store.due()}
        self._sightings = {key: self._sightings.get(key) or _Sighting() for key in due}
        now = time.monotonic()
        ready = [due[key] for key, sighting in self._sightings.items() if sighting.next_look <= now]
        await _all_of([self._look_at(info, place) for place, info in enumerate(ready[:_MOST_AT_ONCE])])

    async def _look_at(self, info: SessionInfo, place: int) -> None:
        sighting = self._sightings[info.id, info.head]
        if place >= _MOST_WITHOUT_MAIL and not await self._has_mail(info.id):
            sighting.next_look = time.monotonic() + _SECONDS_FOR_THE_TIMERS
            return
        try:
            log = await Handle(info.id, self._store).log(lazy=True)
        except StoreError as error:  # One that is damaged must not keep the others waiting.
            logger.warning("session %r is due, and could not be read: %s", info.id, error)
        else:
            if log.head != info.head or not Mark(self._task_queue, info.id).is_in(log):
                sighting.next_look = math.inf
                return
            await self._tell(info.id)
        sighting.next_look = time.monotonic() + sighting.wait
        sighting.wait *= 2

    async def _has_mail(self, session_id: str) -> bool:
        stored = await self._store.read(session_id, None)
        return stored is not None and bool(stored.mail)

    async def _look_at_held(self) -> None:
        """Look at the first few, and move each that still waits to the end of the queue."""
        for session_id, held in list(islice(self._held.items(), _HELD_AT_ONCE)):
            stored = await self._store.read(session_id, None)
            head = stored.info.head if stored else 0
            has_settled = head == held.head and time.monotonic() > held.changed_at + _SECONDS_FOR_THE_DECIDER
            if has_settled:
                await self._tell(session_id)
            if self._held[session_id] is not held:  # A turn has been at it meanwhile.
                continue
            del self._held[session_id]
            if not has_settled:
                self._held[session_id] = held if head == held.head else _Held(head, time.monotonic())


async def _all_of(work: list[Awaitable[None]]) -> None:
    """Each is awaited, even if another fails."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
