"""Input that waits for a worker. Each letter is a child of its session, so deleting that erases it too."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from durable import Branched, Custom, Handle, Json, Log, Message, RunEnded, SessionNotFound, Store, Tuning

_PREFIX = "input-"
_TUNING = Tuning(lease_seconds=10)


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
        async with self._letter(self.letter_id(letter.key)).edit() as stored:
            if stored.log.head and stored.info.status != "failed":
                return
            stored.add(Branched(parent=0))
            stored.add(Custom("letter", {"key": letter.key, "workdir": letter.workdir, "settings": letter.settings}))
            for message in letter.messages:
                stored.add(message)

    async def get(self, letter_id: str) -> Letter | None:
        log = await self._letter(letter_id).log()
        return Letter.of(log) if log.head else None

    async def waits(self, letter_id: str) -> bool:
        try:
            return (await self._letter(letter_id).info()).status == "idle"
        except SessionNotFound:
            return False

    async def waiting(self, limit: int | None = None) -> list[str]:
        letters = await self.store.sessions(parent=self.session_id, prefix=_PREFIX, status="idle", limit=limit)
        return [info.id for info in letters]

    async def end(self, letter_id: str, how: RunEnded) -> None:
        async with self._letter(letter_id).edit() as stored:
            if stored.log.head and not stored.log.ended:
                stored.add(how)

    async def erase(self, letter_id: str) -> None:
        await self._letter(letter_id).delete()

    def _letter(self, letter_id: str) -> Handle:
        return Handle(letter_id, self.store, _TUNING, parent=self.session_id)
