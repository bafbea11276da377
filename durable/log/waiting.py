"""When calls that wait for a signal or a time can go on."""

import math
import time

from durable.entries import CallStarted, Decision, Pending, Reply, Signalled, ToolResult
from durable.log.fold import Log

_SECONDS_FOR_THE_DECIDER = 1.0  # Whoever made the last decision usually resumes the run, and should not find it busy.


def waits_for_person(log: Log) -> bool:
    return any(item.needs_person for item in log.pending)


def outlasts_input(log: Log, call_id: str) -> bool:
    """Whether a call goes on in the background when new input comes: it waits, or was cut off after it had waited."""
    paused = log.paused.get(call_id)
    return log.has_waited(call_id) and not (paused and all(item.needs_person for item in paused))


def can_go_on(log: Log, call_id: str, root: Log) -> bool:
    """Whether it is worth entering a call that has waited. `root` is the top-level session's log, which has signals."""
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
    news = {type(entry) for entry in log.after(ended.id)}
    times = [_due_at(item, log) for paused in log.paused.values() for item in paused if not item.needs_person]
    times += [0.0 for call_id in log.detached if not log.paused.get(call_id)]
    is_stuck = ended.status == "failed" or (Decision not in news and _was_turned_away(log))
    if is_stuck:  # What was due before then did not help, and would be tried for ever.
        return min((due for due in times if due > ended.at or Signalled in news), default=None)
    is_decided = Decision in news if times else ended.status == "paused" or bool(log.detached)
    if is_decided and not waits_for_person(log):
        decisions = (entry.at for entry in log.after(ended.id) if isinstance(entry, Decision))
        times.append(max(decisions, default=ended.at) + _SECONDS_FOR_THE_DECIDER)
    return min(times, default=None)


def _was_turned_away(log: Log) -> bool:
    """Whether the latest run is over and got to nothing, as when middleware stops it, with calls in the background."""
    if not log.detached or log.unfinished:
        return False
    return not any(isinstance(entry, CallStarted | Reply | ToolResult) for entry in log.current_run())


def _due_at(pending: Pending, root: Log) -> float:
    if pending.kind == "signal" and root.signal(pending.call_id, pending.reason):
        return 0.0
    return math.inf if pending.until is None else pending.until
