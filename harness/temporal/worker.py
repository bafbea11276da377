"""A worker process."""

import asyncio
from contextlib import suppress
from datetime import timedelta

import temporalio.client
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from durable import Store, StoreError, UsageError, get_logger, verb
from harness import Harness
from harness.supervision import Suspects
from harness.temporal.connection import ADDRESS, TASK_QUEUE, connect
from harness.temporal.heartbeat import with_heartbeat
from harness.temporal.turn import Turn
from harness.temporal.workflow import ADVANCE, SessionWorkflow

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
    suspects = Suspects(h.store)

    @activity.defn(name=ADVANCE)
    async def advance(session_id: str, letter_id: str) -> bool:
        try:
            return await with_heartbeat(Turn(h, session_id, letter_id, suspects).take())
        except Exception as error:
            logger.warning("session %r will be tried again: %s", session_id, error)
            kind = type(error).__name__
        # Raised out here, with no cause: an error's text can quote the conversation, and Temporal would keep it.
        raise ApplicationError("see the worker's log", type=kind)

    await _reach(h.store)
    worker = Worker(
        await connect(address, namespace),
        task_queue=task_queue,
        workflows=[SessionWorkflow],
        activities=[advance],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=max_runs,
        # How long a workflow's next step waits for the worker that has it cached, which may be dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        disable_eager_activity_execution=True,  # Else a busy worker keeps work that an idle one could take.
        max_heartbeat_throttle_interval=timedelta(seconds=h.options.tuning.lease_seconds / 4),
    )
    logger.info("serving task queue %r", task_queue)
    running = asyncio.create_task(worker.run())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        await _stop(worker, running)
        raise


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
