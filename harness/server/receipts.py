"""Remembering what requests have brought, since the log has only what middleware made of it."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json

from durable import Custom, KeyConflict, Log, Message, Middleware, NextRun, Result, RunContext, RunStarted, SessionBusy
from harness.server.inputs import Sent, Verdict
from harness.viewer import waits

_CARRIED_ON = "harness.server:request"
_STARTED = "harness.server:messages"


def checksum(item: Verdict | Message) -> int:
    """It is stored, so it is kept too short to give away a text that middleware goes on to redact."""
    data = item.content if isinstance(item, Message) else item
    # Without the fields that are None, a verdict has the checksum that version 0.1 stored for it.
    return zlib.crc32(to_json(data, bytes_mode="base64", exclude_none=True))


def mark(sent: Sent) -> int:
    """Tells a message that the client sends again, as history, from a new one with the same words."""
    return zlib.crc32(sent.id.encode(), checksum(sent.message))


def marks_of_input(log: Log, leaf: int) -> set[int]:
    """The marks of the messages that had started runs by this entry."""
    marks = set()
    keys = set()
    for entry in log.backwards(leaf):
        if isinstance(entry, RunStarted):
            keys.add(entry.key)
        elif isinstance(entry, Custom) and entry.kind == _STARTED and entry.data["run_id"] in keys:
            marks.update(entry.data["marks"])
    return marks


def waits_as_it_paused(log: Log) -> bool:
    """Whether nothing has happened since the run paused, so that resuming it would only record the pause again."""
    return log.ended is not None and log.ended.status == "paused" and log.ended.id == log.head


@dataclass(frozen=True)
class Receipt(Middleware):
    """A request's `runId`, and a checksum of each thing that it brought. It goes in the log when a run is resumed.

    A request that starts a run is remembered as that run's key, and by the `marks` of its messages.
    """

    run_id: str
    checksums: tuple[int, ...]
    marks: tuple[int, ...]
    required = False

    @classmethod
    def of(cls, run_id: str, verdicts: Sequence[Verdict], sent: Sequence[Sent]) -> Self:
        messages = [item.message for item in sent]
        return cls(run_id, (*map(checksum, verdicts), *map(checksum, messages)), tuple(map(mark, sent)))

    async def recall(self, log: Log) -> None:
        """Have a lazy log fetch whatever an earlier request with this `runId` may have left."""
        await log.recall(Custom, _CARRIED_ON)
        await log.recall(RunStarted, self.run_id)

    def find(self, log: Log) -> Custom | None:
        """Where an earlier request with this `runId` went in. Raises `KeyConflict` if this one brings anything more.

        It may bring less, since a client that rejoins sends its history as it is by then.
        """
        for entry in log.everywhere(Custom, _CARRIED_ON):
            if entry.data["run_id"] == self.run_id:
                if not set(self.checksums) <= set(entry.data["checksums"]):
                    raise KeyConflict(f"the runId {self.run_id!r} was used for other input")
                return entry
        return None

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if run.resumed and run.caller is None and waits_as_it_paused(run.log) and not waits(run.log):
            raise SessionBusy("a twin of this request has just taken the run to its pause")
        if run.caller or run.log.find_run(self.run_id):
            return await next()
        if run.resumed and not self.find(run.log):
            run.add(Custom(_CARRIED_ON, {"run_id": self.run_id, "checksums": self.checksums}))
        elif not run.entries:
            run.add(Custom(_STARTED, {"run_id": self.run_id, "marks": self.marks}))
        return await next()
