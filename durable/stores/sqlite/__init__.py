"""The stores that SQLite keeps."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from durable.stores.sql.rows import Transaction
from durable.stores.sql.store import Access, SQLStore
from durable.stores.sqlite.database import Database, MemoryDatabase
from durable.stores.sqlite.file import FileDatabase
from durable.stores.sqlite.worker import Worker

T = TypeVar("T")


class SQLiteStore(SQLStore):
    """Sessions in one file, which is created on first use and readable by its owner alone."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._worker = Worker(self._new_database())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"

    async def close(self) -> None:
        await self._worker.close()

    async def _transact(self, work: Callable[[Transaction], T], access: Access, session_id: str | None = None) -> T:
        return await self._worker.transact(work, access)

    def _new_database(self) -> Database:
        return FileDatabase(self.path)


class MemoryStore(SQLiteStore):
    """Sessions that last as long as this object."""

    def __init__(self) -> None:
        super().__init__(":memory:")

    def _new_database(self) -> Database:
        return MemoryDatabase()
