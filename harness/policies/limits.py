"""Budgets. A run that uses one up is warned, then made to answer with what it has."""

import time
from dataclasses import dataclass, field, fields, replace
from typing import Any

from durable import (
    Entry,
    Middleware,
    NextModel,
    Reply,
    Request,
    RunContext,
    RunEnded,
    RunResumed,
    RunStarted,
    Spent,
    UsageError,
    text,
)
from durable.entries import Message, Usage
from durable.models.prices import cost
from resolvers import AgentDef

_WARNING = (
    "You are close to the limit of {}. Make only the calls that you still need: your next reply may be your last."
)
_STEP_KEYS = ("max_steps", "maxSteps", "maxTurns", "steps")


@dataclass(frozen=True, kw_only=True)
class Limits(Middleware):
    """Budgets for one run, with its resumes and its sub-agents. `cost` is in US dollars; time spent paused is free.

    The step that gives the final answer counts in `steps`. It comes on top of the other budgets.
    """

    steps: int | None = None
    tool_calls: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, limit in self._budgets():
            if not _is_amount(limit) or (name == "steps" and limit < 1):
                raise UsageError(f"Limits({name}=) takes a positive number, not {limit!r}")

    @staticmethod
    def built_in(max_steps: int, role: AgentDef | None) -> "Limits":
        """`max_steps`, narrowed by what a definition declares, for one agent's own run."""
        extra: dict[str, Any] = role.extra if role else {}
        declared = extra["limits"] if isinstance(extra.get("limits"), dict) else {}
        budgets = {item.name: declared[item.name] for item in fields(Limits) if _is_amount(declared.get(item.name))}
        steps = (max_steps, budgets.get("steps"), *map(extra.get, _STEP_KEYS))
        return _Own(**budgets | {"steps": max(1, min(int(n) for n in steps if n is not None and _is_amount(n)))})

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return await next(request)
        if self.cost is not None:
            _price(request.model.name, Usage())
        tally, near = self._tally(run), None
        for name, limit in self._budgets():
            budget = f"{limit:,.10g} {'dollars' if name == 'cost' else name.replace('_', ' ')}"
            used = tally.used[name] + (name == "steps")
            if used >= limit:
                return await last_answer(run, request, next, f"the run reached its limit of {budget}")
            if used + tally.last_step[name] >= limit:
                near = budget
        reply = await next(tell(run, request, _WARNING.format(near)) if near else request)
        return reply if self.tool_calls is None else tally.ration(reply, int(self.tool_calls))

    def _budgets(self) -> list[tuple[str, float]]:
        return [(name, limit) for name, limit in vars(self).items() if limit is not None]

    def _scope(self, run: RunContext) -> RunContext:
        return run.root

    def _tally(self, run: RunContext) -> "_Tally":
        scope = self._scope(run)
        tally: _Tally = scope.locals.get(id(self)) or scope.locals.setdefault(id(self), _Tally(self.cost is not None))
        tally.follow(scope.entries)
        return tally


class _Own(Limits):
    name = ""

    def _scope(self, run: RunContext) -> RunContext:
        return run


@dataclass
class _Tally:
    priced: bool
    seen: int = 0
    granted: int = 0
    clock: float | None = None
    used: dict[str, float] = field(default_factory=lambda: dict.fromkeys((item.name for item in fields(Limits)), 0))
    last_step: dict[str, float] = field(default_factory=dict)

    def follow(self, entries: list[Entry]) -> None:
        before = dict(self.used)
        for entry in entries[self.seen :]:
            if isinstance(entry, RunStarted | RunResumed):
                self.clock = entry.at
            self._tick(entry.at)
            if isinstance(entry, RunEnded):
                self.clock = None
            elif isinstance(entry, Reply | Spent):
                self.used["steps"] += entry.steps if isinstance(entry, Spent) else 1
                self.used["tool_calls"] += entry.calls if isinstance(entry, Spent) else len(entry.calls)
                self.used["tokens"] += entry.usage.total_tokens
                self.used["cost"] += _price(entry.model, entry.usage) if self.priced else 0
        self.seen = len(entries)
        self._tick(time.time())
        self.last_step = {name: self.used[name] - before[name] for name in before} | {"steps": 1, "tool_calls": 1}

    def ration(self, reply: Reply, limit: int) -> Reply:
        """Refuse the calls past the limit. They are counted here and now, since sub-agents ask at the same time."""
        before = max(self.granted, int(self.used["tool_calls"]))
        self.granted, left = before + len(reply.calls), max(0, limit - before)
        refused = [
            replace(call, error=f"Not run: the limit of {limit} tool calls is used up.") for call in reply.calls[left:]
        ]
        return replace(reply, calls=(*reply.calls[:left], *refused)) if refused else reply

    def _tick(self, now: float) -> None:
        if self.clock is not None and now > self.clock:
            self.used["seconds"] += now - self.clock
            self.clock = now


async def last_answer(run: RunContext, request: Request, next: NextModel, reason: str) -> Reply:
    """Have the model answer without tools, and end the run as "limit"."""
    note = f"This is your last reply: {reason}. Call no tools. Give your best answer, and say what is left undone."
    reply = await next(replace(tell(run, request, note), tool_choice="none"))
    run.stop(reason)
    return reply


def tell(run: RunContext, request: Request, note: str) -> Request:
    """The request with a note from the host, which is stored, and given once in a run."""
    if any(isinstance(entry, Message) and entry.text == note for entry in run.entries):
        return request
    return request.extended(run.add(text(note, injection="meta")))


def _price(model: str, usage: Usage) -> float:
    if (price := cost(model, usage)) is None:
        raise UsageError(f"the price of {model} is unknown, so a cost limit cannot hold: limit tokens instead")
    return price


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf")
