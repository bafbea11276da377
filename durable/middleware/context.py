"""The run as middleware and tools see it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from durable.budget import Budget
from durable.content.input import Input
from durable.entries import CallPaused, Decision, Entry, Json, Message, Pending, Usage, text
from durable.errors import ToolError
from durable.events import Event
from durable.log import codec
from durable.log.fold import Log
from durable.log.outcomes import declined, refusal
from durable.log.totals import Spending, last_words
from durable.models import Request
from durable.result import Result
from durable.tools.definition import Call

if TYPE_CHECKING:
    from durable.agent import Agent

E = TypeVar("E", bound=Entry)


class Pause(BaseException):
    """Raised under a tool call, usually by `ask` or `wait`, to hold it until what is `pending` has come.

    Like cancellation it is no `Exception`, so that a tool's own error handling lets it pass.
    """

    def __init__(self, *pending: Pending) -> None:
        self.pending = pending


class RunContext(ABC):
    """One `run` or `resume` call. Its methods belong to the event loop: a sync tool may use `ask` and `progress`."""

    agent: "Agent"
    log: Log
    caller: "RunContext | None"
    """The run that delegated to this one, if it is a sub-agent's."""
    resumed: bool
    input: list[Message]
    """The new messages, which `wrap_run` may change before it calls `next`."""
    settings: Mapping[str, Json]
    """As given to `run(settings=)`. They are in the log, so a resumed run has them too."""
    locals: dict[object, Any]
    """Scratch space that lasts for this call only."""
    entries: Sequence[Entry]
    """The run so far, across resumes and compactions. It is empty until a new run's input has gone in."""

    # Where it runs

    @property
    def session_id(self) -> str:
        return self.agent.session_id

    @property
    def workdir(self) -> Path:
        return self.agent.workdir

    @property
    def deps(self) -> Any:
        return self.agent.deps

    @property
    def meta(self) -> Mapping[str, Json]:
        """Whose session this is."""
        return self.log.meta

    @property
    def root(self) -> "RunContext":
        """The run that a person started: this one, unless it is a sub-agent's."""
        return self.caller.root if self.caller else self

    # How far it has come

    @property
    def text(self) -> str:
        """The model's latest words in this run."""
        return last_words(self.entries)

    @property
    @abstractmethod
    def steps(self) -> int:
        """How many replies this agent itself has given in the run."""

    @property
    @abstractmethod
    def spent(self) -> Spending:
        """All the model calls of the run and of its sub-agents."""

    @property
    def usage(self) -> Usage:
        return self.spent.usage

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """Whether the run was told to stop. A sync tool cannot be interrupted, but it can look here and return."""

    # Writing

    @abstractmethod
    def add(self, entry: E) -> E:
        """Put an entry in the log. It is stored with the next commit, before anything acts on it."""

    @abstractmethod
    async def commit(self) -> None:
        """Store what was added. Before the run has begun this waits, to go with its input."""

    @abstractmethod
    def emit(self, event: Event) -> None:
        """Tell the run's readers of something provisional."""

    @abstractmethod
    def progress(self, call: Call, text: str) -> None:
        """Tell people how far a call has come. The note is stored, and the model does not see it."""

    def tell(self, request: Request, note: str) -> Request:
        """The request with a note from the host, which is stored, and not repeated while the model can see it."""
        if request.tool_choice == "none":  # The model has been told that this is the end, and that must come last.
            return request
        start = self.log.started.id if self.log.started else 0
        if any(isinstance(turn, Message) and turn.id > start and turn.text == note for turn in request.messages):
            return request
        return request.extended(self.add(text(note, injection="meta")))

    # Holding it back

    @abstractmethod
    def limit(self, budget: Budget) -> None:
        """Hold the run and its sub-agents to a budget. Call it in `wrap_run`, since a resume must be told again."""

    @abstractmethod
    def last_answer(self, request: Request, reason: str) -> Request:
        """The request, changed so that the model must answer without tools. After that the run ends as "limit"."""

    @abstractmethod
    def stop(self, reason: str) -> None:
        """Take no further step: the run ends as "limit", with its last reply as the answer."""

    def ask(self, call: Call, reason: str, *, question: bool = False) -> str:
        """A person's answer about this call. Raises `Pause` until there is one, and `ToolError` if it is no."""
        kind: Literal["question", "approval"] = "question" if question else "approval"
        asked = Pending(call.call_id, call.name, call.arguments, reason, kind, self.session_id)
        _, as_stored = codec.for_storing(CallPaused(call.call_id, (asked,)))  # A decision is bound to this form.
        (pending,) = as_stored.pending
        decision = self._decision_on(pending)
        if decision is None:
            raise Pause(pending)
        if not decision.approved:
            raise ToolError(declined(self.log, decision))
        return decision.text

    def _decision_on(self, pending: Pending) -> Decision | None:
        """Someone who changed the arguments has approved the call with those, and not as it was shown."""
        for decision in self.log.decisions(pending.call_id):
            as_decided = {**decision.pending.arguments, **decision.arguments}
            if replace(decision.pending, arguments=as_decided, session_id=pending.session_id) == pending:
                return decision
        if self.log.decision(pending):
            raise ToolError(self.refusal(pending.call_id, "the host does not let those arguments be changed."))
        return None

    def refusal(self, call_id: str, why: str) -> str:
        """The text to refuse a call with. It says "not carried out" only of a call that has never started."""
        return refusal(self.log, call_id, why)

    @abstractmethod
    async def delegate(self, call: Call, agent: "Agent", task: Input, name: str) -> Result[None]:
        """What `ToolContext.delegate` does."""
