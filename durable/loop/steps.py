"""One step: asking the model for its next reply, and putting that in the log."""

from durable.entries import Reply, ToolResult
from durable.errors import ContextOverflow, FileRejected
from durable.events import Retrying
from durable.loop import compaction
from durable.loop.account import OverBudget
from durable.loop.active import ActiveRun
from durable.loop.requests import Requests
from durable.models import Request

_WARNING = (
    "You are close to the limit of {}. Make only the calls that you still need: your next reply may be your last."
)


class Steps:
    """The model's side of one run."""

    def __init__(self, run: ActiveRun) -> None:
        self._run = run
        self._requests = Requests(run)
        self._tools = tuple(tool.spec for tool in run.agent.tools.values() if not tool.deferred)

    async def take(self) -> None:
        """Add the model's next reply to the log, or change something so that the next try can."""
        run = self._run
        run.halt.check()
        async with run.halt.interruptible():
            await compaction.when_due(run, self._requests.make)
            with run.account.step() as near_limit:
                reply = await self._reply_within_budget(near_limit)
        if reply is None:
            return
        run.add(run.account.ration(reply))
        if run.account.closing:
            run.stop(run.account.closing)
        elif reply.stop == "length" and not reply.calls:
            run.stop("the reply reached the model's output limit: raise max_tokens, or ask it to go on")

    async def _reply_within_budget(self, near_limit: str | None) -> Reply | None:
        closing = self._run.account.closing
        try:
            return await self._reply(near_limit)
        except OverBudget:
            if closing:  # Even the last answer is out of reach. Otherwise the next step asks for that.
                self._run.stop(closing)
            return None

    async def _reply(self, near_limit: str | None) -> Reply | None:
        run = self._run
        withheld_before = run.log.withheld
        try:
            return await self._requests.make(self._request(near_limit))
        except FileRejected as error:
            rejected = [run.log[entry_id] for entry_id in error.entry_ids if entry_id not in withheld_before]
            if not rejected or not all(isinstance(entry, ToolResult) for entry in rejected):
                raise
            run.emit(Retrying(str(error)))  # A tool's file is now withheld, and the model can do without it.
            return None
        except ContextOverflow as overflow:
            run.emit(Retrying(str(overflow)))
            await compaction.compact(run, self._requests.make, overflowed=True)
            try:
                return await self._requests.make(self._request(near_limit))
            except ContextOverflow as again:
                raise compaction.stuck(run) from again

    def _request(self, near_limit: str | None) -> Request:
        run = self._run
        agent = run.agent
        view = tuple(run.log.view)
        request = Request(agent.model, agent.system, view, self._tools, session_id=agent.session_id, cache=agent.cache)
        if run.account.closing:
            return run.last_answer(request, run.account.closing)
        if near_limit:
            return run.tell(request, _WARNING.format(near_limit))
        return request
