"""All that Temporal knows of a session: the ids of the letters that wait, in order, and when to wake it."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TypeAlias
from urllib.parse import quote

import temporalio.client
from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE = "harness.advance"
RESUME = ""
"""The errand of carrying the session on, even if its run has failed. Most other errands are the ids of letters."""
LOOK = "look"
"""The errand of carrying the session on if it can go on."""
Outcome: TypeAlias = bool | tuple[bool, float]
"""Whether the errand is done, with the time at which the session next has work, if there is one."""

_MAX_EVENTS = 200
# A sleep ends after this long anyway, to notice what Temporal was not told of, such as a deleted session.
_LOOK_AGAIN_FOR_A_LETTER = 600.0
_LONGEST_SLEEP = 86_400.0
_SHORTEST_SLEEP = 0.05
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=30))


@dataclass(frozen=True)
class Queue:
    """A worker that is silent for `timeout_seconds` is taken for dead."""

    session_id: str
    timeout_seconds: float
    letters: list[str] = field(default_factory=list)
    must_resume: bool = False


def workflow_id(task_queue: str, session_id: str) -> str:
    """Readable, and unique even where the session's id is too long or too odd to appear whole."""
    digest = hashlib.sha256(json.dumps([task_queue, session_id]).encode()).hexdigest()[:24]
    return f"harness:{quote(session_id, errors='replace')[:100]}:{digest}"


async def send(temporal: temporalio.client.Client, task_queue: str, queue: Queue, errand: str) -> None:
    """Give the session's workflow an errand, and start it if need be. Raises `RPCError`."""
    await temporal.start_workflow(
        SessionWorkflow.run,
        queue,
        id=workflow_id(task_queue, queue.session_id),
        task_queue=task_queue,
        task_timeout=timedelta(seconds=min(max(queue.timeout_seconds, 2), 10)),
        start_signal="wake",
        start_signal_args=[errand],
    )


@workflow.defn(name="harness.session", sandboxed=False)
class SessionWorkflow:
    """Lives only while there is work, or a time to wake. Each signal starts it again if it has ended.

    Histories outlast an upgrade, so an `Outcome` that an earlier version knew must lead to the same commands.
    """

    @workflow.init
    def __init__(self, queue: Queue) -> None:
        self._letters = list(queue.letters)
        self._must_resume = queue.must_resume
        self._woken = True

    @workflow.signal
    def wake(self, errand: str) -> None:
        self._woken = True
        if errand == RESUME:
            self._must_resume = True
        elif errand != LOOK:
            self._letters.append(errand)

    @workflow.run
    async def run(self, queue: Queue) -> None:
        while self._letters or self._woken:
            if workflow.info().get_current_history_length() > _MAX_EVENTS:
                workflow.continue_as_new(replace(queue, letters=self._letters, must_resume=self._must_resume))
            has_letter = bool(self._letters)
            is_done, wakes_at = await self._advance(queue)
            if has_letter and is_done:
                del self._letters[0]
            if not is_done:  # The run before this letter waits for a person.
                await self._sleep(wakes_at, _LOOK_AGAIN_FOR_A_LETTER)
            elif wakes_at is not None and not self._letters and not self._woken:
                await self._sleep(wakes_at, _LONGEST_SLEEP)

    async def _advance(self, queue: Queue) -> tuple[bool, float | None]:
        without_a_letter = RESUME if self._must_resume else LOOK
        errand = self._letters[0] if self._letters else without_a_letter
        self._woken = self._must_resume = False
        outcome = await workflow.execute_activity(
            ADVANCE,
            args=[queue.session_id, errand],
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=queue.timeout_seconds),
            retry_policy=_RETRY,
        )
        if isinstance(outcome, bool):
            return outcome, None
        is_done, wakes_at = outcome
        return is_done, wakes_at

    async def _sleep(self, wakes_at: float | None, longest: float) -> None:
        seconds = longest if wakes_at is None else min(max(wakes_at - workflow.time(), _SHORTEST_SLEEP), longest)
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        self._woken = True
