"""What an edit changes: in the compiled snapshot, and in the sessions of a store."""

from harness.replay.differences import Difference, diff
from harness.replay.exposure import Hit
from harness.replay.finding import affected
from harness.replay.outcome import Attempt, Divergence, Outcome
from harness.replay.replaying import replay
from harness.replay.rerunning import rerun
from harness.replay.revisions import snapshot_at

__all__ = [
    "Attempt",
    "Difference",
    "Divergence",
    "Hit",
    "Outcome",
    "affected",
    "diff",
    "replay",
    "rerun",
    "snapshot_at",
]
