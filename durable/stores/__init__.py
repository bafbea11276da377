"""Stores, and the URLs that name them."""

import os

from durable.entries import SessionStatus
from durable.errors import UsageError
from durable.stores.base import Commit, Lease, Mail, SessionInfo, Store, Stored
from durable.stores.sqlite import MemoryStore, SQLiteStore

__all__ = [
    "Commit",
    "Lease",
    "Mail",
    "MemoryStore",
    "SQLiteStore",
    "SessionInfo",
    "SessionStatus",
    "Store",
    "Stored",
    "open_store",
]


def open_store(store: str | Store | None = None) -> Store:
    """The store that a URL names; by default `HARNESS_STORE`, else the user's own. Connects on first use."""
    if store is None and not (store := os.environ.get("HARNESS_STORE")):
        from platformdirs import user_state_path

        return SQLiteStore(user_state_path("pigo-harness") / "sessions.db")
    if isinstance(store, str):
        match store.partition("://"):
            case ("memory", "://", "") | ("sqlite", _, "/:memory:"):
                return MemoryStore()
            case ("sqlite", _, path) if path.startswith("/") and path != "/":
                return SQLiteStore(path[1:])
            case ("postgresql" | "postgres" | "postgresql+psycopg", "://", rest):
                from durable.stores.postgres import PostgresStore

                return PostgresStore(f"postgresql://{rest}")
    elif isinstance(store, Store):
        return store
    # The value is left out because it may hold a password.
    raise UsageError(
        "store must be sqlite:///relative.db, sqlite:////absolute.db, postgresql://..., memory:// or a Store"
    )
