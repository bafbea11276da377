"""The tools `shell` and `shell_job`, and the runner behind them."""

from harness.tools.shell.jobs import Jobs, shell_job
from harness.tools.shell.runner import Sandboxing, Shell, has_sandbox

__all__ = ["Jobs", "Sandboxing", "Shell", "has_sandbox", "shell_job"]
