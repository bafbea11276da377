"""Taking a session back, for `harness rewind` and for `/rewind`."""

from durable import Log, Message, RunStarted, UsageError, verb
from harness import Session
from harness.cli import planning


def last_run(log: Log) -> RunStarted:
    for entry in log.backwards():
        if isinstance(entry, RunStarted):
            return entry
    raise UsageError("this session has no input to go back over")


def last_input(log: Log) -> str:
    """The words with which the last run began."""
    typed = ""
    for entry in log.backwards():
        if isinstance(entry, RunStarted):
            break
        if isinstance(entry, Message) and entry.injection is None:
            typed = entry.text
    return typed


@verb
async def rewind(session: Session, entry: int, *, files: bool) -> int:
    """Returns the entry to go to for an undo. Going back to before plan mode began does not end it."""
    log = await session.log(lazy=True)
    undo = await session.branch(entry, files=files) or log.head
    if planning.mode_of(log) == planning.PLAN:
        await planning.enter(session, planning.PLAN)
    return undo
