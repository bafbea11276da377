"""How other processes follow and stop a job: through a child of its root session, which is erased with that.

That child is the board. The job's process writes its entries, and other processes leave requests as its mail. While
the job runs, its process also holds the lease of a second, empty child, the pulse, which shows that it is alive.
"""

import asyncio
import hashlib
import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from durable import Custom, Entry, Handle, RunEnded, SessionBusy, SessionNotFound, Store, Tuning, get_logger, redact

logger = get_logger(__name__)
POLL_SECONDS = 0.25
_PREFIX = "job-"
_OUTPUT, _END = "output", "end"
_LOOK, _STOP = "look", "stop: "
_MOST_SECONDS_TO_ANSWER = 10
_MOST_SECONDS_TO_STOP = 30


@dataclass(frozen=True)
class News:
    """What a job's process has written after some entry, up to entry `head`."""

    head: int
    output: str
    """What it has handed over on request, and no longer has itself."""
    outcome: str | None
    last_output: str
    """A copy of what nobody had taken when the job ended."""


class Relay:
    def __init__(self, store: Store, root_id: str, relay_id: str, tuning: Tuning) -> None:
        self.id = relay_id
        self._board = Handle(relay_id, store, tuning, parent=root_id)
        self._pulse = Handle(f"{relay_id}-alive", store, tuning, parent=root_id)
        self._requests_seen = 0
        self._holding = AsyncExitStack()
        self._last_look = -math.inf

    @staticmethod
    def id_for(session_id: str, token: str = "") -> str:
        """With no token, the start that all the session's ids share. A fork has other ids, so it reaches no job."""
        return f"{_PREFIX}{hashlib.sha256(session_id.encode(errors='surrogatepass')).hexdigest()[:32]}-{token}"

    @classmethod
    async def unfinished(cls, store: Store, root_id: str, tuning: Tuning) -> list["Relay"]:
        """Those of the session's jobs, and of its sub-agents', that are not known to have ended."""
        children = await store.sessions(parent=root_id, prefix=_PREFIX, status="idle")
        return [cls(store, root_id, child.id, tuning) for child in children]

    # For the job's own process

    @asynccontextmanager
    async def attended(self) -> AsyncIterator[None]:
        async with self._holding:
            await self._hold_pulse()
            async with self._board.edit() as board:
                board.add(Custom("job"))
            yield

    async def requests(self) -> tuple[bool, str]:
        """Whether anyone has asked for output since the last call, and the reason to stop, if there is one."""
        state = await self._board.state()
        if not state.leaf:
            return False, "the session was deleted"
        await self._hold_pulse()
        new = [message.text for message in state.queued[self._requests_seen :]]
        self._requests_seen += len(new)
        return _LOOK in new, next((text.removeprefix(_STOP) for text in new if text.startswith(_STOP)), "")

    async def _hold_pulse(self) -> None:
        """After a long silence, as when this process was frozen, another may have taken the lease to test it."""
        if time.monotonic() - self._last_look > self._pulse.tuning.lease_seconds / 2 + POLL_SECONDS:
            await self._holding.aclose()
            await self._holding.enter_async_context(self._pulse.edit())
        self._last_look = time.monotonic()

    async def hand_over(self, output: str) -> None:
        await self._write(Custom(_OUTPUT, redact(output)))

    async def finish(self, outcome: str, last_output: str) -> None:
        await self._write(Custom(_END, [redact(outcome), redact(last_output)]), RunEnded("completed"))

    # For any process

    async def news(self, after: int) -> News:
        entries = await self._board.entries(after)
        notes = [entry for entry in entries if isinstance(entry, Custom)]
        output = "\n".join(note.data for note in notes if note.kind == _OUTPUT and note.data)
        outcome, last_output = next((note.data for note in notes if note.kind == _END), (None, ""))
        return News(entries[-1].id if entries else after, output, outcome, last_output)

    async def is_running(self) -> bool:
        """Whether the job has not ended, and its process is alive."""
        try:
            if (await self._board.info()).status != "idle":
                return False
            async with self._pulse.edit():
                return False
        except SessionNotFound:
            return False
        except SessionBusy:
            return True

    async def look(self) -> None:
        """Have the job's process hand over its new output."""
        with suppress(SessionNotFound):
            head = (await self._board.info()).head
            await self._board.steer(_LOOK)
            await self.wait(_MOST_SECONDS_TO_ANSWER, seen=head)

    async def stop(self, because: str) -> None:
        """Ask the job to stop, and wait for that. A process that is only frozen finds the request when it wakes."""
        with suppress(SessionNotFound):
            await self._board.steer(_STOP + because)
        if await self.wait(_MOST_SECONDS_TO_STOP):
            await self._write(RunEnded("cancelled"))  # If its process has died, nobody else would say so.
        else:
            logger.warning("a job in another process was asked to stop, because %s, and has not done so yet", because)

    async def wait(self, seconds: float, *, seen: float = math.inf) -> bool:
        """Wait until the job has stopped, or the board has an entry after `seen`. False if the time ran out."""
        deadline = time.monotonic() + seconds
        with suppress(SessionNotFound):
            while await self.is_running() and (await self._board.info()).head <= seen:
                if time.monotonic() >= deadline:
                    return False
                await asyncio.sleep(POLL_SECONDS / 2)
        return True

    async def _write(self, *entries: Entry) -> None:
        while True:
            try:
                async with self._board.edit() as board:
                    if board.log.head:  # Otherwise it has been erased, and must stay so.
                        for entry in entries:
                            board.add(entry)
                return
            except SessionBusy:
                await asyncio.sleep(POLL_SECONDS)
