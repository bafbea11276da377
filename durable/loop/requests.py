"""Every model call goes through here: through the middleware, admitted and charged by the account, and retried."""

import asyncio
import random
import time
from dataclasses import replace

from durable.content.size import CHARS_PER_TOKEN, estimate_tokens
from durable.entries import PrefixChanged, Reply, Spent, Usage
from durable.errors import ContextOverflow, FileRejected, ModelError, ModelUnavailable, RequestRejected, StaleReasoning
from durable.events import ReasoningDelta, Retrying, TextDelta
from durable.loop import rejections, replies
from durable.loop.account import OverBudget
from durable.loop.active import ActiveRun
from durable.loop.prefix import Prefix
from durable.middleware.hooks import chain, overriding
from durable.models import Request
from durable.tuning import Tuning

_MOST_SECONDS_FOR_A_LAST_ANSWER = 60
_BACKOFF_GROWTH = 2
_BACKOFF_GROWTH_AT_A_RATE_LIMIT = 6  # With the default tuning, the waits then add up to more than a minute.


class Requests:
    """A step's reply carries its own usage into the log. Every other call is charged there as `Spent`."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._through_middleware = chain(overriding(run.middleware, "wrap_model"), run, self._send)
        self._uncharged: Reply | None = None  # The model's latest reply, while middleware decides what to make of it.

    async def make(self, request: Request) -> Reply:
        """The reply as middleware leaves it. For a step, the caller must add it to the log, which charges it."""
        try:
            reply = await self._through_middleware(request)
            if request.purpose != "step":
                return reply
            received = self._uncharged
            if reply is not received:
                reply = replies.edited(reply, received)
            if received and (reply.model, reply.usage) == (received.model, received.usage):
                self._uncharged = None
                return reply
            return replace(reply, usage=Usage())  # Whatever it claims, the calls behind it are charged as they were.
        finally:
            self._charge_uncharged()

    def _charge_uncharged(self) -> None:
        if self._uncharged:
            self._run.add(Spent(self._uncharged.model, self._uncharged.usage))
            self._uncharged = None

    async def _send(self, request: Request) -> Reply:
        self._charge_uncharged()
        if request.purpose == "step":
            reply = await self._send_step(request)
        else:
            reply = await self._send_summary(request)
        self._charge_uncharged()  # Middleware may have several calls going at once.
        self._uncharged = reply
        return reply

    async def _send_summary(self, request: Request) -> Reply:
        size = estimate_tokens(request.system, *request.messages)
        try:
            return await self._attempts(request, size)
        except RequestRejected as error:
            if request.model.window() or size <= rejections.FITS_ANY_WINDOW:
                raise
            # Its size was a guess, so a smaller piece is tried. Any other fault shows again when the piece is small.
            raise ContextOverflow(str(error)) from error

    async def _send_step(self, request: Request) -> Reply:
        run = self._run
        began = time.monotonic()
        if Prefix not in request.cache:
            request.cache[Prefix] = Prefix()
        prefix: Prefix = request.cache[Prefix]
        prefix.follow(request, run.log)
        if run.log.fingerprint and not prefix.extends(run.log.fingerprint):
            run.add(PrefixChanged())
        try:
            try:
                reply = await self._attempts(prefix.prepared(request, run.log), prefix.tokens)
            except StaleReasoning as error:
                run.emit(Retrying(str(error)))
                run.add(PrefixChanged())
                reply = await self._attempts(prefix.prepared(request, run.log), prefix.tokens)
        except RequestRejected as error:
            if await self._is_history_the_cause(error, prefix.prepared(request, run.log), prefix.tokens):
                raise ContextOverflow(f"{error}. The request is accepted without its history") from error
            raise rejections.with_remedy(error, run) from error
        seconds = round(time.monotonic() - began, 3)
        return replace(replies.checked(reply), prefix=prefix.fingerprint(), seconds=seconds)

    async def _is_history_the_cause(self, error: RequestRejected, request: Request, size: int) -> bool:
        shorter = rejections.without_history(request, size)
        if shorter is None or isinstance(error, FileRejected) or self._run.account.closing:
            return False
        try:
            reply = await self._attempt_in_time(shorter, estimate_tokens(shorter.system, *shorter.messages))
        except ModelError:
            return False
        self._run.add(Spent(reply.model, reply.usage))
        return True

    async def _attempts(self, request: Request, size: int) -> Reply:
        """Try until the provider answers. `size` is the request's tokens, for a server that does not count them."""
        run = self._run
        attempt = 1
        while True:
            await run.commit()
            try:
                return await self._attempt_in_time(request, size)
            except ModelUnavailable as error:
                delay = _delay_after(error, attempt, run.agent.tuning)
                if delay is None:
                    raise
                run.emit(Retrying(str(error), delay))
            limit = run.account.time_limit()
            if limit:
                delay = min(delay, self._seconds_for(request, limit.left(), limit.amount))
            await asyncio.sleep(delay)
            attempt += 1

    async def _attempt_in_time(self, request: Request, size: int) -> Reply:
        account = self._run.account
        account.admit(request.model.name, is_last_answer=self._is_last_answer(request))
        limit = account.time_limit()
        if limit is None:
            return await self._attempt(request, size)
        try:
            async with asyncio.timeout(self._seconds_for(request, limit.left(), limit.amount)) as clock:
                return await self._attempt(request, size)
        except TimeoutError:
            if not clock.expired():
                raise
        self._run.emit(Retrying(limit.reason))
        account.closing = account.closing or limit.reason
        raise OverBudget

    def _seconds_for(self, request: Request, left: float, budget: float) -> float:
        """The time for a call. The last answer gets extra: as much as the whole budget, up to a minute."""
        if not self._is_last_answer(request):
            return left
        return max(left, min(budget, _MOST_SECONDS_FOR_A_LAST_ANSWER), self._run.agent.tuning.grace_seconds)

    def _is_last_answer(self, request: Request) -> bool:
        return self._run.account.closing is not None and request.tool_choice == "none"

    async def _attempt(self, request: Request, size: int) -> Reply:
        run = self._run
        characters = 0

        def on_delta(delta: TextDelta | ReasoningDelta) -> None:
            nonlocal characters
            characters += len(delta.text)
            if request.purpose == "step":
                run.emit(delta)

        try:
            reply = await request.model.complete(request, on_delta)
        except BaseException as error:  # A provider also bills a call that broke off or was cancelled.
            billed = _billed(error, size, characters)
            if billed:
                run.add(Spent(request.model.name, billed))
            raise
        if not reply.usage.total_tokens:
            reply = replace(reply, usage=Usage(size, estimate_tokens(reply, reply.reasoning)))
        if not reply.model:
            reply = replace(reply, model=request.model.name)
        return reply


def _delay_after(error: ModelUnavailable, attempt: int, tuning: Tuning) -> float | None:
    """The seconds to wait before the next attempt, or None if there is to be none."""
    asked = error.retry_after or 0
    if attempt >= tuning.attempts or asked > tuning.max_backoff_seconds:
        return None
    growth = _BACKOFF_GROWTH_AT_A_RATE_LIMIT if error.is_rate_limit else _BACKOFF_GROWTH
    backoff = min(tuning.backoff_seconds, tuning.max_backoff_seconds)
    for _ in range(attempt - 1):
        backoff = min(backoff * growth, tuning.max_backoff_seconds)
    return max(backoff * random.uniform(0.75, 1), asked)


def _billed(error: BaseException, size: int, characters: int) -> Usage | None:
    """What a failed attempt cost, given its request's estimated `size` and the `characters` that it streamed."""
    counted = error.usage if isinstance(error, ModelError) else None
    streamed = characters // CHARS_PER_TOKEN
    if counted is None and not characters:
        return None
    if counted is None or not counted.total_tokens:
        return Usage(size, streamed)
    if isinstance(error, ModelUnavailable):  # A stream that broke has not brought its last count.
        return replace(counted, output_tokens=max(counted.output_tokens, streamed))
    return counted
