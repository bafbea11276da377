"""One turn of a worker at a session. It goes by the log alone, so it can be cut off anywhere and tried again."""

import asyncio

from durable import (
    Handle,
    Log,
    Middleware,
    NextRun,
    Result,
    RunContext,
    RunEnded,
    RunStarted,
    SessionBusy,
    SessionError,
    UsageError,
    get_logger,
)
from harness import Harness
from harness.supervision import Suspects, carry_on, may_pass, reopen, run_or_set_aside
from harness.temporal.inbox import Inbox, Letter
from harness.temporal.waits import Mark, awaits_person, has_work_now
from harness.temporal.workflow import LOOK, RESUME

logger = get_logger(__name__)
_POLL_SECONDS = 0.25


class NotStarted(SessionError):
    """An error came before the run began, as when the database behind `configure` is down. It is tried again."""

    def __init__(self, error: Exception) -> None:
        super().__init__(_described(error))


class Turn:
    """Takes the session as far as it can go, and then runs the letter, if the errand names one."""

    def __init__(self, h: Harness, task_queue: str, session_id: str, errand: str, suspects: Suspects) -> None:
        self._h = h
        self._suspects = suspects
        self._session_id = session_id
        self._errand = errand
        self._letter_id = "" if errand in (RESUME, LOOK) else errand
        self._inbox = Inbox(h.store, session_id)
        self._mark = Mark(task_queue, session_id)
        self._session = Handle(session_id, h.store, h.options.tuning, h.options.middleware)
        """Once an agent is built, it replaces this handle, so that the log is not read twice."""

    async def take(self) -> tuple[bool, Log]:
        """False if the letter has to wait, because the run before it waits for a person. The log is as it was left."""
        while True:
            try:
                return await self._attempt(), await self._marked_log()
            except SessionBusy:
                await asyncio.sleep(_POLL_SECONDS)

    async def _attempt(self) -> bool:
        letter = await self._waiting_letter()
        log, should_carry_on = await self._earlier_work(letter)
        is_held = awaits_person(log)
        if letter and not is_held and log.unfinished and log.started and log.started.key == letter.key:
            await self._run_and_file(letter, begun_in=log)
            return True
        if should_carry_on:
            is_held = await self._carry_on_earlier_run()
        if letter and is_held:
            return False
        if letter:
            await self._run_and_file(letter)
        return True

    async def _marked_log(self) -> Log:
        """A run marks the session as it ends, but one that began to wait outside the fleet may have had no run here."""
        log = await self._session.log(lazy=True)
        if not (log.is_paused or log.detached) or self._mark.is_in(log):
            return log
        async with self._session.edit() as held:
            if held.log.head:  # Otherwise it has just been deleted.
                held.add(self._mark.entry)
        return await self._session.log(lazy=True)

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

    async def _earlier_work(self, letter: Letter | None) -> tuple[Log, bool]:
        """The log, which is empty if nothing can come ahead of the letter, and whether to carry the session on."""
        stored = await self._h.store.read(self._session_id, None)
        if stored is None:
            return Log(), False
        status = stored.info.status
        if status == "running":
            raise SessionBusy("its last writer may still be alive")
        if letter and status not in ("paused", "interrupted", "failed"):
            return Log(), False  # The letter's own run sees to calls in the background.
        log = await self._session.log(lazy=True)
        if log.has_failed and self._errand != LOOK:  # It is tried again on request, and new input closes it.
            return log, self._errand == RESUME
        return log, status == "interrupted" or has_work_now(log, has_mail=bool(stored.mail))

    async def _carry_on_earlier_run(self) -> bool:
        """Returns whether it has paused for a person."""
        try:
            result = await self._carry_on()
        except Exception as error:
            if may_pass(error):
                raise
            logger.exception("the run of session %r failed", self._session_id)
            return False
        return any(item.needs_person for item in result.pending)

    async def _run_and_file(self, letter: Letter, begun_in: Log | None = None) -> None:
        """Run the letter, or carry on the run that it has begun in a log, and then put it away."""
        try:
            if begun_in:
                await begun_in.recall(RunStarted, letter.key)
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
        before = await self._session.info()
        if not await self._suspects.admit(before):
            raise SessionBusy("another session that has often died is at work here")
        try:
            self._session = agent = await reopen(self._h, before, [self._mark])
            return await carry_on(agent)
        except Exception as error:
            if may_pass(error):
                raise
            after = await self._session.info()
            if after.status == "failed" and after.head != before.head:
                raise
            raise NotStarted(error) from error
        finally:
            self._suspects.dismiss(self._session_id)

    async def _deliver(self, letter: Letter) -> Result[None]:
        ours = [_StillWanted(self._inbox, self._letter_id), self._mark]
        try:
            may_be_new = not letter.meta  # Otherwise it was stored, and must not come back if it is erased now.
            agent = await self._h.open(self._session_id, workdir=letter.workdir, create=may_be_new, middleware=ours)
        except UsageError:  # What was asked for is wrong, such as the workdir, and no wait will mend it.
            raise
        except Exception as error:
            raise NotStarted(error) from error
        self._session = agent
        return await run_or_set_aside(agent.run(letter.messages, key=letter.key, settings=letter.settings))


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
