"""One call of a server's tool, from its first request through the server's questions to its result.

A question pauses the run, and the tool then starts again from its top, perhaps in another process. So the place that
the call had reached is put in the log, and the call goes on from there instead of being sent again.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from mcp import types
from pydantic import BaseModel

import durable
from durable import OUTCOME_UNKNOWN, Custom, Pause, ToolContext, ToolError, ToolResult
from harness.tools.mcp.connection import Connection
from harness.tools.mcp.errors import Failed, Forgotten, NotDelivered, Refused
from harness.tools.mcp.exchange import NO_ANSWER, Interruption, Reply, Request, Visits
from harness.tools.mcp.forms import DECLINED, BadAnswer, Form
from harness.tools.mcp.results import to_result
from harness.tools.mcp.schemas import BadSchema

_KIND = "harness.mcp"
_POLL_SECONDS = 0.25


class _Place(BaseModel, frozen=True):
    """Where a call stands: what the server has asked, and `how` the answers get back to it.

    "retry" is a new request with the server's `state`. "reply" answers the open request that `state` names. "resend"
    is the first request again, once a person has agreed.
    """

    how: Literal["retry", "reply", "resend"]
    questions: dict[str, types.ElicitRequestParams]
    state: str | None = None
    asked_before: int = 0
    """How many questions came before these. A number sets each apart, so that no answer is taken for another's."""
    times_forgotten: int = 0
    is_the_servers: bool = True


