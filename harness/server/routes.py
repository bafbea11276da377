"""What a caller can ask for. Each public method answers the route of its name."""

from collections.abc import Callable
from dataclasses import dataclass

from ag_ui import core as ag
from pydantic_core import to_json
from starlette.responses import Response

from durable import SessionInfo, in_thread
from harness import viewer
from harness.server import agui, decisions, inputs, steering
from harness.server.caller import Caller
from harness.server.delivery import Delivery
from harness.server.errors import BadRequest
from harness.server.outbox import CHUNK_BYTES, Outbox
from harness.server.reading import turn_to_read
from harness.server.receipts import Receipt
from harness.server.runs import RunRequest
from harness.server.streams import Feed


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
        receipt = Receipt.of(body.run_id, verdicts, sent)
        request = RunRequest(
            agent=await self.caller.agent(body.thread_id, middleware=[receipt]),
            access=self.caller.access,
            feed=Feed(self.caller, body.thread_id, body.run_id, self.stopping),
            receipt=receipt,
            sent=sent,
            verdicts=verdicts,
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
        log = await agent.log()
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
        verdicts = [inputs.parse(inputs.Verdict, self.body)]
        session = await self.caller.session(self.query.thread)
        questions = decisions.named(await session.log(), verdicts, self.caller.access)
        await decisions.commit(session, verdicts, questions)
        return await self._status()

    async def sessions(self) -> Response:
        access = self.caller.access
        found = await self.caller.h.sessions(
            status=self.query.status,
            prefix=access.prefix + self.query.prefix,
            limit=self.query.limit,
            offset=self.query.offset,
        )
        summaries = [self._summary(info) for info in found]
        return await self._json({"sessions": summaries, "readOnly": access.read_only, "approve": access.approve})

    async def session(self) -> Response:
        info = await self.caller.find(self.query.thread)
        async with turn_to_read(self.caller.h, info.id) as session:
            log = await session.log()
            messages = await in_thread(lambda: agui.transcript(log.transcript(), self.caller.access.inspect))
            interrupts = agui.interrupts(log, log.pending)
            return await self._json({**self._summary(info), "messages": messages, "interrupts": interrupts})

    async def entries(self) -> Response:
        if self.query.agent:
            info = await self.caller.find_subagent(self.query.thread, self.query.agent)
        else:
            info = await self.caller.find(self.query.thread)
        async with turn_to_read(self.caller.h, info.id) as session:
            record = await viewer.read(session, self.query.after or 0, inspect=self.caller.access.inspect)
            return await self._json(record)

    async def _status(self) -> Response:
        return await self._json(self._summary(await self.caller.find(self.query.thread)))

    def _summary(self, info: SessionInfo) -> dict[str, object]:
        thread = info.id.removeprefix(self.caller.access.prefix)
        return {"thread": thread, "status": info.status, "head": info.head, "updated": info.updated}

    async def _json(self, value: object) -> Response:
        data = to_json(value, by_alias=True)
        if len(data) <= CHUNK_BYTES:
            return Response(data, media_type="application/json")
        outbox = Outbox()
        await outbox.put(data)
        outbox.complete()
        return Delivery(outbox, self.stopping, "application/json", {"content-length": str(len(data))})
