"""One run, from its input to its end. A fresh run, a crash recovery and a resumed approval are the same path."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from durable.calling.halt import Halted, grace_for_every_reason
from durable.content.secrets import get_logger
from durable.entries import RunEnded, RunSuspended, Status, text
from durable.errors import LeaseLost, Remedy, StoreError, Suspended, UsageError
from durable.log.misses import cache_misses
from durable.loop import blanks
from durable.loop.active import ActiveRun
from durable.loop.calls import Calls
from durable.loop.steps import Steps
from durable.middleware.hooks import chain, overriding
from durable.result import Result
from durable.session.endings import close_calls, make_way_for_input
from durable.stores import Mail

logger = get_logger(__name__)


class _Steered(BaseException):
    """Leaves the `wrap_run` hooks, so that they can be entered again with the steering as their input."""


class Loop:
    """Asks the log what comes next, and does it."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._calls = Calls(run)
        self._steps = Steps(run)
        self._vetoes = overriding(run.middleware, "veto_stop")
        self._through_middleware = chain(overriding(run.middleware, "wrap_run"), run, self._begin_and_drive)

    async def _drive(self) -> Result[None]:
        run, log = self._run, self._run.log
        while not log.limit:
            if log.detached and (due := self._calls.due_among(log.detached)):
                await self._calls.answer(due)
            elif log.open_calls:
                await self._calls.answer(log.open_calls)
                if log.open_calls and not self._can_get_past_open_calls():
                    return self._result("paused")
            elif run.writer.mail:
                run.halt.check()
                raise _Steered
            elif log.awaits_model:
                await self._steps.take()
            elif log.detached and (not run.steps or log.waits_for_person):
                return self._result("paused")
            elif not run.steps:
                return Result("cancelled", reason="its input was ephemeral, and is gone: send it again with run()")
            elif not run.text.strip():
                blanks.ask_again(run)
            elif await self._may_stop():
                return self._result("completed")
        close_calls(run.writer, log.limit.reason, log.open_calls)
        return Result("limit", blanks.best_text(run), run.usage, reason=log.limit.reason)

    def _can_get_past_open_calls(self) -> bool:
        """Whether the run can go on although some calls have no result.

        It can if a wait has just ended. It also can if steering has come and no call waits for a person, and the
        waiting calls are then moved to the background.
        """
        run = self._run
        run.halt.check()
        if self._calls.due_among(run.log.unanswered):
            return True
        if not run.writer.mail or run.caller or run.log.waits_for_person:
            return False
        make_way_for_input(run.writer)
        return True

    async def _may_stop(self) -> bool:
        run = self._run
        await run.commit()
        for veto in self._vetoes:
            async with run.halt.interruptible():
                reason = await veto(run)
                if reason:
                    run.add(text(reason, injection="meta"))
            if run.log.awaits_model or run.log.limit:
                return False
        await run.writer.commit(check_mail=bool(self._vetoes))
        return not run.writer.mail

    async def finish(self) -> Result[None]:
        """Drive the run inside its middleware, and record how it ended, whatever way that was."""
        run = self._run
        # Model calls and tools stop sooner. This catches middleware that waits on something else.
        grace = grace_for_every_reason(run.agent.tuning.grace_seconds + 1)
        try:
            async with run.halt.interruptible(grace):
                result = await self._drive_inside_middleware()
        except Halted:
            result = await self._halted()
        except asyncio.CancelledError:  # The event loop is ending.
            run.halt.request("interrupted")
            with suppress(Suspended):
                await self._end(await self._halted())
            raise
        except (LeaseLost, StoreError):
            raise
        except Exception as error:
            await self._fail(error)
            raise
        return await self._end(result)

    async def _drive_inside_middleware(self) -> Result[None]:
        run = self._run
        # Steering joins new input. A run that is resumed or woken has none, and sees to its calls first.
        mail = list(run.writer.mail) if run.input else []
        while True:
            try:
                return await self._enter_middleware(mail)
            except _Steered:
                mail = list(run.writer.mail)

    async def _enter_middleware(self, mail: list[Mail]) -> Result[None]:
        run = self._run
        has_steering = run.offer(mail)
        try:
            return await self._through_middleware()
        except Exception as error:
            if run.input_is_in or not has_steering or isinstance(error, LeaseLost | StoreError):
                raise
            refusal = error
        if len(mail) > 1:  # It is not known which was refused, so they are offered one at a time.
            return await self._enter_middleware(mail[:1])
        # Nobody waits for this error, and steering that stayed in the mail would fail every later run too.
        logger.warning("middleware refused steering for session %r: %s", run.session_id, refusal)
        run.offer(mail, refused_with=refusal)
        return await self._through_middleware()

    async def _begin_and_drive(self) -> Result[None]:
        run = self._run
        is_beginning = not run.begun
        run.take_input()
        if is_beginning and run.carries_on:
            await run.catch_up()
        elif is_beginning:
            reason = run.account.reason_not_to_start()
            if reason:
                run.stop(reason)
        with run.account.at_work():
            return await self._drive()

    async def _halted(self) -> Result[None]:
        run = self._run
        if run.halt.reason == "cancelled":
            return self._result("cancelled")
        if run.halt.reason == "lost":
            raise LeaseLost(f"session {run.session_id!r} was taken over by another writer, or deleted")
        if run.begun and any(map(run.log.is_running, run.log.unanswered)):
            run.add(RunSuspended())
        await run.commit()
        raise Suspended(f"session {run.session_id!r} was set aside", remedy=Remedy.RESUME)

    async def _fail(self, error: Exception) -> None:
        run = self._run
        if run.begun:
            run.add(RunEnded("failed", run.text, run.usage, f"{type(error).__name__}: {error}", cost=run.spent.cost))
            with suppress(LeaseLost, StoreError):
                await run.writer.commit(release=True)

    async def _end(self, result: Result[None]) -> Result[None]:
        """Record the result, with what the run knows better than its middleware."""
        run = self._run
        if not isinstance(result, Result):
            raise UsageError(f"wrap_run must return the result of next(), not {result!r}")
        if result.status == "cancelled" and not run.input_is_in:
            # The input had not passed the middleware, which may have been about to redact it.
            if not run.begun and not run.carries_on:
                return result
            run.offer([])
        run.take_input()
        if result.status != "paused":
            ending = run.log.unanswered if result.status == "cancelled" else run.log.open_calls
            close_calls(run.writer, f"the run ended as {result.status}", ending)
        if result.status == "cancelled":
            await run.writer.drop_cancel_requests()
        unchecked = result.status == "limit" and bool(overriding(run.agent.middleware, "veto_stop"))
        misses = cache_misses(run.log, run.entries)
        run.add(RunEnded(result.status, result.text, run.usage, result.reason, unchecked, run.spent.cost, misses))
        await run.writer.commit(release=True)
        return replace(result, usage=run.usage, unchecked=unchecked, cost=run.spent.cost, cache_misses=misses)

    def _result(self, status: Status) -> Result[None]:
        run = self._run
        return Result(status, run.text, run.usage, run.log.pending if status == "paused" else ())
