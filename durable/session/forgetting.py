"""Letting caches forget a session that is gone."""

from collections.abc import Callable, Collection
from typing import TypeAlias

from durable.stores import Store

Forget: TypeAlias = Callable[[Store, Collection[str]], None]
_forgetters: list[Forget] = []


def on_delete(forget: Forget) -> Forget:
    """Have a function called with the store and the ids of the sessions that this process deletes or erases."""
    _forgetters.append(forget)
    return forget


def announce_deleted(store: Store, session_ids: Collection[str]) -> None:
    for forget in _forgetters:
        forget(store, session_ids)
