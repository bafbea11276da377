"""A worker process."""

import asyncio
import math
from contextlib import suppress
from datetime import timedelta

import temporalio.client
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from durable import Store, StoreError, UsageError, get_logger, verb, wakes_at
from harness import Harness
from harness.supervision import Suspects
from harness.temporal.connection import ADDRESS, TASK_QUEUE, connect
from harness.temporal.heartbeat import with_heartbeat
from harness.temporal.lookout import Lookout
from harness.temporal.turn import Turn
from harness.temporal.workflow import ADVANCE, LOOK, RESUME, Outcome, Queue, SessionWorkflow, send

logger = get_logger(__name__)


@verb
async def serve(
    h: Harness,
    *,
    address: str | temporalio.client.Client = ADDRESS,
    task_queue: str = TASK_QUEUE,
    namespace: str = "default",
    max_runs: int = 100,
) -> None:
    """Run submitted sessions, `max_runs` at a time, until cancelled. Runs in progress then pass to other workers."""
    if max_runs < 1:
        raise UsageError(f"max_runs must be 1 or more, not {max_runs}")
    await _reach(h.store)
    temporal = await connect(address, namespace)
    lease_seconds = h.options.tuning.lease_seconds
    suspects = Suspects(h.store)

    async def tell(session_id: str) -> None:
        await send(temporal, task_queue, Queue(session_id, lease_seconds), LOOK)

    lookout = Lookout(h.store, task_queue, tell)

    async def take_turn(session_id: str, errand: str) -> Outcome:
        if errand == LOOK and activity.info().attempt > 1:  # The last attempt may have left the run failed.
            errand = RESUME
        is_done, log = await Turn(h, task_queue, session_id, errand, suspects).take()
        if not is_done:
            lookout.note_held_input(session_id, log.head)
        due = wakes_at(log)
        return is_done if due is None or math.isinf(due) else (is_done, due)

    @activity.defn(name=ADVANCE)
    async def advance(session_id: str, errand: str) -> Outcome:
        try:
            return await with_heartbeat(take_turn(session_id, errand))
        except Exception as error:
            logger.warning("session %r will be tried again: %s", session_id, error)
            kind = type(error).__name__
        # Raised out here, with no cause: an error's text can quote the conversation, and Temporal would keep it.
        raise ApplicationError("see the worker's log", type=kind)

    worker = Worker(
        temporal,
        task_queue=task_queue,
        workflows=[SessionWorkflow],
        activities=[advance],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=max_runs,
        # How long a workflow's next step waits for the worker that has it cached, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        disable_eager_activity_execution=True,  # Else a busy worker keeps work that an idle one could take.
        max_heartbeat_throttle_interval=timedelta(seconds=lease_seconds / 4),
    )
    logger.info("serving task queue %r", task_queue)
    running = asyncio.create_task(worker.run())
    watching = asyncio.create_task(lookout.watch())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        watching.cancel()
        await _stop(worker, running)
        raise
    finally:
        watching.cancel()


async def _stop(worker: Worker, running: asyncio.Task[None]) -> None:
    """An event loop that is closing has cancelled the worker's own tasks too, and it may wait for those for ever."""
    stopping = asyncio.create_task(worker.shutdown())
    while not running.done():
        with suppress(asyncio.CancelledError):  # The loop may begin to close only now.
            await asyncio.wait([running], timeout=1)
        if running.cancelling():
            running.cancel()
    stopping.cancel()


async def _reach(store: Store) -> None:
    """A worker with a wrong store should stop, not take work that it cannot do. One that is restarting gets time."""
    for delay in (0.5, 1, 2, 4, 8):
        try:
            await store.sessions(limit=1)
            return
        except StoreError as error:
            logger.warning("trying the store again in %g s: %s", delay, error)
        await asyncio.sleep(delay)
    await store.sessions(limit=1)
