"""Finding the question that a person's yes or no is about."""

from collections.abc import Mapping
from dataclasses import dataclass

from durable.entries import Decision, Json, Pending
from durable.errors import DecisionConflict, Remedy, ToolError, UsageError
from durable.log.fold import Log
from durable.tools.definition import AnyTool, Call
from durable.tools.repair import edited


@dataclass(frozen=True)
class Answer:
    """It is about whatever the call is asking now, unless `asked` says which question the person saw."""

    call_id: str
    approved: bool
    text: str
    asked: str | None
    by: str
    arguments: dict[str, Json]

    def decision(self, log: Log, tools: Mapping[str, AnyTool]) -> Decision | None:
        """What to record, or None if this repeats an earlier decision. Raises `DecisionConflict` otherwise."""
        for paused in log.paused.values():
            for pending in paused:
                if pending.needs_person and self._is_about(pending) and not log.decision(pending):
                    return Decision(pending, self.approved, self.text, self.by, self._checked_edit(pending, tools))
        earlier = [item for item in log.everywhere(Decision, self.call_id) if self._is_about(item.pending)]
        if not earlier:
            raise DecisionConflict(
                f"call {self.call_id!r} is not one of those that wait for a decision", remedy=Remedy.LIST_PENDING
            )
        last = earlier[-1]
        changes_the_answer = self.approved and last.pending.kind == "question" and last.text != self.text
        if last.approved != self.approved or changes_the_answer:
            raise DecisionConflict(f"call {self.call_id!r} was already {'approved' if last.approved else 'denied'}")
        if last.arguments != self._edit_of(last.pending):
            raise DecisionConflict(f"call {self.call_id!r} was already approved, with other arguments")
        return None

    def _is_about(self, pending: Pending) -> bool:
        return pending.call_id == self.call_id and self.asked in (None, pending.reason)

    def _edit_of(self, pending: Pending) -> dict[str, Json]:
        """The arguments that differ from those that were shown."""
        shown = pending.arguments
        return {name: value for name, value in self.arguments.items() if name not in shown or shown[name] != value}

    def _checked_edit(self, pending: Pending, tools: Mapping[str, AnyTool]) -> dict[str, Json]:
        """The run checks it too, with the tool as it is then. This lets a person correct a slip."""
        edit = self._edit_of(pending)
        if edit and pending.kind == "question":
            raise UsageError(f"call {self.call_id!r} asks a question: answer that, and leave its arguments alone")
        if edit and pending.name in tools:
            try:
                edited(Call(pending.call_id, tools[pending.name], pending.arguments), edit)
            except ToolError as error:
                raise UsageError(str(error)) from None
        return edit
