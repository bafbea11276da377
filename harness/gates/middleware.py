"""Holding a run until its gates pass, for as long as it is getting closer."""

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Collection, Iterable, Sequence
from typing import TypeAlias

from pydantic_core import to_jsonable_python

from durable import (
    Custom,
    Entry,
    Message,
    Middleware,
    NextRun,
    Reply,
    Result,
    RunContext,
    ToolContext,
    ToolError,
    UsageError,
    in_thread,
    tool,
)
from harness.gates.report import Failure, Report, report_in
from harness.gates.stored import ACKNOWLEDGED, REPORT, acknowledged
from harness.policies.scope import binds, names

Gate: TypeAlias = Callable[[RunContext], Iterable[Failure] | Awaitable[Iterable[Failure] | None] | None]


@tool(idempotent=True, read_only=True)
async def check(ctx: ToolContext) -> str:
    """Run the checks that your work must pass. Use it before you finish: it costs you no attempt."""
    if not _gates(ctx.run):
        return "No checks apply to your task."
    report = await _report(ctx.run)
    return report.render()


@tool(idempotent=True, read_only=True)
async def acknowledge(ctx: ToolContext, code: str, subject: str, reason: str) -> str:
    """Accept a warning from the checks instead of fixing it.

    Args:
        code: The warning's code.
        subject: The object that it was listed under.
        reason: Why the work is right as it is. A person will read this.
    """
    report = await _report(ctx.run)
    warning_id = f"{code}:{subject}"
    warnings = [failure.id for failure in (*report.failures, *report.hidden) if failure.warning]
    if warning_id not in warnings and warning_id not in report.acknowledged:
        raise ToolError(f"Only a warning can be acknowledged. They are: {', '.join(warnings[:20]) or 'none'}.")
    reason = " ".join(reason.split())
    if not reason:
        raise ToolError("Give a reason.")
    ctx.run.add(Custom(ACKNOWLEDGED, {**acknowledged(ctx.run.log), warning_id: reason}))
    return "Acknowledged."


class Gates(Middleware):
    """Refuses an answer while a gate fails, and ends the run as "limit" when a retry does not lower the count.

    List gates upstream first. They bind the agent that a person started, or else the named `roles`.
    """

    tools = (check, acknowledge)

    def __init__(self, *gates: Gate, roles: Collection[str] = ()) -> None:
        for gate in gates:
            if not callable(gate):
                raise UsageError(f"a gate is a function of the run, or command(...), not {gate!r}")
        self._gates = gates
        self._roles = names("roles", roles)

    def gates(self, run: RunContext) -> Sequence[Gate]:
        """Those that this run must pass."""
        return self._gates if binds(run, self._roles) else ()

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        binds(run, self._roles)  # A role that does not exist is an error now, and not once the work is done.
        _Panel.of(run).join(self)
        return await next()

    async def veto_stop(self, run: RunContext) -> str | None:
        panel = _Panel.of(run)
        panel.join(self)
        if panel.passed_at_step == run.steps or not _gates(run):
            return None
        report = await _report(run)
        before = _comparable_report(run.entries, report)
        run.add(Custom(REPORT, to_jsonable_python(report)))
        if report.count == 0:
            panel.passed_at_step = run.steps
            return None
        if before is not None and report.count >= before.count:
            first, _, _ = report.render("lines").partition("\n")
            counts = f"{before.count}, then {report.count}"
            run.stop(f"a retry did not lower the gates' failure count ({counts}); first: {first}")
            return None
        rule = "The run ends unless your next answer leaves fewer failures, so call check before you give it."
        return f"Your work is not accepted yet. {rule}\n{report.render()}"


class _Panel:
    """All the `Gates` of one run. They make one report with one count, which the first to be asked gives."""

    def __init__(self) -> None:
        self.members: list[Gates] = []
        self.passed_at_step: int | None = None

    @staticmethod
    def of(run: RunContext) -> "_Panel":
        panel: _Panel = run.locals.setdefault(_Panel, _Panel())
        return panel

    def join(self, member: Gates) -> None:
        if member not in self.members:
            self.members.append(member)
            self.passed_at_step = None


def _gates(run: RunContext) -> list[Gate]:
    return [gate for member in _Panel.of(run).members for gate in member.gates(run)]


async def _report(run: RunContext) -> Report:
    found: list[Failure] = []
    for gate in _gates(run):
        for item in await _ask(gate, run):
            if not isinstance(item, Failure):
                raise UsageError(f"gate {gate!r} must yield Failure objects or return a list of them, not {item!r}")
            found.append(item)
    return Report.of(found, acknowledged(run.log))


async def _ask(gate: Gate, run: RunContext) -> Sequence[object]:
    """What a gate of any kind gives. Sync code, a generator's included, runs in a thread."""
    outcome: object
    if inspect.iscoroutinefunction(gate):
        outcome = gate(run)
    else:
        outcome = await in_thread(gate, run)
    if inspect.isawaitable(outcome):
        outcome = await outcome
    if outcome is None:
        return []
    if isinstance(outcome, list | tuple):
        return outcome
    if isinstance(outcome, AsyncIterable):
        return [item async for item in outcome]
    if isinstance(outcome, str) and outcome:  # A mistake, which is quoted whole and not by its first letter.
        return [outcome]
    if isinstance(outcome, Iterable):
        return await in_thread(list, outcome)
    return [outcome]  # One failure, or a mistake such as False, which must not pass for "no failures".


def _comparable_report(entries: Sequence[Entry], latest: Report) -> Report | None:
    """The report on an earlier answer that the latest one must improve on, if there is one.

    An exact count is compared with the last exact one, and a partial count with the last partial one. There is nothing
    to compare with after a new message from the user, or after an answer that passed.
    """
    is_past_latest_answer = False
    for entry in reversed(entries):
        if isinstance(entry, Message) and not entry.injection:
            break
        if isinstance(entry, Reply):
            is_past_latest_answer = True
        report = report_in(entry) if is_past_latest_answer else None
        if report is None:
            continue
        if report.count == 0:
            break
        if report.is_exact == latest.is_exact:
            return report
    return None
