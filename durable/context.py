"""The run as middleware and tools see it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from durable.entries import Entry, Json, LimitReached, Message, Pending, Reply, Spent, Usage
from durable.errors import ToolError
from durable.events import Event
from durable.middleware import Middleware
from durable.tools import Call
from durable.writer import Writer

if TYPE_CHECKING:
    from durable.agent import Agent

E = TypeVar("E", bound=Entry)
HaltReason: TypeAlias = Literal["cancelled", "suspended", "lost"]


class Pause(BaseException):
    """Raised under a tool call, usually by `ask`, to hold it until a person has decided on `pending`.

    Like cancellation it is no `Exception`, so that a tool's own error handling lets it pass.
    """

    def __init__(self, *pending: Pending) -> None:
        self.pending = pending


class Halted(BaseException):
    """Unwinds a run that was told to stop."""


class Halt:
    """A request to stop, which interrupts only the waits that are marked as safe to interrupt."""

    def __init__(self) -> None:
        self.reason: HaltReason | None = None
        self._waits: dict[asyncio.Timeout, Callable[[], float]] = {}

    def request(self, reason: HaltReason) -> None:
        if self.reason is None:
            self.reason = reason
            for wait, grace in self._waits.items():
                wait.reschedule(asyncio.get_running_loop().time() + grace())

    def check(self) -> None:
        if self.reason:
            raise Halted

    @asynccontextmanager
    async def interruptible(self, grace: Callable[[], float] = float) -> AsyncIterator[None]:
        """The block is cancelled `grace()` seconds after a request to stop."""
        try:
            async with asyncio.timeout(grace() if self.reason else None) as wait:
                self._waits[wait] = grace
                yield
        except TimeoutError:
            if wait.expired():
                raise Halted from None
            raise
        finally:
            del self._waits[wait]


class RunContext:
    """One `run` or `resume` call. Its methods belong to the event loop: a sync tool may use `ask` alone."""

    def __init__(
        self,
        agent: "Agent",
        writer: Writer,
        halt: Halt,
        emit: Callable[[Event], None],
        middleware: Sequence[Middleware],
        input: list[Message] | None,
        settings: Mapping[str, Json],
    ) -> None:
        self.agent, self.middleware, self.halt = agent, middleware, halt
        self.session_id, self.workdir, self.deps = agent.session_id, agent.workdir, agent.deps
        self.log, self.session = writer.log, writer.info
        self.emit = emit
        """Tell the run's readers of something provisional."""
        self.resumed = input is None
        self.input = input or []
        """The new messages, which `wrap_run` may change before it calls `next`."""
        self.settings = settings
        """As given to `run(settings=)`. They are in the log, so a resumed run has them too."""
        self.locals: dict[object, Any] = {}
        """Scratch space that lasts for this call only."""
        self.entries: list[Entry] = []
        """The run so far, across resumes and compactions."""
        self.steps, self.usage = 0, Usage()
        self._writer, self.begun = writer, False
        self._stops: list[LimitReached] = []
        for entry in self.log.current_run() if self.resumed else ():
            self._count(entry)

    def begin(self, opening: Entry) -> None:
        """For the loop: put the input in the log. If some of it cannot be stored, the run has not begun."""
        if not self.begun:
            for entry in (opening, *self.input, *self._stops[:1]):
                self._count(self._writer.add(entry))
            self.begun = True

    def add(self, entry: E) -> E:
        """Put an entry in the log. It is stored with the next commit, before anything acts on it."""
        entry = self._writer.add(entry)
        if self.begun:
            self._count(entry)
        return entry

    async def commit(self) -> None:
        """Store what was added. Before the run has begun this waits, to go with its input."""
        if self.begun:
            await self._writer.commit()

    def stop(self, reason: str) -> None:
        """Take no further step: the run ends as "limit", with its last reply as the answer."""
        if not self.begun:
            self._stops.append(LimitReached(reason))
        elif not self.log.limit:
            self.add(LimitReached(reason))

    def ask(self, call: Call, reason: str, *, question: bool = False) -> str:
        """A person's answer about this call. Raises `Pause` until there is one, and `ToolError` if it is no."""
        kind: Literal["question", "approval"] = "question" if question else "approval"
        pending = Pending(call.call_id, call.name, call.arguments, reason, kind, self.session_id)
        if not (decision := self.log.decision(pending)):
            raise Pause(pending)
        if not decision.approved:
            raise ToolError(f"The user declined this call, and it was not carried out. {decision.text}".strip())
        return decision.text

    @property
    def root(self) -> "RunContext":
        """The run that a person started: this one, unless it is a sub-agent's."""
        return self.agent.caller.root if self.agent.caller else self

    @property
    def text(self) -> str:
        """The model's latest words in this run."""
        return next((entry.text for entry in reversed(self.entries) if isinstance(entry, Reply)), "")

    def _count(self, entry: Entry) -> None:
        self.entries.append(entry)
        if isinstance(entry, Reply | Spent):
            self.usage += entry.usage
            self.steps += isinstance(entry, Reply)
