"""What a session that is not running waits for, and which task queue is to wake it."""

import time

from durable import Custom, Decision, Log, Middleware, NextRun, Result, RunContext, wakes_at
from harness.temporal.workflow import workflow_id

_MARK = "harness.fleet"


def awaits_person(log: Log) -> bool:
    """Whether the run is paused for a person, and nothing has been decided since."""
    return log.is_paused and log.waits_for_person and not _is_decided(log)


def has_work_now(log: Log, *, has_mail: bool = False) -> bool:
    """Whether a session whose run has ended or paused has work now. Mail may be the signal that a call waits for."""
    if log.is_paused and _is_decided(log):
        return True
    due = wakes_at(log)
    return due is not None and (has_mail or due <= time.time())


def _is_decided(log: Log) -> bool:
    return log.ended is not None and any(isinstance(entry, Decision) for entry in log.after(log.ended.id))


class Mark(Middleware):
    """Notes in the log of a session that is left waiting which workflow is to wake it.

    A store may also hold sessions of other task queues, or of none. A fork's copy names the original's workflow.
    """

    required = False

    def __init__(self, task_queue: str, session_id: str) -> None:
        self.entry = Custom(_MARK, workflow_id(task_queue, session_id))

    def is_in(self, log: Log) -> bool:
        return bool(log.state(_MARK) == self.entry.data)

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        result = await next()
        is_left_waiting = result.status == "paused" or bool(run.log.detached)
        if run.caller is None and is_left_waiting and not self.is_in(run.log):
            run.add(self.entry)
        return result
