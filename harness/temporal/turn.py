"""One turn of a worker at a session. It goes by the log alone, so it can be cut off anywhere and tried again."""

import asyncio
import logging

from durable import (
    Decision,
    Log,
    Middleware,
    ModelUnavailable,
    NextRun,
    Result,
    Run,
    RunContext,
    RunEnded,
    SessionBusy,
    SessionError,
    SessionNotFound,
    StoreError,
)
from harness import Harness
from harness.temporal.inbox import Inbox, Letter

logger = logging.getLogger(__name__)
# Time, or another worker, may cure these. Any other error fails the run, and the next letter has its turn.
_PASSING = (StoreError, SessionError, ModelUnavailable)
_POLL_SECONDS = 0.25


class Turn:
    """Finishes the session's unfinished run, and then runs the letter, if one is named."""

    def __init__(self, h: Harness, session_id: str, letter_id: str) -> None:
        self._h, self._session_id, self._letter_id = h, session_id, letter_id
        self._inbox = Inbox(h.store, session_id)

    async def take(self) -> bool:
        """False if the letter has to wait, because the run before it waits for a person."""
        while True:
            try:
                return await self._attempt()
            except SessionBusy:
                await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self) -> bool:
        letter = await self._inbox.get(self._letter_id) if self._letter_id else None
        letter = None if letter and letter.ended else letter
        session = await self._h.session(self._session_id, missing_ok=True)
        try:
            status = (await session.info()).status
        except SessionNotFound:
            status = "idle"
        if status == "running":
            raise SessionBusy("its last writer may still be alive")
        if status in ("paused", "interrupted", "failed"):
            log = await session.log()
            if awaits_person(log):
                return letter is None
            if letter and log.started and log.started.key == letter.key:
                return await self._settle(None)
            # A run that failed is tried again only on request. New input closes it.
            if status != "failed" or not self._letter_id:
                try:
                    if (await self._resume()).status == "paused":
                        return letter is None
                except _PASSING:
                    raise
                except Exception:
                    logger.exception("the run of session %r failed", self._session_id)
        return await self._settle(letter) if letter else True

    async def _settle(self, letter: Letter | None) -> bool:
        """Deliver the letter, or carry on the run that it began, and put it away."""
        try:
            await (self._deliver(letter) if letter else self._resume())
        except _PASSING:
            raise
        except Exception as error:
            logger.exception("the run of session %r failed", self._session_id)
            await self._inbox.end(self._letter_id, RunEnded("failed", reason=f"{type(error).__name__}: {error}"))
        else:
            if await self._inbox.waits(self._letter_id):
                await self._inbox.erase(self._letter_id)
        return True

    async def _resume(self) -> Result[None]:
        return await _finish((await self._h.open(self._session_id, recorded=True)).resume())

    async def _deliver(self, letter: Letter) -> Result[None]:
        guard = [_StillWanted(self._inbox, self._letter_id)]
        agent = await self._h.open(self._session_id, workdir=letter.workdir, create=True, middleware=guard)
        return await _finish(agent.run(letter.messages, key=letter.key, settings=letter.settings))


def awaits_person(log: Log) -> bool:
    """Whether the run is paused, and nothing has been decided since."""
    paused = log.ended is not None and log.ended.status == "paused"
    return paused and next(e for e in log.backwards() if isinstance(e, Decision | RunEnded)) == log.ended


class _StillWanted(Middleware):
    """Looks again once the session is held: a cancel or a delete may have come since the letter was read."""

    required = False

    def __init__(self, inbox: Inbox, letter_id: str) -> None:
        self._inbox, self._letter_id = inbox, letter_id

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if run.caller or await self._inbox.waits(self._letter_id):
            return await next()
        raise SessionBusy("the letter was withdrawn")


async def _finish(run: Run[None]) -> Result[None]:
    """Losing the activity sets the run aside for another worker. Merely awaiting it would cut its tools short."""
    try:
        return await asyncio.shield(run)
    except asyncio.CancelledError:
        await run.suspend()
        raise
