"""Committing a caller's verdicts."""

from collections.abc import Sequence

from durable import Handle, Log, Pending, UsageError
from harness import viewer
from harness.server.access import Access
from harness.server.errors import BadRequest, Conflict, Forbidden
from harness.server.inputs import Verdict


def named(log: Log, verdicts: Sequence[Verdict], access: Access) -> list[Pending]:
    """The question that each verdict is about, if the caller may give them all."""
    asked = viewer.questions(log)
    questions = []
    for verdict in verdicts:
        question = asked.get(verdict.question_id)
        if question is None:
            raise Conflict(f"{verdict.question_id!r} is not the id of an interrupt in this thread")
        approves_a_call = verdict.approved and question.kind != "question"
        if (approves_a_call or verdict.arguments) and not access.approve:
            raise Forbidden("this caller may not approve or edit calls: that takes Access(approve=True)")
        if verdict.arguments and not verdict.approved:
            raise BadRequest("arguments: only a call that is approved can be edited")
        questions.append(question)
    return questions


async def commit(session: Handle, verdicts: Sequence[Verdict], questions: Sequence[Pending], by: str) -> None:
    """Each verdict binds to its question, whatever the call has gone on to ask since."""
    for verdict, question in zip(verdicts, questions, strict=True):
        call_id, asked = question.call_id, question.reason
        try:
            if verdict.approved:
                await session.approve(call_id, verdict.text, arguments=verdict.arguments, by=by, asked=asked)
            else:
                await session.deny(call_id, verdict.text, by=by, asked=asked)
        except UsageError as error:
            raise BadRequest(f"arguments: {error}") from None
