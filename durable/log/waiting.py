"""When calls that wait for a signal or a time can go on."""

import math
import time

from durable.entries import CallStarted, Decision, Pending, Reply, Signalled, ToolResult
from durable.log.fold import Log

_SECONDS_FOR_THE_DECIDER = 1.0  # Whoever made the last decision usually resumes the run, and should not find it busy.


def outlasts_input(log: Log, call_id: str) -> bool:
    """Whether a call goes on in the background when new input comes: it waits, or was cut off after it had waited."""
    paused = log.paused.get(call_id)
    return log.has_waited(call_id) and not (paused and all(item.needs_person for item in paused))


def can_go_on(log: Log, call_id: str, root: Log) -> bool:
    """Whether a call that has waited can get any further. `root` is the top-level log, which has the signals."""
    paused = log.paused.get(call_id)
    if not paused:
        return True
    return any(log.decision(item) or _due_at(item, root) <= time.time() for item in paused)


def wakes_at(log: Log) -> float | None:
    """When `resume` will next have work in a session that is not running, in seconds since 1970.

    It is infinite if that takes a signal, and None if it takes a person or there is no such work.
    """
    ended = log.ended
    if ended is None:
        return None
    since_the_end = list(log.after(ended.id))
    decided_at = [entry.at for entry in since_the_end if isinstance(entry, Decision)]
    times = [_due_at(item, log) for paused in log.paused.values() for item in paused if not item.needs_person]
    times += [0.0 for call_id in log.detached if not log.paused.get(call_id)]

    if log.has_failed or (not decided_at and _was_turned_away(log)):
        # Without a new signal, a time that had come before the run ended would wake it to fail again, for ever.
        has_new_signal = any(isinstance(entry, Signalled) for entry in since_the_end)
        return min((due for due in times if due > ended.at or has_new_signal), default=None)

    # With no signal or time to wait for, a waiting call can only have been waiting for a person.
    has_waited_for_person = bool(decided_at) if times else log.is_paused or bool(log.detached)
    if has_waited_for_person and not log.waits_for_person:
        times.append(max(decided_at, default=ended.at) + _SECONDS_FOR_THE_DECIDER)
    return min(times, default=None)


def _was_turned_away(log: Log) -> bool:
    """Whether calls wait in the background, and the latest run ended with no work done, as when middleware stops it."""
    if not log.detached or log.unfinished:
        return False
    return not any(isinstance(entry, CallStarted | Reply | ToolResult) for entry in log.current_run())


def steering_can_go_in(log: Log) -> bool:
    """Whether steering is a reason to wake the session: its run is paused, and not for a person."""
    return log.is_paused and not log.waits_for_person


def _due_at(pending: Pending, root: Log) -> float:
    if pending.kind == "signal" and root.signal(pending.call_id, pending.reason):
        return 0.0
    return math.inf if pending.until is None else pending.until
