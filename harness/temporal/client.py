"""Giving work to the fleet. Everything is first committed to the store; Temporal is then told to look."""

import functools
import os
import secrets
from collections.abc import AsyncIterator, Mapping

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
    RunStarted,
    SessionNotFound,
    UsageError,
    as_messages,
    as_meta,
    check_key,
    clean,
    in_thread,
    verb,
)
from harness import Folder, Harness
from harness.temporal.connection import ADDRESS, TASK_QUEUE, TemporalUnavailable, connect
from harness.temporal.inbox import Inbox, Letter
from harness.temporal.polling import Backoff, Watch, patiently
from harness.temporal.waits import awaits_person
from harness.temporal.workflow import RESUME, Queue, send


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
        self._h = h
        self._address = address
        self._task_queue = task_queue
        self._namespace = namespace

    @verb
    async def submit(
        self,
        session_id: str,
        input: Input,
        *,
        key: str | None = None,
        workdir: Folder = None,
        settings: Mapping[str, Json] | None = None,
        meta: Mapping[str, Json] | None = None,
    ) -> str:
        """Queue input behind the session's earlier input, and return its key.

        A repeat with the same key runs once. A known key with other input raises `KeyConflict`. A session that has no
        meta is stored with `meta` now, and one that has other meta raises `WrongOwner`.
        """
        session = await self._session(session_id)
        key = None if key is None else _as_key(key)
        messages = as_messages(input)
        if any(message.injection == "ephemeral" for message in messages):
            raise UsageError("submitted input is stored until a worker takes it, so it cannot be ephemeral")
        letter = Letter(
            key=secrets.token_hex(12) if key is None else key,
            messages=messages,
            workdir=os.fspath(workdir) if workdir else None,
            settings=dict(settings or {}),
            meta=as_meta(meta or {}),
        )
        inbox = Inbox(self._h.store, session.session_id)
        await self._connect()  # First, so that nothing is stored for a fleet that cannot be reached.
        if meta:  # Ahead of the letter, so that no worker builds the session without it.
            await patiently(lambda: session.assign(meta))
        letter = await inbox.addressed(letter)
        await patiently(lambda: inbox.put(letter, is_new_key=key is None))
        await self._wake(session_id, inbox.letter_id(letter.key), f"submit it again with key={letter.key!r}")
        return letter.key

    @verb
    async def result(self, session_id: str, key: str) -> Result[None]:
        """Wait until the run for this key ends or pauses. Raises `RunFailed` if it failed."""
        key = _as_key(key)
        inbox = Inbox(self._h.store, session_id)
        letter_id = inbox.letter_id(key)
        watch = Watch(await self._session(session_id))
        backoff = Backoff()
        while True:
            letter_waits = await inbox.waits(letter_id)  # First, as it is put away only after the log has its run.
            await watch.catch_up()
            await watch.log.recall(RunStarted, key)
            if _has_outcome(watch, key, letter_waits):
                return await in_thread(_outcome, session_id, key, watch.log, await inbox.get(letter_id))
            await backoff.sleep()

    async def follow(self, session_id: str, after: int = 0) -> AsyncIterator[Entry]:
        """The entries past `after` as they are committed, until the session is done for now, or needs a person."""
        inbox = Inbox(self._h.store, session_id)
        watch = Watch(await self._session(session_id))
        backoff = Backoff()
        seen = max(after, 0)
        while True:
            has_input = bool(await inbox.waiting(limit=1))
            await watch.catch_up()
            await watch.log.recall_from(seen + 1)
            for entry in watch.log.after(seen):
                seen = entry.id
                backoff.reset()
                yield entry
            if awaits_person(watch.log) or not (has_input or watch.has_work):
                return
            await backoff.sleep()

    @verb
    async def approve(
        self,
        session_id: str,
        call_id: str,
        answer: str = "",
        *,
        arguments: Mapping[str, Json] | None = None,
        by: str = "",
        asked: str | None = None,
    ) -> None:
        """Allow a pending call, or answer its question, and have a worker carry on.

        `arguments` replace those of the same names, and the rules then judge the call again. `by` is who decided.
        A call may ask again. Pass the `reason` that the person saw as `asked`, and a late repeat cannot answer that.
        """
        session = await self._session(session_id)
        await patiently(lambda: session.approve(call_id, answer, arguments=arguments, by=by, asked=asked))
        await self.resume(session_id)

    @verb
    async def deny(
        self, session_id: str, call_id: str, reason: str = "", *, by: str = "", asked: str | None = None
    ) -> None:
        """Refuse a pending call, and have a worker carry on. `by` and `asked` are as for `approve`."""
        session = await self._session(session_id)
        await patiently(lambda: session.deny(call_id, reason, by=by, asked=asked))
        await self.resume(session_id)

    @verb
    async def cancel(self, session_id: str) -> None:
        """End the session's unfinished run as "cancelled", close its waiting calls, and withdraw the queued input."""
        inbox = Inbox(self._h.store, session_id)
        for letter_id in await inbox.waiting():
            await patiently(functools.partial(inbox.end, letter_id, RunEnded("cancelled")))
        session = await self._session(session_id)
        await session.cancel()
        await self.resume(session_id)

    @verb
    async def resume(self, session_id: str) -> None:
        """Have a worker carry on the session's unfinished run, such as one that failed or began outside the fleet."""
        await self._wake(session_id, RESUME, "repeat the call")

    async def _session(self, session_id: str) -> Handle:
        return await self._h.session(session_id, missing_ok=True)

    async def _connect(self) -> temporalio.client.Client:
        self._address = await connect(self._address, self._namespace)
        return self._address

    async def _wake(self, session_id: str, errand: str, remedy: str) -> None:
        queue = Queue(session_id, self._h.options.tuning.lease_seconds)
        try:
            await send(await self._connect(), self._task_queue, queue, errand)
        except RPCError as error:
            raise TemporalUnavailable(f"Temporal was not told of session {session_id!r} ({error}): {remedy}") from error


def _as_key(key: str) -> str:
    check_key(key)
    return str(clean(key))


def _has_outcome(watch: Watch, key: str, letter_waits: bool) -> bool:
    """Whether no worker will take the key's run any further for now."""
    log = watch.log
    if not _is_unfinished(log, log.find_run(key)):
        return not letter_waits
    if log.is_paused:
        return awaits_person(log) or not watch.has_work
    return log.has_failed and not letter_waits  # While its letter waits, it will be tried again.


def _outcome(session_id: str, key: str, log: Log, letter: Letter | None) -> Result[None]:
    """A letter is still there if it failed or was withdrawn, and then its run may never have started."""
    started = log.find_run(key, letter.messages if letter else None)  # Raises `KeyConflict` if it is another's run.
    if started is None and letter is None:
        raise SessionNotFound(f"session {session_id!r} has no input with the key {key!r}: submit() returns one")
    if _is_unfinished(log, started):
        _raise_if_failed(session_id, log.ended)
    result: Result[None] = log.result(started) if started else Result("cancelled")
    if letter and result.status == "cancelled":  # Later input closes a failed run as cancelled.
        _raise_if_failed(session_id, letter.ended)
    return result


def _is_unfinished(log: Log, started: RunStarted | None) -> bool:
    return log.unfinished and started == log.started


def _raise_if_failed(session_id: str, ended: RunEnded | None) -> None:
    if ended and ended.status == "failed":
        raise RunFailed(f"the run of session {session_id!r} failed with {ended.reason}")
