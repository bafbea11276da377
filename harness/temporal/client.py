"""Giving work to the fleet. Everything is first committed to the store; Temporal is then told to look."""

import asyncio
import functools
import itertools
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from datetime import timedelta

import temporalio.client
from temporalio.service import RPCError

from durable import (
    Entry,
    Handle,
    HarnessError,
    Input,
    Json,
    Log,
    Result,
    RunEnded,
    SessionBusy,
    SessionNotFound,
    SessionStatus,
    UsageError,
    as_messages,
    clean,
    verb,
)
from harness import Folder, Harness
from harness.temporal.connection import ADDRESS, TASK_QUEUE, TemporalUnavailable, connect
from harness.temporal.inbox import Inbox, Letter
from harness.temporal.turn import awaits_person
from harness.temporal.workflow import Queue, SessionWorkflow, workflow_id


class RunFailed(HarnessError):
    """A run failed on its worker. Submitting its key again carries it on."""


class Client:
    """Needs the workers' store, but neither their files nor an API key. Connects on first use."""

    def __init__(
        self,
        h: Harness,
        *,
        address: str | temporalio.client.Client = ADDRESS,
        task_queue: str = TASK_QUEUE,
        namespace: str = "default",
    ) -> None:
        self._h, self._address, self._task_queue, self._namespace = h, address, task_queue, namespace

    @verb
    async def submit(
        self,
        session_id: str,
        input: Input,
        *,
        key: str | None = None,
        workdir: Folder = None,
        settings: Mapping[str, Json] | None = None,
    ) -> str:
        """Queue input behind the session's earlier input, and return its key. A key that is repeated runs once."""
        session = await self._session(session_id)
        key = secrets.token_hex(12) if key is None else clean(key)
        letter = Letter(key, as_messages(input), os.fspath(workdir) if workdir else None, dict(settings or {}))
        if any(message.injection == "ephemeral" for message in letter.messages):
            raise UsageError("submitted input is stored until a worker takes it, so it cannot be ephemeral")
        inbox = Inbox(self._h.store, session.session_id)
        await self._connect()
        await _patiently(lambda: inbox.put(letter))
        await self._wake(session_id, inbox.letter_id(key), f"submit it again with key={key!r}")
        return key

    @verb
    async def result(self, session_id: str, key: str) -> Result[None]:
        """Wait until the run for this key ends or pauses. Raises `RunFailed` if it failed."""
        inbox, log, key = Inbox(self._h.store, session_id), Log(), clean(key)
        session = await self._session(session_id)
        delays = _delays()
        # The letter is read first: it is put away only after the log has its run.
        while True:
            waits = await inbox.waits(inbox.letter_id(key))
            _, log = await _catch_up(session, log)
            started = log.find_run(key)
            if started and started == log.started and log.unfinished:
                if log.ended and awaits_person(log):
                    return log.result(started)
                if log.ended and log.ended.status == "failed" and not waits:
                    raise self._failed(session_id, log.ended)
            elif not waits:
                break
            await asyncio.sleep(next(delays))
        result, letter = log.result(started) if started else None, await inbox.get(inbox.letter_id(key))
        if letter and letter.ended and letter.ended.status == "failed" and (not result or result.status == "cancelled"):
            raise self._failed(session_id, letter.ended)
        if not result and not letter:
            raise SessionNotFound(f"session {session_id!r} has no input with the key {key!r}: submit() returns one")
        return result or Result("cancelled")

    async def follow(self, session_id: str, after: int = 0) -> AsyncIterator[Entry]:
        """The entries past `after` as they are committed, until the session has nothing to do or waits for a person."""
        inbox, log, delays, after = Inbox(self._h.store, session_id), Log(), _delays(), max(after, 0)
        session = await self._session(session_id)
        while True:
            waiting = await inbox.waiting(limit=1)
            status, log = await _catch_up(session, log)
            while after < log.head:
                after, delays = after + 1, _delays()
                yield log[after]
            if awaits_person(log) or not (waiting or status in ("running", "interrupted", "paused")):
                return
            await asyncio.sleep(next(delays))

    @verb
    async def approve(self, session_id: str, call_id: str, answer: str = "") -> None:
        """Allow a pending call, or answer its question, and have a worker carry on."""
        session = await self._session(session_id)
        await _patiently(lambda: session.approve(call_id, answer))
        await self.resume(session_id)

    @verb
    async def deny(self, session_id: str, call_id: str, reason: str = "") -> None:
        """Refuse a pending call, and have a worker carry on."""
        session = await self._session(session_id)
        await _patiently(lambda: session.deny(call_id, reason))
        await self.resume(session_id)

    @verb
    async def cancel(self, session_id: str) -> None:
        """End the session's unfinished run as "cancelled", and withdraw the input that waits behind it."""
        inbox = Inbox(self._h.store, session_id)
        for letter_id in await inbox.waiting():
            await _patiently(functools.partial(inbox.end, letter_id, RunEnded("cancelled")))
        await (await self._session(session_id)).cancel()
        await self.resume(session_id)

    @verb
    async def resume(self, session_id: str) -> None:
        """Have a worker carry on the session's unfinished run, such as one that failed or began outside the fleet."""
        await self._wake(session_id, "", "repeat the call")

    async def _session(self, session_id: str) -> Handle:
        return await self._h.session(session_id, missing_ok=True)

    async def _connect(self) -> temporalio.client.Client:
        self._address = await connect(self._address, self._namespace)
        return self._address

    async def _wake(self, session_id: str, letter_id: str, remedy: str) -> None:
        seconds = self._h.options.tuning.lease_seconds
        try:
            await (await self._connect()).start_workflow(
                SessionWorkflow.run,
                Queue(session_id, seconds),
                id=workflow_id(self._task_queue, session_id),
                task_queue=self._task_queue,
                task_timeout=timedelta(seconds=min(max(seconds, 2), 10)),
                start_signal="wake",
                start_signal_args=[letter_id],
            )
        except RPCError as error:
            raise TemporalUnavailable(f"Temporal was not told of session {session_id!r} ({error}): {remedy}") from error

    @staticmethod
    def _failed(session_id: str, ended: RunEnded) -> RunFailed:
        return RunFailed(f"the run of session {session_id!r} failed with {ended.reason}")


async def _catch_up(session: Handle, known: Log) -> tuple[SessionStatus, Log]:
    """The session's status, and a log that is at least as new as that."""
    try:
        info = await session.info()
    except SessionNotFound:
        if known.head:
            raise SessionNotFound(f"session {session.session_id!r} was deleted") from None
        return "idle", known
    if info.head == known.head:
        return info.status, known
    return info.status, await session.log()


async def _patiently(write: Callable[[], Awaitable[None]]) -> None:
    """A worker holds a session only while it works, so wait for that."""
    delays = _delays()
    while True:
        try:
            return await write()
        except SessionBusy:
            await asyncio.sleep(next(delays))


def _delays() -> Iterator[float]:
    yield from (0.02, 0.05, 0.05, 0.1, 0.1, 0.2, 0.2)
    yield from itertools.repeat(0.5)
