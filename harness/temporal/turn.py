"""One turn of a worker at a session. It goes by the log alone, so it can be cut off anywhere and tried again."""

import asyncio

from durable import (
    Decision,
    Log,
    Middleware,
    NextRun,
    Result,
    RunContext,
    RunEnded,
    SessionBusy,
    SessionError,
    SessionNotFound,
    UsageError,
    get_logger,
)
from harness import Harness
from harness.supervision import Suspects, carry_on, may_pass, reopen, run_or_set_aside
from harness.temporal.inbox import Inbox, Letter

logger = get_logger(__name__)
_POLL_SECONDS = 0.25


class NotStarted(SessionError):
    """An error came before the run had its say, as when the database behind `configure` is down. Time may cure that."""

    def __init__(self, error: Exception) -> None:
        super().__init__(_described(error))


class Turn:
    """Finishes the session's unfinished run, and then runs the letter, if one is named."""

    def __init__(self, h: Harness, session_id: str, letter_id: str, suspects: Suspects) -> None:
        self._h = h
        self._suspects = suspects
        self._session_id = session_id
        self._letter_id = letter_id
        self._inbox = Inbox(h.store, session_id)

    async def take(self) -> bool:
        """False if the letter has to wait, because the run before it waits for a person."""
        while True:
            try:
                return await self._attempt()
            except SessionBusy:
                await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self) -> bool:
        letter = await self._waiting_letter()
        log = await self._log_of_unfinished_run()
        if log and awaits_person(log):
            return letter is None
        if letter and log and log.started and log.started.key == letter.key:
            await self._settle(letter, begun_in=log)
            return True
        if log and self._should_carry_on(log):
            has_paused = await self._carry_on_earlier_run()
            if has_paused:
                return letter is None
        if letter:
            await self._settle(letter)
        return True

    async def _waiting_letter(self) -> Letter | None:
        """None if this turn has no letter, or if it has failed, been withdrawn or been erased."""
        if not self._letter_id:
            return None
        letter = await self._inbox.get(self._letter_id)
        if letter is None or letter.ended:
            return None
        if await self._inbox.has_outlived_its_session(letter):  # It was committed during the erasure's transaction.
            await self._inbox.erase(self._letter_id)
            return None
        return letter

    async def _log_of_unfinished_run(self) -> Log | None:
        """None if the session has no such run."""
        session = await self._h.session(self._session_id, missing_ok=True)
        try:
            info = await session.info()
        except SessionNotFound:
            return None
        if info.status == "running":
            raise SessionBusy("its last writer may still be alive")
        if info.status in ("paused", "interrupted", "failed"):
            return await session.log()
        return None

    def _should_carry_on(self, log: Log) -> bool:
        """A run that failed is tried again only on request, which is a turn with no letter. New input closes it."""
        has_failed = log.ended is not None and log.ended.status == "failed"
        return not has_failed or not self._letter_id

    async def _carry_on_earlier_run(self) -> bool:
        """Returns whether it has paused."""
        try:
            result = await self._carry_on()
        except Exception as error:
            if may_pass(error):
                raise
            logger.exception("the run of session %r failed", self._session_id)
            return False
        return result.status == "paused"

    async def _settle(self, letter: Letter, begun_in: Log | None = None) -> None:
        """Run the letter, or carry on the run that it has begun in a log, and then put it away."""
        try:
            if begun_in:
                begun_in.find_run(letter.key, letter.messages)  # Raises `KeyConflict` if that run is another's.
                await self._carry_on()
            else:
                await self._deliver(letter)
        except Exception as error:
            if may_pass(error):
                raise
            logger.exception("the run of session %r failed", self._session_id)
            await self._inbox.end(self._letter_id, RunEnded("failed", reason=_described(error)))
            return
        if await self._inbox.waits(self._letter_id):  # One that was withdrawn meanwhile is kept.
            await self._inbox.erase(self._letter_id)

    async def _carry_on(self) -> Result[None]:
        """An error is final only if it has failed the run. Otherwise the run would be left with nobody to finish it."""
        session = await self._h.session(self._session_id)
        before = await session.info()
        if not await self._suspects.admit(before):
            raise SessionBusy("another session that has often died is at work here")
        try:
            return await carry_on(await reopen(self._h, before))
        except Exception as error:
            if may_pass(error):
                raise
            after = await session.info()
            if after.status == "failed" and after.head != before.head:
                raise
            raise NotStarted(error) from error
        finally:
            self._suspects.dismiss(self._session_id)

    async def _deliver(self, letter: Letter) -> Result[None]:
        guard = _StillWanted(self._inbox, self._letter_id)
        try:
            may_be_new = not letter.meta  # Otherwise it was stored, and must not come back if it is erased now.
            agent = await self._h.open(self._session_id, workdir=letter.workdir, create=may_be_new, middleware=[guard])
        except UsageError:  # What was asked for is wrong, such as the workdir, and no wait will mend it.
            raise
        except Exception as error:
            raise NotStarted(error) from error
        return await run_or_set_aside(agent.run(letter.messages, key=letter.key, settings=letter.settings))


def awaits_person(log: Log) -> bool:
    """Whether the run is paused, and nothing has been decided since."""
    if log.ended is None or log.ended.status != "paused":
        return False
    return not any(isinstance(entry, Decision) for entry in log.after(log.ended.id))


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


class _StillWanted(Middleware):
    """Looks again once the session is held: a cancel or a delete may have come since the letter was read."""

    required = False

    def __init__(self, inbox: Inbox, letter_id: str) -> None:
        self._inbox = inbox
        self._letter_id = letter_id

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        # A sub-agent's run has this middleware too, and steering passes through it in the middle of a run.
        is_taking_the_letter = run.caller is None and not run.entries
        if is_taking_the_letter and not await self._inbox.waits(self._letter_id):
            raise SessionBusy("the letter was withdrawn")
        return await next()
