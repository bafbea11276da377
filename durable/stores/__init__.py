"""Stores, and the URLs that name them."""

import os

from durable.entries import SessionStatus
from durable.errors import UsageError
from durable.stores.base import Charge, Commit, Lease, Mail, SessionInfo, Store, Stored, thread_safe
from durable.stores.directory import Bill, Directory, Filter, Waiting, directory_of
from durable.stores.sqlite import MemoryStore, SQLiteStore

__all__ = [
    "Bill",
    "Charge",
    "Commit",
    "Directory",
    "Filter",
    "Lease",
    "Mail",
    "MemoryStore",
    "SQLiteStore",
    "SessionInfo",
    "SessionStatus",
    "Store",
    "Stored",
    "Waiting",
    "directory_of",
    "open_store",
    "thread_safe",
]
# The value is left out because it may hold a password.
_NOT_A_STORE = "store must be sqlite:///relative.db, sqlite:////absolute.db, postgresql://..., memory:// or a Store"


def open_store(store: str | Store | None = None) -> Store:
    """The store that a URL names; by default `HARNESS_STORE`, else the user's own. Connects on first use."""
    if store is None:
        return _default_store()
    if isinstance(store, str):
        return _from_url(store)
    if not isinstance(store, Store):
        raise UsageError(_NOT_A_STORE)
    return store


def _default_store() -> Store:
    if url := os.environ.get("HARNESS_STORE"):
        return _from_url(url)
    from platformdirs import user_state_path

    return SQLiteStore(user_state_path("pigo-harness") / "sessions.db")


def _from_url(url: str) -> Store:
    if url in ("memory://", "sqlite:///:memory:"):
        return MemoryStore()
    if url.startswith("sqlite:///") and url != "sqlite:///":
        return SQLiteStore(url.removeprefix("sqlite:///"))
    scheme, separator, rest = url.partition("://")
    if separator and scheme in ("postgresql", "postgres", "postgresql+psycopg"):
        from durable.stores.postgres import PostgresStore

        return PostgresStore(f"postgresql://{rest}")
    raise UsageError(_NOT_A_STORE)
