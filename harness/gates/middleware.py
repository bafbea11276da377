"""Holding a run until its gates pass, for as long as it is getting closer."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, TypeAlias

from pydantic_core import to_jsonable_python

from durable import (
    Custom,
    Message,
    Middleware,
    NextRun,
    Result,
    RunContext,
    ToolContext,
    ToolError,
    UsageError,
    in_thread,
    tool,
)
from harness.gates.report import Failure, Report
from harness.gates.stored import ACKNOWLEDGED, REPORT, acknowledged, is_report
from harness.policies.scope import binds, names

Gate: TypeAlias = Callable[[RunContext], Iterable[Failure] | Awaitable[Iterable[Failure] | None] | None]


@tool(idempotent=True, read_only=True)
async def check(ctx: ToolContext) -> str:
    """Run the checks that your work must pass. Use it before you finish: it costs you no attempt."""
    return (await _report(ctx.run)).render() if _gates(ctx.run) else "No checks apply to your task."


@tool(idempotent=True, read_only=True)
async def acknowledge(ctx: ToolContext, code: str, subject: str, reason: str) -> str:
    """Accept a warning from the checks instead of fixing it.

    Args:
        code: The warning's code.
        subject: The object that it was listed under.
        reason: Why the work is right as it is. A person will read this.
    """
    report, id = await _report(ctx.run), f"{code}:{subject}"
    warnings = [item.id for item in (*report.failures, *report.hidden) if item.warning]
    if id not in (*warnings, *report.acknowledged):
        raise ToolError(f"Only a warning can be acknowledged. They are: {', '.join(warnings[:20]) or 'none'}.")
    if not (reason := " ".join(reason.split())):
        raise ToolError("Give a reason.")
    ctx.run.add(Custom(ACKNOWLEDGED, {**acknowledged(ctx.run.log), id: reason}))
    return "Acknowledged."


class Gates(Middleware):
    """Refuses an answer while a gate fails, and ends the run as "limit" when a retry does not lower the count.

    List gates upstream first. They bind the agent that a person started, or else the named `roles`.
    """

    tools = (check, acknowledge)

    def __init__(self, *gates: Gate, roles: Collection[str] = ()) -> None:
        if wrong := [gate for gate in gates if not callable(gate)]:
            raise UsageError(f"a gate is a function of the run, or command(...), not {wrong[0]!r}")
        self._gates, self._roles = gates, names("roles", roles)

    def gates(self, run: RunContext) -> Sequence[Gate]:
        """Those that this run must pass."""
        return self._gates if binds(run, self._roles) else ()

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        _Panel.of(run).join(self)
        return await next()

    async def veto_stop(self, run: RunContext) -> str | None:
        panel = _Panel.of(run)
        panel.join(self)
        if panel.judged_step == run.steps or not _gates(run):
            return None
        panel.judged_step = run.steps
        before, report = _last_count(run), await _report(run)
        run.add(Custom(REPORT, to_jsonable_python(report)))
        if not report.count:
            return None
        if before and report.count >= before:
            first = report.render("lines").partition("\n")[0]
            run.stop(f"a retry did not lower the gates' failure count ({before}, then {report.count}); first: {first}")
            return None
        rule = "The run ends unless your next answer leaves fewer failures, so call check before you give it."
        return f"Your work is not accepted yet. {rule}\n{report.render()}"


class _Panel:
    """All the `Gates` of one run. They make one report with one count, which the first to be asked gives."""

    def __init__(self) -> None:
        self.members: list[Gates] = []
        self.judged_step: int | None = None

    @staticmethod
    def of(run: RunContext) -> "_Panel":
        panel: _Panel = run.locals.setdefault(_Panel, _Panel())
        return panel

    def join(self, member: Gates) -> None:
        if member not in self.members:
            self.members.append(member)
            self.judged_step = None


def _gates(run: RunContext) -> list[Gate]:
    return [gate for member in _Panel.of(run).members for gate in member.gates(run)]


async def _report(run: RunContext) -> Report:
    found: list[Failure] = []
    for gate in _gates(run):
        outcome: Any = gate(run) if inspect.iscoroutinefunction(gate) else await in_thread(gate, run)
        if inspect.isawaitable(outcome):
            outcome = await outcome
        if inspect.isasyncgen(outcome):
            outcome = [item async for item in outcome]
        # False must not pass for "no failures".
        items = await in_thread(list, outcome) if isinstance(outcome, Iterable) else [outcome]
        if outcome is not None:
            if wrong := [item for item in items if not isinstance(item, Failure)]:
                raise UsageError(f"gate {gate!r} must yield Failure objects or return a list of them, not {wrong[0]!r}")
            found += items
    return Report.of(found, acknowledged(run.log))


def _last_count(run: RunContext) -> int:
    """At the previous attempt to stop. New words from the user are a new task, with a count of its own."""
    for entry in reversed(run.entries):
        if is_report(entry):
            return len(entry.data["failures"]) + len(entry.data["hidden"])
        if isinstance(entry, Message) and not entry.injection:
            break
    return 0
