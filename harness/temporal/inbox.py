"""Input that waits for a worker.

Each call of `submit` is stored as a "letter": a small session that is a child of the one that it is for. Deleting a
session therefore erases its letters too.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from durable import (
    Branched,
    Custom,
    Handle,
    Json,
    KeyConflict,
    LeaseLost,
    Log,
    Message,
    RunEnded,
    RunStarted,
    SessionNotFound,
    Store,
    Tuning,
    clean,
    redact,
    spoken_parts,
)
from durable.stores import Directory

_PREFIX = "input-"
_TUNING = Tuning(lease_seconds=10)


@dataclass(frozen=True)
class Letter:
    """One call of `submit`. It is erased when its run stops, and kept, with `ended`, if it failed or was withdrawn.

    `meta` is what its session had by then, so that it never runs in a later session with the same id.
    """

    key: str
    messages: Sequence[Message]
    workdir: str | None
    settings: dict[str, Json]
    meta: dict[str, Json] = field(default_factory=dict)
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

    async def addressed(self, letter: Letter) -> Letter:
        """The letter with all of the session's meta, of which a caller may name a part or nothing."""
        return replace(letter, meta={**await self._meta(), **letter.meta})

    async def put(self, letter: Letter, *, is_new_key: bool) -> None:
        """Keep a letter, unless its key is here already. One that failed is replaced, to be tried again.

        Raises `KeyConflict` if the key came with other input before, whether that still waits or has run, and
        `SessionNotFound` if the session that the letter is for has been erased meanwhile.
        """
        try:
            await self._put(letter, is_new_key)
        except LeaseLost:
            await self._check_session(letter)
            raise

    async def _put(self, letter: Letter, is_new_key: bool) -> None:
        async with self._letter(self.letter_id(letter.key)).edit() as stored:
            await self._check_session(letter)  # An erasure after this takes the held letter too, so the commit fails.
            # A letter is erased only once its run is in the log. While it is held, no input can slip between the two.
            if not is_new_key:
                await self._check_key(letter, stored.log)
            if stored.log.head and stored.info.status != "failed":
                return
            stored.add(Branched(parent=0))
            envelope = {"key": letter.key, "workdir": letter.workdir, "settings": letter.settings, "meta": letter.meta}
            stored.add(Custom("letter", envelope))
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

    async def has_outlived_its_session(self, letter: Letter) -> bool:
        return bool(letter.meta) and letter.meta != await self._meta()

    async def _meta(self) -> dict[str, Json]:
        """The session's meta, which is empty if there is no such session."""
        session = Handle(self.session_id, self.store)
        if not isinstance(self.store, Directory):  # Any other store has it only in the log.
            return (await session.log()).meta
        try:
            return dict((await session.info()).meta)
        except SessionNotFound:
            return {}

    async def _check_session(self, letter: Letter) -> None:
        if await self.has_outlived_its_session(letter):
            raise SessionNotFound(f"session {self.session_id!r} was deleted while this input was being submitted")

    async def _check_key(self, letter: Letter, earlier_letter: Log) -> None:
        messages = [_as_stored(message) for message in letter.messages]  # That is how a worker gives them to a run.
        session_log = await Handle(self.session_id, self.store).log(lazy=True)
        await session_log.recall(RunStarted, letter.key)
        has_run = session_log.find_run(letter.key, messages) is not None
        if has_run or not earlier_letter.head:
            return
        if spoken_parts(Letter.of(earlier_letter).messages) != spoken_parts(messages):
            raise KeyConflict(f"the key {letter.key!r} was used for other input: give each request a key of its own")

    def _letter(self, letter_id: str) -> Handle:
        return Handle(letter_id, self.store, _TUNING, parent=self.session_id)


def _as_stored(message: Message) -> Message:
    content = tuple(redact(clean(part)) if isinstance(part, str) else part for part in message.content)
    return replace(message, content=content)
