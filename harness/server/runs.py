"""What a request to run asks for: to start a run, or to carry on or follow one that exists."""

import asyncio
import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from starlette.responses import Response

from durable import (
    Decision,
    Entry,
    Log,
    Message,
    Pending,
    Reply,
    RunEnded,
    RunResumed,
    RunStarted,
    SessionBusy,
    ToolResult,
    WrongOwner,
    is_due,
)
from harness import Agent
from harness.server import decisions, steering
from harness.server.caller import Caller
from harness.server.errors import BadRequest, Conflict, NoSuchThread
from harness.server.inputs import Sent, Verdict
from harness.server.receipts import Receipt, mark, marks_of_input, waits_as_it_paused
from harness.server.revisions import Rewinding
from harness.server.streams import Feed

NOTHING_TO_RUN = "there is nothing to run: end `messages` with a message from the user"
_SECONDS_FOR_A_TWIN = 2
_SECONDS_FOR_A_SUPERVISOR = 15
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class RunRequest:
    """`sent` are the user's messages at the end of the client's history, and `after` the last entry that it has."""

    agent: Agent
    caller: Caller
    thread: str
    feed: Feed
    receipt: Receipt
    sent: Sequence[Sent]
    verdicts: Sequence[Verdict]
    rewinding: Rewinding | None
    after: int | None
    max_steering_bytes: int

    async def answer(self) -> Response:
        """The session may be held by a twin of this request or by a supervisor, whose run is followed once it shows."""
        only_carries_on = bool(self.verdicts) or not (self.sent or self.rewinding)
        deadline = time.monotonic() + (_SECONDS_FOR_A_SUPERVISOR if only_carries_on else _SECONDS_FOR_A_TWIN)
        was_running = False
        while True:
            try:
                return await self._attempt()
            except WrongOwner:  # Someone else created the thread at the same moment.
                raise NoSuchThread(self.thread) from None
            except SessionBusy:
                is_running = await self._is_running()
                is_anothers_run = was_running and is_running
                if is_anothers_run or time.monotonic() > deadline:
                    raise
                was_running = is_running
            await asyncio.sleep(_POLL_SECONDS)

    async def _is_running(self) -> bool:
        return (await self.agent.state()).status == "running"

    async def _attempt(self) -> Response:
        log = await self.agent.log(lazy=not self.rewinding)
        if log.head and not self.caller.access.reaches(log.meta):
            raise NoSuchThread(self.thread)
        if self.rewinding:
            return await self._revise(log, self.rewinding)
        await self.receipt.recall(log)
        earlier_request = self.receipt.find(log)
        if earlier_request:
            return await self._carry_on(_run_of_request(log, earlier_request))
        if self.verdicts:
            await log.recall(Decision)
            return await self._answer_interrupts(log)

        if len(self.sent) > 1:  # Any earlier run may have brought some of them.
            await log.recall_from(1)
        known = log.find_run(self.receipt.run_id)
        if known and self.sent:
            log.find_run(self.receipt.run_id, _new_messages(self.sent, log, known.parent))  # Raises `KeyConflict`.
        if known:
            return await self._carry_on(known)
        if self.sent:
            messages = _new_messages(self.sent, log, log.head)
            return await self._start(messages, echoes=len(messages))
        if log.started:
            return await self._carry_on(log.started, may_wake=True)
        raise BadRequest(NOTHING_TO_RUN)

    async def _revise(self, log: Log, rewinding: Rewinding) -> Response:
        known = log.find_run(self.receipt.run_id)
        if known or self.receipt.find(log):
            rewinding.check_repeat(log, self.sent)
        if known:
            return await self._carry_on(known)
        messages = rewinding.input(log, self.sent)
        if rewinding not in self.agent.middleware:  # A build can only add middleware inside the harness's.
            self.agent.middleware = (rewinding, *self.agent.middleware)
        return await self._start(messages, echoes=0)

    async def _start(self, messages: list[Message], echoes: int) -> Response:
        run = self.agent.run(messages, key=self.receipt.run_id, settings=self.caller.access.settings)
        stream = await self.feed.start(run, echoes=echoes)
        if stream:
            return stream
        log = await self.agent.log(lazy=True)  # A twin of this request was quicker.
        return self._follow(log, log.find_run(self.receipt.run_id))

    async def _answer_interrupts(self, log: Log) -> Response:
        """Messages that come with the answers steer the run."""
        questions = decisions.named(log, self.verdicts, self.caller.access)
        started = _run_that_asked(log, questions[-1])
        said = _user_contents(_entries_of_run(log, started))
        messages = _without_repeats(self.sent, said, marks_of_input(log, started.id))
        if messages:
            if started != log.started or not log.unfinished:
                raise Conflict("the run that had these interrupts is over: send the message without `resume`")
            steering.check_tools(self.agent, log)
            if await self._is_running():  # Otherwise it goes on with this caller's middleware.
                steering.check_middleware(self.agent, log)

        has_edits = any(verdict.arguments for verdict in self.verdicts)
        session = await self.caller.session_with_tools(self.thread) if has_edits else self.agent
        await decisions.commit(session, self.verdicts, questions, self.caller.access.name)
        if messages:
            keyed = steering.keyed_by_text(messages, self.verdicts[-1].question_id)
            await steering.steer(self.agent, keyed, self.max_steering_bytes)
        return await self._carry_on(started, is_up_to_date=not messages)

    async def _carry_on(self, started: RunStarted, *, is_up_to_date: bool = False, may_wake: bool = False) -> Response:
        """Resume the run if that can take it further, and otherwise follow it.

        With `may_wake`, a run that is over gives way to one for a call in the background that can go on.
        """
        is_running = await self._is_running()
        log = await self.agent.log(lazy=True)
        can_go_on = log.unfinished and not waits_as_it_paused(log)
        if not can_go_on and (log.unfinished or may_wake):
            can_go_on = await is_due(self.agent)
        if is_running or started != log.started or not can_go_on:
            return self._follow(log, started)
        stream = await self.feed.start(self.agent.resume(), since=None if is_up_to_date else log.head)
        return stream or self._follow(log, started)

    def _follow(self, log: Log, started: RunStarted | None) -> Response:
        if self.after is None:
            return self.feed.follow(log.head, started)
        return self.feed.follow(min(self.after, log.head), started)


