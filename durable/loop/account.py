"""The one account of a run: it is charged for every model call, and decides whether another may start.

A sub-agent's account hangs below its caller's. A charge counts in every account above it, and every budget above it
binds it. Each running agent keeps one step in reserve, so that it can always give a final answer.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from durable.budget import Budget
from durable.entries import Entry, Reply, Usage
from durable.errors import UsageError
from durable.log.totals import Spending, charge_of, is_own_spending, seconds_at_work
from durable.models import prices

_COUNTED = ("steps", "tool_calls")
_UNITS = {"steps": "steps", "tool_calls": "tool calls", "tokens": "tokens", "cost": "dollars", "seconds": "seconds"}
_GROWTH = 1.25  # Requests grow, so the next step is expected to use this much of what the last one used.


class OverBudget(BaseException):
    """A model call was refused or ended. It is no `Exception`, so that middleware that retries lets it pass."""


class Account:
    """`own` is what this agent has spent in the run, and `total` includes its sub-agents."""

    def __init__(self, earlier: Sequence[Entry], max_steps: int, above: "Account | None") -> None:
        self.own = Spending(filter(is_own_spending, earlier))
        self.total = Spending(earlier)
        self.closing: str | None = None
        """Once it is set, the agent's next reply is its last, for this reason."""
        self._above = above
        self._below: set[Account] = set()
        self._max_steps = Limit(self, "steps", max_steps, with_subagents=False)
        self._limits: list[Limit] = []
        self._is_stepping = False
        self._has_reserve = True
        self._clock_started = time.time() - seconds_at_work(earlier)
        self._last_step_began = _seconds_before_last_step(earlier)

    def limit(self, budget: Budget) -> None:
        for name, amount in budget.amounts.items():
            if (limit := Limit(self, name, amount)) not in self._limits:
                self._limits.append(limit)

    @property
    def seconds(self) -> float:
        """The run's time at work."""
        return time.time() - self._clock_started

    # Charging

    def charge(self, entry: Entry) -> None:
        """Count an entry that joins this run's log. A copy from a sub-agent was counted when that agent added it."""
        if is_own_spending(entry):
            charge = charge_of(entry)
            self.own.add(charge)
            for account in self._upwards():
                account.total.add(charge)

    # Admitting

    def reason_not_to_start(self) -> str | None:
        """Why a new sub-agent with this account gets no step at all. Ask before it is `at_work`."""
        return _first_spent(self._above._shared_limits()) if self._above else None

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """During the block, the accounts above keep a step in reserve for this agent."""
        if self._above:
            self._above._below.add(self)
        try:
            yield
        finally:
            if self._above:
                self._above._below.remove(self)

    @contextmanager
    def step(self) -> Iterator[str | None]:
        """Take a step, which must be the last if `closing` is then set. Yields the limit to warn of, if one is near.

        The step counts from now and not from its reply, since sub-agents take theirs at the same time.
        """
        limits = [self._max_steps, *self._shared_limits()]
        self.closing = self.closing or _first_spent(limits)
        last_step_seconds = self.seconds - self._last_step_began if self.own.steps else 0.0
        near = [str(limit) for limit in limits if limit.is_near(last_step_seconds)]
        self._last_step_began = self.seconds
        self._is_stepping = True
        self._has_reserve = self.closing is None
        try:
            yield near[0] if near else None
        finally:
            self._is_stepping = False

    def admit(self, model: str, *, is_last_answer: bool) -> None:
        """Raise `OverBudget` unless this attempt at a model call may start."""
        limits = [limit for limit in self._shared_limits() if limit.name not in _COUNTED]
        if any(limit.name == "cost" for limit in limits) and prices.cost(model, Usage()) is None:
            raise _unknown_price(model)
        reason = _first_spent(limits)
        if reason and (not is_last_answer or self._has_paid_for_a_last_answer(limits)):
            self.closing = self.closing or reason
            raise OverBudget

    def _has_paid_for_a_last_answer(self, limits: "Sequence[Limit]") -> bool:
        """Whether an attempt at the last answer has already been paid for beyond the budget. Only one is allowed."""
        if not self.own.charges or self.own.charges[-1].steps:
            return False
        latest = Spending(self.own.charges[-1:])
        return any(limit.left() + _measure(latest, limit.name) <= 0 for limit in limits if limit.name != "seconds")

    def time_limit(self) -> "Limit | None":
        """The limit on time that will be reached first."""
        limits = [limit for limit in self._shared_limits() if limit.name == "seconds"]
        return min(limits, key=Limit.left, default=None)

    def ration(self, reply: Reply) -> Reply:
        """The reply with an error on each call that is past a limit on tool calls."""
        limits = [limit for limit in self._shared_limits() if limit.name == "tool_calls"]
        tightest = min(limits, key=Limit.left, default=None)
        if tightest is None:
            return reply
        allowed = max(0, int(tightest.left()))
        error = f"Not run: the limit of {tightest} is used up."
        refused = [replace(call, error=error) for call in reply.calls[allowed:]]
        return replace(reply, calls=(*reply.calls[:allowed], *refused))

    def steps_held(self, *, with_subagents: bool) -> int:
        """Steps that are not in the log yet: those under way, and those kept for final answers."""
        held = int(self._is_stepping) + int(self._has_reserve)
        if with_subagents:
            held += sum(account.steps_held(with_subagents=True) for account in self._below)
        return held

    def _shared_limits(self) -> "list[Limit]":
        return [limit for account in self._upwards() for limit in account._limits]

    def _upwards(self) -> Iterator["Account"]:
        account: Account | None = self
        while account:
            yield account
            account = account._above


