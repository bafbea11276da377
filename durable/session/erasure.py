"""Erasing every session that matches a filter."""

from collections.abc import Collection

from durable.session.forgetting import announce_deleted
from durable.session.handle import Handle
from durable.stores import Filter, Store, directory_of


async def erase(store: Store, filter: Filter, keep: Collection[str]) -> list[str]:
    """Returns their ids. A session that is running is cancelled first, or spared if the filter goes by age."""
    directory = directory_of(store)
    erased: list[str] = []
    while True:
        while batch := await directory.erase(filter, keep):
            announce_deleted(store, set(batch))
            erased += batch
        held = await directory.find(filter) if filter.before is None else []
        if not held:
            return erased
        for info in held:
            await Handle(info.id, store).cancel()
