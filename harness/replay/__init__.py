"""What an edit changes: in the compiled snapshot, and in the sessions of a store.

- `diff` compares two snapshots: `revisions` compiles one at a git ref, and `differences` words the changes.
- `affected` is in `finding`. `recording` reads a session, `builds` compiles it again, `comparison` says what differs,
  and `exposure` finds where the session met that.
- `replay` is in `replaying`. A `take` is one run of a live model, on the agents of `stage`. `playback` answers its
  calls from the log, `script` matches them with the recorded ones, and `meter` limits the cost.
- `rerun` is in `rerunning`. It does the reverse: `player` gives the recorded replies to the real tools.
"""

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
