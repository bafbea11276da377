"""What a caller can ask for. Each public method answers the route of its name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ag_ui import core as ag
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.responses import Response

from durable import Decision, Log, SessionInfo, Turn, UsageError, in_thread
from durable.stores import Directory, directory_of
from harness import viewer
from harness.server import agui, decisions, files, finding, inputs, steering
from harness.server.caller import Caller
from harness.server.delivery import Delivery
from harness.server.errors import BadRequest, Conflict, Forbidden, NotFound, explained
from harness.server.outbox import CHUNK_BYTES, Outbox
from harness.server.reading import turn_to_read
from harness.server.receipts import Receipt
from harness.server.revisions import Rewinding
from harness.server.runs import NOTHING_TO_RUN, RunRequest
from harness.server.streams import Feed

_PAGE = 100


@dataclass(frozen=True)
class Routes:
    """One request that has passed the host's auth."""

    caller: Caller
    query: inputs.Query
    body: bytes
    max_body_bytes: int
    stopping: Callable[[], bool]

    async def run(self) -> Response:
        body = inputs.parse(ag.RunAgentInput, self.body)
        if not body.run_id:
            raise BadRequest("runId is empty: give each run an id of its own")
        sent = inputs.trailing_messages(body)
        verdicts = [inputs.verdict(answer) for answer in body.resume or ()]
        revision = inputs.revision(body)
        # Opening a new thread stores it, so a request that cannot start one is refused first.
        if revision:
            await self.caller.find(body.thread_id)
            self._check_may_revise()
        elif (verdicts or not sent) and not await self.caller.find_if_any(body.thread_id):
            raise Conflict("this thread has no interrupts") if verdicts else BadRequest(NOTHING_TO_RUN)
        receipt = Receipt.of(body.run_id, verdicts, sent)
        request = RunRequest(
            agent=await self.caller.agent(body.thread_id, middleware=[receipt]),
            caller=self.caller,
            thread=body.thread_id,
            feed=Feed(self.caller, body.thread_id, body.run_id, self.stopping),
            receipt=receipt,
            sent=sent,
            verdicts=verdicts,
            rewinding=Rewinding(body.run_id, revision) if revision else None,
            after=self.query.after,
            max_steering_bytes=self.max_body_bytes,
        )
        return await request.answer()

    async def events(self) -> Response:
        after = (await self.caller.find(self.query.thread)).head
        if self.query.after is not None:
            after = min(self.query.after, after)
        return Feed(self.caller, self.query.thread, None, self.stopping).follow(after)

    async def steer(self) -> Response:
        body = inputs.parse(inputs.Steering, self.body)
        message = inputs.user_message(body.text)
        await self.caller.find_own(self.query.thread)
        agent = await self.caller.agent(self.query.thread)
        log = await agent.log(lazy=True)
        steering.check_tools(agent, log)
        steering.check_middleware(agent, log)
        if body.key:
            keyed = {body.key: message}
        else:  # The same words count as a repeat until the next run starts.
            latest_run = log.started.id if log.started else 0
            keyed = steering.keyed_by_text([message], f"run-{latest_run}")
        await steering.steer(agent, keyed, self.max_body_bytes)
        return await self._status()

    async def cancel(self) -> Response:
        session = await self.caller.session(self.query.thread)
        await session.cancel()
        return await self._status()

    async def decide(self) -> Response:
        verdict = inputs.parse(inputs.Verdict, self.body)
        session = await self.caller.session(self.query.thread)
        log = await session.log(lazy=True)
        await log.recall(Decision)
        questions = decisions.named(log, [verdict], self.caller.access)
        await self.caller.claim(self.query.thread)
        if verdict.arguments:
            session = await self.caller.session_with_tools(self.query.thread)
        await decisions.commit(session, [verdict], questions, self.caller.access.name)
        return await self._status()

    async def check(self) -> Response:
        info = await self.caller.find(self.query.thread)
        if self.caller.would_claim(info):  # A build would give the thread an owner for good, and this is only a look.
            return await self._json({"problem": "", "queued": []})
        try:
            agent = await self.caller.agent(self.query.thread)
            await agent.check(resume=True)
        except HTTPException:
            raise
        except Exception as error:
            return await self._json({"problem": explained(error, self.caller.access.inspect), "queued": []})
        return await self._json({"problem": "", "queued": await steering.readable(agent, self.caller.access.inspect)})

    async def rename(self) -> Response:
        body = inputs.parse(inputs.Title, self.body)
        session = await self.caller.session(self.query.thread)
        directory_of(session.store)  # A store that keeps no titles is not the caller's mistake.
        with _as_bad_request():
            await session.rename(body.title)
        return await self._status()

    async def annotate(self) -> Response:
        body = inputs.parse(inputs.Note, self.body)
        info = await self.caller.find_own(self.query.thread)
        directory_of(self.caller.h.store)
        async with turn_to_read(self.caller.h, info.id) as session:
            await in_thread(_check_is_a_message, await session.log(lazy=True), body.entry_id)
            with _as_bad_request():
                await session.annotate(body.entry_id, body.note)
        return await self._status()

    async def delete(self) -> Response:
        session = await self.caller.session(self.query.thread)
        self._check_may_revise()
        await session.delete()
        return await self._json({"thread": self.query.thread, "deleted": True})

    async def sessions(self) -> Response:
        access = self.caller.access
        found = await finding.threads(self.caller, self.query, self.query.limit or _PAGE)
        summaries = [self._summary(info) | ({"meta": info.meta} if access.inspect else {}) for info in found.sessions]
        return await self._json(
            {
                "sessions": summaries,
                "partial": found.partial,
                "inbox": await finding.size_of_inbox(self.caller),
                "readOnly": access.read_only,
                "approve": access.approve,
            }
        )

    async def pending(self) -> Response:
        access = self.caller.access
        waiting = await self.caller.h.pending(
            prefix=access.prefix + self.query.prefix,
            where=access.meta,
            limit=self.query.limit or _PAGE,
            offset=self.query.offset,
        )
        calls = []
        for info in dict.fromkeys(item.session for item in waiting):
            async with turn_to_read(self.caller.h, info.id) as session:
                log = await session.log(lazy=True)
                await log.recall(Decision)  # How often a call has asked is part of the id.
            calls += [{**self._summary(info), "interrupt": item} for item in agui.interrupts(log)]
        return await self._json({"pending": calls})

    async def session(self) -> Response:
        info = await self.caller.find(self.query.thread)
        inspect = self.caller.access.inspect
        async with turn_to_read(self.caller.h, info.id) as session:
            log = await session.log(lazy=self.query.limit is not None)
            turns, earlier = await in_thread(_page, log, self.query.before, self.query.limit)
            notes = await session.notes() if isinstance(session.store, Directory) else {}
            conversation = {
                "messages": await in_thread(agui.transcript, turns, agui.tools_in(log), inspect),
                "interrupts": agui.interrupts(log),
                "waits": agui.waiting(log),
                "notes": {agui.message_id_of(turn.id): notes[turn.id] for turn in turns if turn.id in notes},
                "files": files.listed(turns, inspect),
                "before": earlier,
            }
            return await self._json({**self._summary(info), **conversation})

    async def entries(self) -> Response:
        info = await self._thread_or_subagent()
        async with turn_to_read(self.caller.h, info.id) as session:
            record = await viewer.read(session, self.query.after or 0, inspect=self.caller.access.inspect)
            return await self._json(record)

    async def file(self) -> Response:
        info = await self._thread_or_subagent()
        if self.query.message is None:
            raise BadRequest("name the message that has the file, with ?message=")
        async with turn_to_read(self.caller.h, info.id) as session:
            file = files.find(await session.log(), self.query.message, self.query.index, self.caller.access.inspect)
            return await self._bytes(file.data, files.media_type(file), files.headers(file))

    async def _thread_or_subagent(self) -> SessionInfo:
        if self.query.agent:
            return await self.caller.find_subagent(self.query.thread, self.query.agent)
        return await self.caller.find(self.query.thread)

    def _check_may_revise(self) -> None:
        if not self.caller.access.revise:
            raise Forbidden("this caller may not edit, regenerate or delete: that takes Access(revise=True)")

    async def _status(self) -> Response:
        return await self._json(self._summary(await self.caller.find(self.query.thread)))

    def _summary(self, info: SessionInfo) -> dict[str, object]:
        thread = info.id.removeprefix(self.caller.access.prefix)
        return {
            "thread": thread,
            "title": info.title,
            "status": info.status,
            "head": info.head,
            "updated": info.updated,
        }

    async def _json(self, value: object) -> Response:
        return await self._bytes(to_json(value, by_alias=True), "application/json", {})

    async def _bytes(self, data: bytes, media_type: str, headers: dict[str, str]) -> Response:
        if len(data) <= CHUNK_BYTES:
            return Response(data, headers=headers, media_type=media_type)
        outbox = Outbox()
        await outbox.put(data)
        outbox.complete()
        return Delivery(outbox, self.stopping, media_type, {**headers, "content-length": str(len(data))})


def _page(log: Log, before: int | None, limit: int | None) -> tuple[list[Turn], str | None]:
    """Some turns, and if there are earlier ones, the `before` that gives those."""
    leaf = log.head
    if before is not None:
        _check_is_a_message(log, before)
        leaf = log[before].parent
    turns = log.transcript(leaf, limit)
    has_earlier = turns and log.transcript(turns[0].parent, limit=1)
    return agui.with_late_results(turns, log), agui.message_id_of(turns[0].id) if has_earlier else None


def _check_is_a_message(log: Log, entry_id: int) -> None:
    """That is an entry which a transcript shows, on any branch."""
    if entry_id > log.head or log.transcript(entry_id, limit=1) != [log[entry_id]]:
        raise NotFound(f"this thread has no message {entry_id}: take an id from /session")


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise BadRequest(str(error)) from None
