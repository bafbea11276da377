"""Checkpoints in a session's log, and which one belongs to an entry."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Self

from durable import Branched, CallStarted, Custom, Entry, Log, Reply, RunEnded, RunStarted
from harness.workdir.checkpoints.storage import State

KIND = "harness.checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """`root` is the real workdir, and `storage` the name of the session's storage for it. A fork has the same name.

    There is no `tree` if the files could not be recorded. One that holds what a restore replaced has the id of the
    entry that the restore was `for_entry`.
    """

    root: str
    storage: str
    tree: str = ""
    modes: int = 0
    for_entry: int | None = None

    @classmethod
    def of(cls, entry: Entry) -> Self | None:
        return cls(**entry.data) if isinstance(entry, Custom) and entry.kind == KIND else None

    @property
    def state(self) -> State:
        return State(self.tree, self.modes)

    def as_entry(self) -> Custom:
        return Custom(KIND, {name: value for name, value in asdict(self).items() if value is not None})


def checkpoints_in(log: Log) -> list[Checkpoint]:
    """On every branch, oldest first."""
    return [Checkpoint(**entry.data) for entry in log.everywhere(Custom, KIND)]


def has_checkpoints(log: Log) -> bool:
    """Whether the session has ever run with checkpoints."""
    return any(log.everywhere(Custom, KIND))


def checkpoint_at(log: Log, entry_id: int) -> Checkpoint | None:
    """The files as they were just before whatever came next. For a call's result, that is the end of its step."""
    own = Checkpoint.of(log[entry_id]) if entry_id else None
    if own:
        return own
    if entry_id and isinstance(log[entry_id], RunStarted):
        return _before(log, entry_id)
    following = _following(log, entry_id)
    first = next(following, None)
    if isinstance(first, Checkpoint):
        return first
    return _before(log, entry_id) or next((item for item in following if isinstance(item, Checkpoint)), None)


def _following(log: Log, entry_id: int) -> Iterator[Checkpoint | CallStarted]:
    """Those that came after the entry, until the conversation went on."""
    for entry in log.after(entry_id):
        if isinstance(entry, Reply | RunStarted | Branched):
            return
        if isinstance(entry, CallStarted):
            yield entry
        checkpoint = Checkpoint.of(entry)
        # What a restore replaced belongs to the entries that it left behind, and not to the one that it went to.
        if checkpoint and (checkpoint.for_entry is None or checkpoint.for_entry < entry_id):
            yield checkpoint


def _before(log: Log, entry_id: int) -> Checkpoint | None:
    """The latest on the way to the entry, unless a call or a whole run without checkpoints lies between."""
    is_in_an_earlier_run = False
    for entry in log.backwards(entry_id):
        if (checkpoint := Checkpoint.of(entry)) and checkpoint.for_entry is None:
            return checkpoint
        if isinstance(entry, CallStarted) or (is_in_an_earlier_run and isinstance(entry, RunEnded)):
            return None
        is_in_an_earlier_run |= isinstance(entry, RunStarted)
    return None
