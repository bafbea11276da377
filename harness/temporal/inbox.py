"""Input that waits for a worker. Each letter is a child of its session, so deleting that erases it too."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from durable import (
    Branched,
    Custom,
    Handle,
    Json,
    KeyConflict,
    Log,
    Message,
    Part,
    RunEnded,
    SessionNotFound,
    Store,
    Tuning,
    clean,
    redact,
)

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

    async def put(self, letter: Letter, *, is_new_key: bool) -> None:
        """Keep a letter, unless its key is here already. One that failed is replaced, to be tried again.

        Raises `KeyConflict` if the key came with other input before, whether that still waits or has run.
        """
        async with self._letter(self.letter_id(letter.key)).edit() as stored:
            # A letter is erased only once its run is in the log. While it is held, no input can slip between the two.
            if not is_new_key:
                await self._check_key(letter, stored.log)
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

    async def _check_key(self, letter: Letter, earlier_letter: Log) -> None:
        messages = [_as_stored(message) for message in letter.messages]  # That is how a worker gives them to a run.
        session_log = await Handle(self.session_id, self.store).log()
        has_run = session_log.find_run(letter.key, messages) is not None
        if not has_run and earlier_letter.head and _words(Letter.of(earlier_letter).messages) != _words(messages):
            raise KeyConflict(f"the key {letter.key!r} was used for other input: give each request a key of its own")

    def _letter(self, letter_id: str) -> Handle:
        return Handle(letter_id, self.store, _TUNING, parent=self.session_id)


def _as_stored(message: Message) -> Message:
    content = tuple(redact(clean(part)) if isinstance(part, str) else part for part in message.content)
    return replace(message, content=content)


def _words(messages: Sequence[Message]) -> list[Part]:
    """What the user said. As in `Log.find_run`, what the host injects beside that does not count."""
    spoken = [message for message in messages if not message.injection] or messages
    return [part for message in spoken for part in message.content]
