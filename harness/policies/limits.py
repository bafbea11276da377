"""Budgets. A run that uses one up is warned, then made to answer with what it has."""

import math
import time
from dataclasses import dataclass, fields, replace
from typing import Any

from durable import (
    CallStarted,
    Entry,
    Middleware,
    NextModel,
    NextRun,
    Reply,
    Request,
    Result,
    RunContext,
    RunEnded,
    RunResumed,
    RunStarted,
    Spent,
    ToolResult,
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
        for name, limit in self._budgets().items():
            whole = name in ("steps", "tool_calls")
            if not _is_amount(limit) or (whole and limit % 1) or (name == "steps" and limit < 1):
                raise UsageError(f"Limits({name}=) takes a positive {'whole ' * whole}number, not {limit!r}")

    @staticmethod
    def built_in(max_steps: int, role: AgentDef | None) -> "Limits":
        """`max_steps`, narrowed by what a definition declares, for one agent's run."""
        extra: dict[str, Any] = role.extra if role else {}
        declared = extra["limits"] if isinstance(extra.get("limits"), dict) else {}
        budgets = {item.name: declared[item.name] for item in fields(Limits) if _is_amount(declared.get(item.name))}
        if "tool_calls" in budgets:
            budgets["tool_calls"] = int(budgets["tool_calls"])
        steps = (max_steps, budgets.get("steps"), *map(extra.get, _STEP_KEYS))
        return _Own(**budgets | {"steps": max(1, min(int(n) for n in steps if n is not None and _is_amount(n)))})

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        tallies = self._tallies(run)
        for tally in tallies if run.agent.caller and not run.resumed else ():
            if tally.working and tally.spare_steps() < 1:
                return Result("limit", reason=f"the run reached its limit of {tally.describe('steps')}")
        try:
            for tally in tallies:
                tally.working.add(run)
            return await next()
        finally:
            for tally in tallies:
                tally.working.discard(run)

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if request.purpose != "step":
            return await next(request)
        tallies = self._tallies(run)
        if any("cost" in tally.budgets for tally in tallies):
            _price(request.model.name, Usage())
        spent = [tally.describe(name) for tally in tallies for name in tally.budgets if tally.left(name) <= 0]
        near = [tally.describe(name) for tally in tallies for name in tally.budgets if tally.is_near(name)]
        for tally in tallies:  # Taken now, not when the reply is logged, since sub-agents ask at the same time.
            tally.taken["steps"] += 1
            tally.working -= {run} if spent else set()
        try:
            if spent:
                return await last_answer(run, request, next, f"the run reached its limit of {spent[0]}")
            reply = await next(tell(run, request, _WARNING.format(near[0])) if near else request)
        except Exception:
            for tally in tallies:
                tally.taken["steps"] -= 1
            raise
        for tally in tallies:
            reply = tally.ration(reply)
        return reply

    def _budgets(self) -> dict[str, float]:
        return {name: limit for name, limit in vars(self).items() if limit is not None}

    def _tallies(self, run: RunContext) -> "list[_Tally]":
        return [_Tally.of(run.root, id(self), self._budgets())]


class _Own(Limits):
    name = ""

    def _tallies(self, run: RunContext) -> "list[_Tally]":
        """Steps are each agent's own. Its other budgets bind those below it, or delegating would get around them."""
        budgets, caller = self._budgets(), run.agent.caller
        own = _Tally.of(run, (id(self), "steps"), {"steps": budgets.pop("steps")}, alone=True)
        above = [t for m in caller.middleware if isinstance(m, _Own) for t in m._tallies(caller)[1:]] if caller else []
        return [own, *([_Tally.of(run, id(self), budgets)] if budgets else ()), *above]


class _Tally:
    """What a run and its sub-agents have used. It follows the log, so a resumed run counts the same."""

    def __init__(self, budgets: dict[str, float]) -> None:
        self.budgets = budgets
        self.working: set[RunContext] = set()  # One step is kept back for the answer of each.
        self.taken = {"steps": 0.0, "tool_calls": 0.0}  # Ahead of the log while replies are on their way to it.
        self._used = dict.fromkeys((item.name for item in fields(Limits)), 0.0)
        self._before_step = dict(self._used)
        self._seen = 0
        self._clock: float | None = None

    @staticmethod
    def of(run: RunContext, key: object, budgets: dict[str, float], *, alone: bool = False) -> "_Tally":
        tally: _Tally = run.locals.get(key) or run.locals.setdefault(key, _Tally(budgets))
        tally._follow(run.entries, alone)
        return tally

    def _follow(self, entries: list[Entry], alone: bool) -> None:
        used = self._used
        for entry in entries[self._seen :]:
            if isinstance(entry, RunStarted | RunResumed):
                self._clock = entry.at
            elif isinstance(entry, Reply | CallStarted | ToolResult | RunEnded) or (
                isinstance(entry, Spent) and entry.steps
            ):
                self._tick(entry.at)  # Other kinds may be written long after a crash, ahead of the resume.
            if isinstance(entry, RunEnded):
                self._clock = None
            elif isinstance(entry, Reply) or (isinstance(entry, Spent) and not alone):
                self._before_step = used | {"seconds": used["seconds"] - getattr(entry, "seconds", 0)}
                used["steps"] += entry.steps if isinstance(entry, Spent) else 1
                used["tool_calls"] += entry.calls if isinstance(entry, Spent) else len(entry.calls)
                used["tokens"] += entry.usage.total_tokens
                if "cost" in self.budgets and entry.usage.total_tokens:
                    used["cost"] += _price(entry.model, entry.usage)
        self._seen = len(entries)
        self.taken = {name: max(taken, used[name]) for name, taken in self.taken.items()}

    def spare_steps(self) -> float:
        return self.budgets.get("steps", math.inf) - self.taken["steps"] - len(self.working)

    def left(self, name: str) -> float:
        if name == "seconds":
            self._tick(time.time())
        return self.spare_steps() if name == "steps" else self.budgets[name] - self.taken.get(name, self._used[name])

    def is_near(self, name: str) -> bool:
        """Whether one more step like the last would use the budget up. Requests grow, so allow a quarter more."""
        left = self.left(name)
        last = self._used[name] - self._before_step[name]
        return left <= (max(last, 1) if name in self.taken else last * 1.25)

    def describe(self, name: str) -> str:
        return f"{self.budgets[name]:,.10g} {'dollars' if name == 'cost' else name.replace('_', ' ')}"

    def ration(self, reply: Reply) -> Reply:
        """Refuse the calls past the limit."""
        if "tool_calls" not in self.budgets:
            return reply
        left, error = max(0, int(self.left("tool_calls"))), f"the limit of {self.describe('tool_calls')} is used up"
        self.taken["tool_calls"] += len(reply.calls)
        refused = [replace(call, error=f"Not run: {error}.") for call in reply.calls[left:]]
        return replace(reply, calls=(*reply.calls[:left], *refused)) if refused else reply

    def _tick(self, now: float) -> None:
        if self._clock is not None and now > self._clock:
            self._used["seconds"] += now - self._clock
            self._clock = now


async def last_answer(run: RunContext, request: Request, next: NextModel, reason: str) -> Reply:
    """Have the model answer without tools, and end the run as "limit"."""
    note = f"This is your last reply: {reason}. Answer the user now in plain words, from the results above."
    reply = await next(replace(tell(run, request, note), tool_choice="none"))
    run.stop(reason)
    return reply


def tell(run: RunContext, request: Request, note: str) -> Request:
    """The request with a note from the host, which is stored, and not repeated while the model can see it."""
    start = run.log.started.id if run.log.started else 0
    if request.tool_choice == "none":  # Another policy has already said that this is the end.
        return request
    if any(isinstance(turn, Message) and turn.id > start and turn.text == note for turn in request.messages):
        return request
    return request.extended(run.add(text(note, injection="meta")))


def _price(model: str, usage: Usage) -> float:
    if (price := cost(model, usage)) is None:
        raise UsageError(f"the price of {model} is unknown, so a cost limit cannot hold: limit tokens instead")
    return price


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < float("inf")
