"""What the model is told of a call that did not finish. It must be true, however far the call had come."""

from durable.entries import Decision, Detached
from durable.log.fold import Log

OUTCOME_UNKNOWN = (
    "This call was interrupted and its outcome is unknown: it may or may not have taken effect. "
    "Check before you repeat it."
)
"""What the model is told of a call that started and did not finish."""
_STOPPED_AT_QUESTION = "This call had started, and it stopped at its question. What it did before that stands."
_STOPPED_WHILE_WAITING = "This call had started, and it stopped while it was waiting. What it did before that stands."
_STEPS_THAT_ARE = {
    "finished": "Steps that finished",
    "failed": "Steps that failed",
    "started": "Steps that were cut off, and may or may not have taken effect",
}
_MOST_NAMED = 50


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
    """A few words on what an unanswered call has already done, or nothing if it has never started."""
    if log.may_have_acted(call_id):
        how_far = OUTCOME_UNKNOWN
    elif log.has_waited(call_id):
        how_far = _STOPPED_WHILE_WAITING
    elif log.has_asked(call_id):
        how_far = _STOPPED_AT_QUESTION
    else:
        return ""
    return f"{how_far} {steps_so_far(log, call_id)}".strip()


def steps_so_far(log: Log, call_id: str) -> str:
    """A sentence for each state that the steps of a resumable call are in."""
    work = [step for step in log.steps(call_id) if step.kind == "work"]
    sentences = []
    for status, heading in _STEPS_THAT_ARE.items():
        names = [repr(step.name) for step in work if step.status == status]
        if len(names) > _MOST_NAMED:
            names = [f"{len(names) - _MOST_NAMED} earlier ones", *names[-_MOST_NAMED:]]
        if names:
            sentences.append(f"{heading}: {', '.join(names)}.")
    return " ".join(sentences)


def still_running(log: Log, detached: Detached) -> str:
    """What stands in for the result of a call that goes on in the background."""
    name = log.started_as(detached.call_id) or detached.call.name
    note = (
        f"This call is still running, as background call {detached.id} ({name}). "
        "Do not repeat it: its result will come in a later message."
    )
    return f"{note} {steps_so_far(log, detached.call_id)}".strip()
