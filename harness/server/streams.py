"""Server-sent events, from a run in this process or from the log. An event's id is that of its entry."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from contextlib import suppress

from ag_ui import core as ag
from ag_ui.encoder import EventEncoder
from starlette.responses import Response

from durable import (
    Entry,
    Event,
    LeaseLost,
    Log,
    Message,
    Reply,
    Result,
    Run,
    RunEnded,
    RunStarted,
    SessionNotFound,
    StoreError,
    Suspended,
    get_logger,
    in_thread,
    live_runs,
)
from harness.server import agui
from harness.server.caller import Caller
from harness.server.delivery import POLL_SECONDS, Delivery
from harness.server.outbox import Outbox
from harness.server.reading import turn_to_read
from harness.server.subagents import SubagentNotes

logger = get_logger(__name__)
_SET_ASIDE = (Suspended, LeaseLost, StoreError)
_background: set[asyncio.Task[None]] = set()  # An event loop holds its tasks only weakly.


class Feed:
    """One client's view of one run. It writes to an outbox, at the run's pace and not the client's."""

    _subagents: SubagentNotes  # Only a feed that follows the log has this.

    def __init__(self, caller: Caller, thread: str, run_id: str | None, stopping: Callable[[], bool]) -> None:
        self._h = caller.h
        self._session_id = caller.access.prefix + thread
        self._access = caller.access
        self._inspect = caller.access.inspect
        self._thread = thread
        self._run_id = run_id or ""
        self._stopping = stopping
        self._outbox = Outbox()
        self._translator = agui.Translator(self._inspect)
        self._seen = 0  # The id of the newest entry that the client has.
        self._created = 0.0  # Tells the session that is followed from a later one with the same id.

    # A run in this process

    async def start(self, run: Run[None], *, echoes: int = 0, since: int | None = None) -> Response | None:
        """Start the run and stream it; None if it was over already. What stops it from starting is raised here.

        The client has the `echoes` messages that it sent. With `since`, it is first sent the transcript to that entry.
        """
        events = aiter(run)
        first = await anext(events, None)
        if first is None:
            return None
        keeper = _in_background(self._keep(run))
        events = _events_of_run(first, events)
        self._write_with(self._relay(run, events, echoes, since))
        return self._response(keeper)

    async def _keep(self, run: Run[None]) -> None:
        """Outlast the run, whatever its client does, and set it aside when the server stops."""
        running = asyncio.create_task(run)
        while not running.done():
            await asyncio.wait([running], timeout=POLL_SECONDS)
            if self._stopping():
                await run.suspend()
        error = running.exception()
        if error and not isinstance(error, Suspended):
            logger.error("the run of session %r failed", self._session_id, exc_info=error)

    async def _relay(self, run: Run[None], events: AsyncIterator[Event], echoes: int, since: int | None) -> None:
        self._translator.tools = run.agent.tools
        await self._send([agui.beginning(self._thread, self._run_id)])
        if since is not None:
            self._seen = since
            await self._send_snapshot(await run.agent.log(lazy=True))
        if echoes and await self._relay_start(events, echoes):
            await self._send_snapshot(await run.agent.log(lazy=True))
        async for event in events:
            if self._translator.is_contradicted_by(event):
                await self._send_snapshot(await run.agent.log(lazy=True))
            await self._send_event(event)
            if agui.rewrites_history(event):
                await self._send_snapshot(await run.agent.log(lazy=True))
        last = await self._ending_of_run(run)
        if self._translator.is_mid_reply:
            await self._send_snapshot(await run.agent.log(lazy=True))
        await self._send([last], self._seen)

    async def _relay_start(self, events: AsyncIterator[Event], echoes: int) -> bool:
        """Send a new run's first events, less the client's own messages. Those come last, after queued steering.

        Returns whether they call for a snapshot. Any sooner, one would take the client's messages away.
        """
        is_rewritten = False
        async for event in events:
            is_rewritten |= agui.rewrites_history(event)
            await self._send_event(event)
            if isinstance(event, RunStarted):
                break
        input: list[Message] = []
        following = await anext(events, None)
        while isinstance(following, Message):
            if not following.injection:
                input.append(following)
            following = await anext(events, None)
        for steering in input[:-echoes]:
            await self._send_event(steering)
        if input:
            self._seen = input[-1].id
        if following is not None:
            is_rewritten |= agui.rewrites_history(following)
            await self._send_event(following)
        return is_rewritten

    async def _ending_of_run(self, run: Run[None]) -> ag.BaseEvent:
        try:
            result = await run
        except _SET_ASIDE:
            return agui.interruption()
        except Exception as error:
            return self._ending(RunEnded("failed", reason=f"{type(error).__name__}: {error}"))
        log = await run.agent.log(lazy=True)
        return self._ending(_as_entry(result), log if log.ended else None)  # Else it has been carried on already.

    # A run on any worker

    def follow(self, after: int, started: RunStarted | None = None) -> Response:
        """The transcript up to an entry, then what any worker commits, until that run or the session stands still."""
        self._seen = after
        self._write_with(self._follow(started))
        return self._response()

    async def _follow(self, started: RunStarted | None) -> None:
        last = await self._catch_up(started, is_opening=True)
        session = await self._h.session(self._session_id, missing_ok=True)
        while last is None and not self._stopping() and not self._outbox.is_abandoned:
            await self._send_draft()
            async for note in self._subagents.new():
                await self._send_event(note)
            await asyncio.sleep(POLL_SECONDS)
            info = await session.info()
            needs_the_log = info.status != "running" or info.created != self._created
            if not needs_the_log and info.head > self._seen:
                needs_the_log = not await self._send_new_entries()
            if needs_the_log:
                last = await self._catch_up(started)
        await self._send([last or agui.interruption()], self._seen)

    def _draft(self) -> Reply | None:
        for run in live_runs():
            if run.agent.store is self._h.store and run.agent.session_id == self._session_id:
                text = run.draft(after=self._seen)
                if text is not None:
                    return Reply(text)
        return None

    async def _send_draft(self) -> None:
        """Send what is written of the next reply, if the run is in this process."""
        draft = self._draft()
        if draft is None:
            return
        if self._translator.is_contradicted_by(draft):
            async with turn_to_read(self._h, self._session_id) as session:
                await self._send_snapshot(await session.log(lazy=True))
        await self._send(self._translator.catch_up(draft))

    async def _send_new_entries(self) -> bool:
        """Sends them without reading the whole log. False at one that needs the log, such as another run's start."""
        async with turn_to_read(self._h, self._session_id) as session:
            for entry in await session.entries(self._seen):
                needs_a_snapshot = agui.rewrites_history(entry) or self._translator.is_contradicted_by(entry)
                if needs_a_snapshot or isinstance(entry, RunStarted):
                    return False
                await self._send_entry(entry)
        return True

    async def _catch_up(self, started: RunStarted | None, *, is_opening: bool = False) -> ag.BaseEvent | None:
        """Send all that is committed, and return the stream's last event if there is nothing more to wait for."""
        async with turn_to_read(self._h, self._session_id) as session:
            self._created = (await session.info()).created  # First, so that it is never newer than the log.
            log = await session.log(lazy=True)
            info = await session.info()
            if not self._access.reaches(log.meta):
                raise SessionNotFound(f"session {self._session_id!r} was deleted, and someone else has its id")
            self._translator.tools = agui.tools_in(log)
            if is_opening:
                self._run_id = self._run_id or _name_of_latest_run(log)
                await self._send([agui.beginning(self._thread, self._run_id)])
                await self._send_snapshot(log)
                await self._join_subagents(log)
            await log.recall_from(self._seen)
            for entry in log.after(self._seen):
                if self._translator.is_contradicted_by(entry):
                    await self._send_snapshot(log)
                await self._send_entry(entry)
                if agui.rewrites_history(entry):
                    await self._send_snapshot(log)

            if started and started != log.started:
                return self._ending(_as_entry(log.result(started)))
            if info.status == "running" or info.head != log.head:
                return None
            if log.started is None:
                return self._ending(RunEnded("completed"))
            if log.ended is None:
                if self._translator.is_mid_reply:
                    await self._send_snapshot(log)
                return agui.interruption()
            return self._ending(log.ended, log)

    async def _join_subagents(self, log: Log) -> None:
        seen = min(self._seen, log.head)
        session = await self._h.session(self._session_id, missing_ok=True)  # One that keeps no log in memory.
        self._subagents = SubagentNotes(session, since=log[seen].at if seen else 0.0)
        self._subagents.join(log, seen)

    async def _send_entry(self, entry: Entry) -> None:
        async for note in self._subagents.ahead_of(entry):
            await self._send_event(note)
        await self._send_event(entry)

    # Writing

    def _write_with(self, writing: Coroutine[None, None, None]) -> None:
        async def write() -> None:
            try:
                await writing
            except Exception as error:
                if not isinstance(error, SessionNotFound):  # It was deleted meanwhile.
                    logger.exception("a stream of session %r failed", self._session_id)
                with suppress(OSError):
                    await self._send([agui.interruption()])
            finally:
                self._outbox.complete()

        _in_background(write())

    def _response(self, keeper: asyncio.Task[None] | None = None) -> Response:
        return Delivery(self._outbox, self._stopping, "text/event-stream", {"x-accel-buffering": "no"}, keeper)

    def _ending(self, ended: RunEnded, log: Log | None = None) -> ag.BaseEvent:
        return agui.ending(self._thread, self._run_id, ended, log, self._inspect)

    async def _send_event(self, event: Event) -> None:
        if isinstance(event, Entry):
            self._seen = event.id
            await self._send(self._translator.translate(event), event.id)
        else:
            await self._send(self._translator.translate(event))

    async def _send_snapshot(self, log: Log) -> None:
        """Replace all that the client shows with the transcript as far as it has seen."""
        await self._send(self._translator.close())
        leaf = min(self._seen, log.head)  # The session may have been deleted, and begun again.

        def encode() -> bytes:
            return _frames(agui.snapshot(log, leaf, self._inspect), leaf)

        await self._outbox.put(await in_thread(encode))

    async def _send(self, events: Iterable[ag.BaseEvent], entry_id: int | None = None) -> None:
        frames = _frames(events, entry_id)
        if frames:
            await self._outbox.put(frames)


async def _events_of_run(first: Event, rest: AsyncIterator[Event]) -> AsyncIterator[Event]:
    yield first
    with suppress(Exception):  # It is the run's own error, which awaiting the run raises again.
        async for event in rest:
            yield event


def _frames(events: Iterable[ag.BaseEvent], entry_id: int | None) -> bytes:
    """The id goes on an entry's last event, so a client that has the id has all of the entry."""
    frames = list(map(EventEncoder().encode, events))
    if frames and entry_id is not None:
        frames[-1] = f"id: {entry_id}\n{frames[-1]}"
    return "".join(frames).encode()


def _as_entry(result: Result[None]) -> RunEnded:
    return RunEnded(result.status, result.text, result.usage, result.reason)


def _name_of_latest_run(log: Log) -> str:
    if log.started is None:
        return "run-0"
    return log.started.key or f"run-{log.started.id}"


def _in_background(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    task = asyncio.create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task
