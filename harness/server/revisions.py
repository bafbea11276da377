"""Editing and regenerating. Each is a new run on a new branch, so its input meets every policy that any input does."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from durable import (
    OUTCOME_UNKNOWN,
    Branched,
    CallStarted,
    Custom,
    Entry,
    KeyConflict,
    Log,
    Message,
    Middleware,
    NextRun,
    Result,
    RunContext,
    Signalled,
    ToolResult,
    Withheld,
)
from harness.server.errors import BadRequest, Conflict, NotFound
from harness.server.inputs import Revision, Sent

_REVISED = "harness.server:revision"
_MEMORY = "memory:"


@dataclass(frozen=True)
class Rewinding(Middleware):
    """Branches in the commit of the run's input, so that a request which is refused or repeated changes nothing.

    It must be outermost, so that all other middleware reads the new branch and adds to it.
    """

    run_id: str
    revision: Revision
    required = False

    def input(self, log: Log, sent: Sequence[Sent]) -> list[Message]:
        """What the new run is given."""
        question = self._question(log)
        if self.revision.edit:
            return [_edited(sent)]
        later = reversed(list(takewhile(lambda entry: entry.id > question.id, log.backwards())))
        injected = takewhile(lambda entry: isinstance(entry, Message) and entry.injection, later)
        again = [question, *(entry for entry in injected if isinstance(entry, Message))]
        if any(item.entry_id == message.id for item in _withholdings(log) for message in again):
            raise Conflict("that message is withheld from the model: edit it instead")
        return [Message(message.content, message.injection, pin=message.pin) for message in again]

    def check_repeat(self, log: Log, sent: Sequence[Sent]) -> None:
        """Raises `KeyConflict` unless the run that has this `runId` was started by the same request."""
        if not any(entry.data == self._record for entry in log.everywhere(Custom, _REVISED)):
            raise KeyConflict(f"the runId {self.run_id!r} was used for another request")
        if self.revision.edit and sent:
            log.find_run(self.run_id, _edited(sent))

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        # The hook is also entered for steering, and to carry on a run that a twin of this request had started.
        if Rewinding not in run.locals and not run.log.find_run(self.run_id):
            self._rewind(run)
            run.locals[Rewinding] = True
        return await next()

    def _rewind(self, run: RunContext) -> None:
        question = self._question(run.log)  # Again, now that the session is held.
        lasting = _policy_since(run.log, question)
        moved_on = _calls_that_moved_on(run.log, question)
        run.add(Branched(parent=question.parent))
        for call_id, detached in list(run.log.detached.items()):
            if call_id in moved_on:  # This branch lacks its later steps, so it would take them again.
                run.add(ToolResult((OUTCOME_UNKNOWN,), call_id, detached.call.name, is_error=True))
        for entry in lasting:
            run.add(entry)
        run.add(Custom(_REVISED, self._record))

    @property
    def _record(self) -> dict[str, object]:
        return {"run_id": self.run_id, **self.revision.model_dump()}

    def _question(self, log: Log) -> Message:
        """The user's message that is replaced. Only what the transcript shows now can be named."""
        named = self.revision.edit or self.revision.regenerate
        turns = log.transcript()
        ids = [turn.id for turn in turns]
        if named not in ids:
            raise NotFound(f"the conversation has no message {named} now: take an id from /session")
        following = None
        for turn in reversed(turns):
            if isinstance(turn, ToolResult) and turn.late:
                continue
            if not isinstance(turn, Message):
                following = turn
            elif turn.id <= named and not isinstance(following, ToolResult):  # No branch may part a call from that.
                if self.revision.edit and turn.id != named:
                    break
                return turn
        raise BadRequest(f"message {named} is not a user's message, which a new run could start from")


def _edited(sent: Sequence[Sent]) -> Message:
    if not sent:
        raise BadRequest("end `messages` with the edited message, under a new id")
    return sent[-1].message


def _calls_that_moved_on(log: Log, question: Message) -> set[str]:
    return {
        entry.call_id for entry in log.after(question.id) if isinstance(entry, CallStarted | Signalled | ToolResult)
    }


def _policy_since(log: Log, question: Message) -> list[Entry]:
    """What must not go back in time, or an edit could do more than a new message can.

    That is the build, what is withheld from the model, and state such as the permission mode. The model's own memory
    is of the conversation, and goes back with it.
    """
    entries: list[Entry] = [log.setup] if log.setup else []
    entries += [item for item in _withholdings(log) if item.entry_id < question.id]
    entries += [state for kind, state in log.states.items() if not kind.startswith(_MEMORY)]
    return sorted((entry for entry in entries if entry.id > question.id), key=lambda entry: entry.id)


def _withholdings(log: Log) -> list[Withheld]:
    """Newest first. Unlike `log.withheld`, this has those from before a compaction, which a branch can undo."""
    return [entry for entry in log.backwards() if isinstance(entry, Withheld)]
