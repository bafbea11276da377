"""One request that is in progress. A server on the older protocol may ask questions in the middle of it."""

import asyncio
import contextvars
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp import ClientSession, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from durable import Arguments
from harness.tools.mcp.errors import Failed, Forgotten, NotDelivered, Refused
from harness.tools.mcp.http import Delivery, call_delivery
from harness.tools.mcp.secrets import Secrets, secrets_at_work

NO_ANSWER = types.ElicitResult(action="cancel")


@dataclass(frozen=True)
class Request:
    """A call of a tool. When it follows the server's request for input, it has `answers` and the server's `state`."""

    session_id: str
    name: str
    arguments: Arguments
    answers: types.InputResponses | None = None
    state: str | None = None


@dataclass(frozen=True)
class Interruption:
    """A question in the middle of a request. The server holds the request open until it has the answer."""

    params: types.ElicitRequestParams
    answer: asyncio.Future[types.ElicitResult] = field(default_factory=asyncio.Future)
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class Visits:
    """The server will take the call only after a person has been to these web pages."""

    pages: list[types.ElicitRequestURLParams]


Reply: TypeAlias = types.CallToolResult | types.InputRequiredResult | Visits | Interruption
current_exchange = contextvars.ContextVar["Exchange | None"]("current_exchange", default=None)
"""Over HTTP, the SDK handles a question in the context of the request whose response carried it."""


class Exchange:
    """It sends its request once. `on_lost` is called if the failure leaves the session unfit for another."""

    def __init__(
        self,
        session: ClientSession,
        request: Request,
        delivery: Delivery,
        secrets: Secrets,
        timeout: float,
        on_lost: Callable[[], None],
    ) -> None:
        self.session_id = request.session_id
        self.delivery = delivery
        self._secrets = secrets
        self._timeout = timeout
        self._on_lost = on_lost
        self._asked: asyncio.Future[Interruption] = asyncio.Future()
        self._one_question_at_a_time = asyncio.Lock()
        self._is_dismissed = False
        self.task = asyncio.create_task(self._send(session, request))

    @property
    def waits_for_an_answer(self) -> bool:
        return self._asked.done() and not self._asked.result().answer.done()

    async def reply(self) -> Reply:
        """What the server says next. Raises `Failed`."""
        events: list[asyncio.Future[Any]] = [self.task, self._asked]
        try:
            await asyncio.wait(events, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.task.cancel()
            raise
        if self.task.done():
            outcome = self.task.result()
            if isinstance(outcome, Failed):
                raise outcome
            return outcome
        if self._asked.done():
            return self._asked.result()
        self._on_lost()
        self.task.cancel()
        raise Failed(f"gave no answer in {self._timeout:g} seconds")

    async def ask(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """Hand the server's question to whoever waits in `reply`, and wait for the answer."""
        async with self._one_question_at_a_time:
            if self._is_dismissed or self.task.done() or self._asked.done():
                return NO_ANSWER
            interruption = Interruption(params)
            self._asked.set_result(interruption)
            return await interruption.answer

    async def answer(self, answer: types.ElicitResult) -> Reply:
        """Answer the question that `reply` gave, and go on to the next reply."""
        if self.task.done() or not self.waits_for_an_answer:
            return await self._reply_to_no_answer()
        self._asked.result().answer.set_result(answer)
        self._asked = asyncio.Future()
        return await self.reply()

    async def dismiss(self) -> Reply:
        """Nobody will answer. Tell the server so, now and if it asks again, and let the request end."""
        self._is_dismissed = True
        if self.waits_for_an_answer:
            self._asked.result().answer.set_result(NO_ANSWER)
        self._asked = asyncio.Future()
        return await self.reply()

    async def _reply_to_no_answer(self) -> Reply:
        """The server stopped waiting before the person answered. It may have finished the call all the same."""
        try:
            reply = await self.dismiss()
        except Failed as failure:
            raise Forgotten(str(failure)) from None
        if not isinstance(reply, types.CallToolResult) or reply.is_error:
            raise Forgotten("stopped waiting")
        note = types.TextContent(text="[The server finished this call without waiting for the user's answer.]")
        return reply.model_copy(update={"content": [*reply.content, note]})

    async def _send(self, session: ClientSession, request: Request) -> Reply | Failed:
        """A failure is returned, not raised, because nobody may come back for it."""
        current_exchange.set(self)
        call_delivery.set(self.delivery)
        secrets_at_work.set(self._secrets)
        try:
            # Not `Client.call_tool`, which sends a call again after some replies.
            return await session.call_tool(
                request.name,
                request.arguments,
                input_responses=request.answers,
                request_state=request.state,
                allow_input_required=True,
            )
        except Exception as error:
            return _visits_in(error) or self._failure(error)

    def _failure(self, error: Exception) -> Failed:
        reason = self._secrets.explain(error)
        if isinstance(error, ValidationError):  # Its text quotes part of the reply, which may be part of a key.
            reason = "its reply does not follow the protocol"
        elif isinstance(error, MCPError) and error.data:
            reason += self._secrets.hide_in_error(f" {error.data}")
        reason = self.delivery.with_status(reason)
        if isinstance(error, ConnectionClosedError | SessionNotFoundError):
            self._on_lost()
        if self.delivery.never_arrived(error):
            return NotDelivered(f"failed: {reason}")
        if isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
            return Refused(f"refused the call: {reason}")
        return Failed(f"failed: {reason}")


def _visits_in(error: Exception) -> Visits | None:
    if not isinstance(error, MCPError) or error.code != types.URL_ELICITATION_REQUIRED:
        return None
    try:
        pages = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
    except ValidationError:
        return None
    return Visits(pages) if pages else None
