"""A session and the sessions of its sub-agents."""

import hashlib
from dataclasses import replace

from durable.entries import Reply, Spent
from durable.log.fold import Log
from durable.log.totals import charge_of
from durable.stores import Store


def subagent_id(session_id: str, call_id: str) -> str:
    """The session of the sub-agent that answers a call. It follows from the call, so a repeat finds the same one."""
    digest = hashlib.sha256(f"{session_id} {call_id}".encode(errors="surrogatepass")).hexdigest()
    return f"agent-{digest[:24]}"


def copy_for_callers(session_id: str, entry: Reply | Spent) -> Spent:
    """What a sub-agent's entry spent, as the logs of the sessions above it record that."""
    charge = charge_of(entry)
    return replace(charge, source=charge.source or f"{session_id}:{entry.id}")


async def spent_by_open_subagents(store: Store, session_id: str, log: Log) -> list[Spent]:
    """All that the sub-agents of the open calls have spent. After a crash, this log may lack the last of it."""
    copies = []
    for call_id in filter(log.may_have_acted, log.open_calls):
        child_id = subagent_id(session_id, call_id)
        if stored := await store.read(child_id):
            child = Log(stored.rows)
            copies += [copy_for_callers(child_id, entry) for entry in child if isinstance(entry, Reply | Spent)]
            copies += await spent_by_open_subagents(store, child_id, child)
    return copies
