"""What the model is told of a call that did not finish. It must be true, however far the call had come."""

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


def progress_so_far(log: Log, call_id: str) -> str:
    """A sentence on what an open call has already done, or nothing if it has never started."""
    if log.may_have_acted(call_id):
        return OUTCOME_UNKNOWN
    return _STOPPED_AT_QUESTION if log.has_asked(call_id) else ""
