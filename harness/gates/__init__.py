"""Gates: validators that must pass before an agent may stop."""

from harness.gates.command import command
from harness.gates.middleware import Gate, Gates
from harness.gates.report import Failure, Report

__all__ = ["Failure", "Gate", "Gates", "Report", "command"]
