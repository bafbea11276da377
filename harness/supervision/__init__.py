"""Carrying sessions on with nobody's help: the rules that the fleet shares, and the supervisor in a host's process."""

from harness.supervision.recovery import carry_on, may_pass, reopen, run_or_set_aside
from harness.supervision.supervisor import Supervisor
from harness.supervision.suspects import Suspects

__all__ = ["Supervisor", "Suspects", "carry_on", "may_pass", "reopen", "run_or_set_aside"]
