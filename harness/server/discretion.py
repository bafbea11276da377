"""Keeping from the model what an end user may not see, since the model can be asked to repeat anything."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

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
from harness.viewer import concealed

_HAS_END_USER = "harness.server:has_end_user"


@dataclass(frozen=True)
class Discretion(Middleware):
    """Withholds the text of tools' unexpected exceptions, which stays in the log for those who may inspect it.

    It does so from the first run by a caller without `inspect`. That caller also reads the answers in later runs, such
    as the one in which staff approve their refund.
    """

    inspect: bool
    required = False

    async def wrap_run(self, run: RunContext, next: NextRun) -> Result[None]:
        if not self.inspect and not run.root.log.state(_HAS_END_USER):
            run.add(Custom(_HAS_END_USER, True))
        return await next()

    async def wrap_model(self, run: RunContext, request: Request, next: NextModel) -> Reply:
        if not run.root.log.state(_HAS_END_USER) or not _has_failures(run):
            return await next(request)

        exposed = [result for result in _failures(run.log.view) if result.id not in run.log.withheld]
        for result in exposed:
            run.add(Withheld(result.id, concealed(result).text))
        if exposed and request.purpose != "step":
            raise CompactionFailed("the history to summarise quoted an exception, which is now withheld")
        notes = {result.id: result for result in _failures(run.log.view)}  # The request has the view as it was before.
        return await next(replace(request, messages=tuple(notes.get(turn.id, turn) for turn in request.messages)))


def _has_failures(run: RunContext) -> bool:
    """Until there is one, each step looks only at the entries that it has added."""
    checked_to = run.locals.get(Discretion)
    unchecked = run.log.view if checked_to is None else run.log.after(checked_to)
    if _failures(unchecked):
        return True
    run.locals[Discretion] = run.log.head
    return False


def _failures(entries: Iterable[Entry]) -> list[ToolResult]:
    """The results of calls that raised."""
    return [entry for entry in entries if isinstance(entry, ToolResult) and entry.exception]
