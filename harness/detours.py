"""A call that was let through may turn into another, as by a redirect. Policies get a say in that."""

from collections.abc import Awaitable, Callable

from durable import Call, RunContext

__all__ = ["is_forbidden", "watch"]

_WATCHERS = "harness.detours"


def watch(run: RunContext, objects_to: Callable[[RunContext, Call, Call], Awaitable[bool]]) -> None:
    """For the rest of the run, have a policy asked about each call and the detour that it would take."""
    run.locals.setdefault(_WATCHERS, {})[objects_to] = None


async def is_forbidden(run: RunContext, call: Call, detour: Call) -> bool:
    """For a tool to ask, before it does what `detour` would in the course of `call`."""
    for objects_to in list(run.locals.get(_WATCHERS, ())):
        if await objects_to(run, call, detour):
            return True
    return False
