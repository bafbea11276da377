"""Input that waits for a worker. Each letter is a child of its session, so deleting that erases it too."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Self

from durable import Log, Message, Store
from durable.entries import Branched, Custom, Json, RunEnded
from durable.session import Session
from durable.writer import Writer

_PREFIX = "input-"
_LEASE_SECONDS = 10


@dataclass(frozen=True)
class Letter:
    """One call of `submit`. It is erased when its run stops, and kept, with `ended`, if it failed or was withdrawn."""

    key: str
    messages: Sequence[Message]
    workdir: str | None
    settings: dict[str, Json]
    ended: RunEnded | None = None

    @classmethod
    def of(cls, log: Log) -> Self:
        messages = [entry for entry in log.trail if isinstance(entry, Message)]
        return cls(messages=messages, ended=log.ended, **log.state("letter"))


@dataclass(frozen=True)
class Inbox:
    """One session's letters. They have no order here: that is the workflow's job. Writes can raise `SessionBusy`."""

    store: Store
    session_id: str

    def letter_id(self, key: str) -> str:
        return _PREFIX + hashlib.sha256(json.dumps([self.session_id, key]).encode()).hexdigest()[:32]

    async def put(self, letter: Letter) -> None:
        """Keep a letter, unless its key is here already. One that failed is replaced, to be tried again."""
        async with self._hold(self.letter_id(letter.key)) as writer:
            if writer.log.head and writer.info.status != "failed":
                return
            writer.add(Branched(parent=0))
            writer.add(Custom("letter", {"key": letter.key, "workdir": letter.workdir, "settings": letter.settings}))
            for message in letter.messages:
                writer.add(message)
            await writer.commit(release=True)

    async def get(self, letter_id: str) -> Letter | None:
        stored = await self.store.read(letter_id)
        return Letter.of(Log(stored.rows)) if stored else None

    async def waits(self, letter_id: str) -> bool:
        stored = await self.store.read(letter_id, None)
        return stored is not None and stored.info.status == "idle"

    async def waiting(self, limit: int | None = None) -> list[str]:
        letters = await self.store.sessions(parent=self.session_id, prefix=_PREFIX, status="idle", limit=limit)
        return [info.id for info in letters]

    async def end(self, letter_id: str, how: RunEnded) -> None:
        async with self._hold(letter_id) as writer:
            if writer.log.head and not writer.log.ended:
                writer.add(how)
                await writer.commit(release=True)

    async def erase(self, letter_id: str) -> None:
        async with self._hold(letter_id) as writer:
            await self.store.delete(writer.lease)
            writer.released = True

    def _hold(self, letter_id: str) -> AbstractAsyncContextManager[Writer]:
        return Session(self.store, letter_id, _LEASE_SECONDS, self.session_id).hold(lambda _: None)
