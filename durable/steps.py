"""Calling the model: through the middleware, with retries, and with the log kept fit to send."""

import asyncio
import random
import secrets
import time
from dataclasses import replace

from durable import compaction
from durable.context import RunContext
from durable.entries import Json, PrefixChanged, Reply, ToolResult, Withheld
from durable.errors import ContextOverflow, FileRejected, ModelUnavailable, RequestRejected, StaleReasoning
from durable.events import Retrying
from durable.middleware import chain, hooks
from durable.models.base import Request
from durable.prefix import Prefix

_CUT_OFF = "Your reply reached the output limit, so this call was not run. Call again, with less in each call."
_DEEPEST = 100  # Well inside what the parsers of a stored entry and of a request take.
_TOO_DEEP = f"This call was not run: its arguments nest more than {_DEEPEST} levels deep."


class Steps:
    """The model's side of one run."""

    def __init__(self, run: RunContext) -> None:
        self._run = run
        self._sent: Reply | None = None
        self._specs = tuple(tool.spec for tool in run.agent.tools.values())
        self.call = chain(hooks(run.middleware, "wrap_model"), run, self._send)

    async def take(self) -> None:
        """Add the model's next reply to the log."""
        run = self._run
        await compaction.when_due(run, self.call)
        withheld = run.log.withheld
        try:
            reply = await self.call(self._request())
        except FileRejected as error:
            fresh = [run.log[entry_id] for entry_id in error.entry_ids if entry_id not in withheld]
            if not fresh or not all(isinstance(entry, ToolResult) for entry in fresh):
                raise
            run.emit(Retrying(str(error)))  # A tool's file is now withheld, and the model can do without it.
            return
        except ContextOverflow as overflow:
            run.emit(Retrying(str(overflow)))
            await compaction.compact(run, self.call, overflowed=True)
            try:
                reply = await self.call(self._request())
            except ContextOverflow as again:
                raise compaction.stuck(run) from again
        if reply is not self._sent:  # Middleware made or edited it: the provider's form would undo the edit.
            same = self._sent and _said(reply) == _said(self._sent)
            reply = reply if same else replace(_identified(reply), native=None)
        run.add(reply)
        if reply.stop == "length" and not reply.calls:
            run.stop("the reply reached the model's output limit: raise max_tokens, or ask it to go on")

    def _request(self) -> Request:
        agent = self._run.agent
        messages = tuple(self._run.log.view)
        return Request(agent.model, agent.system, messages, self._specs, session_id=agent.session_id, cache=agent.cache)

    async def _send(self, request: Request) -> Reply:
        run, began = self._run, time.monotonic()
        if request.purpose == "summary":
            return await self._attempts(request)
        prefix: Prefix = request.cache.get(Prefix) or request.cache.setdefault(Prefix, Prefix())
        prefix.follow(request, run.log)
        if run.log.prefix and not prefix.extends(run.log.prefix):
            run.add(PrefixChanged())
        try:
            try:
                reply = await self._attempts(replace(request, messages=prefix.messages, replay_after=run.log.mark))
            except StaleReasoning as error:
                run.emit(Retrying(str(error)))
                run.add(PrefixChanged())
                reply = await self._attempts(replace(request, messages=prefix.messages, replay_after=run.log.mark))
        except RequestRejected as error:
            raise self._name_the_cause(error) from error
        seconds = round(time.monotonic() - began, 3)
        self._sent = replace(_identified(reply), prefix=prefix.fingerprint(), seconds=seconds)
        return self._sent

    async def _attempts(self, request: Request) -> Reply:
        run, tuning, attempt = self._run, self._run.agent.tuning, 0
        await run.commit()
        while True:
            attempt += 1
            try:
                return await request.model.complete(request, run.emit if request.purpose == "step" else lambda _: None)
            except ModelUnavailable as error:
                delay = min(tuning.backoff_seconds * 2 ** (attempt - 1), tuning.max_backoff_seconds)
                delay = max(delay * random.uniform(0.75, 1), error.retry_after or 0)
                if attempt >= tuning.attempts or delay > tuning.max_backoff_seconds:
                    raise
                run.emit(Retrying(str(error), delay))
            await asyncio.sleep(delay)

    def _name_the_cause(self, error: RequestRejected) -> RequestRejected:
        run = self._run
        named = [entry_id for entry_id in error.entry_ids if entry_id]
        if isinstance(error, FileRejected) and named:
            for entry_id in named:  # They would fail every later request too.
                run.add(Withheld(entry_id, "The provider could not take it.", files_only=True))
            return FileRejected(f"{error} The files in entries {named} are now withheld: resume() goes on.", named)
        accepted = max((turn.id for turn in run.log.view if isinstance(turn, Reply)), default=0)
        named = named or [turn.id for turn in run.log.view if turn.id > accepted]
        return RequestRejected(f"{error} If one of the entries {named} is the cause, withhold() it.", named)


def _said(reply: Reply) -> object:
    return reply.text, [replace(call, error=None) for call in reply.calls]


def _identified(reply: Reply) -> Reply:
    """The reply with call ids of our own, and with an error on each call that must not run."""
    calls, native = [], reply.native
    for call in reply.calls:
        if _too_deep(call.arguments):
            call, native = replace(call, arguments={}, error=_TOO_DEEP), None
        calls.append(replace(call, call_id=secrets.token_hex(12)))
    if calls and reply.stop == "length":  # The last may look whole and not be.
        calls[-1] = replace(calls[-1], error=calls[-1].error or _CUT_OFF)
    return replace(reply, calls=tuple(calls), native=native)


def _too_deep(value: Json, room: int = _DEEPEST) -> bool:
    items = value.values() if isinstance(value, dict) else value
    return not room or any(_too_deep(item, room - 1) for item in items if isinstance(item, dict | list))
