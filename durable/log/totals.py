"""What a run's entries add up to: its spending, its time at work and its last words."""

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from durable.entries import CallStarted, Entry, Reply, RunEnded, RunResumed, RunStarted, Spent, ToolResult, Usage
from durable.models import prices


class Spending:
    """The sum of some entries' model calls. A sub-agent's entry counts once, however many copies there are of it."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.steps = 0
        self.tool_calls = 0
        self.usage = Usage()
        self.charges: list[Spent] = []
        """One for each model call, oldest first."""
        self._sources: set[str] = set()
        self._priced = 0
        self._dollars = 0.0
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> bool:
        """Count an entry. Returns False if it spent nothing, or was counted before."""
        if not isinstance(entry, Reply | Spent):
            return False
        charge = charge_of(entry)
        if charge.source in self._sources:
            return False
        if charge.source:
            self._sources.add(charge.source)
        self.steps += charge.steps
        self.tool_calls += charge.calls
        self.usage += charge.usage
        self.charges.append(charge)
        return True

    @property
    def cost(self) -> float | None:
        """The list price in US dollars, or None if that of some model is unknown."""
        # Priced only on demand, because the price list is slow to load.
        for charge in self.charges[self._priced :]:
            if charge.usage.total_tokens:
                price = prices.cost(charge.model, charge.usage)
                if price is None:
                    return None
                self._dollars += price
            self._priced += 1
        return self._dollars


def charge_of(entry: Reply | Spent) -> Spent:
    """What an entry spent."""
    if isinstance(entry, Reply):
        return Spent(entry.model, entry.usage, steps=1, calls=len(entry.calls))
    return entry


def is_own_spending(entry: Entry) -> TypeGuard[Reply | Spent]:
    """Whether the entry records a model call of this session, and is not a copy of a sub-agent's."""
    return isinstance(entry, Reply) or (isinstance(entry, Spent) and not entry.source)


def last_words(entries: Sequence[Entry]) -> str:
    """The text of the latest reply."""
    for entry in reversed(entries):
        if isinstance(entry, Reply):
            return entry.text
    return ""


def seconds_at_work(entries: Iterable[Entry]) -> float:
    """The time from each start or resume to the last work that followed it. Pauses and downtime are left out."""
    total = 0.0
    counted_until = None
    for entry in entries:
        if isinstance(entry, RunStarted | RunResumed):
            counted_until = entry.at
        elif counted_until is not None and _shows_work(entry):
            total += max(0.0, entry.at - counted_until)
            counted_until = None if isinstance(entry, RunEnded) else entry.at
    return total


def _shows_work(entry: Entry) -> bool:
    """Other entries may be written long after a crash, ahead of the resume."""
    if isinstance(entry, Spent):
        return entry.steps > 0
    return isinstance(entry, Reply | CallStarted | ToolResult | RunEnded)
