"""What a commit repeats from its entries, so that sessions can be listed, billed and woken without reading them."""

import time
from collections.abc import Sequence
from dataclasses import replace

from durable.entries import (
    Branched,
    Decision,
    Entry,
    Forked,
    Pending,
    Reply,
    RunEnded,
    RunResumed,
    RunStarted,
    Setup,
    Signalled,
    Step,
    ToolResult,
)
from durable.log.fold import Log
from durable.log.totals import is_own_spending
from durable.log.tree import Tree
from durable.log.waiting import wakes_at
from durable.models import prices
from durable.stores.base import Charge, Commit

_A_CENTURY = 100 * 365 * 86400.0  # The time to wake of a session that only a signal can wake.
_ROUNDING_OF_TIMES = 0.0005
_CHANGE_WHAT_WAITS = (RunStarted, RunResumed, RunEnded, Decision, Signalled, Branched)
_ARE_PROGRESS = (Reply, ToolResult, RunEnded)


def with_facts(commit: Commit, log: Log) -> Commit:
    """The commit that ends this log, with its further fields filled in."""
    entries = list(log.after(commit.head))
    kinds = set(map(type, entries))
    meta = origin = pending = wake = None
    for entry in entries:
        if isinstance(entry, Setup):
            meta = entry.meta
        elif isinstance(entry, Forked):
            origin = entry.origin
    is_at_rest = log.ended is not None and not log.has_failed  # A failed run keeps the time of its next try.
    if is_at_rest or not kinds.isdisjoint(_CHANGE_WHAT_WAITS):
        pending, wake = waiting_in(log)
    progress = not kinds.isdisjoint(_ARE_PROGRESS) or (Step in kinds and any(map(_ends_a_step, entries)))
    created = commit.times[0] if commit.times else 0.0
    charges = charges_in(entries, created)
    if meta and charges:
        owned_from = min(setup.id for setup in log.everywhere(Setup) if setup.meta)
        charges = [replace(item, before_meta=item.entry_id < owned_from) for item in charges]
    return replace(commit, meta=meta, origin=origin, charges=charges, pending=pending, wake=wake, progress=progress)


def _ends_a_step(entry: Entry) -> bool:
    return isinstance(entry, Step) and entry.status != "started"


def waiting_in(log: Log) -> tuple[tuple[Pending, ...], float | None]:
    """What waits for a person, and the seconds until the session can go on without one."""
    if log.ended is None:
        return (), None
    for_people = tuple(item for item in log.pending if item.needs_person) if log.is_paused else ()
    due = wakes_at(log)
    return for_people, None if due is None else min(max(due - time.time(), 0.0), _A_CENTURY)


def charges_in(entries: Sequence[Entry], created: float) -> list[Charge]:
    """What a session has spent itself. A fork's copies are ahead of `Forked`, or in format 1, older than it."""
    own = []
    for entry in reversed(entries):
        if isinstance(entry, Forked):
            break
        if is_own_spending(entry) and entry.usage.total_tokens and entry.at >= created - _ROUNDING_OF_TIMES:
            own.append(Charge(entry.id, entry.at, entry.usage, prices.cost(entry.model, entry.usage)))
    return own[::-1]


def snapshots_in(log: Tree) -> tuple[str, ...]:
    """Every snapshot that the session has recorded, on any branch."""
    return tuple(sorted({setup.snapshot for setup in log.everywhere(Setup) if setup.snapshot}))
