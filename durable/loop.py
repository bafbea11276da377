"""One run, from its input to its end. A fresh run, a crash recovery and a resumed approval are the same path."""

import asyncio
from contextlib import suppress

from durable.calls import Calls, close_calls
from durable.context import Halted, RunContext
from durable.entries import Entry, RunEnded, Status, text
from durable.errors import LeaseLost, StoreError, Suspended, UsageError
from durable.middleware import chain, hooks
from durable.result import Result
from durable.steps import Steps
from durable.writer import Writer


class Loop:
    """Asks the log what comes next, and does it. `opening` is the entry that starts or resumes the run."""

    def __init__(self, run: RunContext, writer: Writer, opening: Entry) -> None:
        self._run, self._writer, self._opening = run, writer, opening
        self._calls, self._steps = Calls(run), Steps(run)
        self._vetoes = hooks(run.middleware, "veto_stop")

    async def _drive(self) -> Result[None]:
        run, log = self._run, self._run.log
        run.begin(self._opening)
        while not log.limit:
            if log.open_calls:
                await self._calls.answer_all()
                if log.open_calls:
                    run.halt.check()
                    return self._result("paused")
            elif self._writer.take_mail(run.add) or log.awaits_model:
                await self._call_model()
            elif not run.steps:
                return Result("cancelled", reason="its input was ephemeral, and is gone: send it again with run()")
            elif await self._may_stop():
                return self._result("completed")
        close_calls(self._writer, log.limit.reason)
        return Result("limit", run.text, run.usage, reason=log.limit.reason)

    async def _call_model(self) -> None:
        run = self._run
        run.halt.check()
        if run.steps >= run.agent.max_steps:
            run.stop(f"the run reached its limit of {run.agent.max_steps} steps")
        elif run.log.awaits_model:
            async with run.halt.interruptible():
                await self._steps.take()

    async def _may_stop(self) -> bool:
        run = self._run
        await run.commit()
        for veto in self._vetoes:
            async with run.halt.interruptible():
                if reason := await veto(run):
                    run.add(text(reason, injection="meta"))
            if run.log.awaits_model or run.log.limit:
                return False
        await self._writer.commit(check_mail=bool(self._vetoes))
        return not self._writer.mail

    async def finish(self) -> Result[None]:
        """Drive the run inside its middleware, and record how it ended, whatever way that was."""
        run, writer = self._run, self._writer
        try:
            # Model calls and tools stop sooner. This catches middleware that waits on something else.
            async with run.halt.interruptible(lambda: run.agent.tuning.grace_seconds + 1):
                result = await chain(hooks(run.middleware, "wrap_run"), run, self._drive)()
        except (Halted, asyncio.CancelledError) as error:
            result = await self._halted()
            if isinstance(error, asyncio.CancelledError):
                await self._end(result)
                raise
        except (LeaseLost, StoreError):
            raise
        except Exception as error:
            if run.begun:
                writer.add(RunEnded("failed", run.text, run.usage, f"{type(error).__name__}: {error}"))
                with suppress(LeaseLost, StoreError):
                    await writer.commit(release=True)
            raise
        await self._end(result)
        return result

    async def _halted(self) -> Result[None]:
        run = self._run
        if run.halt.reason == "lost":
            raise LeaseLost(f"session {run.session_id!r} was taken over by another writer, or deleted")
        if run.halt.reason == "suspended":
            await run.commit()
            raise Suspended(f"session {run.session_id!r} was set aside at shutdown: resume() carries it on")
        return self._result("cancelled")

    async def _end(self, result: Result[None]) -> None:
        if not isinstance(result, Result):
            raise UsageError(f"wrap_run must return the result of next(), not {result!r}")
        if result.status == "cancelled" and not self._run.begun and not self._run.resumed:
            return  # The input had not passed the middleware, which may have been about to redact it.
        self._run.begin(self._opening)
        if result.status != "paused":
            close_calls(self._writer, f"the run ended as {result.status}")
        if result.status == "cancelled":
            self._writer.take_mail()
        self._writer.add(RunEnded(result.status, result.text, result.usage, result.reason))
        await self._writer.commit(release=True)

    def _result(self, status: Status) -> Result[None]:
        run = self._run
        return Result(status, run.text, run.usage, run.log.pending if status == "paused" else ())
