"""How an unfinished run is carried on when nobody is waiting for it."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from durable import (
    Handle,
    HarnessError,
    KeyConflict,
    Middleware,
    ModelUnavailable,
    Result,
    Run,
    RunEnded,
    SessionError,
    SessionInfo,
    Spending,
    Store,
    StoreError,
    WrongOwner,
)
from harness.workdir import Unreachable

if TYPE_CHECKING:
    from harness import Agent, Harness

# A call is given up after five deaths, and the run then goes on. This is higher, so that the call goes first.
MOST_DEATHS = 8


async def reopen(h: "Harness", info: SessionInfo, middleware: Sequence[Middleware] = ()) -> "Agent":
    """The session's agent as it was built, on its recorded snapshot. One that keeps killing its process is failed."""
    if await _keeps_dying(h.store, info):
        await _give_up(await h.session(info.id), info)
    return await h.open(info.id, recorded=True, middleware=middleware)


async def carry_on(agent: "Agent") -> Result[Any]:
    """Resume the session with nobody waiting for its result."""
    log = await agent.log(lazy=True)
    is_typed = log.unfinished and log.setup is not None and log.setup.has_typed_output
    # The type is the host's code, so all that can be asked of the answer here is that it is JSON.
    return await run_or_set_aside(agent.resume(output=object) if is_typed else agent.resume())


async def run_or_set_aside(run: Run[Any]) -> Result[Any]:
    """If this is cancelled, the run is set aside for another process. Merely awaiting it would cut its tools short."""
    running = asyncio.create_task(run)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await run.suspend()
        running.cancel()  # Otherwise asyncio logs its `Suspended` as an error that nobody saw.
        raise


def may_pass(error: Exception) -> bool:
    """Whether time, or another process, may cure it. After any other error, a run that has failed stays so."""
    if isinstance(error, KeyConflict | WrongOwner):
        return False
    return isinstance(error, StoreError | SessionError | ModelUnavailable | Unreachable)


async def _give_up(session: Handle, info: SessionInfo) -> None:
    async with session.edit() as held:
        log = held.log
        if log.head != info.head:  # Someone else has carried it on meanwhile.
            return
        running = [call.name for call in log.unanswered.values() if log.is_running(call.call_id)]
        where = f" in a call of {', '.join(running)}" if running else ""
        reason = f"its process died {info.deaths} times{where} with no progress: mend the cause, then resume it"
        spent = Spending(log.current_run())
        held.add(RunEnded("failed", usage=spent.usage, reason=reason, cost=spent.cost))
    raise HarnessError(f"session {info.id!r} is no longer retried, because {reason}")


async def _keeps_dying(store: Store, info: SessionInfo) -> bool:
    """Whether the session has died too often with no progress. A sub-agent's progress counts for its caller."""
    if info.status != "interrupted" or info.deaths < MOST_DEATHS:
        return False
    for child in await store.sessions(parent=info.id, status="interrupted"):
        if child.updated >= info.updated and not await _keeps_dying(store, child):
            return False
    return True
