"""Committing a caller's verdicts."""

from collections.abc import Sequence

from durable import Handle, Log, Pending
from harness import viewer
from harness.server.access import Access
from harness.server.errors import Conflict, Forbidden
from harness.server.inputs import Verdict


def named(log: Log, verdicts: Sequence[Verdict], access: Access) -> list[Pending]:
    """The question that each verdict is about, if the caller may give them all."""
    asked = viewer.questions(log)
    questions = []
    for verdict in verdicts:
        question = asked.get(verdict.question_id)
        if question is None:
            raise Conflict(f"{verdict.question_id!r} is not the id of an interrupt in this thread")
        if verdict.approved and question.kind != "question" and not access.approve:
            raise Forbidden("this caller may not approve calls: that takes Access(approve=True)")
        questions.append(question)
    return questions


async def commit(session: Handle, verdicts: Sequence[Verdict], questions: Sequence[Pending]) -> None:
    """Each verdict binds to its question, whatever the call has gone on to ask since."""
    for verdict, question in zip(verdicts, questions, strict=True):
        if verdict.approved:
            await session.approve(question.call_id, verdict.text, asked=question.reason)
        else:
            await session.deny(question.call_id, verdict.text, asked=question.reason)
