"""Server-sent events, from a run in this process or from the log. An event's id is that of its entry."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from durable import (
    Branched,
    Entry,
    Event,
    Handle,
    LeaseLost,
    Log,
    Message,
    Pending,
    Reply,
    Retrying,
    Run,
    RunEnded,
    RunStarted,
    SessionInfo,
    SessionNotFound,
    Suspended,
    in_thread,
)
from harness.server import agui

logger = logging.getLogger(__name__)
_POLL_SECONDS = 0.2
_PING_SECONDS = 15
_keepers: set[asyncio.Task[None]] = set()


@dataclass(frozen=True)
class Feed:
    """One client's view of one run."""

    session: Handle
    thread: str
    run_id: str
    inspect: bool
    stopping: Callable[[], bool]

    async def start(self, run: Run[None], echoes: int, since: int | None) -> "EventStream | None":
        """Start the run and stream it; None if it was over already. What stops it from starting is raised here.

        The client has the `echoes` messages that it sent. With `since`, it is first sent the transcript to that entry.
        """
        events = aiter(run)
        if (first := await anext(events, None)) is None:
            return None
        keeper = asyncio.create_task(self._keep(run))
        _keepers.add(keeper)
        keeper.add_done_callback(_keepers.discard)
        return EventStream(self._live(run, first, events, echoes, since), keeper)

    def follow(self, after: int) -> "EventStream":
        """The transcript up to an entry, then what any worker commits, until the session stands still."""
        return EventStream(self._follow(after))

    async def _live(
        self, run: Run[None], event: Event | None, events: AsyncIterator[Event], echoes: int, since: int | None
    ) -> AsyncGenerator[str]:
        translator, seen, begun = agui.Translator(self.inspect), since or 0, False
        yield self._opening() + ("" if since is None else await self._snapshot(since))
        try:
            while event is not None:
                if translator.contradicted_by(None if isinstance(event, Retrying) else event):
                    yield _frames(translator.close()) + await self._snapshot(seen)
                begun |= isinstance(event, RunStarted)
                if isinstance(event, Message) and not event.injection and begun and echoes:
                    echoes -= 1
                    told = []
                else:
                    told = list(translator.translate(event))
                if isinstance(event, Entry):
                    seen = event.id
                    echoes = 0 if isinstance(event, Reply) else echoes
                if told:
                    yield _frames(told, event.id if isinstance(event, Entry) else None)
                event = await anext(events, None)
            result = await asyncio.shield(run)  # Cancelling a task that awaits a run would cancel the run.
            last = self._ending(RunEnded(result.status, result.text, result.usage, result.reason), result.pending)
        except (Suspended, LeaseLost):
            last = self._ending(None)
        except Exception as error:
            last = self._ending(RunEnded("failed", reason=f"{type(error).__name__}: {error}"))
        if translator.contradicted_by(None):
            yield _frames(translator.close()) + await self._snapshot(seen)
        yield _frames([last], seen)

    async def _follow(self, after: int) -> AsyncGenerator[str]:
        translator = agui.Translator(self.inspect)
        yield self._opening() + await self._snapshot(after)
        while not self.stopping() and (info := await self._info()):
            log = await self.session.log() if info.head > after or info.status != "running" else Log()
            for entry in log.after(after):
                after = entry.id
                if isinstance(entry, Branched):
                    yield await self._snapshot(after)
                elif told := list(translator.translate(entry)):
                    yield _frames(told, after)
            if info.status != "running" and info.head == log.head:
                ended = log.ended if log.started else RunEnded("completed")
                yield _frames([self._ending(ended, log.pending)], after)
                return
            await asyncio.sleep(_POLL_SECONDS)
        yield _frames([self._ending(None)], after)

    async def _keep(self, run: Run[None]) -> None:
        """Outlast the run, whatever its client does, and set it aside when the server stops."""

        async def watch() -> None:
            try:
                async for _ in run:
                    pass
            except Suspended:
                pass
            except Exception:
                logger.exception("the run of session %r failed", self.session.session_id)

        watching = asyncio.create_task(watch())
        while not watching.done():
            await asyncio.wait([watching], timeout=_POLL_SECONDS)
            if self.stopping():
                await run.suspend()

    def _opening(self) -> str:
        return _frames([ag.RunStartedEvent(thread_id=self.thread, run_id=self.run_id)])

    def _ending(self, ended: RunEnded | None, pending: tuple[Pending, ...] = ()) -> ag.BaseEvent:
        return agui.ending(self.thread, self.run_id, ended, pending, self.inspect)

    async def _snapshot(self, head: int) -> str:
        log = await self.session.log()
        leaf = min(head, log.head)  # The session may have been deleted since.
        messages = await in_thread(lambda: agui.transcript(log.transcript(leaf), self.inspect))
        return _frames([ag.MessagesSnapshotEvent(messages=messages)], head)

    async def _info(self) -> SessionInfo | None:
        try:
            return await self.session.info()
        except SessionNotFound:
            return None


class EventStream(StreamingResponse):
    """The request lasts as long as its run, as a server waits for requests before it stops its loop."""

    def __init__(self, frames: AsyncGenerator[str], keeper: asyncio.Task[None] | None = None) -> None:
        self._frames, self._keeper = _with_pings(frames), keeper
        super().__init__(self._frames, headers={"x-accel-buffering": "no"}, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            await super().__call__(scope, receive, send)
        await self._frames.aclose()
        if self._keeper:
            await asyncio.shield(self._keeper)


async def _with_pings(frames: AsyncGenerator[str]) -> AsyncGenerator[str]:
    """Proxies drop a connection that is silent through a long tool call."""
    while True:
        coming = asyncio.ensure_future(anext(frames, None))
        try:
            while not (await asyncio.wait([coming], timeout=_PING_SECONDS))[0]:
                yield ": ping\n\n"
        finally:
            coming.cancel()
        if (frame := coming.result()) is None:
            return
        yield frame


def _frames(events: Iterable[ag.BaseEvent], entry_id: int | None = None) -> str:
    """The id goes on an entry's last event, so a client that has the id has all of the entry."""
    frames = list(map(EventEncoder().encode, events))
    if entry_id is not None:
        frames[-1] = f"id: {entry_id}\n{frames[-1]}"
    return "".join(frames)
