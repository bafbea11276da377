"""The reasons to ask a person about a call. They are put as one question, and read back from it."""

from collections.abc import Sequence

from durable import Call, Decision, Pending, RunContext

NOT_READABLE = "the rules keep what it holds now from being shown"
OBEYED = "controls what git or later agents do"
_AND = ", and "


def ask(run: RunContext, call: Call, reasons: Sequence[str]) -> None:
    """Like `run.ask`. If a decision covers these reasons, its question is repeated, so that nobody is asked again."""
    earlier = settling(run, call, reasons)
    run.ask(call, earlier.pending.reason if earlier else _AND.join(dict.fromkeys(reasons)))


def settling(run: RunContext, call: Call, reasons: Sequence[str]) -> Decision | None:
    """A refusal of the call, or an approval that showed each of these reasons, even if the rules have changed since."""
    for decision in run.log.decisions(call.call_id):
        if decision.pending.kind == "approval" and (not decision.approved or _has_shown(decision.pending, reasons)):
            return decision
    return None


def is_routine(pending: Pending) -> bool:
    """Whether the call waits only because its tool asks first, and for no reason of a rule's or the gate's."""
    return pending.kind == "approval" and pending.reason == _routine_reason(pending)


def is_only_about_changing(pending: Pending) -> bool:
    """Whether none of the reasons can be that the file may not be read. A rule may say that in any words."""
    reasons = pending.reason.split(_AND)
    return all(reason == _routine_reason(pending) or reason.endswith(f" {OBEYED}") for reason in reasons)


def _has_shown(asked: Pending, reasons: Sequence[str]) -> bool:
    # Beside a reason that says why, the routine one adds nothing.
    telling = set(reasons) - {_routine_reason(asked)} or set(reasons)
    return all(f"{_AND}{reason}{_AND}" in f"{_AND}{asked.reason}{_AND}" for reason in telling)


def _routine_reason(pending: Pending) -> str:
    return f"{pending.name} needs approval"
