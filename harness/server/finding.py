"""Finding a caller's threads: by status, meta and words, or because they wait for a person."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic_core import to_json

from durable import Json, SessionInfo
from durable.stores import Directory
from harness.server.caller import Caller
from harness.server.inputs import Query

_MOST_SEARCHED = 20_000
_BATCH = 2_000
_MOST_COUNTED = 100


@dataclass(frozen=True)
class Found:
    """It is `partial` if a search stopped before it had looked at the oldest threads."""

    sessions: list[SessionInfo]
    partial: bool = False


async def threads(caller: Caller, query: Query, limit: int) -> Found:
    """No store has an index of words, so a search goes through the threads from the newest."""
    if not caller.access.reaches({**caller.access.meta, **query.where}):
        return Found([])
    words = query.search.casefold().split()
    if not words:
        return Found(await _page(caller, query, limit, query.offset))
    matches: dict[str, SessionInfo] = {}  # By id, since a thread that runs meanwhile shifts the batches.
    for start in range(0, _MOST_SEARCHED, _BATCH):
        batch = await _page(caller, query, _BATCH, start)
        matches |= {info.id: info for info in batch if _has_all(words, info, caller)}
        if len(batch) < _BATCH or len(matches) >= query.offset + limit:
            return Found([*matches.values()][query.offset :][:limit])
    return Found([*matches.values()][query.offset :], partial=True)


async def size_of_inbox(caller: Caller) -> int | None:
    """How many threads wait for a person, up to a hundred. None if the store cannot tell."""
    if not isinstance(caller.h.store, Directory):
        return None
    return len(await _waiting(caller, caller.access.prefix, caller.access.meta, _MOST_COUNTED, 0))


async def _page(caller: Caller, query: Query, limit: int, offset: int) -> list[SessionInfo]:
    prefix = caller.access.prefix + query.prefix
    where = {**query.where, **caller.access.meta}
    if not query.inbox:
        return await caller.h.sessions(
            status=query.status, prefix=prefix, where=where or None, limit=limit, offset=offset
        )
    return await _waiting(caller, prefix, where, limit, offset) if query.status in (None, "paused") else []


async def _waiting(
    caller: Caller, prefix: str, where: Mapping[str, Json], limit: int, offset: int
) -> list[SessionInfo]:
    calls = await caller.h.pending(prefix=prefix, where=where, limit=limit, offset=offset)
    return list(dict.fromkeys(call.session for call in calls))


def _has_all(words: list[str], info: SessionInfo, caller: Caller) -> bool:
    """Only what the caller is shown is searched."""
    values = info.meta.values() if caller.access.inspect else ()
    texts = [value if isinstance(value, str) else to_json(value).decode() for value in values]
    shown = " ".join([info.id.removeprefix(caller.access.prefix), info.title, *texts]).casefold()
    return all(word in shown for word in words)
