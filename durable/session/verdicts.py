"""Finding the question that a person's yes or no is about."""

from dataclasses import dataclass

from durable.entries import Decision, Pending
from durable.errors import DecisionConflict, Remedy
from durable.log.fold import Log


@dataclass(frozen=True)
class Verdict:
    """It is about whatever the call is asking now, unless `asked` says which question the person saw."""

    call_id: str
    approved: bool
    text: str
    asked: str | None

    def undecided(self, log: Log) -> Pending | None:
        """What this would decide, or None if it repeats an earlier decision. Raises `DecisionConflict` otherwise."""
        for paused in log.paused.values():
            for pending in paused:
                if self._is_about(pending) and not log.decision(pending):
                    return pending
        earlier = [decision for decision in log.everywhere(Decision) if self._is_about(decision.pending)]
        if not earlier:
            raise DecisionConflict(
                f"call {self.call_id!r} is not one of those that wait for a decision", remedy=Remedy.LIST_PENDING
            )
        last = earlier[-1]
        changes_the_answer = self.approved and last.pending.kind == "question" and last.text != self.text
        if last.approved != self.approved or changes_the_answer:
            raise DecisionConflict(f"call {self.call_id!r} was already {'approved' if last.approved else 'denied'}")
        return None

    def _is_about(self, pending: Pending) -> bool:
        return pending.call_id == self.call_id and self.asked in (None, pending.reason)
