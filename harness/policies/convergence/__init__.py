"""Keeping a run on its way: no stuck call, no endless repeat, and no answer without the work."""

from harness.policies.convergence.min_calls import MinToolCalls
from harness.policies.convergence.repeats import StopRepeats
from harness.policies.convergence.timeouts import Timeouts

__all__ = ["MinToolCalls", "StopRepeats", "Timeouts"]
