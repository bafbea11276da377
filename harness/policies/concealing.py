"""Keeping from the model what an end user may not see, since the model can be asked to repeat anything."""

from collections.abc import Iterable
from dataclasses import replace

from durable import (
    CompactionFailed,
    Custom,
    Entry,
    Middleware,
    NextModel,
    NextRun,
    Reply,
    Request,
    Result,
    RunContext,
    ToolResult,
    Withheld,
)

__all__ = ["Concealing", "ForEndUser", "concealed"]

_HAS_END_USER = "harness.server:has_end_user"


def concealed(result: ToolResult) -> ToolResult:
    """The result as an end user may see it. The text of an unexpected exception can hold anything of the host's."""
    if not result.exception:
        return result
    return replace(result, content=(f"The tool failed with an internal error ({result.exception}).",), clip=None)


class ForEndUser(Middleware):
    """Marks the session as one that an end user reads."""

    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not run.root.log.state(_HAS_END_USER):
            run.add(Custom(_HAS_END_USER, True))
        return await next()


class Concealing(Middleware):
    """Withholds the text of tools' unexpected exceptions in a marked session. It stays in the log, to be inspected.

    Every build has this, since the end user also reads the answers of later runs: the one in which staff approve their
    refund, or the one that a worker resumes after a restart.
    """

    required = False

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if not _has_failures(run) or not _has_end_user(run.root):
            return await next(request)

        failures = {result.id: result for result in _failures(run.log.trail)}  # In the view, a late one is a message.
        exposed = [result for result in failures.values() if result.id not in run.log.withheld]
        for result in exposed:
            run.add(Withheld(result.id, concealed(result).text))
        if exposed and request.purpose != "step":
            raise CompactionFailed("the history to summarise quoted an exception, which is now withheld")
        notes = {turn.id: turn for turn in run.log.view if turn.id in failures}  # The request has the view as it was.
        return await next(replace(request, messages=tuple(notes.get(turn.id, turn) for turn in request.messages)))


def _has_end_user(root: RunContext) -> bool:
    """The mark counts on any branch, since rewinding the conversation does not change who reads it."""
    if _HAS_END_USER not in root.locals:
        root.locals[_HAS_END_USER] = any(root.log.everywhere(Custom, _HAS_END_USER))
    return bool(root.locals[_HAS_END_USER])


def _has_failures(run: RunContext) -> bool:
    """Until there is one, each step looks only at the entries that it has added."""
    checked_to = run.locals.get(Concealing)
    unchecked = run.log.trail if checked_to is None else run.log.after(checked_to)
    if _failures(unchecked):
        return True
    run.locals[Concealing] = run.log.head
    return False


def _failures(entries: Iterable[Entry]) -> list[ToolResult]:
    """The results of calls that raised."""
    return [entry for entry in entries if isinstance(entry, ToolResult) and entry.exception]
