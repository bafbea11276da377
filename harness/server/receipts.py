"""Remembering the requests that carry a run on. One that starts a run is remembered as that run's key."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic_core import to_json

from durable import Custom, KeyConflict, Log, Message, Middleware, NextRun, Result, RunContext
from harness.server.inputs import Verdict

_KIND = "harness.server:request"


def checksum(item: Verdict | Message) -> int:
    """It is stored, so it is kept too short to give away a text that middleware goes on to redact."""
    data = item.content if isinstance(item, Message) else item
    return zlib.crc32(to_json(data, bytes_mode="base64"))


@dataclass(frozen=True)
class Receipt(Middleware):
    """A request's `runId`, and a checksum of each thing that it brought. It goes in the log when a run is resumed."""

    run_id: str
    checksums: tuple[int, ...]
    required = False

    @classmethod
    def of(cls, run_id: str, verdicts: Sequence[Verdict], messages: Sequence[Message]) -> Self:
        return cls(run_id, (*map(checksum, verdicts), *map(checksum, messages)))

    def find(self, log: Log) -> Custom | None:
        """Where an earlier request with this `runId` went in. Raises `KeyConflict` if this one brings anything more.

        It may bring less, since a client that rejoins sends its history as it is by then.
        """
        for entry in log.everywhere(Custom):
            if entry.kind == _KIND and entry.data["run_id"] == self.run_id:
                if not set(self.checksums) <= set(entry.data["checksums"]):
                    raise KeyConflict(f"the runId {self.run_id!r} was used for other input")
                return entry
        return None

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        is_own_resume = run.resumed and run.caller is None
        if is_own_resume and not run.log.find_run(self.run_id) and not self.find(run.log):
            run.add(Custom(_KIND, {"run_id": self.run_id, "checksums": self.checksums}))
        return await next()
