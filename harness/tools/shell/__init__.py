"""The tool `shell`, and the runner behind it."""

from harness.tools.shell.runner import Sandboxing, Shell

__all__ = ["Sandboxing", "Shell"]
