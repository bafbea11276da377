"""What an edit changes, judged by the sessions in a store."""

from harness.replay.exposure import Hit
from harness.replay.finding import affected
from harness.replay.outcome import Attempt, Divergence, Outcome
from harness.replay.replaying import replay

__all__ = ["Attempt", "Divergence", "Hit", "Outcome", "affected", "replay"]