class ServerCall:
    """One run of the tool's function. Without a `ctx`, as when a host calls the tool itself, nobody can be asked."""

    def __init__(self, connection: Connection, request: Request, ctx: ToolContext | None, idempotent: bool) -> None:
        self._connection = connection
        self._server = connection.server.name
        self._request = request
        self._ctx = ctx
        self._idempotent = idempotent
        self._head = ctx.run.log.head if ctx else 0
        self._asked = 0
        self._times_forgotten = 0
        self._notes: list[str] = []

    async def result(self) -> ToolResult:
        place = self._stored_place()
        reply = await self._resume(place) if place else await self._start()
        deadline = time.monotonic() + self._connection.server.timeout
        while not isinstance(reply, types.CallToolResult):
            if time.monotonic() > deadline:
                raise self._unknown(f"gave no result in {self._connection.server.timeout:g} seconds")
            try:
                reply = await self._go_on(self._place_of(reply))
            except Failed as failure:
                raise self._unknown(failure) from None
        result = to_result(reply, self._connection.secrets)
        return replace(result, content=(*result.content, *self._notes))

    async def _start(self) -> Reply:
        try:
            return await self._send(self._request)
        except NotDelivered as failure:
            raise ToolError(f"MCP server {self._server} {failure}. The call was not run.") from None
        except Refused as failure:
            raise ToolError(f"MCP server {self._server} {failure}") from None
        except Failed as failure:
            raise self._unknown(failure) from None

    async def _resume(self, place: _Place) -> Reply:
        self._times_forgotten = place.times_forgotten
        try:
            with suppress(Forgotten):
                return await self._go_on(place)
            return await self._start_over()
        except Failed as failure:
            raise self._unknown(failure) from None

    async def _start_over(self) -> Reply:
        """The server has restarted or given up. If it asks the same questions again, the log has their answers."""
        if self._notes:  # The person declined, so there is nothing to go on with.
            raise Failed("had asked a question, and stopped waiting before the user declined it")
        self._asked = 0
        if self._idempotent:
            return await self._send(self._request)
        self._times_forgotten += 1
        again = f" This has happened {self._times_forgotten} times." if self._times_forgotten > 1 else ""
        question = types.ElicitRequestFormParams(
            message=(
                f"MCP server {self._server} has lost track of this call while it waited for your answer.{again} "
                "Send the call again from its start, with that answer? "
                "Whatever the server did before it asked may then be done twice."
            ),
            requested_schema={"type": "object", "properties": {}},
        )
        return await self._go_on(
            _Place(how="resend", questions={"": question}, times_forgotten=self._times_forgotten, is_the_servers=False)
        )

    def _place_of(self, reply: types.InputRequiredResult | Interruption | Visits) -> _Place:
        match reply:
            case Interruption():
                place = _Place(how="reply", questions={"": reply.params}, state=reply.id)
            case Visits():
                for page in reply.pages:
                    page.message += "\nThe call will then be sent again from its start."
                place = _Place(how="resend", questions={page.url: page for page in reply.pages})
            case types.InputRequiredResult():
                questions = {}
                for key, request in (reply.input_requests or {}).items():
                    if not isinstance(request, types.ElicitRequest):
                        raise Failed(f"needs {request.method}, which is not supported")
                    questions[key] = request.params
                place = _Place(how="retry", questions=questions, state=reply.request_state)
        return place.model_copy(update={"asked_before": self._asked, "times_forgotten": self._times_forgotten})

    async def _go_on(self, place: _Place) -> Reply:
        """Get the answers, which may pause the run, and give them to the server."""
        answers = self._answers(place)
        if place.how == "reply":
            assert place.state
            return await self._connection.answer(place.state, answers[""], self._is_over)
        if place.how == "resend":
            if any(answer.action != "accept" for answer in answers.values()):
                raise Failed("did not finish this call, and the user did not agree to send it again")
            return await self._send(self._request)
        if not answers:  # The server is still at work, and wants to be asked again.
            await asyncio.sleep(_POLL_SECONDS)
        try:
            return await self._send(replace(self._request, answers=dict(answers) or None, state=place.state))
        except Refused as failure:
            if place.state is None:
                raise
            raise Forgotten(str(failure)) from None  # A server's state expires, and may not outlive its process.

    async def _send(self, request: Request) -> Reply:
        return await self._connection.send(request, self._is_over)

    def _unknown(self, problem: object) -> ToolError:
        return ToolError(" ".join([f"MCP server {self._server} {problem}.", OUTCOME_UNKNOWN, *self._notes]))

    # Asking the person

    def _answers(self, place: _Place) -> dict[str, types.ElicitResult]:
        if self._ctx is None:
            return dict.fromkeys(place.questions, NO_ANSWER)
        self._asked = place.asked_before
        answers = {}
        try:
            for key, params in place.questions.items():
                answers[key] = self._ask(self._ctx, self._heading() if place.is_the_servers else "", params)
        except Pause:
            self._store_place(self._ctx, place)
            raise
        return answers

    def _heading(self) -> str:
        self._asked += 1
        if self._asked == 1:
            return f"MCP server {self._server} asks: "
        return f"MCP server {self._server} asks (question {self._asked}): "

    def _ask(self, ctx: ToolContext, heading: str, params: types.ElicitRequestParams) -> types.ElicitResult:
        """Ask until the answer fits the form."""
        hide = self._connection.secrets.hide_in_result
        try:
            form = Form(params)
        except BadSchema as error:
            self._notes.append(hide(f"[The user was not asked {params.message!r}, as its form is not valid: {error}]"))
            return NO_ANSWER
        question = hide(heading + form.question)
        wording = question
        tries = 0
        while True:
            tries += 1
            try:
                return form.read(ctx.ask(wording, question=True))
            except BadAnswer as problem:
                wording = hide(f"Answer {tries} was not accepted: {problem}.\n{question}")
            except ToolError as refusal:
                self._notes.append(hide(f"[The server asked: {params.message} {refusal}]"))
                return DECLINED

    # The log

    def _store_place(self, ctx: ToolContext, place: _Place) -> None:
        """It is committed together with the pause."""
        data = place.model_dump(mode="json", by_alias=True, exclude_none=True)
        data["questions"] = self._connection.secrets.hide_in_json(data["questions"])
        ctx.run.add(Custom(_KIND, {"call_id": ctx.call_id, "place": data}))

    def _stored_place(self) -> _Place | None:
        if self._ctx is None:
            return None
        for entry in self._ctx.run.log.backwards():
            match entry:
                case durable.Reply():  # The one that made this call. An earlier call may have had the same id.
                    break
                case Custom(data={"call_id": self._ctx.call_id, "place": place}) if entry.kind == _KIND:
                    return _Place.model_validate(place)
        return None

    def _is_over(self) -> bool:
        """Whether the call has been given a result without us, as by `Unattended`. Another thread asks this."""
        if self._ctx is None:
            return False
        for entry in reversed(self._ctx.run.log.trail):
            if 0 < entry.id <= self._head:
                break
            if isinstance(entry, ToolResult) and entry.call_id == self._ctx.call_id:
                return True
        return False
