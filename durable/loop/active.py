"""The run as the loop has it: what middleware sees, and the writer, the halt and the account behind that."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from durable.budget import Budget
from durable.calling.halt import Halt
from durable.content.input import Input
from durable.entries import Custom, Entry, Json, LimitReached, Message, RunResumed, RunStarted, Spent
from durable.errors import LeaseLost
from durable.events import Emit, Event
from durable.log.totals import Spending, is_own_spending
from durable.loop.account import Account
from durable.loop.notes import Notes
from durable.loop.subagents import Subagents
from durable.middleware.context import RunContext
from durable.middleware.hooks import Middleware
from durable.models import Request
from durable.result import Result
from durable.session.family import copy_for_callers, spent_by_open_subagents
from durable.session.mail import STEERED, steering_in
from durable.session.observers import Observers
from durable.session.writer import Writer
from durable.stores import Mail
from durable.tools.definition import Call

if TYPE_CHECKING:
    from durable.agent import Agent

E = TypeVar("E", bound=Entry)


class RunListener(Observers):
    """Passes what a run's writer reports on to the run's readers, its observers, its halt and the runs above it."""

    def __init__(self, agent: "Agent", halt: Halt, emit: Emit) -> None:
        super().__init__(agent.session_id, agent.middleware)
        self.halt = halt
        self.emit = emit
        self._caller = agent.caller

    def committed(self, entry: Entry) -> None:
        self.emit(entry)
        super().committed(entry)
        if self._caller and is_own_spending(entry):
            self._copy_to_callers(copy_for_callers(self._session_id, entry))

    def _copy_to_callers(self, copy: Spent) -> None:
        """Record a charge in each log above, so that any one log gives the total of its run.

        A caller that has stopped can take no entry. It finds the charge in the sub-agent's log when it resumes.
        """
        above = self._caller
        while above:
            with suppress(LeaseLost):
                above.add(copy)
            above = above.caller

    def cancel_requested(self) -> None:
        self.halt.request("cancelled")

    def lease_lost(self) -> None:
        self.halt.request("lost")


class ActiveRun(RunContext):
    """`first` is the entry that starts or resumes the run. It goes in once the middleware has let the run begin."""

    caller: "ActiveRun | None"
    entries: list[Entry]
    account: Account

    def __init__(
        self,
        agent: "Agent",
        writer: Writer,
        listener: RunListener,
        middleware: Sequence[Middleware],
        first: RunStarted | RunResumed,
        input: Sequence[Message] = (),
    ) -> None:
        assert agent.caller is None or isinstance(agent.caller, ActiveRun)
        self.agent = agent
        self.caller = agent.caller
        self.writer = writer
        self.log = writer.log
        self.halt = listener.halt
        self.middleware = middleware
        self.carries_on = isinstance(first, RunResumed)
        """Whether this call resumes a run. `resumed` is the same, except while steering passes the middleware."""
        self.resumed = self.carries_on
        self.input = list(input)
        self.settings = _settings(first if isinstance(first, RunStarted) else self.log.started)
        self.locals = {}
        self.entries = self.log.current_run() if self.resumed else []
        self.account = Account(self.entries, agent.max_steps, self.caller.account if self.caller else None)
        self.subagents = Subagents(self)
        self.notes = Notes(self)
        self.begun = False
        self.input_is_in = False
        self._first = first
        self._own_input = list(input)
        self._mail: Sequence[Mail] = ()
        self._steering: dict[str, Json] | None = None
        self._emit = listener.emit
        self._stopped_early: str | None = None
        self._spent_early: list[Spent] = []

    async def catch_up(self) -> None:
        """Count what sub-agents committed just before a crash, and this log never heard of."""
        for copy in await spent_by_open_subagents(self.agent.store, self.session_id, self.log):
            if self.account.total.add(copy):
                self.add(copy)

    def offer(self, mail: Sequence[Mail], refused_with: Exception | None = None) -> bool:
        """Set `input` to what the middleware is to see next: the steering in this mail, and a new run's own input.

        Returns whether there is steering in it. Steering that was refused is left out, and recorded as refused.
        """
        steering = steering_in(mail, self.log)
        self._mail = mail
        self._steering = {"keys": [message.key for message in steering if message.key]} if steering else None
        if self._steering and refused_with:
            self._steering["refused"] = f"{type(refused_with).__name__}: {refused_with}"
            steering = []
        self.input = [replace(message, key=None) for message in steering]
        if not self.begun:
            self.input += self._own_input
        self.input_is_in = False
        self.resumed = not self.input
        return bool(steering)

    def take_input(self) -> None:
        """Put the input in the log, as middleware has left it. If some of it cannot be stored, no run has begun."""
        if self.input_is_in:
            return
        entries: list[Entry] = [] if self.begun else [self._first]
        entries += self.input
        if self._steering:
            entries.append(Custom(STEERED, self._steering))
        for entry in entries:
            self.entries.append(self.writer.add(entry))
        self.writer.take_mail(self._mail)
        self.begun = self.input_is_in = True
        while self._spent_early:
            self.add(self._spent_early.pop(0))
        if self._stopped_early:
            self.stop(self._stopped_early)

    @property
    def steps(self) -> int:
        return self.account.own.steps

    @property
    def spent(self) -> Spending:
        return self.account.total

    @property
    def stopping(self) -> bool:
        return self.halt.reason is not None

    def add(self, entry: E) -> E:
        is_in_the_run = self.begun or self.carries_on
        if isinstance(entry, Spent) and not is_in_the_run:  # Ahead of the run's start, it would count in no run.
            self._spent_early.append(entry)
            return entry
        entry = self.writer.add(entry)
        if is_in_the_run:
            self.entries.append(entry)
            self.account.charge(entry)
        return entry

    async def commit(self) -> None:
        if self.begun:
            await self.writer.commit()

    def emit(self, event: Event) -> None:
        self._emit(event)

    def progress(self, call: Call, text: str) -> None:
        self.notes.take(call.call_id, text)

    def limit(self, budget: Budget) -> None:
        self.account.limit(budget)

    def last_answer(self, request: Request, reason: str) -> Request:
        self.account.closing = self.account.closing or reason
        note = f"This is your last reply: {reason}. Give the user your answer now, from the results above."
        return replace(self.tell(request, note), tool_choice="none")

    def stop(self, reason: str) -> None:
        if not self.begun:
            self._stopped_early = self._stopped_early or reason
        elif not self.log.limit:
            self.add(LimitReached(reason))

    async def delegate(self, call: Call, agent: "Agent", task: Input, name: str) -> Result[None]:
        return await self.subagents.run(call, agent, task, name)


def _settings(started: RunStarted | None) -> Mapping[str, Json]:
    return started.settings if started else {}
