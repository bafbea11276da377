"""One run, from its input to its end. A fresh run, a crash recovery and a resumed approval are the same path."""

import asyncio
from contextlib import suppress

from durable.calling.halt import Halted, grace_for_every_reason
from durable.entries import RunEnded, Status, text
from durable.errors import LeaseLost, Remedy, StoreError, Suspended, UsageError
from durable.loop.active import ActiveRun
from durable.loop.calls import Calls
from durable.loop.steps import Steps
from durable.middleware.hooks import chain, overriding
from durable.result import Result
from durable.session.endings import close_calls


class Loop:
    """Asks the log what comes next, and does it."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._calls = Calls(run)
        self._steps = Steps(run)
        self._vetoes = overriding(run.middleware, "veto_stop")

    async def _drive(self) -> Result[None]:
        run, log = self._run, self._run.log
        while not log.limit:
            if log.open_calls:
                await self._calls.answer_all()
                if log.open_calls:
                    run.halt.check()
                    return self._result("paused")
            elif run.writer.mail:
                run.writer.take_mail(run.add)
            elif log.awaits_model:
                await self._steps.take()
            elif not run.steps:
                return Result("cancelled", reason="its input was ephemeral, and is gone: send it again with run()")
            elif await self._may_stop():
                return self._result("completed")
        close_calls(run.writer, log.limit.reason)
        return Result("limit", run.text, run.usage, reason=log.limit.reason)

    async def _may_stop(self) -> bool:
        run = self._run
        await run.commit()
        for veto in self._vetoes:
            async with run.halt.interruptible():
                if reason := await veto(run):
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
                result = await chain(overriding(run.middleware, "wrap_run"), run, self._begin_and_drive)()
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
        await self._end(result)
        return result

    async def _begin_and_drive(self) -> Result[None]:
        run = self._run
        run.begin()
        if run.resumed:
            await run.catch_up()
        elif not run.steps and (reason := run.account.reason_not_to_start()):
            run.stop(reason)
        with run.account.at_work():
            return await self._drive()

    async def _halted(self) -> Result[None]:
        run = self._run
        if run.halt.reason == "cancelled":
            return self._result("cancelled")
        if run.halt.reason == "lost":
            raise LeaseLost(f"session {run.session_id!r} was taken over by another writer, or deleted")
        await run.commit()
        raise Suspended(f"session {run.session_id!r} was set aside", remedy=Remedy.RESUME)

    async def _fail(self, error: Exception) -> None:
        run = self._run
        if run.begun:
            run.add(RunEnded("failed", run.text, run.usage, f"{type(error).__name__}: {error}"))
            with suppress(LeaseLost, StoreError):
                await run.writer.commit(release=True)

    async def _end(self, result: Result[None]) -> None:
        run = self._run
        if not isinstance(result, Result):
            raise UsageError(f"wrap_run must return the result of next(), not {result!r}")
        if result.status == "cancelled" and not run.begun and not run.resumed:
            return  # The input had not passed the middleware, which may have been about to redact it.
        run.begin()
        if result.status != "paused":
            close_calls(run.writer, f"the run ended as {result.status}")
        if result.status == "cancelled":
            run.writer.take_mail()
        run.add(RunEnded(result.status, result.text, result.usage, result.reason))
        await run.writer.commit(release=True)

    def _result(self, status: Status) -> Result[None]:
        run = self._run
        return Result(status, run.text, run.usage, run.log.pending if status == "paused" else ())
