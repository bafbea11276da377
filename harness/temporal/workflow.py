"""All that Temporal knows of a session: the ids of the letters that wait, in order."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from urllib.parse import quote

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "harness.advance"
_MAX_EVENTS = 200
# Finds decisions that were made, and sessions that were deleted, without telling Temporal.
_LOOK_AGAIN = timedelta(minutes=10)
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=30))


@dataclass(frozen=True)
class Queue:
    """A worker that is silent for `timeout_seconds` is taken for dead."""

    session_id: str
    timeout_seconds: float
    letters: list[str] = field(default_factory=list)


def workflow_id(task_queue: str, session_id: str) -> str:
    """Readable, and unique even where the session's id is too long or too odd to appear whole."""
    digest = hashlib.sha256(json.dumps([task_queue, session_id]).encode()).hexdigest()[:24]
    return f"harness:{quote(session_id, errors='replace')[:100]}:{digest}"


@workflow.defn(name="harness.session", sandboxed=False)
class SessionWorkflow:
    """Lives only while there is work. Each signal starts it again if it has ended."""

    @workflow.init
    def __init__(self, queue: Queue) -> None:
        self._letters = list(queue.letters)
        self._woken = True

    @workflow.signal
    def wake(self, letter_id: str) -> None:
        """There is a new letter or, with no id, something else to act on."""
        self._woken = True
        if letter_id:
            self._letters.append(letter_id)

    @workflow.run
    async def run(self, queue: Queue) -> None:
        while self._letters or self._woken:
            if workflow.info().get_current_history_length() > _MAX_EVENTS:
                workflow.continue_as_new(replace(queue, letters=self._letters))
            self._woken = False
            letter_id = self._letters[0] if self._letters else ""
            done = await workflow.execute_activity(
                ADVANCE,
                args=[queue.session_id, letter_id],
                start_to_close_timeout=timedelta(days=365),
                heartbeat_timeout=timedelta(seconds=queue.timeout_seconds),
                retry_policy=_RETRY,
            )
            if letter_id and done:
                del self._letters[0]
            elif letter_id:  # The run before this letter waits for a person.
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=_LOOK_AGAIN)
