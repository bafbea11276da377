"""Watching a store for sessions that can go on."""

import asyncio
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from durable import Handle, Log, SessionBusy, SessionInfo, SessionNotFound, StoreError, UsageError, get_logger, verb
from durable.stores import directory_of
from harness.supervision.recovery import carry_on, may_pass, reopen
from harness.supervision.suspects import Suspects

if TYPE_CHECKING:
    from harness import Agent, Harness

logger = get_logger(__name__)
_POLL_SECONDS = 0.25
_LONGEST_WAIT = 60
_SECONDS_TO_REMEMBER = 600


@dataclass
class _Setback:
    """How long a session was last made to wait, and when it may be tried again."""

    seconds: float
    until: float


class Supervisor:
    """What `h.supervise()` gives. Any number may watch one store, since a session has only one writer."""

    def __init__(self, h: "Harness", max_runs: int) -> None:
        if not isinstance(max_runs, int) or max_runs < 1:
            raise UsageError(f"max_runs must be 1 or more, not {max_runs!r}")
        self._h = h
        self._directory = directory_of(h.store)
        self._max_runs = max_runs
        self._watching: asyncio.Task[None] | None = None
        self._running: dict[str, asyncio.Task[None]] = {}
        self._setbacks: dict[str, _Setback] = {}
        self._left_alone: dict[str, int] = {}
        """The sessions that cannot be rebuilt here, each with its newest entry. One is tried again if it changes."""
        self._suspects = Suspects(h.store)

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._stop()

    def __enter__(self) -> Self:
        self._start().wait()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop().wait()

    @verb
    async def _start(self) -> None:
        if self._watching:
            raise UsageError("this supervisor is at work already: call h.supervise() for another")
        self._watching = asyncio.create_task(self._watch(), name="harness-supervisor")

    @verb
    async def _stop(self) -> None:
        """Runs in progress are set aside, for the next supervisor to find."""
        tasks = [task for task in (self._watching, *self._running.values()) if task]
        self._watching = None
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _watch(self) -> None:
        wait = _POLL_SECONDS
        while True:
            try:
                await self._work_through(await self._directory.due())
                wait = _POLL_SECONDS
            except Exception as error:
                wait = min(wait * 2, _LONGEST_WAIT / 4)
                logger.warning("the supervisor will try the store again in %g s: %s", wait, error)
            await asyncio.sleep(wait)

    async def _work_through(self, due: list[SessionInfo]) -> None:
        now = time.monotonic()
        self._setbacks = {id: item for id, item in self._setbacks.items() if now < item.until + _SECONDS_TO_REMEMBER}
        for info in due:
            setback = self._setbacks.get(info.id)
            is_waiting = setback is not None and now < setback.until
            if info.id in self._running or is_waiting or self._left_alone.get(info.id) == info.head:
                continue
            while len(self._running) >= self._max_runs:
                await asyncio.wait(self._running.values(), return_when=asyncio.FIRST_COMPLETED)
            if await self._suspects.admit(info):
                self._take_up(info)

    def _take_up(self, info: SessionInfo) -> None:
        def let_go(task: asyncio.Task[None]) -> None:
            self._suspects.dismiss(info.id)
            del self._running[info.id]

        task = self._running[info.id] = asyncio.create_task(self._attend_to(info))
        task.add_done_callback(let_go)  # A task that is cancelled before its first step would run no `finally`.

    async def _attend_to(self, listed: SessionInfo) -> None:
        try:
            session = await self._h.session(listed.id, missing_ok=True)
            info = await session.info()
            if info.head != listed.head:  # Someone else has been at it since.
                return
            agent = await self._reopen(session, info)
            if agent is None:
                self._left_alone[listed.id] = listed.head
                logger.warning("session %r did not record what it was built with, so you must resume it", listed.id)
                return
            await carry_on(agent)
            self._setbacks.pop(listed.id, None)
        except (SessionBusy, SessionNotFound):
            pass
        except Exception as error:
            await asyncio.shield(self._set_back(listed.id, error))  # Or a failed run might never be due again.

    async def _reopen(self, session: Handle, info: SessionInfo) -> "Agent | None":
        """None if neither the log nor the `configure` hook can say how the session was built."""
        if self._h.options.configure is None:
            agent = await reopen(self._h, info)
            return agent if _records_its_build(await agent.log(lazy=True)) else None
        if info.meta or _records_its_build(await session.log(lazy=True)):
            return await reopen(self._h, info)
        return None

    async def _set_back(self, session_id: str, error: Exception) -> None:
        """Delay the session's next try. A failed run is not due any more, so it is made due if the error may pass."""
        earlier = self._setbacks.get(session_id)
        seconds = min(earlier.seconds * 2, _LONGEST_WAIT) if earlier else 1
        wait = seconds * random.uniform(0.75, 1)
        self._setbacks[session_id] = _Setback(seconds, time.monotonic() + wait)
        if not may_pass(error):
            logger.error("session %r could not be carried on", session_id, exc_info=error)
            return
        logger.warning("session %r will be tried again in %.0f s: %s", session_id, wait, error)
        with suppress(StoreError, SessionNotFound):
            info = await (await self._h.session(session_id)).info()
            if info.status == "failed":
                await self._directory.postpone(session_id, info.head, wait)


def _records_its_build(log: Log) -> bool:
    """A run of version 0.1, or of a bare agent, may have had a key or `deps` of which its log says nothing."""
    return log.setup is not None and "needs" in log.setup.build
