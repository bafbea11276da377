"""What a commit repeats from its entries, so that sessions can be listed, billed and woken without reading them."""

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
    ToolResult,
)
from durable.log.fold import Log
from durable.log.totals import is_own_spending
from durable.log.tree import Tree
from durable.models import prices
from durable.stores.base import Charge, Commit

_SECONDS_FOR_THE_DECIDER = 1.0  # Whoever made the last decision usually resumes the run, and should not find it busy.
_ROUNDING_OF_TIMES = 0.0005
_CHANGE_WHAT_WAITS = (RunStarted, RunResumed, RunEnded, Decision, Branched)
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
    if not kinds.isdisjoint(_CHANGE_WHAT_WAITS):
        pending, wake = waiting_in(log)
    progress = not kinds.isdisjoint(_ARE_PROGRESS)
    created = commit.times[0] if commit.times else 0.0
    charges = charges_in(entries, created)
    if meta and charges:
        owned_from = min(setup.id for setup in log.everywhere(Setup) if setup.meta)
        charges = [replace(item, before_meta=item.entry_id < owned_from) for item in charges]
    return replace(commit, meta=meta, origin=origin, charges=charges, pending=pending, wake=wake, progress=progress)


def waiting_in(log: Log) -> tuple[tuple[Pending, ...], float | None]:
    """What waits for a person. If the session is paused and nothing does, also the seconds until it can go on."""
    if log.ended is None or log.ended.status != "paused":
        return (), None
    pending = log.pending
    return pending, None if pending else _SECONDS_FOR_THE_DECIDER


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
