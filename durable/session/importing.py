"""A history that was imported. It comes before the session's first run, and belongs to none."""

from collections.abc import Sequence

from durable.content.secrets import get_logger
from durable.entries import Custom, RunStarted, Turn
from durable.errors import SessionExists
from durable.log.fold import Log
from durable.session.writer import Writer

logger = get_logger(__name__)
IMPORTED = "harness.imported"
"""The kind of entry that follows the imported turns, and holds the notes on what was changed."""


def add_history(writer: Writer, turns: Sequence[Turn], notes: Sequence[str]) -> None:
    """Stage the turns. A second import is refused too, so that a repeated migration doubles nothing."""
    session_id = writer.info.id
    if any(writer.log.everywhere(RunStarted)) or end_of_import(writer.log):
        raise SessionExists(f"session {session_id!r} already has a history: import into a new one, or delete it first")
    if not turns and not notes:
        return
    for turn in turns:
        writer.add(turn)
    writer.add(Custom(IMPORTED, {"notes": list(notes)}))
    if notes:
        logger.warning("importing session %r made %d changes, starting with %s", session_id, len(notes), notes[0])


def end_of_import(log: Log) -> int:
    """The id of the last entry that the import added, or 0 if there was none."""
    return next((entry.id for entry in log.everywhere(Custom, IMPORTED)), 0)


def awaits_first_answer(log: Log) -> bool:
    """Whether the active path has no run, and ends in imported input that the model has not answered."""
    return log.started is None and log.awaits_model and end_of_import(log) > 0
