"""A page that shows a session: served by `harness.server`, or exported as one file."""

from harness.viewer.page import export

__all__ = ["export"]
