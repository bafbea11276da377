"""Ending a run that will not be carried on, and leaving the log fit for the next."""

from collections.abc import Iterable
from dataclasses import replace

from durable.entries import Branched, Compacted, Detached, RunEnded, RunStarted, Status, ToolResult, Turn, Withheld
from durable.log.fold import Log
from durable.log.outcomes import OUTCOME_UNKNOWN, progress_so_far, refusal, steps_so_far, still_running
from durable.log.totals import Spending, last_words
from durable.log.waiting import outlasts_input
from durable.session.family import spent_by_open_subagents
from durable.session.importing import end_of_import
from durable.session.writer import Writer

_NEW_INPUT = "new input arrived first"


def close_calls(writer: Writer, why: str, call_ids: Iterable[str], *, may_have_run: bool = False) -> None:
    """Answer these calls without running them. With `may_have_run`, they may have run where this log cannot see."""
    log = writer.log
    calls = log.unanswered
    for call_id in list(call_ids):
        if may_have_run:
            text = f"{OUTCOME_UNKNOWN} {steps_so_far(log, call_id)}".strip()
        elif log.may_have_acted(call_id):
            text = progress_so_far(log, call_id)
        elif progress_so_far(log, call_id):
            text = refusal(log, call_id, f"{why}.")
        else:
            text = f"This call was not run: {why}."
        writer.add(ToolResult((text,), call_id, calls[call_id].name, is_error=True))


def make_way_for_input(writer: Writer) -> None:
    """Calls that wait for a signal or a time go on in the background. The others are closed, approvals included."""
    log = writer.log
    for call_id, call in log.unanswered.items():
        if not outlasts_input(log, call_id):
            close_calls(writer, _NEW_INPUT, [call_id])
        elif call_id in log.open_calls:
            detached = writer.add(Detached(call))
            writer.add(ToolResult((still_running(log, detached),), call_id, call.name, pin=detached.pin))


async def supersede(writer: Writer) -> None:
    """End the unfinished run, if there is one, since another is about to start."""
    log = writer.log
    if log.unfinished:
        await _count_subagents(writer)
    make_way_for_input(writer)
    if log.unfinished:
        why = f"{_NEW_INPUT}, and its waiting calls go on" if log.detached else _NEW_INPUT
        writer.add(_ending(log, "cancelled", why))


async def abandon(writer: Writer, why: str, *, may_have_run: bool = False) -> None:
    """End the unfinished run, if there is one, and close every call, those in the background included."""
    log = writer.log
    if log.unfinished:
        await _count_subagents(writer)
    close_calls(writer, why, log.unanswered, may_have_run=may_have_run)
    if log.unfinished:
        writer.add(_ending(log, "cancelled", why))


async def _count_subagents(writer: Writer) -> None:
    counted = Spending(writer.log.current_run())
    for charge in await spent_by_open_subagents(writer.store, writer.info.id, writer.log):
        if counted.add(charge):
            writer.add(charge)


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
    close_calls(writer, "", log.open_calls, may_have_run=True)
    ends_on_an_answer = log.unfinished and not log.awaits_model and not log.limit
    if ends_on_an_answer and _was_accepted(log, leaf):
        writer.add(_ending(log, "completed"))
    close_calls(writer, "", log.detached, may_have_run=True)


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
