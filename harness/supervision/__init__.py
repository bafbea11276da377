"""Carrying sessions on with nobody's help: the rules that the fleet shares, and the supervisor in a host's process."""

from harness.supervision.recovery import carry_on, may_pass, run_or_set_aside
from harness.supervision.supervisor import Supervisor

__all__ = ["Supervisor", "carry_on", "may_pass", "run_or_set_aside"]
