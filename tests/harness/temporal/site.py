import asyncio
import secrets
from contextlib import asynccontextmanager, suppress

import temporalio.client

from durable import (
    Message,
    ToolResult,
    Tuning,
)
from harness import Harness, tool
from harness.temporal import Client, serve
from harness.testing import ScriptedModel, call
from tests.harness.temporal.deaths import LEASE_SECONDS
from tests.support.waiting import until


class Site:
    """One store and task queue. A message that names a tool makes the model call it; any other is echoed."""

    def __init__(self, address, folder):
        self.where = {"address": address, "task_queue": secrets.token_hex(6)}
        self.folder, self.effects, self.next_answers, self.gate = folder, [], [], asyncio.Event()
        self.stopped = set()
        self.model = ScriptedModel(self.answer)
        self.h = self.harness()
        self.client = Client(self.h, **self.where)

    def harness(self, tools=(), **options):
        @tool(approval=True)
        def refund() -> str:
            """Pay money back."""
            self.effects.append("refund")
            return "refunded"

        @tool(idempotent=True)
        async def slow() -> str:
            """Take a while."""
            self.effects.append("slow")
            await self.gate.wait()
            return "at last"

        tuning = Tuning(lease_seconds=LEASE_SECONDS, grace_seconds=0.1, attempts=1)
        store = f"sqlite:///{self.folder}/sessions.db"
        return Harness.new(
            model=self.model, store=store, workdir=self.folder, tools=[refund, slow, *tools], tuning=tuning, **options
        )

    def answer(self, request):
        if self.next_answers:
            return self.next_answers.pop()
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return last.text
        return [call(name) for name in last.text.split()] if last.text.startswith(("refund", "slow")) else last.text

    async def connect(self):
        """A connection with an identity of its own."""
        return await temporalio.client.Client.connect(self.where["address"], identity=secrets.token_hex(6))

    @asynccontextmanager
    async def worker(self, **options):
        temporal = await self.connect()
        async with self.harness(**options) as h:
            serving = asyncio.create_task(serve(h, **self.where | {"address": temporal}))
            try:
                yield
            finally:
                serving.cancel()
                with suppress(asyncio.CancelledError):
                    await serving
                self.stopped.add(temporal.identity)

    async def said(self, session_id="s"):
        return [turn.text for turn in await self.h.agent(session_id).transcript() if isinstance(turn, Message)]

    async def workflow(self, run_id=None):
        """That of the session "s", found as an operator would find it."""
        temporal = await self.connect()

        async def is_listed():
            listed = temporal.list_workflows(f"TaskQueue = '{self.where['task_queue']}'")
            names.update([item.id async for item in listed if item.id.startswith("harness:s:")])
            return names

        names = set()
        await until(is_listed)
        [name] = names
        return temporal.get_workflow_handle(name, run_id=run_id)

    async def histories(self):
        histories, run_id = [], None
        while not histories or run_id:
            histories.append(events := (await (await self.workflow(run_id)).fetch_history()).events)
            run_id = events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        return histories