@dataclass(frozen=True)
class Limit:
    """One amount of a budget, on the account of the run that was given it."""

    account: Account
    name: str
    amount: float
    with_subagents: bool = True

    def __str__(self) -> str:
        return f"{self.amount:,.10g} {_UNITS[self.name]}"

    @property
    def reason(self) -> str:
        return f"the run reached its limit of {self}"

    @property
    def _spending(self) -> Spending:
        return self.account.total if self.with_subagents else self.account.own

    def left(self) -> float:
        if self.name == "seconds":
            return self.amount - self.account.seconds
        left = self.amount - _measure(self._spending, self.name)
        if self.name == "steps":
            left -= self.account.steps_held(with_subagents=self.with_subagents)
        return left

    def is_near(self, last_step_seconds: float) -> bool:
        """Whether one more step like the last would use it up."""
        if self.name == "steps":
            return self.left() <= 1
        if self.name == "seconds":
            return self.left() <= last_step_seconds * _GROWTH
        last = _measure(Spending(self._spending.charges[-1:]), self.name)
        if self.name == "tool_calls":
            return self.left() <= max(last, 1)
        return self.left() <= last * _GROWTH


def _measure(spending: Spending, name: str) -> float:
    match name:
        case "steps":
            return spending.steps
        case "tool_calls":
            return spending.tool_calls
        case "tokens":
            return spending.usage.total_tokens
    if spending.cost is None:
        unpriced = [charge.model for charge in spending.charges if prices.cost(charge.model, charge.usage) is None]
        raise _unknown_price(unpriced[-1])
    return spending.cost


def _first_spent(limits: Sequence[Limit]) -> str | None:
    for limit in limits:
        if limit.left() <= 0:
            return limit.reason
    return None


def _seconds_before_last_step(entries: Sequence[Entry]) -> float:
    for position in reversed(range(len(entries))):
        if isinstance(reply := entries[position], Reply):
            return seconds_at_work(entries[: position + 1]) - reply.seconds
    return 0.0


def _unknown_price(model: str) -> UsageError:
    return UsageError(f"the price of {model} is unknown, so a cost limit cannot hold: limit tokens instead")
