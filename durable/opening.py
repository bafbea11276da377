"""What has to be settled between taking a session and running it."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from durable.calls import close_calls
from durable.entries import Branched, Reply, RunEnded, RunStarted, Setup, Spent, Status, Turn, Usage
from durable.errors import BuildChanged, WorkdirChanged
from durable.log import Log
from durable.result import Result
from durable.writer import Writer

if TYPE_CHECKING:
    from durable.agent import Agent


def abandon(writer: Writer, why: str, *, may_have_run: bool = False) -> None:
    """End the unfinished run, if there is one, and close its calls and approvals."""
    if writer.log.unfinished:
        close_calls(writer, why, may_have_run=may_have_run)
        writer.add(_ending(writer.log, "cancelled", why))


def rewind(writer: Writer, entry_id: int) -> None:
    """Make the path to this entry the active one, and leave it fit to be run."""
    log, setup = writer.log, writer.log.setup
    abandon(writer, "the session moved to another branch")
    if entry_id and isinstance(log[entry_id], RunStarted):  # A run without its input is no run.
        entry_id = log[entry_id].parent
    if not any(isinstance(entry, RunStarted) for entry in log.backwards(entry_id)):  # Half a seed is no seed.
        entry_id = 0
    writer.add(Branched(parent=entry_id))
    if setup and log.setup != setup:  # The workdir and the host's limits on tools do not go back in time.
        writer.add(replace(setup, middleware=(log.setup or setup).middleware))
    close_calls(writer, "", may_have_run=True)
    if log.unfinished and not log.awaits_model and not log.limit and _was_accepted(log, entry_id):
        writer.add(_ending(log, "completed"))


def _was_accepted(log: Log, entry_id: int) -> bool:
    """Whether the run ended with this answer. One that was sent back has to meet the vetoes again."""
    later = map(log.__getitem__, range(entry_id + 1, log.head + 1))
    after = next((entry for entry in later if isinstance(entry, Turn | RunEnded | Branched)), None)
    return isinstance(after, RunEnded) and after.status == "completed"


def _ending(log: Log, status: Status, reason: str = "") -> RunEnded:
    entries = log.current_run()
    text = next((entry.text for entry in reversed(entries) if isinstance(entry, Reply)), "")
    usage = sum((entry.usage for entry in entries if isinstance(entry, Reply | Spent)), Usage())
    return RunEnded(status, text, usage, reason)


def find_run(log: Log, key: str) -> RunStarted | None:
    """The run with this key, on any branch: its effects have happened wherever it is."""
    return next((started for started in log.everywhere(RunStarted) if started.key == key), None)


def result_of(log: Log, started: RunStarted) -> Result[None]:
    """The result of a run that is over."""
    ended = log.ended if log.started and started.id == log.started.id else None
    if ended is None:
        for entry in map(log.__getitem__, range(started.id + 1, log.head + 1)):
            if isinstance(entry, RunStarted | Branched):
                break
            ended = entry if isinstance(entry, RunEnded) else ended
    if ended is None or ended.status == "failed":
        return Result("cancelled")
    return Result(ended.status, ended.text, ended.usage, reason=ended.reason)


def check_workdir(agent: "Agent", recorded: str) -> None:
    """A session moves only when the host names its new workdir."""
    if recorded and not agent.workdir_named and os.path.realpath(recorded) != os.path.realpath(agent.workdir):
        raise WorkdirChanged(
            f"session {agent.session_id!r} last ran in {recorded}, not in {agent.workdir}: "
            "open it by id to run it there, or name a workdir to move it"
        )


def check_build(session_id: str, recorded: Setup | None, current: Setup) -> None:
    """A missing tool or policy would change what the rest of a run does."""
    if recorded is None:
        return
    missing = [f"tool {name}" for name in recorded.tools if name not in current.tools]
    missing += [f"middleware {name}" for name in recorded.middleware if name not in current.middleware]
    if missing:
        hint = "pass output= again" if "middleware Output" in missing else "add what is missing"
        raise BuildChanged(
            f"the unfinished run of session {session_id!r} had {', '.join(missing)}, which this build lacks: "
            f"{hint}, or resume(allow_changes=True)"
        )