def _new_messages(sent: Sequence[Sent], log: Log, leaf: int) -> list[Message]:
    """Those that earlier requests had not brought by an entry. People do repeat themselves, so the last is new."""
    *before, last = sent
    if not before:
        return [last.message]
    unanswered = itertools.takewhile(lambda entry: not isinstance(entry, Reply | ToolResult), log.backwards(leaf))
    return [*_without_repeats(before, _user_contents(unanswered), marks_of_input(log, leaf)), last.message]


def _without_repeats(sent: Sequence[Sent], said: set[object], marks: set[int]) -> list[Message]:
    return [item.message for item in sent if item.message.content not in said and mark(item) not in marks]


def _user_contents(entries: Iterable[Entry]) -> set[object]:
    return {entry.content for entry in entries if isinstance(entry, Message) and not entry.injection}


def _run_that_asked(log: Log, question: Pending) -> RunStarted:
    for decision in log.everywhere(Decision):
        if decision.pending == question:
            return _run_around(log, decision)
    return _run_around(log, log[log.head])  # It is not decided yet, so it is the latest run's.


def _run_of_request(log: Log, receipt: Entry) -> RunStarted:
    """A request that woke the session left its receipt just ahead of the run that it began."""
    for entry in log.after(receipt.id):
        if isinstance(entry, RunStarted):
            return entry
        if isinstance(entry, RunResumed | RunEnded):
            break
    return _run_around(log, receipt)


def _run_around(log: Log, entry: Entry) -> RunStarted:
    for earlier in log.backwards(entry.id):
        if isinstance(earlier, RunStarted):
            return earlier
    raise AssertionError(f"entry {entry.id} is in no run")


def _entries_of_run(log: Log, started: RunStarted) -> Iterable[Entry]:
    for entry in log.after(started.id):
        if isinstance(entry, RunStarted):
            break
        yield entry
