"""The tools `shell` and `shell_job`, and the runner behind them."""

from harness.tools.shell.jobs import Jobs, shell_job
from harness.tools.shell.runner import Sandboxing, Shell

__all__ = ["Jobs", "Sandboxing", "Shell", "shell_job"]
