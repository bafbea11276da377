"""What a worker asks of a database, and the database that is in memory."""

import threading
import weakref
from abc import ABC, abstractmethod
from typing import TypeVar

from durable.stores.sqlite import lifetime
from durable.stores.sqlite.connection import Connection, Work

T = TypeVar("T")


class Database(ABC):
    """Every method blocks, and is called with `lock` held, so that a fork can wait until nobody is inside SQLite."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lock = threading.Lock()

    @abstractmethod
    def transact(self, work: Work[T], *, write: bool) -> T:
        """Run `work` atomically, connecting first if need be."""

    @abstractmethod
    def erase(self, work: Work[T], *, thoroughly: bool) -> T:
        """Run `work`, which deletes rows, and give up the room that they took.

        SQLite blanks a row that it deletes, but not always a place that it moved the row from. `thoroughly` does.
        """

    @abstractmethod
    def tidy(self) -> bool:
        """Do what upkeep can be done without waiting for anyone. False if some is left for later."""

    @abstractmethod
    def prepare_for_exit(self) -> None:
        """Put every commit where a copy of the database would have it, in case nobody disconnects."""

    @abstractmethod
    def disconnect(self) -> None:
        """Let go of whatever the next transaction can open again."""


class MemoryDatabase(Database):
    """The connection is the data, so it stays open for as long as this object lives."""

    def __init__(self) -> None:
        super().__init__("memory://")
        self._connection: Connection | None = None

    def transact(self, work: Work[T], *, write: bool) -> T:
        if self._connection is None:
            self._connection = Connection(":memory:")
            weakref.finalize(self, lifetime.discard, self._connection).atexit = False
            self._connection.execute("PRAGMA page_size=2048")
            self._connection.execute("PRAGMA auto_vacuum=FULL")
            self._connection.bring_up_to_date(self.name)
        return self._connection.transact(work, write=write)

    def erase(self, work: Work[T], *, thoroughly: bool) -> T:
        return self.transact(work, write=True)

    def tidy(self) -> bool:
        return True

    def prepare_for_exit(self) -> None:
        pass

    def disconnect(self) -> None:
        pass
