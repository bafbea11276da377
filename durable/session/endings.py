"""Ending a run that will not be carried on, and leaving the log fit for the next."""

from dataclasses import replace

from durable.entries import Branched, Compacted, RunEnded, RunStarted, Status, ToolResult, Turn, Withheld
from durable.log.fold import Log
from durable.log.outcomes import OUTCOME_UNKNOWN, refusal
from durable.log.totals import Spending, last_words
from durable.session.family import spent_by_open_subagents
from durable.session.importing import end_of_import
from durable.session.writer import Writer


def close_calls(writer: Writer, why: str, *, may_have_run: bool = False) -> None:
    """Answer the open calls without running them. With `may_have_run`, they may have run where this log cannot see."""
    log = writer.log
    for call in list(log.open_calls.values()):
        if may_have_run or log.may_have_acted(call.call_id):
            text = OUTCOME_UNKNOWN
        elif log.has_asked(call.call_id):
            text = refusal(log, call.call_id, f"{why}.")
        else:
            text = f"This call was not run: {why}."
        writer.add(ToolResult((text,), call.call_id, call.name, is_error=True))


async def abandon(writer: Writer, why: str, *, may_have_run: bool = False) -> None:
    """End the unfinished run, if there is one, and close its calls and approvals."""
    log = writer.log
    if not log.unfinished:
        return
    counted = Spending(log.current_run())
    for charge in await spent_by_open_subagents(writer.store, writer.info.id, log):
        if counted.add(charge):
            writer.add(charge)
    close_calls(writer, why, may_have_run=may_have_run)
    writer.add(_ending(log, "cancelled", why))


async def rewind(writer: Writer, entry_id: int) -> None:
    """Make the path to this entry the active one, and leave it fit to be run."""
    log = writer.log
    setup = log.setup
    await abandon(writer, "the session moved to another branch")
    leaf = _sound_leaf(log, entry_id)
    writer.add(Branched(parent=leaf))
    if setup and log.setup != setup:  # The workdir and the host's limits on tools do not go back in time.
        writer.add(replace(setup, middleware=(log.setup or setup).middleware))
    _withhold_again(writer)
    close_calls(writer, "", may_have_run=True)
    ends_on_an_answer = log.unfinished and not log.awaits_model and not log.limit
    if ends_on_an_answer and _was_accepted(log, leaf):
        writer.add(_ending(log, "completed"))


def _withhold_again(writer: Writer) -> None:
    """What the model must not be shown stays hidden on a branch that leaves the mark behind."""
    log = writer.log
    in_view = {turn.id for turn in log.view}
    latest = {mark.entry_id: mark for mark in log.everywhere(Withheld)}
    for entry_id, mark in latest.items():
        if entry_id in in_view and entry_id not in log.withheld:
            writer.add(mark)


def _sound_leaf(log: Log, entry_id: int) -> int:
    """The entry, unless the path would then end in a run that has no input, or in part of the seed."""
    if entry_id and isinstance(log[entry_id], RunStarted):
        entry_id = log[entry_id].parent
    if not any(isinstance(entry, RunStarted) for entry in log.backwards(entry_id)):
        return _before_the_seed(log, entry_id)
    return entry_id


def _before_the_seed(log: Log, entry_id: int) -> int:
    """Of a path that has no run, only an imported history stays, with what was done to hide or shorten it."""
    end = end_of_import(log)
    if not end:
        return 0
    for entry in log.backwards(entry_id):
        if entry.id <= end or isinstance(entry, Compacted | Withheld):
            return entry.id
    return 0


def _was_accepted(log: Log, entry_id: int) -> bool:
    """Whether the run ended with this answer. One that was sent back has to meet the vetoes again."""
    for entry in log.after(entry_id):
        if isinstance(entry, Turn | RunEnded | Branched):
            return isinstance(entry, RunEnded) and entry.status == "completed"
    return False


def _ending(log: Log, status: Status, reason: str = "") -> RunEnded:
    entries = log.current_run()
    spent = Spending(entries)
    return RunEnded(status, last_words(entries), spent.usage, reason, cost=spent.cost)
