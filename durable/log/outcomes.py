"""What the model is told of a call that did not finish. It must be true, however far the call had come."""

from durable.entries import Decision
from durable.log.fold import Log

OUTCOME_UNKNOWN = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
"""What the model is told of a call that started and did not finish."""
_STOPPED_AT_QUESTION = "This call had started, and it stopped at its question. What it did before that stands."


def refusal(log: Log, call_id: str, why: str) -> str:
    """The text for an open call that may not go on."""
    if progress := progress_so_far(log, call_id):
        return f"{progress} It goes no further: {why}".strip()
    return f"Not carried out: {why}".strip()


def declined(log: Log, decision: Decision) -> str:
    """The text for a call that a person has said no to."""
    call_id = decision.pending.call_id
    if decision.pending.kind == "question":
        return f"The user declined to answer. {decision.text}".strip()
    if progress_so_far(log, call_id):
        return refusal(log, call_id, f"The user declined this call. {decision.text}")
    return f"The user declined this call, and it was not carried out. {decision.text}".strip()


def progress_so_far(log: Log, call_id: str) -> str:
    """A sentence on what an open call has already done, or nothing if it has never started."""
    if log.may_have_acted(call_id):
        return OUTCOME_UNKNOWN
    return _STOPPED_AT_QUESTION if log.has_asked(call_id) else ""
