"""Telling Temporal that a worker is dead, so that no test needs a short lease."""

import asyncio
from contextlib import asynccontextmanager, suppress

import temporalio.client
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.service import RPCError

LEASE_SECONDS = 60  # Not longer: a stalled server can lose a task, and only this timeout brings it back.


async def take_activities_away(workflow, temporal, is_dead):
    """Do what Temporal does when a worker has been silent for a lease. `is_dead` is given a worker's identity."""
    for pending in (await workflow.describe()).raw_description.pending_activities:
        has_started = pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        if has_started and is_dead(pending.last_worker_identity):
            activity = temporal.get_async_activity_handle(
                workflow_id=workflow.id, run_id=None, activity_id=pending.activity_id
            )
            await activity.fail(TimeoutError("the worker is silent"))


@asynccontextmanager
async def noticing_deaths(address, task_queue, dead):
    """`dead` is a growing set of workers' identities. This keeps watching, as one may be handed a task as it goes."""

    async def watch():
        while not dead:
            await asyncio.sleep(0.1)
        temporal = await temporalio.client.Client.connect(address)
        while True:
            with suppress(RPCError):  # A stall can outlast a call's deadline.
                async for item in temporal.list_workflows(f"TaskQueue = '{task_queue}'"):
                    await take_activities_away(temporal.get_workflow_handle(item.id), temporal, dead.__contains__)
            await asyncio.sleep(0.2)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
        with suppress(asyncio.CancelledError):
            await watching
